"""Describes the jobs that look into the real images, and test the judge on them."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from riskgen.models.cards import ClassifierCard
from riskgen.steps.job import Job
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.work import GRADIENT, PASS, Units
from riskgen.study.image_limits import AUDIT_SMALL_SIDE, AUDITED_IF_LARGE, AUDITED_IF_SMALL

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload

AUDIT_STEPS = 10  # of the attack in the judge's audit


class EmbedReal(Job):
    function = "real.real_images:embed_real"
    rules = {"embed_real": Rule(Phase.REAL, "work/judged/{name}/", "dataset")}
    imports = ("sklearn.decomposition", "sklearn.linear_model", "sklearn.model_selection")
    judge: Path
    data: Path
    features_are_unfitted: bool  # only the judge's last layer has seen labels

    def work(self, load: "Workload", output: Path) -> Units:
        return load.passes(self.judge, load.count(self.data))


class JudgePredictions(Job):
    """This job takes the judge's answers on the test images from its one pass over all of them."""

    function = "real.judged:judge_predictions"
    rules = {"judge_predictions": Rule(Phase.JUDGE, "work/judge-predictions/{name}.parquet")}
    data: Path
    judged: Path


class Diagnose(Job):
    function = "real.real_images:diagnose"
    rules = {"diagnose": Rule(Phase.REAL, "work/diagnoses/{name}.parquet", "dataset")}
    data: Path
    classifier: Path
    predictions: Path
    judged: Path | None

    def work(self, load: "Workload", output: Path) -> Units:
        return load.passes(self.classifier, load.count(self.data))


class FindSlices(Job):
    function = "real.slices:find_slices"
    rules = {"find_slices": Rule(Phase.REAL, "work/slices/{name}.json", "network")}
    data: Path
    classifier: Path
    images: Path
    judged: Path | None
    namer: Path | None
    seed: int


class Diagnosis(BaseModel):
    """A diagnosis is what is known of one classifier on real images."""

    data: Path
    images: Path
    groups: Path


class CollectRealImages(Job):
    function = "real.collect:collect_real_images"
    rules = {"collect_real_images": Rule(Phase.REAL, "real_images.csv", published=True)}
    classifiers: dict[str, tuple[Path, Path]]  # card and diagnosed images


class ExportLabels(Job):
    function = "real.collect:export_labels"
    rules = {"export_labels": Rule(Phase.REAL, "labels/{name}.csv", published=True)}
    data: Path


class AuditJudge(Job):
    function = "real.audit:audit_judge"
    rules = {"audit_judge": Rule(Phase.JUDGE, "work/audits/{name}.parquet", "network")}
    imports = ("scipy.stats",)
    judge: Path
    judged: Path  # its predictions
    data: Path
    targets: dict[str, tuple[Path, Path]]  # card and predictions
    seed: int

    def work(self, load: "Workload", output: Path) -> Units:
        cards = [ClassifierCard.read(card) for card, _ in self.targets.values() if card.exists()]
        sides = [load.card(self.data).short_side, *(min(c.conventions.view.size) for c in cards)]
        most = AUDITED_IF_SMALL if max(sides) <= AUDIT_SMALL_SIDE else AUDITED_IF_LARGE
        tested = load.count(self.data, "test")
        attacked = min(most, tested)
        judged = 2 * min(most / 2, tested) + attacked * len(self.targets)
        return load.passes(self.judge, judged) + [
            (load.kind(PASS, folder), attacked * AUDIT_STEPS * GRADIENT)
            for folder, _ in self.targets.values()
        ]
