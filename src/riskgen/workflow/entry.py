"""Run as a file by a job that has a process of its own: `python entry.py ORDER.json`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # A conda environment holds the libraries. riskgen itself is the copy that planned the job.
    sys.path.append(str(Path(__file__).parents[2]))

    from riskgen.workflow.script import Order, run_rule

    run_rule(Order.model_validate_json(Path(sys.argv[1]).read_bytes()))
