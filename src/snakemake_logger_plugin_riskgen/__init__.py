"""`snakemake --logger riskgen`. Snakemake finds its plugins by this package's name."""

from riskgen.workflow.log_handler import LogHandler

__all__ = ["LogHandler"]
