"""Nothing is claimed of noise, however the images are grouped and however unequal the classes."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from riskgen.evaluation.claims import (
    commonest_confusion,
    paired_differences,
    right_by_unit,
    sign_flip_p_value,
    weak_labels,
)
from riskgen.evaluation.comparison import WHOLE, Comparison
from riskgen.evaluation.intervals import rate_interval
from riskgen.steps.report.recommendation import Retrained

TRIALS, GROUPED_TRIALS = 400, 200
# The number of units, whether their sizes are equal, and the correlation within one.
GROUPINGS = [(5, True, 0.9), (20, False, 0.3), (60, False, 0.9), (150, True, 0.5)]
PRIORS = [0.7, 0.2, 0.1]
NAMES = dict(enumerate("abc"))


def answers_of(labels, right, units=None, predictions=None):
    units = np.arange(len(labels)) if units is None else units
    return pd.DataFrame({"label": labels, "right": right, "unit": units, "prediction": predictions})


def grouped(rng, count, equal):
    sizes = np.full(count, 8) if equal else np.ceil(rng.lognormal(1.5, 1.2, count)).astype(int)
    return np.repeat(range(count), sizes)


def correlated(rng, units, rate, correlation):
    """Each unit has a rate of its own, around `rate`."""
    weight = 1 / correlation - 1
    own = rng.beta(rate * weight, (1 - rate) * weight, units.max() + 1)
    return rng.random(len(units)) < own[units]


@pytest.mark.parametrize(
    ("classes", "images", "rate"), [(10, 200, 0.15), (3, 12, 0.3), (50, 20, 0.05)]
)
def test_equal_classes_have_no_weakness_and_no_commonest_confusion(classes, images, rate):
    rng, labels = np.random.default_rng(0), np.repeat(range(classes), images)
    claims = []
    for _ in range(TRIALS):
        wrong = rng.random(len(labels)) < rate
        given = (labels + wrong * rng.integers(1, classes, len(labels))) % classes
        answers = answers_of(labels, ~wrong, predictions=given)
        claims.append([bool(weak_labels(answers)), bool(commonest_confusion(answers))])
    assert (np.mean(claims, 0) <= 0.05).all()


@pytest.mark.parametrize(("count", "equal", "correlation"), GROUPINGS)
def test_patients_make_no_class_look_weak_and_the_interval_covers(count, equal, correlation):
    rng, outcomes = np.random.default_rng(1), []
    for trial in range(GROUPED_TRIALS):
        units, rate = grouped(rng, count, equal), [0.03, 0.2][trial % 2]
        labels = rng.choice(3, count, p=PRIORS)[units]
        wrong = correlated(rng, units, rate, correlation)
        # The commonest class's two confusions are equally likely, and each patient has one.
        given = (labels + wrong * rng.integers(1, 3, count)[units]) % 3
        answers = answers_of(labels, ~wrong, units, given)
        low, high = rate_interval(answers["right"], answers["unit"])
        claims = [weak_labels(answers), commonest_confusion(answers)]
        outcomes.append([*map(bool, claims), not low <= 1 - rate <= high])
    assert (np.mean(outcomes, 0) <= 0.05).all()


def test_a_class_that_is_weak_in_many_patients_is_named():
    rng, units = np.random.default_rng(0), np.repeat(range(90), 10)
    labels = units % 3
    wrong = np.where(labels == 1, *(correlated(rng, units, rate, 0.3) for rate in (0.45, 0.1)))
    assert weak_labels(answers_of(labels, ~wrong, units)) == [1]


def test_among_independent_images_a_weak_class_is_one_by_fishers_test():
    labels = np.repeat([0, 1, 2], 50)
    for errors in range(5, 25):
        wrong = np.tile(range(50), 3) < np.repeat([errors, 5, 5], 50)
        chance = scipy.stats.fisher_exact([[errors, 50 - errors], [10, 90]], "greater").pvalue
        assert weak_labels(answers_of(labels, ~wrong)) == ([0] if chance <= 0.05 / 3 else [])


@pytest.mark.parametrize(
    ("seeds", "images", "seed_spread"), [(1, 30, 0), (2, 2000, 0), (2, 2000, 0.02), (3, 300, 0.02)]
)
def test_equal_models_gain_nothing(seeds, images, seed_spread):
    """The arms' seeds agree on most images, as fine-tuned models do."""
    rng, arms, claims, units = np.random.default_rng(1), 4, 0, pd.Series(range(images))
    for _ in range(TRIALS):
        hardness = rng.random(images)
        untouched = (hardness + rng.normal(0, 0.1, images) < 0.8)[None]
        skills = 0.8 + rng.normal(0, seed_spread, (arms, seeds, 1))
        trained = hardness + rng.normal(0, 0.1, (arms, 1, images)) < skills
        found = paired_differences([(each, untouched) for each in trained], units)
        claims += any(each.low > 0 for each in found)
    assert claims <= 0.05 * TRIALS


