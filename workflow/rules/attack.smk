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
        mem_mb=ATTACK.mem_mb,
        runtime=ATTACK.runtime,
        gpu=ATTACK.gpu,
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
        mem_mb=INSPECT.mem_mb,
        runtime=INSPECT.runtime,
        gpu=INSPECT.gpu,
    params:
        job=INSPECT.job,
    script:
        "../scripts/run_job.py"
