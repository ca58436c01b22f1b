"""What the first screen says about the labels, and about the judge that checks them."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from riskgen.steps.report.page.judge import class_records
from riskgen.steps.report.page.labels import expected_wrong
from riskgen.steps.report.page.subject import Subject
from riskgen.steps.report.page.words import counted, first_few, listed, percent, say


def about_labels(subject: Subject) -> Iterator[Markup]:
    real = subject.real
    suspects, in_test = real.select("suspect"), real.select("suspect-test")
    only_test = real.only_test_labels_checked
    checked = counted(real.labels_checked, "test label" if only_test else "label")
    if not real.labels_checked:
        cause = ": that needs a second model as a <code>judge</code>" if real.diagnosis else ""
        yield say(f"The labels were not checked{cause}.")
    elif suspects.count and real.diagnosis:
        yield say(
            "<b>{}</b> of {} {} wrong{}.",
            suspects.link(),
            checked,
            "looks" if suspects.count == 1 else "look",
            say(", {} in the test split", in_test.link())
            if in_test.count and not only_test
            else "",
        )
        rows = pd.read_parquet(real.diagnosis.images, columns=["suspicion", "suspect"])
        yield say("{}", expected_wrong(rows["suspicion"][rows["suspect"]]))
    else:
        yield say("None of {} looks wrong.", checked)
    if (strangers := real.select("strangers")).count:
        yield say(
            "<b>{}</b> of {} {} no class, and {} not trained on.",
            strangers.link(),
            counted(real.select("unlabelled").count, "unlabelled image"),
            *(("fits", "is") if strangers.count == 1 else ("fit", "are")),
        )


def about_judge(subject: Subject) -> Iterator[Markup]:
    if judge := subject.judge:
        yield say(
            'Labels are checked by <a href="#judge">the judge</a>, '
            "a second model that gets {} of test images right.",
            judge.ratings["real"].share,
        )
        if judge.faults:
            faults = listed(judge.faults[:2])
            yield say('<span class="poor">Trust it with care:</span> it {}.', faults)
    records = class_records(subject.real)
    shares = [
        {k: percent((v.value or 0) / 100) for k, v in each.recalls.items()} for each in records
    ]
    worse, weak = [], []
    for each, share in zip(records, shares, strict=True):
        if each.worse:
            worse.append(
                say("{} ({} right, against {})", each.name, share["judge"], share["model"])
            )
        elif not each.trusted:
            weak.append(say("{} ({} right)", each.name, share["judge"]))
    if worse:
        yield say("The judge does worse than the model on the test images of {}.", first_few(worse))
    if weak:
        yield say("The judge is weak on {}.", first_few(weak))
    if (worse or weak) and (unlabelled := subject.real.select("unlabelled").count):
        yield say(
            "So it labels images together with the model: {} of {} are sure enough to train on.",
            f"{sum(each.pseudo_labelled for each in records):,}",
            counted(unlabelled, "unlabelled image"),
        )
