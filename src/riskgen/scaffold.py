"""`riskgen init`: a commented study file for a folder and a model."""

import itertools
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskgen.checkup import Rehearsal
from riskgen.data.dataset import Dataset
from riskgen.data.layouts import list_dataset
from riskgen.errors import UserError, some
from riskgen.models.cards import ClassifierCard
from riskgen.planning.origins import dataset_origin
from riskgen.runtime.secrets import without_secrets
from riskgen.study.config import RESULTS
from riskgen.study.datasets import DatasetSpec
from riskgen.study.load import load_study, read_study_file

MOST_IMAGES = 64
USUAL_SIZE = 224
TEMPLATE = """\
# Written by `riskgen init`. Try it with `riskgen check {file}`, then `riskgen run {file}`.
study: {study} # results go to results/{bare_study}/

datasets:
  images:
    path: {data}
    # Found {summary}
    # categories: [{example}] # to use only some classes
    # prompts: {{{example}: {prompt}}} # what the generator is asked for

classifiers:
  mine:
    model: {model}
{weights}
    # {origin} They must be what your model was trained with.
    size: {size}
    resize: {resize} # the short side before the centre is cropped, or squash
    interpolation: {interpolation} # torchvision's Resize is bilinear unless told otherwise
    {normalisation}mean: {mean}
    {normalisation}std: {std}
    # classes: [{example}, ...] # the model's outputs in order, if not that of the sorted folders

diffusion:
  ddpm: {{path: google/ddpm-cifar10-32}} # TAIGen's default recipe can use it at any image size
  # turbo: {{path: stabilityai/sd-turbo, tiny_autoencoder: madebyollin/taesd}}

experiments:
  attack:
    targets: [mine]
    images: {images}
    methods:
      taigen: {{diffusion: ddpm}}
      reconstruction: {{diffusion: ddpm}} # its control
      pgd: {{eps: 8/255}}
  # New hard images of each class, made from your own. Without `source` they start from a prompt.
  # generate:
  #   targets: [mine]
  #   per_category: 20
  #   methods:
  #     riskydiff: {{diffusion: turbo, source: real}}
  #     unguided: {{diffusion: turbo, source: real}} # its control
  #   retrain: {{seeds: 3}}
"""


def write_study(data: str, classifier: dict[str, Any], file: Path) -> None:
    if file.exists():
        raise UserError(f"{file} exists. Name another file with --output.")
    name = _unused_name(data, file.parent)
    draft = {
        "study": name,
        "datasets": {"images": {"path": data, "judge": "none"}},
        "classifiers": {"mine": classifier},
    }
    model, weights = classifier["model"], classifier["weights"]
    if model.startswith("python:") and not classifier["size"] and not _one_size(data):
        classifier["size"] = USUAL_SIZE
    study = load_study(draft)
    guessed = study.classifiers["mine"].form in ("python", "export")
    with Rehearsal(study, untrained=True) as rehearsal:
        card = ClassifierCard.read(rehearsal.run(rehearsal.assets.classifier("mine")))
    conventions, view = card.conventions, card.conventions.view
    summary, count = _summary(data)
    text = TEMPLATE.format(
        file=_comment(file.name),
        study=_quoted(name),
        bare_study=name,
        data=_quoted(data),
        summary=_comment(summary),
        example=_quoted(card.class_names[0]),
        prompt=_quoted(f"a photo of a {card.class_names[0]}"),
        model=_quoted(model),
        weights=f"    weights: {_quoted(weights)}"
        if weights
        else "    # weights: model.safetensors",
        origin="The model declares no preprocessing; these are guesses."
        if guessed
        else "As the model declares them.",
        size=list(view.size),
        resize=view.short_side or "squash",
        interpolation=view.interpolation,
        normalisation="# " if guessed and "mean" not in classifier else "",
        mean=conventions.mean,
        std=conventions.std,
        images=min(MOST_IMAGES, count),
    )
    file.write_text(text, encoding="utf-8")
    print(f"Found {summary}\nPreprocessing: {conventions.described}.")
    print(f"Wrote {file}. Correct it there if you trained otherwise. Next: riskgen check {file}")


def _unused_name(data: str, folder: Path) -> str:
    """Two studies of one name would share a results folder."""
    taken = {each.name.casefold() for each in RESULTS.glob("*")}
    for file in {*folder.glob("*.y*ml"), *Path().glob("*.y*ml")}:
        with suppress(UserError):
            taken.add(str(read_study_file(file).get("study")).casefold())
    stem = Path(without_secrets(data) if "://" in data else data).resolve().stem
    name = re.sub(r"[^\w.+-]+", "-", stem).strip("-.+")[:60] or "study"
    numbered = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in numbered if each.casefold() not in taken)


def _summary(data: str) -> tuple[str, int]:
    origin = dataset_origin(data)
    if not isinstance(origin, Path):
        return "a download.", MOST_IMAGES
    listing = list_dataset(origin, DatasetSpec(path=data))
    counts = Counter((entry.split, entry.domain) for entry in listing.entries())
    names = [listing.name(listing.keys[label]) for label in listing.labels(None)]
    text = f"{counts.total()} images in {len(names)} classes: {some(names)}."
    for title, found in zip(("Splits", "Domains"), zip(*counts, strict=True), strict=True):
        text += f" {title}: {some(sorted(set(found)))}." if any(found) else ""
    return text, counts.total()


def _one_size(data: str) -> bool:
    study = load_study({"study": "size", "datasets": {"images": data}})
    with Rehearsal(study) as rehearsal:
        return Dataset.read_card(rehearsal.run(rehearsal.assets.dataset("images"))).size is not None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    return " ".join(text.split())
