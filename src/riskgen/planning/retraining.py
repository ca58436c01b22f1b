"""Plans retraining: a run for each target, arm and seed, and the rounds that lead up to it."""

from collections.abc import Iterator
from functools import partial

from riskgen.errors import UserError
from riskgen.planning.experiments import Experiments
from riskgen.planning.graph import slug
from riskgen.runtime.seeds import derive_seed
from riskgen.study import jobs
from riskgen.study.experiments import Retraining


def plan_retraining(experiments: Experiments) -> list[jobs.Run]:
    assets = experiments.assets
    runs: list[jobs.Run] = []
    for name, experiment in assets.study.experiments.items():
        settings = experiment.retrain
        own = [each for each in experiments.results if each.experiment == name]
        if not settings or not own:
            continue
        checked = assets.judge(str(experiment.dataset)) or assets.verdicts
        if settings.keep != "all" and not checked:
            raise UserError(f"experiments.{name}.retrain: with no judge, set `keep: all`.")
        own = [each for each in own if each.method in (settings.methods or [each.method])]
        for target in settings.targets or experiment.targets:
            results = [each for each in own if each.target == target]
            runs += _runs(experiments, name, target, settings, results)
    return runs


def _runs(
    experiments: Experiments,
    experiment: str,
    target: str,
    settings: Retraining,
    results: list[jobs.Result],
) -> Iterator[jobs.Run]:
    assets = experiments.assets
    original = jobs.Retrain(
        base=assets.preparation(target, assets.study.classifiers[target]),
        classifier=assets.classifier(target),
        checked=assets.predictions(target),
        start=settings.start,
        recipe=settings.train,
        seed=derive_seed(assets.study.seed, target, "rounds"),
    )
    arms: dict[str, dict[str, object]] = {"original": {}}
    # A probe trains on fixed features, so there are no images to mix.
    if settings.mixup and original.base.spec.form != "probe":
        arms["mixup"] = {"mixup": settings.mixup}
    for method, added in _rounds(experiments, original, settings, results).items():
        arms[method] = {"added": added}
    if settings.real:
        arms["real"] = {"real": settings.real}
    as_it_came = original.model_copy(update={"untouched": True, "start": None, "recipe": {}})
    untouched = assets.graph.add("retrain", slug(target, "untouched"), as_it_came)
    run = partial(jobs.Run, experiment=experiment, target=target)
    for seed in range(settings.seeds):
        yield run(augmentation="untouched", seed=seed, folder=untouched)
    controls = {each.method: each.control for each in results if each.control in arms}
    for arm, changes in arms.items():
        for seed in range(settings.seeds):
            # The same in every arm, so that arms are compared in pairs.
            paired = {"seed": derive_seed(assets.study.seed, target, seed)}
            job = original.model_copy(update=changes | paired)
            folder = assets.graph.add("retrain", slug(experiment, target, arm, seed), job)
            yield run(augmentation=arm, control=controls.get(arm), seed=seed, folder=folder)


def _rounds(
    experiments: Experiments, original: jobs.Retrain, settings: Retraining, first: list[jobs.Result]
) -> dict[str, list[jobs.Additions]]:
    """What each method adds. A later round's target has been trained on the earlier rounds."""
    added: dict[str, list[jobs.Additions]] = {each.method: [] for each in first}
    results = first
    for number in range(settings.rounds):
        if number:
            results = []
            for each in first:
                name = f"{each.target} after round {number} of {each.experiment}: {each.method}"
                job = original.model_copy(update={"added": added[each.method], "becomes": name})
                experiments.assets.add_retrained(name, job)
                results.append(experiments.later_round(each, name, number))
        offers = [(each.measures, each.target) for each in results]
        most = settings.images and len(range(number, settings.images, settings.rounds))
        for arm, each in enumerate(results):
            chosen = jobs.Additions(offers=offers, arm=arm, keep=settings.keep, most=most)
            added[each.method] = [*added[each.method], chosen]
    return added
