# riskgen/planning/rules.py says what each rule does. The plan gives each job its inputs and needs.
for name, described in RULES.items():
    planned = Directives(STUDY, name)
    kept = planned.output
    if described.category:
        kept = report(kept, category=described.category)

    rule:
        name:
            # `report` is one of Snakemake's keywords.
            "report_html" if name == "report" else name
        input:
            planned.input,
        output:
            kept,
            *[Path(planned.output).with_suffix(form) for form in described.other_forms],
        log:
            planned.log,
        priority: int(described.early)
        # Compute nodes often have no network.
        localrule: name == "download"
        conda:
            ENVIRONMENT
        threads: planned.threads
        resources:
            **planned.resources,
        params:
            script=planned.script("run_job.py"),
        shell:
            "{params.script:q} --threads {threads} {output[0]:q}"
