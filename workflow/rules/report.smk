PROVENANCE = Planned("provenance")


rule provenance:
    """Record the resolved study, versions, hashes and hardware."""
    input:
        PROVENANCE.input,
    output:
        PROVENANCE.output,
    log:
        PROVENANCE.log,
    benchmark:
        PROVENANCE.benchmark
    conda:
        ENVIRONMENT
    threads: PROVENANCE.threads
    resources:
        mem_mb=PROVENANCE.mem_mb,
        runtime=PROVENANCE.runtime,
        gpu=PROVENANCE.gpu,
    params:
        job=PROVENANCE.job,
    script:
        "../scripts/run_job.py"


TABLE = Planned("table")


rule table:
    """One table as CSV, Markdown and LaTeX."""
    input:
        TABLE.input,
    output:
        report(TABLE.output, category="Tables"),
        Path(TABLE.output).with_suffix(".md"),
        Path(TABLE.output).with_suffix(".tex"),
    log:
        TABLE.log,
    benchmark:
        TABLE.benchmark
    conda:
        ENVIRONMENT
    threads: TABLE.threads
    resources:
        mem_mb=TABLE.mem_mb,
        runtime=TABLE.runtime,
        gpu=TABLE.gpu,
    params:
        job=TABLE.job,
    script:
        "../scripts/run_job.py"


FIGURE = Planned("figure")


rule figure:
    """One figure."""
    input:
        FIGURE.input,
    output:
        report(FIGURE.output, category="Figures"),
    log:
        FIGURE.log,
    benchmark:
        FIGURE.benchmark
    conda:
        ENVIRONMENT
    threads: FIGURE.threads
    resources:
        mem_mb=FIGURE.mem_mb,
        runtime=FIGURE.runtime,
        gpu=FIGURE.gpu,
    params:
        job=FIGURE.job,
    script:
        "../scripts/run_job.py"


REPORT = Planned("report")


rule report_html:
    """One page that opens offline."""
    input:
        REPORT.input,
    output:
        REPORT.output,
    log:
        REPORT.log,
    benchmark:
        REPORT.benchmark
    conda:
        ENVIRONMENT
    threads: REPORT.threads
    resources:
        mem_mb=REPORT.mem_mb,
        runtime=REPORT.runtime,
        gpu=REPORT.gpu,
    params:
        job=REPORT.job,
    script:
        "../scripts/run_job.py"
