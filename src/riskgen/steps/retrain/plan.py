"""Plans retraining: a run for each target, arm and seed, and the rounds that lead up to it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from riskgen.errors import UserError
from riskgen.runtime.seeds import derive_seed
from riskgen.steps import jobs
from riskgen.steps.experiments import Experiments
from riskgen.steps.graph import slug
from riskgen.steps.image_sets import code_of
from riskgen.steps.real.plan import diagnosed_images
from riskgen.steps.retrain.arms import ARMS, Arm, DrawnConditions, MadeImages, MoreRealImages
from riskgen.steps.retrain.made_images import Additions
from riskgen.study.conditions import Conditions
from riskgen.study.experiments import Retraining


def plan_retraining(experiments: Experiments) -> list[jobs.Run]:
    assets = experiments.assets
    runs: list[jobs.Run] = []
    for name, experiment in assets.study.experiments.items():
        settings = experiment.retrain
        own = [each for each in experiments.results if each.experiment == name]
        if not settings or not own:
            continue
        if taken := {"untouched", *ARMS} & set(experiment.methods):
            raise UserError(
                f"experiments.{name}.methods: '{taken.pop()}' is the name of a retraining arm."
            )
        checked = assets.judge(str(experiment.dataset)) or assets.verdicts
        own = [each for each in own if each.method in (settings.methods or [each.method])]
        if settings.keep != "all" and not checked and not all(map(_is_conditions, own)):
            raise UserError(f"experiments.{name}.retrain: with no judge, set `keep: all`.")
        for target in settings.targets or experiment.targets:
            if not assets.study.classifiers[target].can_be_trained:
                raise UserError(
                    f"experiments.{name}.retrain: '{target}' is an ONNX model, which cannot be "
                    "trained. Remove `retrain`, or give the model that it was exported from."
                )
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
    assets, swept = experiments.assets, _swept(experiments, target)
    spec = assets.study.classifiers[target]
    has_unlabelled = settings.unlabelled and bool(
        assets.study.datasets[str(spec.dataset)].unlabelled
    )
    judged = assets.judged(str(spec.dataset)) if has_unlabelled or assets.study.diagnoses else None
    original = jobs.Retrain(
        base=assets.preparation(target, spec),
        classifier=assets.classifier(target),
        checked=assets.predictions(target),
        start=settings.start,
        recipe=settings.train,
        seed=derive_seed(assets.study.seed, target, "rounds"),
        arm=None,
        unlabelled=has_unlabelled,
        judged=judged,
        diagnosis=diagnosed_images(assets, target) if judged else None,
    )
    asked = {name: arm.asked_for(settings, spec) for name, arm in ARMS.items()}
    arms = {name: arm for name, arm in asked.items() if arm is not None}
    made = [each for each in results if not _is_conditions(each)]
    # With no judge, only the report's images can have been checked, by people.
    has_judge = assets.judge_spec(str(spec.dataset)) is not None
    teaches = has_judge and assets.study.experiments[experiment].teaches
    arms |= _made_arms(experiments, original, settings, made, teaches)
    baseline = "original"
    if teaches and settings.trivialaugment:
        # So that a gain is a gain over what users do already.
        baseline, usual = "trivialaugment", {"trivialaugment": True}
        if "original" not in settings.model_fields_set:
            del arms["original"]
        arms |= {k: arm.model_copy(update=usual) for k, arm in arms.items() if k != "original"}
    for each in filter(_is_conditions, results):
        arms[each.method] = swept[each.experiment, each.method]
    # All of a target's runs take one test, so that any of them can be recommended.
    original = original.model_copy(update={"tested_under": next(iter(swept.values()), None)})
    untrained: dict[str, object] = {
        "start": None,
        "recipe": {},
        "unlabelled": False,
        "judged": None,
        "diagnosis": None,
    }
    as_it_came = original.model_copy(update=untrained)
    untouched = assets.graph.add("retrain", slug(target, "untouched"), as_it_came)
    run = partial(jobs.Run, experiment=experiment, target=target)
    for seed in range(settings.seeds):
        yield run(augmentation="untouched", seed=seed, folder=untouched)
    controls = {each.method: each.control for each in results if each.control in arms}
    for name, arm in arms.items():
        for seed in range(settings.seeds):
            # The same in every arm, so that arms are compared in pairs.
            paired: dict[str, object] = {"seed": derive_seed(assets.study.seed, target, seed)}
            job = original.model_copy(update=paired | {"arm": arm})
            folder = assets.graph.add("retrain", slug(experiment, target, name, seed), job)
            yield run(
                augmentation=name,
                adds_made_images=isinstance(arm, MadeImages),
                control=controls.get(name),
                baseline=baseline if baseline in arms and _adds_images(arm) else None,
                seed=seed,
                folder=folder,
            )


def _adds_images(arm: Arm) -> bool:
    return isinstance(arm, MadeImages | MoreRealImages)


def _is_conditions(result: jobs.Result) -> bool:
    """Tell whether a result is of `conditions`.

    These are cheap enough to draw afresh in every step, so no images are made for training.
    """
    return isinstance(result.row.settings, Conditions)


def _swept(experiments: Experiments, target: str) -> dict[tuple[str, str], DrawnConditions]:
    """Return an arm for each of the target's `conditions` rows, by experiment and name."""
    found = {}
    for each in (each for each in experiments.sweeps if each.target == target):
        row = experiments.study.experiments[each.experiment].methods[each.method]
        swept = DrawnConditions(settings=row.settings, code=code_of(row), sweep=each.folder)
        found[each.experiment, each.method] = swept
    return found


def _made_arms(
    experiments: Experiments,
    original: jobs.Retrain,
    settings: Retraining,
    rows: list[jobs.Result],
    teaches: bool,
) -> dict[str, MadeImages]:
    """Plan what each method adds in each round.

    A later round's target has been trained on the earlier rounds.
    """
    empty = MadeImages(rounds=[], trivialaugment=teaches and settings.trivialaugment)
    arms, keep = {each.method: empty for each in rows}, None if teaches else settings.keep

    def offer(row: jobs.Result, number: int, most: int | None) -> tuple[Path, str]:
        target = row.target
        if number:
            target = f"{row.target} after round {number} of {row.experiment}: {row.method}"
            job = original.model_copy(update={"arm": arms[row.method], "becomes": target})
            experiments.assets.add_retrained(target, job)
        if teaches:
            return experiments.teaching_images(row, target, number, most), target
        if number or row.row.info.kind == "attack":
            row = experiments.later_round(row, target, number)
        return row.measures, target

    for number in range(settings.rounds):
        most = settings.images and len(range(number, settings.images, settings.rounds))
        offers = [offer(row, number, most) for row in rows]
        for place, (name, arm) in enumerate(arms.items()):
            chosen = Additions(offers=offers, arm=place, keep=keep, most=most)
            arms[name] = arm.model_copy(update={"rounds": [*arm.rounds, chosen]})
    return arms
