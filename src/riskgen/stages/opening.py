"""From a study's entry for a classifier to a network whose conventions are all settled."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import nn

from riskgen.data.dataset import Dataset, DatasetCard, Images
from riskgen.data.images import View
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard, Conventions, Network
from riskgen.models.checkpoints import state_hash
from riskgen.models.class_order import match_classes
from riskgen.models.classifier import Classifier
from riskgen.models.networks import (
    NO_CLASS,
    PROBE_LEAST_SIDE,
    Declared,
    build,
    head_name,
    resize_head,
)
from riskgen.runtime.files import content_hash, signature
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.tensors import to_tensor
from riskgen.runtime.user_code import files_read
from riskgen.stages.context import Context
from riskgen.stages.download import TORCHVISION_FILE
from riskgen.study import jobs
from riskgen.study.classifiers import ClassifierSpec

PROBE_SIDE, MOST_SMALL_SIDE = 224, 64
# Models resize to little more than their size, so far more is an edit half made.
WIDEST_CROP = 1.5


def open_classifier(
    job: jobs.Prepare, data: Dataset, seed: int, context: Context
) -> tuple[Classifier, ClassifierCard]:
    spec, hardware = job.spec, context.hardware
    network = Network(
        model=spec.model,
        origin=job.origin if spec.form in ("hf", "timm", "probe", "builtin") else None,
        weights=job.origin / TORCHVISION_FILE if job.origin and spec.named_weights else job.weights,
        variant=spec.weights if spec.named_weights else None,
        size=spec.size,
        channels=len(spec.mean or "RGB"),
    )
    torch.manual_seed(seed)
    read: set[Path] = set()
    with ExitStack() as watching:
        if spec.form == "python":
            read = watching.enter_context(files_read())
        module, declared = build(network)
    if spec.form == "hf" and not (spec.mean or declared.mean):
        raise UserError(f"{spec.model} has no image processor. Give its `size`, `mean` and `std`.")
    conventions = Conventions(
        view=_view(spec, declared, data.card, job.any_crop),
        mean=spec.mean or declared.mean or [0.0] * 3,
        std=spec.std or declared.std or [1.0] * 3,
        cam_layer=spec.cam_layer,
        channels_last=spec.form not in ("python", "export"),
    )
    sample = Images(data.rows(*data.card.counts, limit=16), conventions.view)
    images = to_tensor(next(sample.batches(16)), hardware.device)
    outputs, conventions.probabilities = (
        Classifier(module, conventions).on(hardware).try_out(images)
    )
    conventions.columns, names = _classes(job, module, declared, data.card, outputs)
    hashes = [content_hash(path) for path in (job.origin, job.weights) if path]
    if spec.form == "python":
        # Its function may load weights, and its file may import others.
        hashes += [state_hash(module), *map(content_hash, job.companions)]
    card = ClassifierCard(
        name=job.name,
        network=network,
        conventions=conventions,
        class_names=names,
        trained_here=False,
        watched={path: signature(path) for path in sorted(read) if path.exists()},
        has_last_layer=head_name(module) is not None,
        sha256=fingerprint(
            spec.form,
            spec.name.rpartition(":")[2],
            hashes,
            conventions.model_dump(exclude={"cam_layer"}),
        ),
    )
    return Classifier(module, conventions).on(hardware), card


def _view(spec: ClassifierSpec, declared: Declared, data: DatasetCard, any_crop: bool) -> View:
    size = spec.size or declared.size
    short_side = min(spec.size) if spec.size else declared.short_side
    if spec.size == declared.size:
        short_side = declared.short_side
    if size is None and spec.form == "probe":
        size = (data.short_side if data.short_side < PROBE_LEAST_SIDE else PROBE_SIDE,) * 2
    elif size is None and spec.form == "builtin":
        size = (min(data.short_side, MOST_SMALL_SIDE),) * 2
    elif size is None and (size := data.size) is None:
        raise UserError(f"{spec.model} declares no input size and the images vary. Set its `size`.")
    if spec.resize:
        short_side = None if spec.resize == "squash" else spec.resize
        if short_side and short_side > WIDEST_CROP * max(size) and not any_crop:
            raise UserError(
                f"With `resize: {short_side}` and `size: {list(size)}`, {spec.model} would see "
                "only the middle of each image. Change `resize` too; or if this is meant, set "
                "`min_accuracy`."
            )
    interpolation = spec.interpolation or declared.interpolation
    return View(
        size=size, short_side=short_side, interpolation=interpolation, on_tensors=spec.form == "hf"
    )


def _classes(
    job: jobs.Prepare, module: nn.Module, declared: Declared, data: DatasetCard, outputs: int
) -> tuple[list[int], list[str]]:
    spec = job.spec
    given = _class_list(job.class_list) if job.class_list else spec.classes
    assert not isinstance(given, str)
    if job.rejects:
        resize_head(module, len(data.labels) + 1)
        columns, names = match_classes(data, len(data.labels), None, None)
        return [*columns, len(data.labels)], [*names, NO_CLASS]
    classes = 2 if outputs == 1 else outputs
    if spec.may_train and spec.form not in ("python", "export") and classes != len(data.labels):
        classes = len(given or data.labels)
        if classes < 2:
            raise UserError(f"Classifier '{job.name}' cannot be trained on a single class.")
        resize_head(module, classes)
    try:
        return match_classes(
            data, classes, given, declared.class_names if classes == outputs else None
        )
    except UserError as error:
        raise type(error)(f"Classifier '{job.name}': {error}") from None


def _class_list(file: Path) -> list[str]:
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]
