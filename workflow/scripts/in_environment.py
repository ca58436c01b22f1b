"""Runs another script in a conda environment, which holds the libraries but not riskgen."""

import runpy
import sys
from pathlib import Path

# riskgen lies beside this script: in a checkout, or as the installed package that holds it.
checkout = Path(__file__).resolve().parents[2]
sys.path.append(str(checkout / "src" if (checkout / "src").exists() else checkout.parents[1]))

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
