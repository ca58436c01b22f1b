# RiskyDiff embeds the validation images, learns which the target gets wrong, draws risky embeddings
# of each category, and generates images from them. The other generators take the same path.
# The work is in src/riskgen/steps/generate/.

job = STUDY.jobs_of("embed_images")


rule embed_images:
    """Embed the validation images with the backbone's image encoder."""
    input:
        data=job.needs("index_data"),
        backbone=job.needs("open_backbone"),
    output:
        RESULTS / "work/embeddings/{name}.npy",
    log:
        RESULTS / "logs/embed_images/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("embed_images.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("embed_text")


rule embed_text:
    """Embed each category's prompt, for the conformity score."""
    input:
        data=job.needs("index_data"),
        backbone=job.needs("open_backbone"),
        text_tower=job.needs("download"),
    output:
        RESULTS / "work/text-embeddings/{name}.npz",
    log:
        RESULTS / "logs/embed_text/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("embed_text.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("fit_error_predictor")


rule fit_error_predictor:
    """Learn which image embeddings the target gets wrong."""
    input:
        data=job.needs("index_data"),
        backbone=job.needs("open_backbone"),
        embeddings=job.needs("embed_images"),
        target=job.needs(*TARGET),
        predictions=job.needs("predict"),
    output:
        RESULTS / "work/error-predictors/{name}.safetensors",
    log:
        RESULTS / "logs/fit_error_predictor/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("fit_error_predictor.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("screen")


rule screen:
    """Draw each sample's embedding, or pick its real image, until an error is predicted."""
    input:
        data=job.needs("index_data"),
        backbone=job.needs("open_backbone"),
        embeddings=job.needs("embed_images"),
        target=job.needs(*TARGET),
        predictions=job.needs("predict"),
        error_predictor=job.needs("fit_error_predictor"),
    output:
        directory(RESULTS / "work/starts/{name}"),
    log:
        RESULTS / "logs/screen/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("screen.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("pilot")


rule pilot:
    """Choose the guidance scale for `scale: auto`, on samples that are not reported."""
    input:
        data=job.needs("index_data"),
        backbone=job.needs("open_backbone"),
        embeddings=job.needs("embed_images"),
        target=job.needs(*TARGET),
        predictions=job.needs("predict"),
        error_predictor=job.needs("fit_error_predictor"),
        prompts=job.needs("embed_text"),
        holder=job.needs("fit_holder"),
        judge=job.needs("fit_judge"),
    output:
        RESULTS / "work/pilots/{name}.json",
    log:
        RESULTS / "logs/pilot/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("pilot.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("generate")


rule generate:
    """Generate one shard of categories, guided toward the target's errors and the category."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*TARGET),
        checked=job.needs("predict"),
        backbone=job.needs("open_backbone"),
        holder=job.needs("fit_holder"),
        starts=job.needs("screen"),
        prompts=job.needs("embed_text"),
        pilot=job.needs("pilot"),
    output:
        RESULTS / "work/generated/{name}.parquet",
    log:
        RESULTS / "logs/generate/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("generate.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
