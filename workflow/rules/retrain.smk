# With `rounds`, a retrained model is the target of the next round's images.
# The work is in src/riskgen/steps/retrain/.

job = STUDY.jobs_of("label_images")


rule label_images:
    """Give the images that were made for training the judge's probabilities as labels."""
    input:
        data=job.needs("index_data"),
        shards=job.needs("generate"),
        judge=job.needs("fit_judge", *CLASSIFIER),
        predictions=job.needs("predict", "judge_predictions"),
    output:
        RESULTS / "work/labelled/{name}.parquet",
    log:
        RESULTS / "logs/label_images/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("label_images.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("retrain")


rule retrain:
    """Train a target again in one arm's way, and test it on real images."""
    input:
        data=job.needs("index_data"),
        weights=job.needs("download"),
        target=job.needs(*CLASSIFIER),
        predictions=job.needs("predict"),
        judged=job.needs("embed_real"),
        diagnosis=job.needs("diagnose"),
        made_images=job.needs("label_images", "metrics"),
        conditions=job.needs("sweep"),
    output:
        directory(RESULTS / "retrained/{name}"),
    log:
        RESULTS / "logs/retrain/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("retrain.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("collect_retraining")


rule collect_retraining:
    """Write a row for each run of retraining and each split that measures it."""
    input:
        runs=job.needs("retrain"),
    output:
        RESULTS / "retraining.csv",
    log:
        RESULTS / "logs/collect_retraining/collect_retraining.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("collect_retraining.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
