"""Runs one job of a study. `snakemake -p` shows each job's command, and `--help` explains it."""

import sys
from pathlib import Path

# A conda environment holds only the libraries, so riskgen is looked for where this script lies:
# in a checkout, or within the installed package.
checkout = Path(__file__).resolve().parents[2]
sys.path.append(str(checkout / "src" if (checkout / "src").exists() else checkout.parents[1]))

from riskgen.workflow.client import main  # noqa: E402

main()