def test_identical_seeds_leave_the_test_sets_own_interval():
    ours, theirs = (
        np.random.default_rng(0).random((2, 1, 2000)) < np.array([0.85, 0.8])[:, None, None]
    )
    (found,) = paired_differences([(ours.repeat(2, 0), theirs)], pd.Series(range(2000)))
    expected = scipy.stats.ttest_rel(1.0 * ours[0], 1.0 * theirs[0]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-4)


def gain_of(before, after):
    pair = right_by_unit(after)[None], right_by_unit(before)[None]
    return paired_differences([pair], before["unit"])[0]


@pytest.mark.parametrize(("count", "equal", "correlation"), GROUPINGS)
def test_with_patients_a_gains_interval_covers_and_no_regression_is_made_up(
    count, equal, correlation
):
    rng, outcomes = np.random.default_rng(2), []
    for _ in range(GROUPED_TRIALS // 2):
        units = grouped(rng, count, equal)
        labels = rng.choice(3, count, p=PRIORS)[units]
        old, alike, better = (
            answers_of(labels, ~correlated(rng, units, rate, correlation), units)
            for rate in (0.3, 0.3, 0.1)
        )
        gain = gain_of(old, better)
        alarm = bool(Comparison.of(old, alike, NAMES).worse)
        outcomes.append([alarm, gain_of(old, alike).low > 0, not gain.low <= 0.2 <= gain.high])
    assert (np.mean(outcomes, 0) <= 0.05).all()


def test_the_chance_of_a_total_is_that_of_all_sign_flips():
    rng = np.random.default_rng(0)
    for changes in rng.integers(-6, 5, (20, 9)):
        totals = np.array(list(itertools.product([-1, 1], repeat=9))) @ changes
        assert sign_flip_p_value(changes) == pytest.approx(np.mean(totals <= changes.sum()))
    expected = scipy.stats.binomtest(400, 900, alternative="less").pvalue
    assert sign_flip_p_value(np.repeat([1, -1], [400, 500])) == pytest.approx(expected)


def compared(labels, before, after, units=None):
    return Comparison.of(*(answers_of(labels, k, units) for k in (before, after)), NAMES)


def test_a_small_class_that_is_lost_is_a_regression_though_the_whole_gains():
    labels, place = np.repeat([0, 1], [200, 8]), np.r_[:200, :8]
    found = compared(
        labels, np.where(labels, place < 7, place < 150), (labels == 0) & (place < 190)
    )
    assert found.overall.gain > 0.1 and found.worse == ["b"] and found.untested == ["c"]


def test_videos_that_go_wholly_wrong_outweigh_as_many_that_gain_a_frame():
    video, frame = np.divmod(np.arange(30 * 20), 20)
    before = (video >= 10) | (frame > 0)
    assert WHOLE in compared(video % 2, before, video < 20, video).worse


def test_a_large_fall_in_a_few_patients_does_not_pass():
    patient = np.repeat(range(5), 40)
    found = compared(patient % 2, patient >= 0, patient > 1, patient)
    assert not (found.worse or found.passes or found.can_confirm) and WHOLE in found.unconfirmed


def test_an_image_or_two_of_a_small_class_is_no_large_fall():
    labels, place = np.divmod(np.arange(24), 8)
    assert compared(labels, place < 7, place < 7 - labels).passes


def test_recommended_weights_always_pass_and_never_cost_the_rare_class():
    rng, outcomes = np.random.default_rng(3), []
    for _ in range(150):
        units = grouped(rng, rng.integers(100, 400), equal=False) // rng.integers(1, 3)
        labels = rng.choice(3, len(units), p=PRIORS)
        hardness, skill = rng.random(len(units)), rng.uniform(0.5, 0.7, 3)
        later = skill + rng.normal([0.25, 0.05, 0.05], 0.12)
        before, after = (answers_of(labels, hardness < k[labels], units) for k in (skill, later))
        found = Comparison.of(before, after, NAMES)
        run = Retrained.of("arm", gain_of(before, after), found)
        outcomes.append((run.gains, run.wins))
        if run.wins:
            assert found.passes and found.by_class["b"].gain + found.by_class["c"].gain >= 0
    assert outcomes.count((True, True)) > 20 and outcomes.count((True, False)) > 20
