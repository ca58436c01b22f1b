"""Describes the jobs that train a target again and compare the runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, SerializeAsAny

from riskgen.steps.job import Job
from riskgen.steps.models.jobs import Prepare
from riskgen.steps.retrain.arms import Arm, DrawnConditions
from riskgen.steps.rule import Phase, Rule
from riskgen.steps.score.jobs import SECONDS_A_SCORE
from riskgen.steps.work import PASS, Units
from riskgen.study.image_limits import CONDITIONS_AN_IMAGE, IMAGES_UNDER_CONDITIONS
from riskgen.study.training import Training

if TYPE_CHECKING:
    from riskgen.planning.workload import Workload
    from riskgen.steps.graph import Graph


class LabelImages(Job):
    function = "retrain.labelling:label_images"
    rules = {"label_images": Rule(Phase.RETRAINING, "work/labelled/{name}.parquet", "network")}
    data: Path
    manifests: list[Path]
    judge: Path
    judged: Path  # the judge's answers on real images
    predictions: Path  # the target's

    def work(self, load: "Workload", output: Path) -> Units:
        return load.passes(self.judge, self.images_in_hand(load.graph))

    def images_in_hand(self, graph: "Graph") -> int:
        return sum(graph.nodes[each].job.images_in_hand(graph) for each in self.manifests)

    def seconds_allowed(self, graph: "Graph") -> float:
        return self.images_in_hand(graph) * SECONDS_A_SCORE


class Retrain(Job):
    function = "retrain.retrain:retrain"
    rules = {"retrain": Rule(Phase.RETRAINING, "retrained/{name}/", "training")}
    version = 2
    base: Prepare
    classifier: Path
    checked: Path
    start: str | None
    recipe: dict[str, Any]  # only the keys that were given
    seed: int
    arm: SerializeAsAny[Arm] | None  # None only tests the target as it came
    tested_under: DrawnConditions | None = None
    unlabelled: bool = False
    judged: Path | None = None
    diagnosis: Path | None = None  # of the target as it came, where there is a judge
    becomes: str | None = None  # the name of the next round's target, if that is what this trains

    def work(self, load: "Workload", output: Path) -> Units:
        base, tested = self.base, load.count(self.base.data, "val", "test", "unseen")
        sample = min(IMAGES_UNDER_CONDITIONS, load.count(base.data, "test"))
        under_conditions = CONDITIONS_AN_IMAGE * sample if self.tested_under else 0
        if self.arm is None:
            return [(load.kind(PASS, self.classifier), under_conditions)]
        recipe = Training(recipe="refine")
        if self.start != "finetune" and base.is_trained(self.classifier):
            recipe = base.spec.train or base.usual_recipe
        elif self.start == "afresh":
            recipe = Training()
        rows = load.count(base.data, "train") + self.unlabelled * load.card(base.data).unlabelled
        return [
            load.training(self.classifier, base, recipe.changed_by(self.recipe), rows),
            (load.kind(PASS, self.classifier), tested + under_conditions),
        ]

    def cut_short(self, steps: int) -> Self:
        changes = {"base": self.base.cut_short(steps), "recipe": self.recipe | {"steps": steps}}
        return self.model_copy(update=changes)


class Run(BaseModel):
    experiment: str
    target: str
    augmentation: str
    adds_made_images: bool = False
    control: str | None = None  # the arm with its control's images
    baseline: str | None = None  # the arm that is the same but for the added images
    seed: int
    folder: Path


class CollectRetraining(Job):
    function = "retrain.collect:collect_retraining"
    rules = {"collect_retraining": Rule(Phase.REPORT, "retraining.csv", published=True)}
    runs: list[Run]
