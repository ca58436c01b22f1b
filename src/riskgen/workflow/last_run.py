"""The study that a results folder was last run with."""

import json

from riskgen.study.config import Study
from riskgen.study.load import load_study
from riskgen.workflow.status import Agenda, Folder


def last_study(folder: Folder) -> Study | None:
    """Return the study of the last run.

    It is None if no run left one, or if that run was started from another working folder.
    """
    if not folder.agenda.exists():
        return None
    snapshot = Agenda.model_validate_json(folder.agenda.read_bytes()).study
    return load_study(json.loads(snapshot.read_bytes())) if snapshot and snapshot.exists() else None
