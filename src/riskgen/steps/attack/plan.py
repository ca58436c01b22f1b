"""Plans the real images that attacks start from, and the sweeps of conditions."""

from pathlib import Path
from typing import TYPE_CHECKING

from riskgen.steps import jobs
from riskgen.steps.graph import slug
from riskgen.steps.image_sets import ImageSet, code_of
from riskgen.study.conditions import Conditions

if TYPE_CHECKING:
    from riskgen.steps.experiments import Experiments


def plan_sources(experiments: "Experiments", image_set: ImageSet) -> Path:
    """Plan the job that picks the real images for an attack to start from.

    A target's attacks on test images share theirs. Conditions are judged class by class, so they
    take as many of each.
    """
    evenly = image_set.is_of_conditions
    attacks = [each for each in experiments.image_sets if each.experiment.images]
    sharing = [
        each
        for each in attacks
        if each.target == image_set.target and each.is_of_conditions == evenly
    ]
    job = jobs.PickSources(
        data=experiments.assets.dataset(image_set.dataset),
        classifier=experiments.assets.classifier(image_set.target),
        split=image_set.split,
        count=max(each.count for each in [image_set, *sharing]),
        evenly=evenly,
        store=str(experiments.graph.root / "sources"),
    )
    name = slug(image_set.target, "evenly") if evenly else slug(image_set.target)
    if image_set.split != "test":
        name = slug(image_set.target, "train", job.count)
    return experiments.graph.add("pick_sources", name, job)


def plan_sweep(experiments: "Experiments", image_set: ImageSet, settings: Conditions) -> jobs.Sweep:
    judge = experiments.assets.judge(image_set.dataset)
    job = jobs.SweepConditions(
        settings=settings,
        code=code_of(image_set.row),
        data=experiments.assets.dataset(image_set.dataset),
        manifests=experiments.shards[image_set.name],
        count=image_set.count,
        classifier=experiments.assets.classifier(image_set.target),
        judge=experiments.assets.classifier(judge) if judge else None,
        seed=experiments.study.seed,
    )
    return jobs.Sweep(
        experiment=image_set.experiment_name,
        method=image_set.method,
        target=image_set.target,
        folder=experiments.graph.add_by_content("sweep", image_set.name, job),
    )
