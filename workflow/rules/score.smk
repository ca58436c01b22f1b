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
        **SCORE.resources,
    params:
        job=SCORE.job,
    script:
        "../scripts/run_job.py"


REAL_FEATURES = Planned("real_features")


rule real_features:
    """Features of the validation images, for distances and for each group's nearest errors."""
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
        **REAL_FEATURES.resources,
    params:
        job=REAL_FEATURES.job,
    script:
        "../scripts/run_job.py"


METRICS = Planned("metrics")


rule metrics:
    """Apply people's verdicts, find copies and groups, and measure one set."""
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
        **METRICS.resources,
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
        **COLLECT_SAMPLES.resources,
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
        **COLLECT_RETRAINING.resources,
    params:
        job=COLLECT_RETRAINING.job,
    script:
        "../scripts/run_job.py"


AUDIT_JUDGE = Planned("audit_judge")


rule audit_judge:
    """Measure what the judge keeps and what it lets through, on test images."""
    input:
        AUDIT_JUDGE.input,
    output:
        AUDIT_JUDGE.output,
    log:
        AUDIT_JUDGE.log,
    benchmark:
        AUDIT_JUDGE.benchmark
    conda:
        ENVIRONMENT
    threads: AUDIT_JUDGE.threads
    resources:
        **AUDIT_JUDGE.resources,
    params:
        job=AUDIT_JUDGE.job,
    script:
        "../scripts/run_job.py"
