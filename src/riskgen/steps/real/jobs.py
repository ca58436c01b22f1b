"""Jobs that look into the real images, and test the judge on them."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.steps.job import Job


class EmbedReal(Job):
    function = "real.real_images:embed_real"
    version = 2
    judge: Path
    data: Path
    features_are_unfitted: bool  # only the judge's last layer has seen labels


class JudgePredictions(Job):
    """The judge's answers on the test images, taken from its one pass over all of them."""

    function = "real.judged:judge_predictions"
    data: Path
    judged: Path


class Diagnose(Job):
    function = "real.real_images:diagnose"
    version = 2
    data: Path
    classifier: Path
    predictions: Path
    judged: Path | None


class FindSlices(Job):
    function = "real.slices:find_slices"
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
    function = "real.collect:collect_real_images"
    version = 2
    classifiers: dict[str, tuple[Path, Path]]  # card and diagnosed images


class ExportLabels(Job):
    function = "real.collect:export_labels"
    data: Path


class AuditJudge(Job):
    function = "real.audit:audit_judge"
    version = 2
    judge: Path
    judged: Path  # its predictions
    data: Path
    targets: dict[str, tuple[Path, Path]]  # card and predictions
    seed: int
