"""The pilot's choices, among trials whose yield is known."""

from riskgen.methods.pilot import best_scale
from riskgen.study.pilot import Trial


def chosen(shares, judged=True):
    """`shares(scale)` gives how many of 100 images are wrong, and how many destroyed."""

    def at(factor):
        wrong, destroyed = (min(1, count / 100) for count in shares(10 * factor))
        agreement = 1 - destroyed if judged else None
        return Trial(scale=10 * factor, error=wrong, agreement=agreement, found=wrong - destroyed)

    return best_scale(at, judged).scale


def test_takes_the_best_scale_that_keeps_the_labels():
    assert chosen(lambda scale: (7 * scale, 30 * (scale > 10))) == 9


def test_goes_gentler_when_the_first_scale_destroys_images():
    assert chosen(lambda scale: (15 * scale, 8 * scale)) == 1.5


def test_without_a_judge_stops_at_enough_errors():
    assert chosen(lambda scale: (8 * scale, 0), judged=False) == 9
