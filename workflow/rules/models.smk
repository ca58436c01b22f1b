LOAD_CLASSIFIER = Planned("load_classifier")


rule load_classifier:
    """Settle a ready-made classifier's preprocessing and class order."""
    input:
        LOAD_CLASSIFIER.input,
    output:
        LOAD_CLASSIFIER.output,
    log:
        LOAD_CLASSIFIER.log,
    benchmark:
        LOAD_CLASSIFIER.benchmark
    conda:
        ENVIRONMENT
    threads: LOAD_CLASSIFIER.threads
    resources:
        **LOAD_CLASSIFIER.resources,
    params:
        job=LOAD_CLASSIFIER.job,
    script:
        "../scripts/run_job.py"


TRAIN_CLASSIFIER = Planned("train_classifier")


rule train_classifier:
    """Train a classifier that has no weights of its own, or fine-tune one."""
    input:
        TRAIN_CLASSIFIER.input,
    output:
        TRAIN_CLASSIFIER.output,
    log:
        TRAIN_CLASSIFIER.log,
    benchmark:
        TRAIN_CLASSIFIER.benchmark
    conda:
        ENVIRONMENT
    threads: TRAIN_CLASSIFIER.threads
    resources:
        **TRAIN_CLASSIFIER.resources,
    params:
        job=TRAIN_CLASSIFIER.job,
    script:
        "../scripts/run_job.py"


FIT_JUDGE = Planned("fit_judge")


rule fit_judge:
    """Fit the model that checks whether images keep their label."""
    input:
        FIT_JUDGE.input,
    output:
        FIT_JUDGE.output,
    log:
        FIT_JUDGE.log,
    benchmark:
        FIT_JUDGE.benchmark
    conda:
        ENVIRONMENT
    threads: FIT_JUDGE.threads
    resources:
        **FIT_JUDGE.resources,
    params:
        job=FIT_JUDGE.job,
    script:
        "../scripts/run_job.py"


FIT_HOLDER = Planned("fit_holder")


rule fit_holder:
    """Fit the model that holds the label while RiskyDiff pushes."""
    input:
        FIT_HOLDER.input,
    output:
        FIT_HOLDER.output,
    log:
        FIT_HOLDER.log,
    benchmark:
        FIT_HOLDER.benchmark
    conda:
        ENVIRONMENT
    threads: FIT_HOLDER.threads
    resources:
        **FIT_HOLDER.resources,
    params:
        job=FIT_HOLDER.job,
    script:
        "../scripts/run_job.py"


PREDICT = Planned("predict")


rule predict:
    """Classify the real images, and stop early if accuracy or gradients look wrong."""
    input:
        PREDICT.input,
    output:
        PREDICT.output,
    log:
        PREDICT.log,
    benchmark:
        PREDICT.benchmark
    conda:
        ENVIRONMENT
    threads: PREDICT.threads
    resources:
        **PREDICT.resources,
    params:
        job=PREDICT.job,
    script:
        "../scripts/run_job.py"


TRAIN_BACKBONE = Planned("train_backbone")


rule train_backbone:
    """Fit a compact diffusion backbone to the training images."""
    input:
        TRAIN_BACKBONE.input,
    output:
        TRAIN_BACKBONE.output,
    log:
        TRAIN_BACKBONE.log,
    benchmark:
        TRAIN_BACKBONE.benchmark
    conda:
        ENVIRONMENT
    threads: TRAIN_BACKBONE.threads
    resources:
        **TRAIN_BACKBONE.resources,
    params:
        job=TRAIN_BACKBONE.job,
    script:
        "../scripts/run_job.py"


OPEN_BACKBONE = Planned("open_backbone")


rule open_backbone:
    """Recognise a backbone, convert OpenAI's format, and hash the weights."""
    input:
        OPEN_BACKBONE.input,
    output:
        OPEN_BACKBONE.output,
    log:
        OPEN_BACKBONE.log,
    benchmark:
        OPEN_BACKBONE.benchmark
    conda:
        ENVIRONMENT
    threads: OPEN_BACKBONE.threads
    resources:
        **OPEN_BACKBONE.resources,
    params:
        job=OPEN_BACKBONE.job,
    script:
        "../scripts/run_job.py"


RETRAIN = Planned("retrain")


rule retrain:
    """Train a target again with one arm's images added, and test it."""
    input:
        RETRAIN.input,
    output:
        RETRAIN.output,
    log:
        RETRAIN.log,
    benchmark:
        RETRAIN.benchmark
    conda:
        ENVIRONMENT
    threads: RETRAIN.threads
    resources:
        **RETRAIN.resources,
    params:
        job=RETRAIN.job,
    script:
        "../scripts/run_job.py"
