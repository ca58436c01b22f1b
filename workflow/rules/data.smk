DOWNLOAD = Planned("download")


rule download:
    """Fetch weights or data, verify them, and only then give them their name."""
    input:
        DOWNLOAD.input,
    output:
        DOWNLOAD.output,
    log:
        DOWNLOAD.log,
    benchmark:
        DOWNLOAD.benchmark
    localrule: True
    conda:
        ENVIRONMENT
    threads: DOWNLOAD.threads
    resources:
        **DOWNLOAD.resources,
    params:
        job=DOWNLOAD.job,
    script:
        "../scripts/run_job.py"


INDEX_DATA = Planned("index_data")


rule index_data:
    """Decode every image once, catch repeats, and record the splits."""
    input:
        INDEX_DATA.input,
    output:
        INDEX_DATA.output,
    log:
        INDEX_DATA.log,
    benchmark:
        INDEX_DATA.benchmark
    conda:
        ENVIRONMENT
    threads: INDEX_DATA.threads
    resources:
        **INDEX_DATA.resources,
    params:
        job=INDEX_DATA.job,
    script:
        "../scripts/run_job.py"


PICK_SOURCES = Planned("pick_sources")


rule pick_sources:
    """Save the test images that attacks start from, as the target frames them."""
    input:
        PICK_SOURCES.input,
    output:
        PICK_SOURCES.output,
    log:
        PICK_SOURCES.log,
    benchmark:
        PICK_SOURCES.benchmark
    conda:
        ENVIRONMENT
    threads: PICK_SOURCES.threads
    resources:
        **PICK_SOURCES.resources,
    params:
        job=PICK_SOURCES.job,
    script:
        "../scripts/run_job.py"
