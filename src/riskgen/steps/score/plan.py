"""Plans the scoring and the measuring of a set of images."""

from typing import TYPE_CHECKING

from riskgen.steps import jobs, origins
from riskgen.steps.attack.plan import plan_sources
from riskgen.steps.generate.plan import holder_of
from riskgen.steps.image_sets import ImageSet
from riskgen.steps.models.plan import Assets, fetched
from riskgen.steps.score.second_judge import plan_second_judge
from riskgen.study.experiments import Experiment

if TYPE_CHECKING:
    from riskgen.steps.experiments import Experiments


def plan_result(experiments: "Experiments", image_set: ImageSet) -> jobs.Result:
    assets, experiment = experiments.assets, image_set.experiment
    judge, extractor = assets.judge(image_set.dataset), plan_extractor(assets, experiment)
    # A set that all targets share is scored once, by all of them.
    own = [image_set.target] if image_set.row.settings.uses_target else experiment.targets
    scorers = dict.fromkeys([*own, *experiment.transfer])
    for name in scorers:
        assets.predictions(name)
    second_judge = plan_second_judge(assets, experiment)
    scoring = jobs.Score(
        data=assets.dataset(image_set.dataset),
        manifests=experiments.shards[image_set.name],
        count=image_set.count,
        sources=plan_sources(experiments, image_set) if experiment.images else None,
        attacked=image_set.target if experiment.images else None,
        classifiers={name: assets.classifier(name) for name in scorers},
        judge=assets.classifier(judge) if judge else None,
        second_judge=assets.classifier(second_judge) if second_judge else None,
        extractor=extractor,
        purifier=assets.purifier(experiment),
        seed=experiments.study.seed,
    )
    scores = experiments.graph.add_by_content("score", image_set.name, scoring)
    holder = holder_of(experiments, image_set)
    seen = (image_set.target, *image_set.other_targets, holder)
    measuring = jobs.Measure(
        scores=scores,
        target=image_set.target,
        unseen=[name for name in experiment.transfer if name not in seen],
        data=assets.dataset(image_set.dataset),
        predictions=assets.predictions(image_set.target),
        verdicts=assets.verdicts,
        seed=experiments.study.seed,
    )
    if experiment.images:
        clean = scoring.model_copy(update={"manifests": [], "judge": None, "second_judge": None})
        measuring.clean_scores = experiments.graph.add_by_content(
            "score", f"sources-{image_set.target}", clean
        )
    elif extractor:
        features = jobs.RealFeatures(extractor=extractor, data=measuring.data)
        measuring.real_features = experiments.graph.add_by_content(
            "real_features", image_set.dataset, features
        )
    return jobs.Result(
        experiment=image_set.experiment_name,
        method=image_set.method,
        control=experiment.control_of(
            image_set.method,
            [name for name in experiment.methods if name not in experiments.study.skip],
        ),
        target=image_set.target,
        transfer=experiment.transfer,
        row=image_set.row,
        data=measuring.data,
        predictions=measuring.predictions,
        scores=scores,
        clean_scores=measuring.clean_scores,
        backbone=assets.backbone(image_set.row.model_dump()["diffusion"])
        if image_set.row.info.backbone
        else None,
        holder=assets.classifier(holder) if holder else None,
        second_judge=scoring.second_judge,
        pilot=experiments.pilots.get(image_set.name),
        measures=experiments.graph.add_by_content("metrics", image_set.name, measuring),
    )


def plan_extractor(assets: Assets, experiment: Experiment) -> jobs.Extractor | None:
    name = experiment.features
    if name == "inception":
        folder = fetched(assets.graph, origins.inception_origin(assets.study.inception))
        return jobs.Extractor(label="FID", inception=True, folder=folder)
    source = assets.judge(str(experiment.dataset)) if name == "judge" else name
    if source in (None, "none"):
        return None
    folder = assets.classifier(str(source))
    return jobs.Extractor(label=f"FD ({name} features)", inception=False, folder=folder)
