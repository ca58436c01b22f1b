"""No made image is verified only by a relative of a network that steered it."""

import pandas as pd
import pytest
import torch
import transformers
from helpers import clothes_folder, run_study, samples
from random_weights import save_encoder

from riskgen.errors import UserError
from riskgen.planning.plan import make_plan
from riskgen.study.load import load_study

SIGLIP = "probe:google/siglip-base-patch16-224"


def study(methods, diffusion="builtin:fashion-ddpm", target="builtin:small-cnn", **dataset):
    return {
        "study": "s",
        "diagnose": False,
        "datasets": {"d": {"path": "photos"} | dataset},
        "classifiers": {"c": {"model": target, "train": {"steps": 30}, "min_accuracy": 0}},
        "diffusion": {"b": diffusion},
        "experiments": {"g": {"targets": "c", "per_category": 8, "methods": methods}},
    }


@pytest.fixture(autouse=True)
def photos(own_folder):
    clothes_folder("photos", 30)


def second_judges(config):
    graph = make_plan(load_study(config)).graph
    folders = [node.job.second_judge for node in graph.of_rule("score").values()]
    return {folder and graph.nodes[folder].job.spec.model for folder in folders}


ADAPTED = {"path": "builtin:fashion-ddpm", "adapt": "d"}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (study(["riskydiff", "unguided"]), SIGLIP),  # for the control too
        (study(["unguided"], ADAPTED), SIGLIP),
        (study(["unguided"], "builtin:cifar10-unclip"), SIGLIP),
        (study(["floor"], target="probe:facebook/dinov2-small"), SIGLIP),
        (study(["unguided"]), None),
        (study(["riskydiff"], holder="none"), None),
        (study(["riskydiff"], ADAPTED, judge=SIGLIP), None),
        (study(["riskydiff"], judge="builtin:judge-cnn"), None),
        (study(["riskydiff"], second_judge="none"), None),
    ],
)
def test_there_is_one_where_the_judge_is_related_to_a_guide(config, expected):
    assert second_judges(config) == {expected}


def test_it_may_not_be_related_to_a_guide_either():
    with pytest.raises(UserError, match="Name another `second_judge`"):
        second_judges(study(["riskydiff"], second_judge="probe:facebook/dinov2-large"))


def test_a_label_is_kept_only_if_both_judges_keep_it():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1}
    config = transformers.SiglipConfig(text_config=sizes, vision_config=sizes)
    transformers.SiglipModel(config).save_pretrained("siglip")
    probes = {
        name: {"model": f"probe:{name}", "train": {"steps": 60}}
        for name in (save_encoder("dino"), "siglip")
    }
    answers = {}
    for name, judge, second in [
        ("first", probes["dino"], "none"),
        ("both", probes["dino"], probes["siglip"]),
    ]:
        config = study({"unguided": {"steps": 1}}, judge=judge, second_judge=second)
        rows = samples(run_study(config))
        answers[name] = rows["judge"] == rows["label"]
    kept = pd.DataFrame(answers)
    assert kept["both"].any() and (kept["first"] & ~kept["both"]).any()
    assert not (kept["both"] & ~kept["first"]).any()
