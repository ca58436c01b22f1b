from riskgen.workflow import run_rule

run_rule(snakemake)  # noqa: F821 (Snakemake provides it)
