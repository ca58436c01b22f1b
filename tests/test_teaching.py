"""Retraining makes its own images, labels them by the judge, and spends them where they help."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, make_batch, run_study, samples

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.methods.gradients import lead
from riskgen.methods.running import method_function
from riskgen.models.classifier import Classifier
from riskgen.planning.plan import make_plan
from riskgen.runtime.tensors import to_tensor
from riskgen.steps.generate.needs import images_by_need
from riskgen.steps.retrain.labelling import judged_labels
from riskgen.study.experiments import MethodRow
from riskgen.study.load import load_study
from riskgen.study.training import Training
from riskgen.training.classifiers import train_classifier

LIMIT = {"train": 300, "val": 100, "test": 100}


def study(methods=None, **retrain):
    return {
        "study": "s",
        "datasets": {
            "d": {"path": "builtin:fashion", "limit": {"train": 300, "val": 100, "test": 100}}
        },
        "classifiers": {"c": {"model": "builtin:small-cnn", "train": {"steps": 30}}},
        "diffusion": {"unclip": "builtin:fashion-unclip"},
        "experiments": {
            "e": {
                "targets": "c",
                "per_category": 1,
                "methods": methods or {"riskydiff": {"steps": 2}, "unguided": {"steps": 2}},
                "retrain": {"seeds": 1} | retrain,
            }
        },
    }


def jobs_of(rule, config):
    return [node.job for node in make_plan(load_study(config)).graph.of_rule(rule).values()]


def test_the_arms_train_on_new_images_with_the_judges_probabilities():
    root = run_study(study(images=40, rounds=2), skip=())
    runs = pd.read_csv(root / "retraining.csv").set_index("augmentation")
    assert set(runs.index) == {"untouched", "trivialaugment", "mixup", "riskydiff", "unguided"}
    assert 30 <= runs["added"]["riskydiff"] == runs["added"]["unguided"] <= 40

    added = pd.read_csv((root / runs["weights"]["riskydiff"]).with_name("added.csv"))["file"]
    labelled = pd.concat(map(pd.read_parquet, root.glob("work/labelled/*.parquet"))).set_index(
        "file"
    )
    own = labelled.loc[added].reset_index()
    assert own["sha256"].is_unique and not set(own["sha256"]) & set(samples(root)["sha256"])
    judge = Classifier.load(root / "judges/d", CPU)
    with torch.no_grad():
        answers = judge(to_tensor(Images(own)[range(len(own))], CPU.device)).argmax(1)
    soft = np.stack(own["soft_label"])
    assert soft.argmax(1).tolist() == answers.tolist() and 0.3 < soft.max(1).mean() < 0.999

    table = pd.read_csv(root / "tables/e-retraining.csv", index_col="Augmentation")
    gain = 100 * (runs["accuracy"]["riskydiff"] - runs["accuracy"]["trivialaugment"])
    said = table["test / Over no added images"]["riskydiff"]
    assert float(said.split()[0]) == pytest.approx(gain, abs=0.006)


def test_every_arm_has_ordinary_augmentation_unless_it_is_the_papers_way():
    def augmented(config):
        return {job.arm.trivialaugment for job in jobs_of("retrain", config) if job.arm}

    assert augmented(study()) == {True}
    assert augmented(study(trivialaugment=False)) == {False}
    papers = study({"riskydiff": {"recipe": "paper"}}, trivialaugment=False)
    for config in (papers, study(recipe="paper"), study(keep="lasting"), study(keep="all")):
        assert not jobs_of("label_images", config)
    with pytest.raises(UserError, match="takes `recipe: paper`"):
        load_study(study(keep="lasting", recipe="teach"))


def test_a_row_teaches_with_its_own_sampler_but_not_with_its_push():
    rows = {"riskydiff": {"steps": 3, "finishing_steps": 9, "stop_below": 1e-6}}
    made = {job.row.recipe: job.row.settings for job in jobs_of("generate", study(rows))}
    assert (made["teach"].steps, made["teach"].finishing_steps) == (3, 0)
    assert made["teach"].stop_below == 0.5 and made["fast"].finishing_steps == 9
    assert MethodRow(method="floor", retakes=2).for_teaching.settings.retakes == 2


def test_teaching_images_lie_near_the_boundary_and_failures_far_past_it(models, clothes):
    images, labels = clothes

    def leads(**row):
        row = MethodRow(**row)
        batch = make_batch(models.unclip.image_encoder(images), labels)
        return lead(models.classifier(method_function(row)(batch, models, row.settings)), labels)

    with torch.no_grad():
        plain = leads(method="unguided", recipe="teach")
        taught, failing = (leads(method="riskydiff", recipe=each) for each in ("teach", "fast"))
    assert plain.median() < taught.median() < failing.median()
    assert taught.abs().median() < min(plain.abs().median(), failing.abs().median())


def without_most_of(data, label):
    table = data.table
    own = table.index[(table["label"] == label) & (table["split"] == "train")]
    return Dataset(table.drop(own[10:]), data.card)


@pytest.mark.parametrize("total", [10, 137, 5000])
def test_rare_and_weak_classes_get_the_most_images(fashion, total):
    data = without_most_of(fashion, 3)
    rows = data.table[data.table["split"] != "train"]
    wrong = rows["label"].eq(5) | (rows["label"].eq(7) & rows["split"].eq("test"))
    counts = images_by_need(total, data, rows.assign(prediction=rows["label"] + wrong))
    assert sum(counts.values()) == total and min(counts.values()) >= 1
    if total > 10:
        assert min(counts[3], counts[5]) > 2.5 * counts[0]
        assert counts[7] == pytest.approx(counts[0], rel=0.2), "a test image had a say"


def test_a_judge_that_is_weak_in_a_class_has_only_a_veto_there(fashion):
    intended, seen = [0, 0, 0, 1, 1, 0], [0, 2, 1, 1, 2, 10]
    logits = 3.0 * np.eye(11)[seen]
    kept = judged_labels(pd.DataFrame({"label": intended}), logits, fashion, weak=[1])
    soft = np.stack(kept["soft_label"])
    assert kept.index.tolist() == [0, 1, 3] and soft.argmax(1).tolist() == [0, 2, 1]
    assert (soft.max(1) == 1).tolist() == [False, False, True]


def test_the_judge_does_not_hold_its_rarity_against_a_class(fashion):
    data = without_most_of(fashion, 3)
    logits = np.eye(10)[[4]] * 5.3 + np.eye(10)[[3]] * 5
    kept = judged_labels(pd.DataFrame({"label": [3]}), logits, data, weak=[])
    assert kept["soft_label"][0].argmax() == 3


def trained(fashion_run, rows, added=None, **recipe):
    classifier = Classifier.load(fashion_run / "classifiers/cnn", CPU)
    train_classifier(classifier, rows, Training(steps=60, **recipe), 0, CPU, added=added)
    return classifier


@torch.no_grad()
def probabilities(classifier, rows):
    return classifier(to_tensor(Images(rows)[range(len(rows))], CPU.device)).softmax(1)


def test_an_added_image_is_trained_toward_its_soft_label(fashion_run, fashion):
    rows = fashion.rows("train", limit=200)
    bags, wanted = rows[rows["label"] == 8], np.eye(10)[[1, 2]].mean(0)
    added = bags.assign(soft_label=[wanted] * len(bags))
    classifier = trained(fashion_run, rows.drop(bags.index), added, lr=0.01)
    assert probabilities(classifier, bags).mean(0).tolist() == pytest.approx(wanted, abs=0.15)


def test_balanced_training_draws_a_rare_class_as_often_as_any(fashion_run, fashion):
    rows, tested = without_most_of(fashion, 6).rows("train"), fashion.rows("val", "test")
    shirts = tested[tested["label"] == 6]
    plain, balanced = (
        probabilities(trained(fashion_run, rows, balanced=each), shirts)[:, 6].mean()
        for each in (False, True)
    )
    assert balanced > 2 * plain
