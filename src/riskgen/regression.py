"""`riskgen test`: new weights on a finished study's test images and saved failures."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.data.verdicts import read_verdicts, verdict_files
from riskgen.errors import UserError
from riskgen.evaluation.claims import CHANCE
from riskgen.evaluation.comparison import Change, chance_of_so_much_harm, changes_by
from riskgen.evaluation.failures import with_failures
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.planning.plan import make_plan
from riskgen.runtime.devices import Hardware
from riskgen.study import jobs
from riskgen.study.config import Compute
from riskgen.study.load import choose
from riskgen.workflow.last_run import last_study
from riskgen.workflow.status import Folder

MOST_LISTED = 10


def test_weights(results: Path, weights: Path, classifier: str | None) -> bool:
    """Prints what was fixed and what broke. False if the new weights are worse beyond noise."""
    if not (study := last_study(Folder(results))):
        raise UserError(f"{results} was not run from {Path.cwd()}. Run its study here first.")
    plan = make_plan(study, results.parent)
    report = plan.graph.nodes[plan.graph.output("report")].job
    assert isinstance(report, jobs.Report)
    targets = {result.target for result in report.results} or report.models
    only = next(iter(targets)) if len(targets) == 1 else None
    name = choose(classifier or only, report.models, "--classifier")
    model, card = report.models[name], report.classifiers[name]
    if not model.predictions.exists():
        raise UserError(f"{results} has no answers of '{name}' yet. Run its study first.")
    hardware = Hardware.of(Compute(**plan.study.model_dump(include=set(Compute.model_fields))))
    new = Classifier.with_weights(card, weights, hardware)

    def right(images: Images, labels: "pd.Series[int]") -> "pd.Series[bool]":
        return labels == over_images(
            lambda x: predicted(new(x)), images, new.working_size, hardware
        )

    files = verdict_files(plan.study.verdicts, plan.graph.root)
    rows = _test_images(model)
    if rows.empty:
        raise UserError(f"{results} has no test images.")
    before, after = (
        rows["prediction"] == rows["label"],
        right(Images(rows, new.view), rows["label"]),
    )
    names = ClassifierCard.read(card).class_names
    overall = Change.of(before, after)
    classes = changes_by(rows["label"].map(names.__getitem__), before, after)
    print(f"{weights} against '{name}' of {results}", _line("Real test images", overall), sep="\n")
    worst = sorted(classes, key=lambda key: classes[key].fixed - classes[key].broke)
    for key in worst[:MOST_LISTED]:
        print(_line(f"  {key}", classes[key]))
    for word, ids in [
        ("Broke", rows["id"][before & ~after]),
        ("Fixed", rows["id"][after & ~before]),
    ]:
        if len(ids):
            more = f" and {len(ids) - MOST_LISTED} more" if len(ids) > MOST_LISTED else ""
            print(f"{word}: {', '.join(ids[:MOST_LISTED])}{more}")
    for title, failures in _saved_failures(report, name, read_verdicts(files)):
        fixed = right(Images(failures), failures["label"]).sum()
        print(f"Saved failures, {title}: {fixed} of {len(failures)} fixed")

    # Half of the chance of a false alarm goes to the whole, and half to the classes.
    parts = [("the test images as a whole", rows, CHANCE / 2)]
    parts += [
        (names[int(str(k))], own, CHANCE / 2 / len(classes)) for k, own in rows.groupby("label")
    ]
    worse = [
        title
        for title, own, limit in parts
        if chance_of_so_much_harm(before[own.index], after[own.index], own["unit"]) < limit
    ]
    print(f"Regression beyond noise in: {', '.join(worse)}." if worse else "No regression.")
    return not worse


def _test_images(model: jobs.Model) -> pd.DataFrame:
    """With the old answers, and the labels as the last run had them."""
    rows = Dataset.load(model.data).rows("test")
    rows["prediction"] = rows["id"].map(
        pd.read_parquet(model.predictions).set_index("id")["prediction"]
    )
    return rows


def _saved_failures(
    report: jobs.Report, name: str, verdicts: dict[str, str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Those of each row that the judge, or the user in its place, has kept."""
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
