"""A study's miniature twin: the same experiments and tables on the demo's data and backbones."""

import itertools

from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.config import Study
from riskgen.study.datasets import DatasetSpec
from riskgen.study.diffusion import DiffusionSpec
from riskgen.study.experiments import Experiment, MethodRow
from riskgen.study.training import Training

MODELS = ("builtin:small-cnn", "builtin:small-resnet")
ATTRIBUTES = ("footwear", "long-sleeved", "top")
LIMIT = {"train": 600, "val": 400, "test": 200, "unseen": 300}
TRAINING = Training(recipe="small", steps=60)
PER_CATEGORY, IMAGES, PURIFIER_T = 2, 16, 3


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
    changes = row.settings.in_miniature()
    if row.info.backbone:
        changes["diffusion"] = "ddpm" if "pixels" in row.backbone_needs else "unclip"
    return row.changed(**changes)
