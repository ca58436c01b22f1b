# Every claim about a classifier comes from real images.
# The work is in src/riskgen/steps/real/.

job = STUDY.jobs_of("embed_real")


rule embed_real:
    """Show every real image to the judge once, and keep its answers and features."""
    input:
        data=job.needs("index_data"),
        judge=job.needs("fit_judge", *CLASSIFIER),
    output:
        directory(RESULTS / "work/judged/{name}"),
    log:
        RESULTS / "logs/embed_real/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("embed_real.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("judge_predictions")


rule judge_predictions:
    """Take the judge's answers on the test images from that one pass."""
    input:
        data=job.needs("index_data"),
        judged=job.needs("embed_real"),
    output:
        RESULTS / "work/judge-predictions/{name}.parquet",
    log:
        RESULTS / "logs/judge_predictions/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("judge_predictions.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("audit_judge")


rule audit_judge:
    """Measure what the judge keeps and what it lets through, on test images."""
    input:
        data=job.needs("index_data"),
        judge=job.needs("fit_judge"),
        classifiers=job.needs(*CLASSIFIER),
        predictions=job.needs("predict", "judge_predictions"),
    output:
        RESULTS / "work/audits/{name}.parquet",
    log:
        RESULTS / "logs/audit_judge/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("audit_judge.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("diagnose")


rule diagnose:
    """Weigh a classifier and the judge on every real image: errors, suspect labels, strangers."""
    input:
        data=job.needs("index_data"),
        classifier=job.needs(*CLASSIFIER),
        predictions=job.needs("predict"),
        judged=job.needs("embed_real"),
    output:
        RESULTS / "work/diagnoses/{name}.parquet",
    log:
        RESULTS / "logs/diagnose/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("diagnose.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("find_slices")


rule find_slices:
    """Find, confirm and name groups of real images that a classifier does worse on."""
    input:
        data=job.needs("index_data"),
        classifier=job.needs(*CLASSIFIER),
        diagnosis=job.needs("diagnose"),
        judged=job.needs("embed_real"),
        namer=job.needs("download"),
    output:
        RESULTS / "work/slices/{name}.json",
    log:
        RESULTS / "logs/find_slices/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("find_slices.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("collect_real_images")


rule collect_real_images:
    """Write a row for each real image and classifier."""
    input:
        classifiers=job.needs(*CLASSIFIER),
        diagnoses=job.needs("diagnose"),
    output:
        RESULTS / "real_images.csv",
    log:
        RESULTS / "logs/collect_real_images/collect_real_images.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("collect_real_images.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("export_labels")


rule export_labels:
    """Write a dataset's labels with the user's corrections."""
    input:
        data=job.needs("index_data"),
    output:
        RESULTS / "labels/{name}.csv",
    log:
        RESULTS / "logs/export_labels/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("export_labels.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
