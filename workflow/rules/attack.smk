# TAIGen noises real images, and attacks them within a window of the steps that denoise them.
# The other attacks, and the field conditions, take the same path.
# The work is in src/riskgen/steps/attack/. Shards are run as a generator's are.

job = STUDY.jobs_of("pick_sources")


rule pick_sources:
    """Save the real images that attacks start from, as the target frames them."""
    input:
        data=job.needs("index_data"),
        target=job.needs(*TARGET),
    output:
        RESULTS / "work/sources/{name}.parquet",
    log:
        RESULTS / "logs/pick_sources/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("pick_sources.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("attack")


rule attack:
    """Alter one shard of the source images."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*TARGET),
        checked=job.needs("predict"),
        backbone=job.needs("open_backbone"),
        sources=job.needs("pick_sources"),
        holder=job.needs("fit_holder"),
    output:
        RESULTS / "work/attacked/{name}.parquet",
    log:
        RESULTS / "logs/attack/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("attack.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("sweep")


rule sweep:
    """Find where each condition breaks images, and what becomes of each class's label."""
    input:
        data=job.needs("index_data"),
        shards=job.needs("attack"),
        classifiers=job.needs(*CLASSIFIER),
        judge=job.needs("fit_judge"),
    output:
        directory(RESULTS / "work/sweeps/{name}"),
    log:
        RESULTS / "logs/sweep/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("sweep.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("collect_conditions")


rule collect_conditions:
    """Write the error by condition, severity and class."""
    input:
        sweeps=job.needs("sweep"),
        classifiers=job.needs(*CLASSIFIER),
    output:
        RESULTS / "conditions.csv",
    log:
        RESULTS / "logs/collect_conditions/collect_conditions.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("collect_conditions.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("inspect")


rule inspect:
    """Trace TAIGen or Grad-CAM for a figure."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*TARGET),
        checked=job.needs("predict"),
        backbone=job.needs("open_backbone"),
        sources=job.needs("pick_sources"),
        scores=job.needs("score"),
    output:
        RESULTS / "work/inspections/{name}.npz",
    log:
        RESULTS / "logs/inspect/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("inspect_attack.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
