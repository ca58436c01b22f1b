"""Suspect labels, pseudo-labels and strangers, on simulated features whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn import linear_model
from sklearn.model_selection import cross_val_predict

from riskgen.evaluation import ridge
from riskgen.evaluation.pseudo_labels import pseudo_labels
from riskgen.evaluation.strangers import strangers
from riskgen.evaluation.suspects import Evidence, suspicions


def blobs(seed, true, apart=0.6, flips=0.05):
    random, classes = np.random.default_rng(seed), true.max() + 1
    features = random.normal(0, apart, (classes, 40))[true] + random.normal(size=(len(true), 40))
    flipped = random.permutation(len(true)) < flips * len(true)
    labels = np.where(flipped, (true + random.integers(1, classes, len(true))) % classes, true)
    return features, labels, flipped


def checked(features, labels, units=None, model=None, held_out=False):
    units = np.arange(len(labels)) if units is None else units
    model = np.zeros((len(labels), labels.max() + 1)) if model is None else model
    evidence = Evidence(labels, units, model, np.full(len(labels), held_out))
    return suspicions(evidence, features=features)


def test_as_many_flipped_labels_are_found_as_by_cleanlab():
    from cleanlab.rank import get_label_quality_scores

    ours = theirs = 0
    for seed in range(3):
        features, labels, flipped = blobs(seed, np.arange(400) % 4)
        ours += flipped[checked(features, labels)["suspicion"].nlargest(20).index].sum()
        model = linear_model.LogisticRegression()
        probabilities = cross_val_predict(model, features, labels, method="predict_proba")
        theirs += flipped[get_label_quality_scores(labels, probabilities).argsort()[:20]].sum()
    assert ours >= max(theirs, 0.9 * 60)


@pytest.mark.parametrize("apart", [0.35, 0.6])
def test_about_as_many_suspects_are_wrong_as_were_expected(apart):
    expected = wrong = 0
    for seed in range(5):
        features, labels, flipped = blobs(seed, np.arange(1000) % 4, apart)
        found = checked(features, labels).query("suspect")
        expected, wrong = expected + found["suspicion"].sum(), wrong + flipped[found.index].sum()
    assert wrong > 100 and expected == pytest.approx(wrong, rel=0.25)


@pytest.mark.parametrize("plainest", [0, 0.5, 1])
def test_faint_defects_are_not_called_wrong_en_masse(plainest):
    labels = (np.arange(1000) < 60).astype(int)
    features = np.random.default_rng(0).normal(size=(1000, 40))
    features[:60] += np.linspace(0, plainest, 60)[:, None]
    assert checked(features, labels)["suspect"].sum() <= 0.15 * 60


def test_the_models_answers_are_evidence_only_where_they_are_held_out():
    true = np.arange(400) % 4
    features, labels, flipped = blobs(0, true, apart=0)
    model = 5 * np.eye(4)[true] + np.random.default_rng(0).normal(size=(400, 4))
    assert not checked(features, labels, model=model)["suspect"].any()
    found = checked(features, labels, model=model, held_out=True)["suspect"]
    assert found[flipped].sum() >= 18 and found[~flipped].sum() <= 2


def test_a_conflict_counts_as_far_as_the_units_of_the_dataset_agree():
    units = np.arange(600) // 6
    features, labels, flipped = blobs(0, units % 3, apart=0, flips=0.03)
    found = checked(features, labels, units)["suspect"]
    assert found[flipped].mean() > 0.8 and found[~flipped].sum() <= 2
    assert not checked(features, np.random.default_rng(0).permutation(labels), units)[
        "suspect"
    ].any()


def test_the_frames_of_a_clip_do_not_vouch_for_its_wrong_label():
    features, labels, flipped = blobs(0, np.arange(200) % 4)
    units = np.arange(200).repeat(8)
    frames = features[units] + np.random.default_rng(0).normal(0, 0.1, (1600, 40))
    found = checked(frames, labels[units], units)["suspect"]
    assert found[flipped[units]].mean() >= 0.7 and found[~flipped[units]].mean() < 0.02


def test_a_class_with_few_images_is_not_suspected():
    features, labels, _ = blobs(0, np.arange(400) % 4)
    labels[:3] = 4
    found = checked(features, labels)
    assert found["suspicion"][:3].isna().all() and not found["suspect"][:3].any()


def test_held_out_scores_equal_those_of_a_fit_without_the_fold():
    random = np.random.default_rng(0)
    points, targets = random.normal(size=(60, 5)), np.eye(3)[random.integers(3, size=60)]
    folds = np.r_[np.zeros(20), np.ones(3), 2 + np.arange(37)]
    found = ridge.Ridge(points).held_out_logits(targets, folds)
    reference = linear_model.Ridge(ridge.PENALTY, fit_intercept=False)
    padded = np.c_[points, np.ones(60)]
    for own in (folds == fold for fold in range(3)):
        scores = reference.fit(padded[~own], targets[~own]).predict(padded[own])
        assert np.allclose(np.exp(found[own]), np.logaddexp(0, scores / ridge.SCORE_NOISE), 1e-4)


def answers(random, true, skill):
    """Return the logits of a classifier that knows how rare each class is."""
    seen = skill * np.eye(2)[true] + random.normal(size=(len(true), 2))
    return log_softmax(skill * seen + np.log(np.bincount(true)), 1)


def test_pseudo_labels_do_not_tilt_a_rare_class_toward_the_common_one():
    random = np.random.default_rng(0)
    true, held_out = (random.random(4000) < 0.1).astype(int), np.arange(4000) < 1000
    judge = answers(random, true, 1.2)
    found = pseudo_labels([judge, answers(random, true, 1.2)], true, held_out)
    rare, used = ~held_out & (true == 1), ~held_out & found.reliable
    assert (judge.argmax(1)[rare] == 0).mean() > 0.5
    assert (found.labels[rare & used] == 0).sum() < 0.1 * rare.sum()
    assert found.labels[~held_out].mean() == pytest.approx(0.1, abs=0.02)
    assert found.labels[used].mean() > 0.04 and (found.labels == true)[used].mean() > 0.97


def test_the_better_source_decides_and_two_useless_ones_label_nothing():
    random = np.random.default_rng(0)
    true, held_out = np.arange(2000) % 2, np.arange(2000) < 300
    noise, model = 9 * random.normal(size=(2, 2000, 2)), answers(random, true, 2)
    found = pseudo_labels([noise[0], model], true, held_out)
    assert (found.labels == model.argmax(1)).mean() > 0.97
    assert not pseudo_labels(list(noise), true, held_out).reliable.any()


def test_strangers_are_measured_against_other_units_and_spare_a_varied_class():
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(2, 60)), (np.arange(600) % 20 == 0).astype(int)

    def images():
        return centres[labels] + random.normal(size=(600, 60)) * (0.5 + 0.5 * labels[:, None])

    units = np.arange(600).repeat(4)
    frames = images()[units] + random.normal(0, 0.01, (2400, 60))
    rows = pd.DataFrame({"label": labels[units], "unit": units, "held_out": True})
    found = strangers(np.r_[images(), random.normal(size=(30, 60))], frames, rows)
    assert found[600:].mean() >= 0.9 and found[:600].mean() < 0.05
    assert found[:600][labels == 1].mean() <= 0.15
