"""The first screen: a reader's questions about one model, each answered in a few sentences."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from markupsafe import Markup

from riskgen.steps.report.page.better_answers import about_retraining
from riskgen.steps.report.page.judge_answers import about_judge, about_labels
from riskgen.steps.report.page.subject import Subject
from riskgen.steps.report.page.words import (
    MOST_NAMED,
    counted,
    first_few,
    listed,
    percent,
    plain,
    say,
)


class Answer(NamedTuple):
    question: str
    sentences: list[Markup]


def answers_about(subject: Subject) -> list[Answer]:
    found = [Answer(question, list(answer(subject))) for question, answer in QUESTIONS.items()]
    return [each for each in found if each.sentences]


def findings_text(subjects: list[Subject], brief: bool) -> str:
    """Return the answers as plain text, a sentence a line. Only the first model gets them all."""
    sentences = []
    for number, subject in enumerate(subjects):
        if number == 0 and not brief:
            sentences += [each for answer in answers_about(subject) for each in answer.sentences]
        else:
            sentences.append(next(_accuracy(subject)))
            sentences += islice(_errors(subject), 0 if brief else 1)
            retrained = subject.assessment.best_retrained
            sentences += about_retraining(subject) if retrained and not brief else []
    return "".join(f"{plain(each)}\n" for each in sentences)


def _accuracy(subject: Subject) -> Iterator[Markup]:
    real, found = subject.real, subject.assessment
    related = found.with_related
    if found.accuracy is None or found.low is None or found.high is None:
        yield _unmeasured(subject)
        return
    yield say(
        "The model “{}” gets <b>{}</b> of {} right{}.",
        subject.name,
        real.select("right").link(percent(found.accuracy, 1)),
        counted(found.images, "real test image"),
        ", counting only those unrelated to its training images" if related else "",
    )
    if related:
        yield say(
            "With {} it would seem to get {}.",
            real.select("related").link(counted(related.images, "related test image")),
            percent(related.accuracy, 1),
        )
    yield say(
        "On more images like these, expect {} to {}{}.",
        percent(found.low),
        percent(found.high),
        f", as they show only {found.units:,} separate patients, items or photos"
        if 2 * found.units <= found.images
        else "",
    )
    if found.untested:
        yield say("Not tested, for lack of a test image: <b>{}</b>.", first_few(found.untested))
    if domains := real.domains[:MOST_NAMED]:
        shares = (
            say("{} on {}", each.images.link(percent(1 - each.share)), each.name)
            for each in domains
        )
        yield say("In domains kept out of training it gets {}.", listed(shares))


def _unmeasured(subject: Subject) -> Markup:
    if not (related := subject.assessment.with_related):
        return say("There are no test images to measure “{}” on.", subject.name)
    return say(
        '<span class="poor">The accuracy of “{}” is unknown:</span> all {} are copies of training '
        "images or related to them, so the {} that it gets on them is too high. Add test images "
        "that it has not seen.",
        subject.name,
        subject.real.select("related").link(counted(related.images, "test image")),
        percent(related.accuracy, 1),
    )


def _errors(subject: Subject) -> Iterator[Markup]:
    real, found = subject.real, subject.assessment
    if not (wrong := real.overall.wrong).count:
        if real.overall.images.count:
            yield say("It makes no error on the test images.")
        return
    rates = {each.name: each for each in reversed(real.classes)}
    weak = [
        say("<b>{}</b> ({} wrong)", name, rates[name].wrong.link(percent(rates[name].share)))
        for name in found.weakest
    ]
    errors = wrong.link(counted(wrong.count, "error"))
    if weak:
        yield say("It makes {}, and is weakest on {}.", errors, first_few(weak))
    else:
        yield say("It makes {}, and no class is clearly weaker than the rest.", errors)
    if found.confusion:
        label, answer, pair = real.pairs[0]
        yield say(
            "It most often takes {} for {} ({}).",
            label,
            answer,
            pair.link(counted(pair.count, "time")),
        )
    if groups := real.groups[:2]:
        parts = (
            say("<b>{}</b> ({} wrong)", rate.name, rate.wrong.link(percent(rate.share)))
            for rate, _ in groups
        )
        yield say("It does clearly worse than usual on {}.", listed(parts))


def _conditions(subject: Subject) -> Iterator[Markup]:
    if not subject.sweeps:
        yield say(
            "Poor light, blur and the like were not tried: add the method <code>conditions</code>."
        )
        return
    sweep = subject.sweeps[0]
    right = sweep.grids[0].images
    worst = [(name, broken) for name, broken in sweep.ranking.items() if broken.count][:MOST_NAMED]
    if worst:
        parts = (say("<b>{}</b> ({})", name, broken.share_of(right)) for name, broken in worst)
        yield say(
            "Of the images that it had right, it loses most to a moderate change of {}.",
            listed(parts),
        )
    else:
        yield say(
            "No moderate change of conditions breaks any of {} that it had right.",
            counted(right, "image"),
        )
    if doubtful := [name for name, _ in worst if sweep.unverified(name)]:
        yield say("The judge cannot tell whether the label survives {}.", listed(doubtful))
    if sweep.changes:
        changes = [f"{name} ({', '.join(own[:2])})" for name, own in sweep.changes.items()]
        yield say(
            "Errors are not counted where the change alters the class: {}.", first_few(changes)
        )


def _labels(subject: Subject) -> Iterator[Markup]:
    yield from about_labels(subject)
    if pairs := len(subject.real.twins):
        yield say(
            'The data has <a href="#labels">{} of copies or related images</a>.',
            counted(pairs, "pair"),
        )


def _next(subject: Subject) -> Iterator[Markup]:
    real, found = subject.real, subject.assessment
    if found.recommended:
        yield say("Use <code>{}</code> from the results folder.", found.recommended)
    to_review = [
        selection.link(text)
        for selection, text in [
            (real.select("suspect"), "the labels that look wrong"),
            (real.select("first-unlabelled"), "the unlabelled images that it likely gets wrong"),
        ]
        if selection.count
    ]
    if to_review:
        yield say("Review {}, then run again.", listed(to_review))
    elif real.overall.wrong.count:
        yield say("Look through {}.", real.overall.wrong.link("the errors"))
    weak = [rate.name for rate, _ in real.groups] or [f"images of {k}" for k in found.weakest]
    if weak and not found.recommended:
        yield say("Collect more {}.", weak[0])


def _made(subject: Subject) -> Iterator[Markup]:
    methods = [each for each in subject.made if not each.is_baseline]
    if not methods:
        return
    best = max(methods, key=lambda each: each.failure_rate)
    failures = best.select("failures")
    yield say(
        'The method {} <a href="#made">made {} on purpose to fool it</a>, and {} did.',
        best.result.method,
        counted(best.total, "image"),
        failures.link(),
    )
    yield say("{}", best.warning or "That shows what can go wrong, not how often it will.")


QUESTIONS: dict[str, Callable[[Subject], Iterator[Markup]]] = {
    "How good is it?": _accuracy,
    "Where does it fail?": _errors,
    "Under which conditions?": _conditions,
    "Are the labels right?": _labels,
    "Is there a better model?": about_retraining,
    "What next?": _next,
    "Can it be fooled?": _made,
    "Who checks?": about_judge,
}
