"""Holds what `init` has found out, and writes the study file that says so."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from riskgen.runtime.terminal import harmless
from riskgen.scaffold.teaching import Offer
from riskgen.study.training import Training

FIELD_IMAGES = 200
TEMPLATE = """\
# Written by `riskgen init`. Try it with `riskgen check {file}`, then `riskgen run {file}`.
study: {study} # results go to results/{bare_study}/

datasets:
  images:
{dataset}

classifiers:
  mine:
{classifier}

experiments:
  field:
    targets: [mine]
    images: {images}
    methods: {{conditions: {{}}}} # light, blur, noise, framing and the like
{retrain}
  # Images altered on purpose to fool it, and other models too.
  # attack:
  #   targets: [mine]
  #   images: 64
  #   methods:
  #     warp: {{}}
{attacks}  #     pgd: {{eps: 8/255}}
  # New hard images of each class, made from your own. Without `source` they start from a prompt.
  # generate:
  #   targets: [mine]
  #   per_category: 20
  #   methods:
  #     riskydiff: {{diffusion: turbo, source: real}}
  #     unguided: {{diffusion: turbo, source: real}} # its control
  #     floor: {{diffusion: turbo, source: real}} # the control plus pixel noise
{teach}
# diffusion:
{adapted}{ddpm}\
#   turbo: {{path: stabilityai/sd-turbo, tiny_autoencoder: madebyollin/taesd}} # for a GPU
"""
# The DDPM helps on images of its own size. On photographs it only takes time.
FOR_PHOTOGRAPHS = {"attacks": "", "ddpm": ""}
FOR_SMALL_IMAGES = {
    "attacks": """\
  #     taigen: {diffusion: ddpm} # better against a purifier; needs `diffusion`, below
  #     reconstruction: {diffusion: ddpm} # its control
""",
    "ddpm": "#   ddpm: {path: google/ddpm-cifar10-32}\n",
}
REMARKS = {
    "unlabelled": "images without labels, to be ranked for review and trained on",
    "train": "fits a new last layer for your classes, and tunes the rest",
    "resize": "the short side before the centre is cropped, or squash",
    "interpolation": "torchvision's Resize is bilinear unless told otherwise",
    "exif": "apply turns photos upright; ignore leaves them as stored, as Pillow's Image.open does",
    "output": "which of the model's outputs holds the class scores",
    "weights_key": "which of the checkpoint's sets of weights is used",
    "group_column": "of a label table: rows with the same value stay on one side of every split",
    "categories": "to use only some classes",
    "prompts": "what a class looks like, for the judge and for generators",
    "classes": "the model's outputs in order, if not that of the sorted folders",
}


@dataclass
class Entry:
    """An entry holds a dataset's or a classifier's part of the study file."""

    keys: dict[str, Any]
    offers: dict[str, Any] = field(default_factory=dict)  # written as comments
    notes: list[str] = field(default_factory=list)
    problem: str | None = None

    @property
    def text(self) -> str:
        notes = [*self.notes, *([f"TO FIX: {self.problem}"] if self.problem else [])]
        lines = [f"# {line}" for note in notes for line in note.splitlines()]
        lines += [_line(key, value) for key, value in self.keys.items()]
        lines += [f"# {_line(k, value)}" for k, value in self.offers.items() if k not in self.keys]
        return "\n".join(f"    {line}" for line in lines)


@dataclass
class Draft:
    name: str
    dataset: Entry
    classifier: Entry
    images: int = FIELD_IMAGES
    why_not_retrained: str | None = None
    photographs: bool = True  # whether attacks would work on large images
    gpu: bool = False
    teaching: Offer = field(default_factory=Offer)

    def write(self, file: Path) -> None:
        # Epochs that are written out lift the limit on pixels, which is there for CPUs.
        whole = f"train: {{epochs: {Training(recipe='refine').epochs}}}" if self.gpu else ""
        retrain = f"retrain: {{{whole}}} # tries for a better model, and says whether it found one"
        if self.why_not_retrained:
            retrain = f"# There is no `retrain`, as {self.why_not_retrained}."
        text = TEMPLATE.format(
            file=" ".join(file.name.split()),
            study=_value(self.name),
            bare_study=self.name,
            dataset=self.dataset.text,
            classifier=self.classifier.text,
            images=self.images,
            retrain=f"    {retrain}",
            teach=self.teaching.experiment,
            adapted=self.teaching.backbone,
            **(FOR_PHOTOGRAPHS if self.photographs else FOR_SMALL_IMAGES),
        )
        # YAML allows no control characters, and within quotes it reads their escapes.
        file.write_text(harmless(text), encoding="utf-8")


def _line(key: str, value: Any) -> str:
    return f"{key}: {_value(value)}" + (f" # {REMARKS[key]}" if key in REMARKS else "")


def _value(value: Any) -> str:
    # YAML would break the line at these two.
    text = json.dumps(value, ensure_ascii=False)
    return text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
