"""Runs either method on an nn.Module, through the code that the workflow's rules use."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskgen.data.view import View, square
from riskgen.errors import UserError, some
from riskgen.evaluation.preprocessing import SAMPLE, merit
from riskgen.methods.interface import Models
from riskgen.methods.pilot import run_pilot
from riskgen.methods.running import Samples, propose
from riskgen.models.backbone import Backbone
from riskgen.models.cards import BackboneCard, Conventions, on_unit_scale
from riskgen.models.classifier import Classifier, framed, predicted
from riskgen.models.networks import in_float32
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.tensors import as_saved, to_tensor
from riskgen.sources.interface import (
    Chooser,
    Material,
    Photos,
    chooser_of,
    fitted_predictor,
    sample_ids,
)
from riskgen.steps import origins
from riskgen.steps.context import run_job
from riskgen.steps.graph import Graph
from riskgen.steps.models.plan import fetched, opening
from riskgen.study.attacks import Aimed
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.config import Compute
from riskgen.study.diffusion import DiffusionSpec
from riskgen.study.experiments import MAX_SAMPLES, MethodRow
from riskgen.study.load import validated
from riskgen.study.pilot import Pilot
from riskgen.study.sources import first_possible
from riskgen.workflow.downloads import provide

DOWNLOADS = Path("resources")


@dataclass(frozen=True)
class Result:
    """A result holds the images that a method made, and the predictions for them, on the CPU.

    The images are rounded to 8 bits, and the predictions are for the rounded images.
    """

    images: Tensor
    labels: Tensor
    predictions: Tensor
    clean_accuracy: float  # on the images that were given
    seconds: float
    pilot: Pilot | None = None
    notes: tuple[str, ...] = ()  # on how the models were read, where there was a choice

    @property
    def wrong(self) -> Tensor:
        return self.predictions != self.labels


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor | Sequence[int],
    method: str = "taigen",
    *,
    other_targets: Sequence[nn.Module] = (),
    seed: int = 0,
    **settings: Any,
) -> Result:
    """Turn images (N, 3, H, W) in [0, 1] into adversarial ones. docs/python.md lists settings.

    `other_targets` are more modules to fool. They take the same input as `model`.
    """
    run = _Run(model, images, labels, method, "attack", seed, settings)
    if other_targets and not (run.row.file or isinstance(run.row.settings, Aimed)):
        raise UserError(f"'{method}' aims at one model, so it takes no `other_targets`.")
    run.models.other_targets = [run.wrapped(each) for each in other_targets]
    ids = [str(number) for number in range(len(images))]
    prompts = [run.prompt(label) for label in run.labels.tolist()]
    return run.result(Samples(ids, run.labels.tolist(), prompts, lambda at: run.images[list(at)]))


def generate(
    model: nn.Module,
    images: Tensor,
    labels: Tensor | Sequence[int],
    method: str = "riskydiff",
    *,
    per_category: int,
    judge: nn.Module | None = None,
    holder: nn.Module | None = None,
    other_targets: Sequence[nn.Module] = (),
    seed: int = 0,
    **settings: Any,
) -> Result:
    """Generate hard images of each category in `labels`. `images` are validation images.

    The other modules take the same input as `model`. `holder` keeps the label while guidance
    pushes against `model` and `other_targets`, and `judge` helps a pilot to choose the scale.
    """
    run = _Run(model, images, labels, method, "generate", seed, settings)
    options, models = run.row.settings, run.models
    if not 0 < per_category * len(run.labels.unique()) <= MAX_SAMPLES:
        raise UserError(f"`per_category` must give 1 to {MAX_SAMPLES:,} images in all.")
    if options.choosing.validation_fraction != 1:
        raise UserError("`validation_fraction` is for studies. Here, give fewer images.")
    models.holder = None if holder is None else run.wrapped(holder)
    models.other_targets = [run.wrapped(each) for each in other_targets]
    if options.needs_text and "embeddings" in run.card.offers:
        models.text_embeds = run.text_embeddings().to(run.hardware.device)

    prompts = {label: run.prompt(label) for label in run.labels.unique().tolist()}
    source, pilot = run.source(), None
    if options.needs_pilot:
        checker = None if judge is None else run.wrapped(judge)
        pilot = run_pilot(run.row, models, checker, prompts, source, seed, run.hardware)
        run.row = run.row.changed(**pilot.chosen)
    ids = {label: sample_ids(label, per_category) for label in prompts}
    with torch.no_grad():
        samples = Samples.chosen(ids, prompts, *source)
    return run.result(samples, pilot)


class _Run:
    def __init__(
        self,
        model: nn.Module,
        images: Tensor,
        labels: Tensor | Sequence[int],
        method: str,
        kind: str,
        seed: int,
        settings: dict[str, Any],
    ) -> None:
        def taken(keys: Iterable[str]) -> dict[str, Any]:
            return {key: settings.pop(key) for key in keys if key in settings}

        self.images, self.labels = _checked(images, labels)
        self.seed, self.names = seed, settings.pop("class_names", None)
        self.hardware = Hardware.of(validated(Compute, taken(Compute.model_fields), "The call"))
        described = taken(["mean", "std", "channel_order", "output", "cam_layer"])
        described["size"] = settings.pop("input_size", None)
        self.spec = validated(ClassifierSpec, described | {"model": "python:-:-"}, "The model")
        backbone = taken(["revision", "text_tower", "head_width", "ip_adapter", "tiny_autoencoder"])
        if "diffusion" in settings:
            settings["diffusion"] = backbone["path"] = str(settings["diffusion"])
        named = {"method": method, "generates": kind == "generate"}
        self.row = validated(MethodRow, settings | named, "The call")
        if self.row.info.kind != kind:
            raise UserError(f"'{method}' is a method for riskgen.{self.row.info.kind}().")
        self.notes: list[str] = []
        self.models = Models(classifier=self.wrapped(model, is_target=True))
        self.clean_predictions = predicted(self.over(self.models.classifier, self.images))
        if self.row.info.backbone:
            if "path" not in backbone:
                raise UserError(f"'{method}' needs `diffusion`: a hub id, a folder or a builtin.")
            self.backbone_spec = validated(DiffusionSpec, backbone, "The backbone")
            self._add_backbone()

    def _add_backbone(self) -> None:
        spec, name, graph = (
            self.backbone_spec.serving([self.row.settings]),
            str(self.backbone_spec.path),
            Graph(DOWNLOADS, DOWNLOADS),
        )
        source = fetched(graph, origins.backbone_origin(name, spec.revision))
        job = opening(graph, name, spec, source, self.row.backbone_needs)
        for path in job.paths():
            _present(graph, path)
        with TemporaryDirectory() as scratch:
            run_job(job, Path(scratch, "backbone"), Compute())
            self.card = BackboneCard.read(Path(scratch, "backbone"))
            self.models.backbone = Backbone.load(self.card, self.hardware)

    @torch.no_grad()
    def source(self) -> tuple[Chooser, Photos]:
        """Return the chooser of the samples' starts, and the photos that it chooses from.

        The given images serve both for validation and to start from.
        """
        name, choosing, side = "prompt", self.row.settings.choosing, min(self.images.shape[2:])
        if self.row.info.backbone:
            name = first_possible(self.row.sources, self.card.offers)
            side = choosing.size or self.card.side_for(side)
        view = square(side)
        photos = Photos(self.labels, lambda at: as_saved(framed(self.images[list(at)], view)))
        material = Material(
            choosing,
            self.seed,
            self.hardware,
            pool=photos,
            validation=photos,
            embeds=lambda: self.over(self.models.latent.image_encoder, self.images),
            classifier=self.models.classifier if choosing.predictor else None,
            wrong=self.clean_predictions != self.labels if choosing.predictor else None,
        )
        material = replace(material, predictor=fitted_predictor(name, material))
        return chooser_of(name, material), photos

    @torch.no_grad()
    def wrapped(self, model: nn.Module, is_target: bool = False) -> Classifier:
        """Return a frozen copy, so that the caller's model keeps its mode, device and gradients."""
        size = self.spec.size or self.images.shape[2:]
        mean, std = on_unit_scale(self.spec.mean or [0.0] * 3, self.spec.std or [1.0] * 3)
        conventions = Conventions(
            view=View(size=size, short_side=min(size)),
            mean=mean,
            std=std,
            bgr=self.spec.channel_order == "bgr",
            cam_layer=self.spec.cam_layer,
        )
        network = in_float32(copy.deepcopy(model))
        classifier = Classifier(network, conventions).on(self.hardware)
        sample = self.images[:16].to(self.hardware.device)
        conventions.output = self._class_scores(classifier, is_target)
        conventions.probabilities = classifier.try_out(sample)[1]
        classifier.check_steady(sample)
        if not 0 <= self.labels.min() <= self.labels.max() < (count := classifier(sample).shape[1]):
            raise UserError(f"Labels must be indices of the model's {count} outputs.")
        return classifier.requires_grad_(False)

    def _class_scores(self, classifier: Classifier, is_target: bool) -> str | None:
        """Name the output with the class scores: the one asked for, or else the most accurate."""
        with classifier.first_try():
            names = [*classifier.outputs(self.images[:2].to(self.hardware.device))]
        if is_target and self.spec.output is not None:
            return self.spec.output
        if len(names) == 1 or "logits" in names:
            return None
        labels, merits = self.labels[:SAMPLE], {}
        for classifier.conventions.output in names:
            logits = self.over(classifier, self.images[:SAMPLE], classifier.view)
            if logits.shape[1] > labels.max():
                merits[classifier.conventions.output] = merit(logits, labels)
        best = max(merits, key=merits.__getitem__, default=None)
        self.notes.append(f"Of a model's outputs ({some(names)}), '{best}' is the most accurate.")
        return best

    def prompt(self, label: int) -> str:
        if not self.row.info.backbone or "prompts" not in self.card.offers:
            return ""
        if self.names is None or label >= len(self.names):
            raise UserError(f"'{self.row.method}' needs `class_names`, one for each output.")
        return self.names[label]

    def text_embeddings(self) -> Tensor:
        from riskgen.models.embedding_space import class_embeddings

        tower = origins.text_tower_origin(self.backbone_spec)
        graph = Graph(DOWNLOADS, DOWNLOADS)
        clip = tower and (tower[0], _present(graph, fetched(graph, tower[1])))
        return class_embeddings(self.card, clip, list(self.names), self.hardware)

    @torch.no_grad()
    def over(self, function: Any, images: Tensor, view: View | None = None) -> Tensor:
        def work(at: Sequence[int]) -> Tensor:
            return function(images[list(at)].to(self.hardware.device)).cpu()

        size = self.hardware.batch_size((view or self.models.classifier.view).size)
        return torch.cat(list(in_batches(range(len(images)), size, work)))

    def result(self, samples: Samples, pilot: Pilot | None = None) -> Result:
        everything = range(len(samples.ids))
        made = list(propose(self.row, self.models, samples, everything, self.seed, self.hardware))
        clean = float((self.clean_predictions == self.labels).float().mean())
        images = to_tensor(np.concatenate([each.pixels for each in made]), torch.device("cpu"))
        predictions = predicted(self.over(self.models.classifier, images))
        seconds = sum(each.seconds * len(each.positions) for each in made)
        labels, notes = torch.tensor(samples.labels), tuple(self.notes)
        return Result(images.contiguous(), labels, predictions, clean, seconds, pilot, notes)


def _checked(images: Tensor, labels: Tensor | Sequence[int]) -> tuple[Tensor, Tensor]:
    labels = torch.as_tensor(labels).cpu().long()
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not len(images):
        raise UserError(f"Images must have the shape (N, 3, H, W), not {tuple(images.shape)}.")
    if labels.shape != images.shape[:1]:
        raise UserError(f"{len(images)} images need as many labels, not {tuple(labels.shape)}.")
    images = images.detach().cpu().expand(-1, 3, -1, -1)
    images = images / 255 if images.dtype == torch.uint8 else images.float()
    if not -1e-4 <= images.min() <= images.max() <= 1 + 1e-4:
        raise UserError("Images must lie in [0, 1]. Give normalisation as `mean` and `std`.")
    return (images.clamp(0, 1) * 255).round() / 255, labels


def _present(graph: Graph, path: Path) -> Path:
    if path in graph.nodes:
        return provide(graph, path)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    return path
