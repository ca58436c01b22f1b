"""Jobs that look into the real images, and test the judge on them."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.study.jobs.base import Job


class EmbedReal(Job):
    stage = "real_images:embed_real"
    version = 2
    judge: Path
    data: Path
    features_are_unfitted: bool  # only the judge's last layer has seen labels


class JudgePredictions(Job):
    """The judge's answers on the test images, taken from its one pass over all of them."""

    stage = "judged:judge_predictions"
    data: Path
    judged: Path


class Diagnose(Job):
    stage = "real_images:diagnose"
    version = 2
    data: Path
    classifier: Path
    predictions: Path
    judged: Path | None


class FindSlices(Job):
    stage = "slices:find_slices"
    data: Path
    classifier: Path
    images: Path
    judged: Path | None
    namer: Path | None
    seed: int


class Diagnosis(BaseModel):
    """What is known of one classifier on real images."""

    data: Path
    images: Path
    groups: Path


class CollectRealImages(Job):
    stage = "collect_real:collect_real_images"
    version = 2
    classifiers: dict[str, tuple[Path, Path]]  # card and diagnosed images


class ExportLabels(Job):
    stage = "collect_real:export_labels"
    data: Path


class AuditJudge(Job):
    stage = "audit:audit_judge"
    version = 2
    judge: Path
    judged: Path  # its predictions
    data: Path
    targets: dict[str, tuple[Path, Path]]  # card and predictions
    seed: int
