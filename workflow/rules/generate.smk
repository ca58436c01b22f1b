EMBED_IMAGES = Planned("embed_images")


rule embed_images:
    """Embed the validation images with the backbone's image encoder."""
    input:
        EMBED_IMAGES.input,
    output:
        EMBED_IMAGES.output,
    log:
        EMBED_IMAGES.log,
    benchmark:
        EMBED_IMAGES.benchmark
    conda:
        ENVIRONMENT
    threads: EMBED_IMAGES.threads
    resources:
        **EMBED_IMAGES.resources,
    params:
        job=EMBED_IMAGES.job,
    script:
        "../scripts/run_job.py"


EMBED_TEXT = Planned("embed_text")


rule embed_text:
    """Embed each category's prompt for the conformity score."""
    input:
        EMBED_TEXT.input,
    output:
        EMBED_TEXT.output,
    log:
        EMBED_TEXT.log,
    benchmark:
        EMBED_TEXT.benchmark
    conda:
        ENVIRONMENT
    threads: EMBED_TEXT.threads
    resources:
        **EMBED_TEXT.resources,
    params:
        job=EMBED_TEXT.job,
    script:
        "../scripts/run_job.py"


SCREEN = Planned("screen")


rule screen:
    """Choose what each sample starts from, by the error predictor where the method screens."""
    input:
        SCREEN.input,
    output:
        SCREEN.output,
    log:
        SCREEN.log,
    benchmark:
        SCREEN.benchmark
    conda:
        ENVIRONMENT
    threads: SCREEN.threads
    resources:
        **SCREEN.resources,
    params:
        job=SCREEN.job,
    script:
        "../scripts/run_job.py"


PILOT = Planned("pilot")


rule pilot:
    """Choose RiskyDiff's scale, on samples that are not reported."""
    input:
        PILOT.input,
    output:
        PILOT.output,
    log:
        PILOT.log,
    benchmark:
        PILOT.benchmark
    conda:
        ENVIRONMENT
    threads: PILOT.threads
    resources:
        **PILOT.resources,
    params:
        job=PILOT.job,
    script:
        "../scripts/run_job.py"


GENERATE = Planned("generate")


rule generate:
    """Generate one shard: whole categories, for one method and target."""
    input:
        GENERATE.input,
    output:
        GENERATE.output,
    log:
        GENERATE.log,
    benchmark:
        GENERATE.benchmark
    conda:
        ENVIRONMENT
    threads: GENERATE.threads
    resources:
        **GENERATE.resources,
    params:
        job=GENERATE.job,
    script:
        "../scripts/run_job.py"
