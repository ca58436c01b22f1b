# A method only writes images. Every figure comes from reading them back.
# The work is in src/riskgen/steps/score/.

job = STUDY.jobs_of("score")


rule score:
    """Read a set of images from disk, and classify, retake and judge them."""
    input:
        data=job.needs("index_data"),
        shards=job.needs("generate", "attack"),
        sources=job.needs("pick_sources"),
        classifiers=job.needs(*TARGET),
        judge=job.needs("fit_judge"),
        purifier=job.needs("open_backbone"),
        inception=job.needs("download"),
    output:
        directory(RESULTS / "work/scores/{name}"),
    log:
        RESULTS / "logs/score/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("score.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("real_features")


rule real_features:
    """Take the validation images' features, which distances are measured from."""
    input:
        data=job.needs("index_data"),
        extractor=job.needs("fit_judge", *CLASSIFIER, "download"),
    output:
        RESULTS / "work/features/{name}.npz",
    log:
        RESULTS / "logs/real_features/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("real_features.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("metrics")


rule metrics:
    """Apply people's verdicts, find copies, and measure one set of images."""
    input:
        data=job.needs("index_data"),
        scores=job.needs("score"),
        predictions=job.needs("predict"),
        real_features=job.needs("real_features"),
    output:
        directory(RESULTS / "work/metrics/{name}"),
    log:
        RESULTS / "logs/metrics/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("metrics.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("collect_samples")


rule collect_samples:
    """Write a row for each made image and each classifier that scored it."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*ANY_CLASSIFIER),
        predictions=job.needs("predict"),
        backbones=job.needs("open_backbone"),
        pilots=job.needs("pilot"),
        scores=job.needs("score"),
        metrics=job.needs("metrics"),
    output:
        RESULTS / "samples.csv",
    log:
        RESULTS / "logs/collect_samples/collect_samples.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("collect_samples.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("export_failures")


rule export_failures:
    """Copy an experiment's verified failures into class folders."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*ANY_CLASSIFIER),
        predictions=job.needs("predict"),
        backbones=job.needs("open_backbone"),
        pilots=job.needs("pilot"),
        scores=job.needs("score"),
        metrics=job.needs("metrics"),
    output:
        directory(RESULTS / "failures/{name}"),
    log:
        RESULTS / "logs/export_failures/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("export_failures.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
