"""A study's miniature twin: the same experiments and tables on the demo's data and backbones."""

import itertools
import math

from riskgen.study.config import (
    ClassifierSpec,
    DatasetSpec,
    DiffusionSpec,
    Experiment,
    MethodRow,
    Study,
)
from riskgen.study.training import Training

MODELS = ("builtin:small-cnn", "builtin:small-resnet")
ATTRIBUTES = ("footwear", "long-sleeved", "top")
LIMIT = {"train": 600, "val": 400, "test": 200, "unseen": 300}
TRAINING = Training(recipe="small", steps=60)
PER_CATEGORY, IMAGES, PURIFIER_T = 2, 16, 3
T_DIVISOR = 2
MOST = {
    "steps": 5,
    "iterations": 4,
    "inversion_iterations": 2,
    "rounds": 2,
    "copies": 2,
    "votes": 2,
    "probes": 4,
    "queries": 30,
}
# RiskyDiff's step has unit norm, so its scale shrinks with the root of the latent's size.
SCALE = math.sqrt(4 * 14 * 14 / (4 * 64 * 64))


def miniature(study: Study) -> Study:
    attributes, models = itertools.cycle(ATTRIBUTES), itertools.cycle(MODELS)
    datasets = {
        name: DatasetSpec(
            path="builtin:fashion-domains" if spec.train_domains else "builtin:fashion",
            train_domains=["plain"] if spec.train_domains else None,
            attribute=next(attributes) if spec.attribute else None,
            limit=LIMIT,
        )
        for name, spec in study.datasets.items()
    }
    classifiers = {
        name: ClassifierSpec(model=next(models), dataset=spec.dataset, train=TRAINING)
        for name, spec in study.classifiers.items()
    }
    experiments = {name: _shrunk(experiment) for name, experiment in study.experiments.items()}
    diffusion = {kind: DiffusionSpec(path=f"builtin:fashion-{kind}") for kind in ("unclip", "ddpm")}
    return study.model_copy(
        update={
            "study": f"{study.study}-miniature",
            "datasets": datasets,
            "classifiers": classifiers,
            "diffusion": diffusion,
            "experiments": experiments,
        }
    )


def _shrunk(experiment: Experiment) -> Experiment:
    changes = {
        "per_category": experiment.per_category and PER_CATEGORY,
        "images": experiment.images and IMAGES,
        "categories_per_shard": None,
        "images_per_shard": IMAGES,
        "features": "judge",
        "methods": {name: _shrunk_row(row) for name, row in experiment.methods.items()},
        "defence": experiment.defence
        and experiment.defence.model_copy(update={"diffusion": "ddpm", "t": PURIFIER_T}),
        "retrain": experiment.retrain
        and experiment.retrain.model_copy(update={"seeds": 1, "train": {}}),
    }
    return experiment.model_copy(update=changes)


def _shrunk_row(row: MethodRow) -> MethodRow:
    values = row.settings.model_dump()
    changes = {key: min(values[key], most) for key, most in MOST.items() if values.get(key)}
    if values.get("t") and not values["through_denoiser"]:
        changes |= {
            "t": values["t"] // T_DIVISOR,
            "window": [w // T_DIVISOR for w in values["window"]],
        }
    if row.info.backbone:
        changes["diffusion"] = row.info.backbone
    if row.info.backbone == "unclip":
        changes |= {"size": None, "cfg": None}
    if row.method == "riskydiff" and isinstance(values["scale"], float):
        changes["scale"] = values["scale"] * SCALE
    return row.changed(**changes)
