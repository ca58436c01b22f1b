"""Each real architecture and backbone of the papers' studies, through a step of each method."""

import gc
import itertools
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import random_weights
import torch
from helpers import ROOT, picture, samples

from riskgen.models import clip
from riskgen.models.backbone import Backbone
from riskgen.planning.plan import make_plan
from riskgen.steps import jobs
from riskgen.steps.context import run_job
from riskgen.steps.data.download import TORCHVISION_FILE
from riskgen.study.config import Compute
from riskgen.study.load import load_study, read_study_file
from riskgen.study.method_settings import REPEATS

pytestmark = pytest.mark.slow

ONE_STEP = {"steps": 1, "batch_size": 2}
SIDES, USUAL_SIDE = {"cifar10": 32, "cifar100": 32}, 256
SHORTEST = {
    "t": 1,
    "window": 1,
    "rounds": 1,
    "max_draws": 2,
    "size": 64,
    "queries": 2,
} | dict.fromkeys(REPEATS.keys() - {"queries"}, 1)
ADVDIFF = {"steps": 2, "guided_share": 1}  # it never guides its last step


@pytest.fixture(scope="module")
def unclip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unclip")
    subprocess.run([sys.executable, ROOT / "benchmarks/random_unclip.py", folder], check=True)
    yield folder
    shutil.rmtree(folder)


def pair(study, experiment, target, row):
    """What has to work together. A method without gradients only asks its target for answers."""
    model = study.classifiers[target].model if row.info.gradients else None
    defended = bool(experiment.defence and row.info.sees_purifier)
    return model, row.method, row.model_dump().get("diffusion"), defended


def cut_down(config):
    """The study's own classifiers and backbones on a few images, with each pair once."""
    study, done, scored, experiments = load_study(config), set(), set(), {}
    # Those that retrain go first, so that they have images to add.
    for name, experiment in sorted(study.experiments.items(), key=lambda each: not each[1].retrain):
        for target in experiment.targets:
            methods = {}
            for row in experiment.methods.values():
                if (key := pair(study, experiment, target, row)) not in done:
                    done.add(key)
                    methods[row.method] = shortest(row)
            unscored = {kind(study, each): each for each in experiment.scorers}
            unscored = {key: each for key, each in unscored.items() if key not in scored}
            if unscored and not methods:
                methods["unguided"] = shortest(experiment.methods["unguided"])
            if not methods:
                continue
            scored |= unscored.keys()
            experiments[f"{name} {target}"] = {
                "targets": [target],
                "transfer": list(unscored.values()),
                "per_category" if experiment.per_category else "images": 1,
                "methods": methods,
                "features": "none",
                "defence": experiment.defence and experiment.defence.model_dump() | {"t": 1},
                "retrain": experiment.retrain
                and {"seeds": 1, "keep": "all", "methods": "riskydiff"},
            }
    classifiers = {
        name: config["classifiers"][name]
        | {"min_accuracy": 0, "train": spec.train and {"recipe": spec.train.recipe} | ONE_STEP}
        for name, spec in study.classifiers.items()
    }
    datasets = {
        name: {"path": f"photos-{SIDES.get(name, USUAL_SIDE)}", "judge": "none"}
        for name in study.datasets
    }
    # One class halves the work, where nothing is trained.
    datasets["imagenet"]["categories"] = "tench"
    parts = {"datasets": datasets, "classifiers": classifiers, "experiments": experiments}
    return {"study": study.study, "diffusion": config["diffusion"], "only": [*experiments]} | parts


def kind(study, name):
    spec = study.classifiers[name]
    return spec.model, spec.train and spec.train.recipe, spec.named_weights


def shortest(row):
    changes = {key: SHORTEST[key] for key in type(row.settings).model_fields if key in SHORTEST}
    if row.method in ("taigen", "reconstruction"):
        del changes["steps"]
    given = row.model_dump(exclude={"generates"})
    return given | changes | (ADVDIFF if row.method == "advdiff" else {})


