# A classifier's folder has a card with its preprocessing, its classes and its weights' place.
# The work is in src/riskgen/steps/models/.

job = STUDY.jobs_of("load_classifier")


rule load_classifier:
    """Open a ready-made classifier, and check its preprocessing and class order."""
    input:
        data=job.needs("index_data"),
        weights=job.needs("download"),
    output:
        directory(RESULTS / "work/classifiers/{name}"),
    log:
        RESULTS / "logs/load_classifier/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("load_classifier.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("train_classifier")


rule train_classifier:
    """Train a classifier that has no weights of its own, or fit one to new classes."""
    input:
        data=job.needs("index_data"),
        weights=job.needs("download"),
    output:
        directory(RESULTS / "classifiers/{name}"),
    log:
        RESULTS / "logs/train_classifier/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("train_classifier.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("fit_judge")


rule fit_judge:
    """Fit the judge, which checks whether an image keeps its label."""
    input:
        data=job.needs("index_data"),
        weights=job.needs("download"),
        targets=job.needs(*CLASSIFIER),
    output:
        directory(RESULTS / "judges/{name}"),
    log:
        RESULTS / "logs/fit_judge/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("fit_judge.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("fit_holder")


rule fit_holder:
    """Fit the holder, which keeps the label while RiskyDiff pushes against the target."""
    input:
        data=job.needs("index_data"),
        weights=job.needs("download"),
        targets=job.needs(*CLASSIFIER),
    output:
        directory(RESULTS / "holders/{name}"),
    log:
        RESULTS / "logs/fit_holder/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("fit_holder.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("predict")


rule predict:
    """Classify the held-out images, and stop early if accuracy or gradients look wrong."""
    input:
        data=job.needs("index_data"),
        classifier=job.needs(*ANY_CLASSIFIER),
    output:
        RESULTS / "work/predictions/{name}.parquet",
    log:
        RESULTS / "logs/predict/{name}.log",
    priority: EARLY
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("predict.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("train_backbone")


rule train_backbone:
    """Fit a compact diffusion model to the training images."""
    input:
        data=job.needs("index_data"),
    output:
        directory(RESULTS / "backbones/{name}"),
    log:
        RESULTS / "logs/train_backbone/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("train_backbone.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("adapt")


rule adapt:
    """Train a small adapter, with which a frozen diffusion model takes an image embedding."""
    input:
        data=job.needs("index_data"),
        frozen_networks=job.needs("download"),
    output:
        directory(RESULTS / "adapters/{name}"),
    log:
        RESULTS / "logs/adapt/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("adapt.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("open_backbone")


rule open_backbone:
    """Recognise a diffusion model, convert it from OpenAI's format, and hash its weights."""
    input:
        weights=job.needs("download", "train_backbone", "adapt"),
    output:
        directory(RESULTS / "work/backbones/{name}"),
    log:
        RESULTS / "logs/open_backbone/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("open_backbone.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
