# Files are fetched once for all studies, and each dataset is read once.
# The work is in src/riskgen/steps/data/.

job = STUDY.jobs_of("download")


rule download:
    """Fetch weights or data, and give them their name only once they are verified."""
    output:
        directory(DOWNLOADS / "{name}"),
    log:
        RESULTS / "logs/download/{name}.log",
    # Compute nodes often have no network.
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("download.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("index_data")


rule index_data:
    """Decode every image once, find those that are related, and record the splits."""
    input:
        downloads=job.needs("download"),
    output:
        directory(RESULTS / "work/data/{name}"),
    log:
        RESULTS / "logs/index_data/{name}.log",
    conda:
        ENVIRONMENT
    threads: job.threads
    resources:
        **job.resources,
        gpu=job.one_gpu,
    params:
        script=job.script("index_data.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
