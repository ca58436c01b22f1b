"""`riskgen test`: new weights on a finished study's test images and saved failures."""

from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

import pandas as pd

from riskgen.data.changes import added_test_files, changed_test_files
from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.data.verdicts import read_verdicts, verdict_files
from riskgen.errors import UserError, some
from riskgen.evaluation.comparison import Change, Comparison
from riskgen.evaluation.failures import with_failures
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.planning.plan import Plan, make_plan
from riskgen.runtime.devices import Hardware
from riskgen.runtime.terminal import harmless
from riskgen.steps import jobs
from riskgen.steps.models.predict import classify
from riskgen.steps.report.records import class_names, held_out_answers, marked
from riskgen.study.config import Compute
from riskgen.study.load import choose
from riskgen.workflow.last_run import last_study
from riskgen.workflow.status import Folder

MOST_LISTED = 10


class Outcome(IntEnum):
    """These are the command's exit statuses. An error has 2."""

    PASSED = 0
    REGRESSION = 1
    UNCONFIRMED_FALL = 3


def test_weights(results: Path, weights: Path, classifier: str | None) -> Outcome:
    """Print what the new weights fix and break, and what could not be tested."""
    plan = _last_plan(results)
    report = plan.graph.nodes[plan.graph.output("report")].job
    assert isinstance(report, jobs.Report)
    targets = {result.target for result in report.results} or report.models
    only = next(iter(targets)) if len(targets) == 1 else None
    name = choose(classifier or only, report.models, "--classifier")
    model, index = report.models[name], plan.graph.nodes[report.models[name].data].job
    assert isinstance(index, jobs.Index)
    if not _is_sound(plan, model.predictions):
        raise UserError(
            f"The last run of {results} did not finish, so there is nothing sound to compare "
            "with. Run its study again first."
        )
    data = Dataset.load(model.data)
    if changed := changed_test_files(index, data):
        raise UserError(
            f"These test images have changed since the study ran: {some(changed)}. The old "
            "weights' answers are not about them, so run the study again with those weights."
        )
    before = held_out_answers(model.predictions, model.data).query("split == 'test'")
    related = int(data.rows("test")["related"].sum())
    if before.empty:
        unrelated = " that are unrelated to the training images" if related else ""
        raise UserError(f"{results} has no test images{unrelated}.")

    hardware = Hardware.of(Compute(**plan.study.model_dump(include=set(Compute.model_fields))))
    new = Classifier.with_weights(report.classifiers[name], weights, hardware)
    after = marked(classify(new, data.rows("test"), hardware), data).query("split == 'test'")
    after = after.set_axis(before.index)
    found = Comparison.of(before, after, class_names(data.card))
    lines = [f"{weights} against '{name}' of {results}", *_changes(found, before, after)]
    verdicts = read_verdicts(verdict_files(plan.study.verdicts, plan.graph.root))
    for title, failures in _saved_failures(report, name, verdicts):
        answers = over_images(
            lambda x: predicted(new(x)), Images(failures), new.working_size, hardware
        )
        fixed = (failures["label"] == answers).sum()
        lines.append(f"Saved failures, {title}: {fixed} of {len(failures)} fixed")
    gaps = list(_not_tested(found, related, added_test_files(index, data, model.data)))
    print(harmless("\n".join([*lines, *gaps, *_verdict(found, bool(gaps))])))
    if found.passes:
        return Outcome.PASSED
    return Outcome.REGRESSION if found.worse else Outcome.UNCONFIRMED_FALL


def _last_plan(results: Path) -> Plan:
    if not (study := last_study(Folder(results))):
        raise UserError(f"{results} was not run from {Path.cwd()}. Run its study here first.")
    return make_plan(study, results.parent)


def _is_sound(plan: Plan, predictions: Path) -> bool:
    """Tell whether the stored answers are those of the stored model, on the stored data."""
    # A run sets these aside before it changes a model or the data, and writes them only after the
    # models have answered again. A run that was asked for one table writes neither.
    if any(plan.graph.output(rule).exists() for rule in ("summary", "collect_real_images")):
        return True
    cards = [folder / "card.json" for folder in plan.graph.inputs(predictions)]
    if not all(file.exists() for file in (predictions, *cards)):
        return False
    return all(card.stat().st_mtime_ns < predictions.stat().st_mtime_ns for card in cards)


def _changes(found: Comparison, before: pd.DataFrame, after: pd.DataFrame) -> Iterator[str]:
    yield _line("Real test images", found.overall)
    for name in sorted(found.by_class, key=lambda name: found.by_class[name].gain)[:MOST_LISTED]:
        yield _line(f"  {name}", found.by_class[name])
    for word, ours, theirs in [("Broke", before, after), ("Fixed", after, before)]:
        if len(ids := before["id"][ours["right"] & ~theirs["right"]]):
            yield f"{word}: {some(ids, MOST_LISTED)}"


def _not_tested(found: Comparison, related: int, added: list[str]) -> Iterator[str]:
    if found.untested:
        yield f"Classes not tested, for lack of a test image: {some(found.untested, MOST_LISTED)}."
    if related:
        yield f"Not tested: {related} test images that are related to the training images."
    if added:
        yield f"Not tested, as they are newer than the study's last run: {some(added)}."


def _verdict(found: Comparison, has_gaps: bool) -> Iterator[str]:
    if found.worse:
        yield f"Regression beyond noise in: {', '.join(found.worse)}."
    if found.unconfirmed:
        yield (
            f"A large fall, which this test data is too small to confirm, in: "
            f"{', '.join(found.unconfirmed)}."
        )
    if found.passes and not found.can_confirm:
        yield (
            f"No large fall. The test images show only {found.units} separate patients, items or "
            "photos, which is too few to confirm a fall of any size."
        )
    elif found.passes:
        yield "Nothing that was tested fell beyond noise." if has_gaps else "No regression."


def _saved_failures(
    report: jobs.Report, name: str, verdicts: dict[str, str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each row's failures that the judge, or the user in its place, has kept."""
    for result in report.results:
        if result.target == name and (file := result.measures / "records.parquet").exists():
            records = with_failures(pd.read_parquet(file), verdicts, name, [])
            failures = records[records["failure"] & (records["classifier"] == name)]
            if len(failures):
                yield f"{result.experiment}, {result.method}", failures


def _line(title: str, change: Change) -> str:
    before, after = (100 * right / change.images for right in (change.before, change.after))
    counts = f"fixed {change.fixed}, broke {change.broke}, of {change.images}"
    return f"{title}: {before:.1f}% to {after:.1f}% right ({counts})"
