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
        **PROVENANCE.resources,
    params:
        job=PROVENANCE.job,
    script:
        "../scripts/run_job.py"


SUMMARY = Planned("summary")


rule summary:
    """Each classifier's accuracy, weak classes and recommended weights, on real images."""
    input:
        SUMMARY.input,
    output:
        SUMMARY.output,
    log:
        SUMMARY.log,
    benchmark:
        SUMMARY.benchmark
    conda:
        ENVIRONMENT
    threads: SUMMARY.threads
    resources:
        **SUMMARY.resources,
    params:
        job=SUMMARY.job,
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
        **TABLE.resources,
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
        **FIGURE.resources,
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
        **REPORT.resources,
    params:
        job=REPORT.job,
    script:
        "../scripts/run_job.py"


EXPORT_FAILURES = Planned("export_failures")


rule export_failures:
    """An experiment's verified failures as class folders."""
    input:
        EXPORT_FAILURES.input,
    output:
        EXPORT_FAILURES.output,
    log:
        EXPORT_FAILURES.log,
    benchmark:
        EXPORT_FAILURES.benchmark
    conda:
        ENVIRONMENT
    threads: EXPORT_FAILURES.threads
    resources:
        **EXPORT_FAILURES.resources,
    params:
        job=EXPORT_FAILURES.job,
    script:
        "../scripts/run_job.py"
