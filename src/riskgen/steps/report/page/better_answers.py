"""What the first screen says about retraining."""

from collections.abc import Iterator

from markupsafe import Markup

from riskgen.steps.report.page.subject import Subject
from riskgen.steps.report.page.words import counted, first_few, percent, points, say
from riskgen.steps.report.recommendation import Retrained


def about_retraining(subject: Subject) -> Iterator[Markup]:
    found, real = subject.assessment, subject.real
    if found.accuracy is None:
        yield say("Without test images that the model has not seen, nobody can tell.")
        return
    if not (best := found.best_retrained):
        yield say("Retraining was not tried: add <code>retrain</code> to an experiment.")
        return
    after = percent(found.accuracy + best.gain, 1)
    if best.forgets:
        yield say(
            "<b>Keep yours.</b> The best retrained model gets {} right, but it was taught to "
            "forget your model's other classes, which this study has no images of.",
            after,
        )
        return
    if best.harms and best.gain > 0:
        yield say(
            "<b>Keep yours.</b> The best retrained model gets {} right, but it loses on {}.",
            after,
            _losses(best),
        )
        yield say("If you can accept that, its weights are in <code>{}</code>.", best.run)
        return
    if not found.recommended:
        verdict = (
            "not clearly better" if best.gain > 0 else "no better" if best.high >= 0 else "worse"
        )
        yield say(
            "<b>Keep yours.</b> The best retrained model gets {} right, which is {}.",
            after,
            verdict,
        )
        return
    yield say(
        "<b>Retraining helps:</b> the new weights get <b>{}</b> right ({} points{}), "
        "fixing {} and breaking {}.",
        after,
        points(best.gain),
        "" if best.low > 0 else ", within noise",
        real.select("fixed").link(counted(real.select("fixed").count, "test image")),
        real.select("broke").link(),
    )
    if (changed := best.under_conditions) and changed.low > 0:
        yield say(
            "Under changed conditions they get {} right, up from {}.",
            percent(changed.after),
            percent(changed.before),
        )
    if best.lost:
        yield say("They lose a little on {}, which chance could explain.", _losses(best))


def _losses(best: Retrained) -> Markup:
    """Name the classes that lost. Those that stand in the weights' way come first."""
    names = sorted(best.lost, key=lambda name: name not in {*best.worse, *best.unconfirmed})
    changes = ((name, best.by_class[name]) for name in names)
    return first_few(
        [
            say("<b>{}</b> ({} of {} right, down from {})", name, own.after, own.images, own.before)
            for name, own in changes
        ]
    )
