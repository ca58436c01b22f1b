# These write what people read.
# The work is in src/riskgen/steps/report/.

job = STUDY.jobs_of("summary")


rule summary:
    """Give each classifier's accuracy, weak classes and recommended weights."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*CLASSIFIER),
        predictions=job.needs("predict"),
        runs=job.needs("retrain"),
    output:
        RESULTS / "summary.json",
    log:
        RESULTS / "logs/summary/summary.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("summary.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("provenance")


rule provenance:
    """Record the resolved study, versions, hashes and hardware."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*ANY_CLASSIFIER),
        backbones=job.needs("open_backbone"),
        pilots=job.needs("pilot"),
        shards=job.needs("generate", "attack"),
    output:
        RESULTS / "provenance.json",
    log:
        RESULTS / "logs/provenance/provenance.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("provenance.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"


job = STUDY.jobs_of("table")


rule table:
    """Write one table as CSV, Markdown and LaTeX."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*CLASSIFIER, "fit_judge", "fit_holder"),
        predictions=job.needs("predict", "judge_predictions"),
        scores=job.needs("score"),
        metrics=job.needs("metrics"),
        runs=job.needs("retrain"),
        audits=job.needs("audit_judge"),
    output:
        csv=report(RESULTS / "tables/{name}.csv", category="Tables"),
        md=RESULTS / "tables/{name}.md",
        tex=RESULTS / "tables/{name}.tex",
    log:
        RESULTS / "logs/table/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("table.py"),
    shell:
        "{params.script:q} --threads {threads} {output.csv:q}"


job = STUDY.jobs_of("figure")


rule figure:
    """Draw one figure as PNG and SVG."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*ANY_CLASSIFIER),
        predictions=job.needs("predict"),
        backbones=job.needs("open_backbone"),
        pilots=job.needs("pilot"),
        scores=job.needs("score"),
        metrics=job.needs("metrics"),
        inspections=job.needs("inspect"),
        table=job.needs("table"),
    output:
        png=report(RESULTS / "figures/{name}.png", category="Figures"),
        svg=RESULTS / "figures/{name}.svg",
    log:
        RESULTS / "logs/figure/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("figure.py"),
    shell:
        "{params.script:q} --threads {threads} {output.png:q}"


job = STUDY.jobs_of("report")


rule report_html:
    """Write one page that opens offline."""
    input:
        data=job.needs("index_data"),
        classifiers=job.needs(*ANY_CLASSIFIER),
        predictions=job.needs("predict"),
        backbones=job.needs("open_backbone"),
        pilots=job.needs("pilot"),
        scores=job.needs("score"),
        metrics=job.needs("metrics"),
        audits=job.needs("audit_judge"),
        diagnoses=job.needs("diagnose"),
        groups=job.needs("find_slices"),
        sweeps=job.needs("sweep"),
        tables=job.needs("table"),
        figures=job.needs("figure"),
        summary=job.needs("summary"),
        provenance=job.needs("provenance"),
    output:
        RESULTS / "report.html",
    log:
        RESULTS / "logs/report/report.log",
    conda:
        ENVIRONMENT
    resources:
        **job.resources,
        gpu=0,
    params:
        script=job.script("report_html.py"),
    shell:
        "{params.script:q} --threads {threads} {output:q}"
