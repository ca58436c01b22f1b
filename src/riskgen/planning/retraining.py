"""Plans retraining: a run for each target, arm and seed."""

from collections.abc import Iterator

from riskgen.errors import UserError
from riskgen.planning.assets import Assets
from riskgen.planning.graph import slug
from riskgen.runtime.seeds import derive_seed
from riskgen.study import jobs
from riskgen.study.config import Retraining


def plan_retraining(assets: Assets, results: list[jobs.Result]) -> list[jobs.Run]:
    runs: list[jobs.Run] = []
    for name, experiment in assets.study.experiments.items():
        settings = experiment.retrain
        own = [each for each in results if each.experiment == name]
        if not settings or not own:
            continue
        checked = assets.judge(str(experiment.dataset)) or assets.verdicts
        if settings.keep == "judged" and not checked:
            raise UserError(f"experiments.{name}.retrain: with no judge, set `keep: all`.")
        own = [each for each in own if each.method in (settings.methods or [each.method])]
        for target in settings.targets or experiment.targets:
            runs += _runs(assets, name, target, settings, [r for r in own if r.target == target])
    return runs


def _runs(
    assets: Assets, experiment: str, target: str, settings: Retraining, results: list[jobs.Result]
) -> Iterator[jobs.Run]:
    original = jobs.Retrain(
        base=assets.preparation(target, assets.study.classifiers[target]),
        classifier=assets.classifier(target),
        checked=assets.predictions(target),
        start=settings.start,
        recipe=settings.train,
        seed=0,
    )
    arms: dict[str, dict[str, object]] = {"original": {}}
    if settings.mixup:
        arms["mixup"] = {"mixup": settings.mixup}
    rivals = [each.measures for each in results]
    for each in results:
        added = jobs.Additions(
            own=each.measures, all_arms=rivals, keep=settings.keep, most=settings.images
        )
        arms[each.method] = {"added": added}
    if settings.real:
        arms["real"] = {"real": settings.real}
    for arm, changes in arms.items():
        for seed in range(settings.seeds):
            # The same in every arm, so that arms are compared in pairs.
            paired = {"seed": derive_seed(assets.study.seed, target, seed)}
            job = original.model_copy(update=changes | paired)
            folder = assets.graph.add("retrain", slug(experiment, target, arm, seed), job)
            yield jobs.Run(
                experiment=experiment, target=target, augmentation=arm, seed=seed, folder=folder
            )
