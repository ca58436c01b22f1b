"""What the planner must know of a rule. workflow/rules has the rules, and a test compares them."""

from enum import StrEnum
from typing import Literal, NamedTuple

# What a job's time goes with: tables, a network on the study's own images, a pass over the
# dataset, or training. All but the first may use a GPU.
Effort = Literal["light", "network", "dataset", "training"]


class Phase(StrEnum):
    """The terminal and `riskgen check` list a run's jobs under these headings."""

    DOWNLOADING = "Downloading"
    DATA = "Reading the data"
    MODELS = "Preparing the models"
    JUDGE = "The judge"
    REAL = "Real images"
    MAKING = "Making images"
    SCORING = "Scoring"
    RETRAINING = "Retraining"
    REPORT = "The report"


class Rule(NamedTuple):
    phase: Phase
    output: str  # below results/<study>/; a closing slash marks a folder
    effort: Effort = "light"
    published: bool = False  # people read it, so a stale one is set aside
    other_forms: tuple[str, ...] = ()  # suffixes of the files written beside the output
