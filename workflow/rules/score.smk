SCORE = Planned("score")


rule score:
    """Read a set of images back from disk, and classify, judge and compare them."""
    input:
        SCORE.input,
    output:
        SCORE.output,
    log:
        SCORE.log,
    benchmark:
        SCORE.benchmark
    conda:
        ENVIRONMENT
    threads: SCORE.threads
    resources:
        mem_mb=SCORE.mem_mb,
        runtime=SCORE.runtime,
        gpu=SCORE.gpu,
    params:
        job=SCORE.job,
    script:
        "../scripts/run_job.py"


REAL_FEATURES = Planned("real_features")


rule real_features:
    """Features of the validation images, for distances."""
    input:
        REAL_FEATURES.input,
    output:
        REAL_FEATURES.output,
    log:
        REAL_FEATURES.log,
    benchmark:
        REAL_FEATURES.benchmark
    conda:
        ENVIRONMENT
    threads: REAL_FEATURES.threads
    resources:
        mem_mb=REAL_FEATURES.mem_mb,
        runtime=REAL_FEATURES.runtime,
        gpu=REAL_FEATURES.gpu,
    params:
        job=REAL_FEATURES.job,
    script:
        "../scripts/run_job.py"


METRICS = Planned("metrics")


rule metrics:
    """Rates with intervals, image quality and distances for one set."""
    input:
        METRICS.input,
    output:
        METRICS.output,
    log:
        METRICS.log,
    benchmark:
        METRICS.benchmark
    conda:
        ENVIRONMENT
    threads: METRICS.threads
    resources:
        mem_mb=METRICS.mem_mb,
        runtime=METRICS.runtime,
        gpu=METRICS.gpu,
    params:
        job=METRICS.job,
    script:
        "../scripts/run_job.py"


COLLECT_SAMPLES = Planned("collect_samples")


rule collect_samples:
    """A row per image and scoring classifier."""
    input:
        COLLECT_SAMPLES.input,
    output:
        COLLECT_SAMPLES.output,
    log:
        COLLECT_SAMPLES.log,
    benchmark:
        COLLECT_SAMPLES.benchmark
    conda:
        ENVIRONMENT
    threads: COLLECT_SAMPLES.threads
    resources:
        mem_mb=COLLECT_SAMPLES.mem_mb,
        runtime=COLLECT_SAMPLES.runtime,
        gpu=COLLECT_SAMPLES.gpu,
    params:
        job=COLLECT_SAMPLES.job,
    script:
        "../scripts/run_job.py"


COLLECT_RETRAINING = Planned("collect_retraining")


rule collect_retraining:
    """A row per retraining run and test split."""
    input:
        COLLECT_RETRAINING.input,
    output:
        COLLECT_RETRAINING.output,
    log:
        COLLECT_RETRAINING.log,
    benchmark:
        COLLECT_RETRAINING.benchmark
    conda:
        ENVIRONMENT
    threads: COLLECT_RETRAINING.threads
    resources:
        mem_mb=COLLECT_RETRAINING.mem_mb,
        runtime=COLLECT_RETRAINING.runtime,
        gpu=COLLECT_RETRAINING.gpu,
    params:
        job=COLLECT_RETRAINING.job,
    script:
        "../scripts/run_job.py"
