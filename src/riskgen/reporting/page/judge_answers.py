"""What the first screen says about the labels, and about the judge that checks them."""

from collections.abc import Iterator

from markupsafe import Markup

from riskgen.reporting.page.subject import Subject
from riskgen.reporting.page.words import counted, listed, say


def about_labels(subject: Subject) -> Iterator[Markup]:
    real = subject.real
    suspects, in_test = real.select("suspect"), real.select("suspect-test")
    only_test = real.only_test_labels_checked
    checked = counted(real.labels_checked, "test label" if only_test else "label")
    if not real.labels_checked:
        cause = ": that needs a second model as a <code>judge</code>" if real.diagnosis else ""
        yield say(f"The labels were not checked{cause}.")
    elif suspects.count:
        yield say(
            "<b>{}</b> of {} {} wrong{}.",
            suspects.link(),
            checked,
            "looks" if suspects.count == 1 else "look",
            say(", {} in the test split", in_test.link())
            if in_test.count and not only_test
            else "",
        )
    else:
        yield say("None of {} looks wrong.", checked)


def about_judge(subject: Subject) -> Iterator[Markup]:
    if not (judge := subject.judge):
        return
    yield say(
        'Labels are checked by <a href="#judge">the judge</a>, '
        "a second model that gets {} of test images right.",
        judge.ratings["real"].share,
    )
    if judge.faults:
        yield say('<span class="poor">Trust it with care:</span> it {}.', listed(judge.faults[:2]))
