ATTACK = Planned("attack")


rule attack:
    """Attack one shard of the source images."""
    input:
        ATTACK.input,
    output:
        ATTACK.output,
    log:
        ATTACK.log,
    benchmark:
        ATTACK.benchmark
    conda:
        ENVIRONMENT
    threads: ATTACK.threads
    resources:
        **ATTACK.resources,
    params:
        job=ATTACK.job,
    script:
        "../scripts/run_job.py"


INSPECT = Planned("inspect")


rule inspect:
    """Trace TAIGen or Grad-CAM for a figure."""
    input:
        INSPECT.input,
    output:
        INSPECT.output,
    log:
        INSPECT.log,
    benchmark:
        INSPECT.benchmark
    conda:
        ENVIRONMENT
    threads: INSPECT.threads
    resources:
        **INSPECT.resources,
    params:
        job=INSPECT.job,
    script:
        "../scripts/run_job.py"