def make_photos(side):
    places = ("train/{}/1", "train/{}/2", "val/{}/1", "val/{}/2", "test/{}/1")
    for seed, (place, name) in enumerate(itertools.product(places, ("goldfish", "tench"))):
        file = Path(f"photos-{side}", f"{place.format(name)}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        picture(seed).resize((side, side)).save(file)


def stand_in(job, output, unclip):
    """What the download would have left."""
    if "unclip" in job.name:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.symlink_to(unclip)
        return
    output.mkdir(parents=True)
    if job.kind == "torchvision":
        random_weights.save_classifier(f"torchvision:{job.name}", output / TORCHVISION_FILE)
    elif job.name in random_weights.DDPMS:
        random_weights.save_ddpm(job.name, output)
    elif job.kind == "file":
        random_weights.save_adm(output / job.file)
    else:
        random_weights.save_open_clip(unclip / "image_encoder", output / job.file)


@pytest.fixture
def loaded_once(monkeypatch):
    """Loading takes longer than a step, so the last backbone is kept, and the text embeddings."""
    kept, load, embed, embedded = {}, Backbone.load, clip.text_embeddings, {}

    def last_backbone(card, hardware):
        if card.sha256 not in kept:
            kept.clear(), gc.collect()
            kept[card.sha256] = load(card, hardware)
        return kept[card.sha256]

    def embeddings(encoder, tower, prompts, hardware):
        if tuple(prompts) not in embedded:
            embedded[tuple(prompts)] = embed(encoder, tower, prompts, hardware)
        return embedded[tuple(prompts)]

    monkeypatch.setattr(Backbone, "load", last_backbone)
    monkeypatch.setattr(clip, "text_embeddings", embeddings)
    return kept


@pytest.mark.parametrize("paper", ["riskydiff", "taigen"])
def test_the_papers_study_runs_with_its_real_networks(paper, unclip, loaded_once):
    torch.manual_seed(0)
    for side in set(SIDES.values()) | {USUAL_SIDE}:
        make_photos(side)
    config = read_study_file(ROOT / f"config/paper/{paper}.yaml")
    whole, study = load_study(config), load_study(cut_down(config))
    for spec in study.classifiers.values():
        if spec.weights and not spec.named_weights:
            random_weights.save_classifier(spec.model, Path(spec.weights))

    graph = make_plan(study).graph
    retrained = [
        k for k, node in graph.of_rule("retrain").items() if hasattr(node.job.arm, "rounds")
    ]
    making = sorted(
        graph.of_rule("generate", "attack").items(), key=lambda at: str(at[1].job.backbone)
    )
    # Whatever else needs much memory goes before a backbone is kept in it.
    before = [path for output, _ in making for path in graph.inputs(output)]
    for output in graph.needed(
        [*before, *dict(making), graph.output("collect_samples"), *retrained]
    ):
        job = graph.nodes[output].job
        if not isinstance(job, jobs.Shard):
            loaded_once.clear()
        if isinstance(job, jobs.Download):
            stand_in(job, output, unclip)
        else:
            run_job(job, output, Compute(device="cpu"))

    rows = samples(graph.root)
    assert rows["zero_gradients"].sum() == 0
    ran = {
        pair(
            study,
            experiment := study.experiments[row.experiment],
            row.target,
            experiment.methods[row.method],
        )
        for row in rows.itertuples()
    }
    assert ran == {
        pair(whole, experiment, target, row)
        for experiment in whole.experiments.values()
        for target in experiment.targets
        for row in experiment.methods.values()
    }
    scorers = {
        name
        for folder in graph.of_rule("score")
        if folder.exists()
        for name in pd.read_parquet(folder / "records.parquet")["classifier"]
    }
    assert {kind(study, name) for name in scorers & study.classifiers.keys()} == {
        kind(whole, name) for name in whole.classifiers
    }
    assert len(retrained) == {"riskydiff": 8, "taigen": 0}[paper]
    assert all(len(pd.read_csv(folder / "added.csv")) == 2 for folder in retrained)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{paper}: {len(ran)} pairs, {len(rows)} rows; peak so far {peak:.1f} GiB")
    shutil.rmtree("results"), shutil.rmtree("resources")
