"""Turns a study's entry for a classifier into a network whose conventions are all settled."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn

from riskgen.data.dataset import Dataset, DatasetCard
from riskgen.data.listing import folded
from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.errors import UserError, some, suggest
from riskgen.evaluation.preprocessing import Changes
from riskgen.models.cards import ClassifierCard, Conventions, Network, on_unit_scale
from riskgen.models.checkpoints import state_hash
from riskgen.models.class_names import read_class_list, without_numbers
from riskgen.models.class_order import OtherClasses, match_classes
from riskgen.models.classifier import Classifier
from riskgen.models.declared import MOST_DISAGREEMENT, Declared
from riskgen.models.networks import (
    NO_CLASS,
    build,
    can_be_trained,
    head_name,
    loads_itself,
    resize_head,
)
from riskgen.models.probe import PROBE_LEAST_SIDE
from riskgen.models.programs import external_weights
from riskgen.models.variants import Variants
from riskgen.runtime.devices import Hardware
from riskgen.runtime.files import content_hash, signature
from riskgen.runtime.seeds import fingerprint
from riskgen.runtime.tensors import to_tensor
from riskgen.runtime.user_code import code_run, files_read
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.data.download import TORCHVISION_FILE
from riskgen.steps.models.choosing import Chooser
from riskgen.study.classifiers import ClassifierSpec

PROBE_SIDE, MOST_SMALL_SIDE = 224, 64
# Models resize to little more than their size, so far more is an edit half made.
WIDEST_CROP = 1.5
# For each key that the study leaves open: what the user is told of the value that is taken.
NOTES = {
    "output": "The model has several outputs. '{}' is used; `output` picks another.",
    "weights_key": "The checkpoint holds several sets of weights. '{}' is used; `weights_key` "
    "picks another.",
    "transform_input": "The weights do not say whether it was built with `transform_input`, "
    "which is taken to be {}.",
    "exif": "Some photos are turned upright as their EXIF tag says. If your code does not do "
    "that, as Pillow's `Image.open` does not, set `exif: ignore`.",
}


def open_classifier(
    job: jobs.Prepare, data: Dataset, seed: int, context: Context
) -> tuple[Classifier, ClassifierCard]:
    # Until the model has run, since its forward may import something too.
    with ExitStack() as watching:
        code = watching.enter_context(code_run()) if job.spec.traits.runs_source else set()
        return _opened(job, data, seed, context, code)


def _opened(
    job: jobs.Prepare, data: Dataset, seed: int, context: Context, code: set[Path]
) -> tuple[Classifier, ClassifierCard]:
    spec, hardware, network = job.spec, context.hardware, _network(job)
    torch.manual_seed(seed)
    with ExitStack() as watching:
        read = watching.enter_context(files_read()) if spec.traits.runs_source else set()
        module, declared = build(network)
    read.update(_external_data(job))
    if spec.train and not can_be_trained(module):
        raise UserError(f"{spec.model} has no float32 weights that could be trained.")
    if spec.transform_input is None and declared.transform_input is not None:
        network.transform_input = module.transform_input = declared.transform_input  # type: ignore[assignment]
    notes = list(declared.notes)
    conventions = _conventions(job, declared, data.card, notes)
    tried = (
        2 if spec.traits.frozen_trunk else 16
    )  # a probe is slow, and its outputs hold no surprise
    sample = Images(data.rows(*data.card.counts, limit=tried), conventions.view)
    images = to_tensor(next(sample.batches(tried)), hardware.device)

    head = _head(module)
    outputs, names = _outputs(job, module, conventions, declared, data.card, images, hardware)
    if spec.traits.is_program:  # first, as no comparison means anything otherwise
        Classifier(module, outputs[0]).on(hardware).check_steady(images, f"Classifier '{job.name}'")
    variants = Variants(network, module, outputs, data.card)
    choices: Changes = {}
    if network.is_users or not job.is_judge:
        chooser = Chooser(spec, declared, variants, data, hardware)
        knows_the_classes = _head(module) is head and _knows_the_classes(spec, network)
        choices = _settled(job, chooser, knows_the_classes, notes)
    if outputs[0].output and spec.output is None and len(outputs) == 1:
        notes.append(NOTES["output"].format(outputs[0].output))
    module, conventions = variants.module(choices), variants.conventions(choices)
    network = variants.network(choices)
    if len(declared.weights_keys) > 1 and network.weights_key is None:
        network.weights_key = declared.weights_keys[0]
    classifier = Classifier(module, conventions).on(hardware)
    # A file that is read and then given to `exec` shows only as read.
    code = code | {each.resolve() for each in read if each.suffix == ".py" and each.is_file()}
    read |= {
        each.relative_to(Path.cwd()) if each.is_relative_to(Path.cwd()) else each for each in code
    }
    card = ClassifierCard(
        name=job.name,
        network=network,
        conventions=conventions,
        class_names=names[conventions.output],
        declared_names=declared.class_names or [],
        trained_here=False,
        watched={path: signature(path) for path in sorted(read) if path.exists()},
        has_last_layer=head_name(module) is not None,
        can_be_trained=can_be_trained(module),
        notes=notes,
        choices=choices,
        only_judges=job.role in ("judge", "second judge"),
        embeddings=job.embeddings,
        sha256=_fingerprint(job, network, module, conventions, code),
    )
    return classifier.ready_for(card, hardware), card


def _settled(
    job: jobs.Prepare, chooser: Chooser, knows_the_classes: bool, notes: list[str]
) -> Changes:
    """Return the keys that `init` is to write. A run only checks, and so changes none."""
    defaults = chooser.defaults()
    if job.chooses:
        best, measured = chooser.choose() if knows_the_classes else ({}, [])
        notes += measured
        return defaults | best
    if knows_the_classes and job.spec.check_preprocessing:
        notes += chooser.check(job.name)
    notes += [NOTES[key].format(value) for key, value in defaults.items()]
    return {}


def _network(job: jobs.Prepare) -> Network:
    spec = job.spec
    return Network(
        model=spec.model,
        origin=None if spec.traits.is_program or spec.named_weights else job.origin,
        weights=job.origin / TORCHVISION_FILE if job.origin and spec.named_weights else job.weights,
        variant=spec.weights if spec.named_weights else None,
        size=spec.size,
        channels=len(spec.mean or "RGB"),
        weights_key=spec.weights_key,
        # torchvision switches it on for its own weights, and off for a new network.
        transform_input=bool(spec.weights)
        if spec.transform_input is None
        else spec.transform_input,
        new_head=spec.traits.runs_source and spec.train is not None,
    )


def _external_data(job: jobs.Prepare) -> list[Path]:
    """List an ONNX file and those in which it keeps its weights."""
    if job.spec.gives_gradients or not (file := job.weights or job.origin):
        return []
    return [file, *external_weights(file)]


def _fingerprint(
    job: jobs.Prepare,
    network: Network,
    module: nn.Module,
    conventions: Conventions,
    code: set[Path],
) -> str:
    hashes = [
        content_hash(path) for path in (job.origin, job.weights, *_external_data(job)) if path
    ]
    if network.traits.runs_source:
        # Its function may load weights, and its file may import others.
        hashes += [state_hash(module), *map(content_hash, job.companions)]
        counted = {each.resolve() for each in (job.origin, *job.companions) if each}
        hashes += sorted(map(content_hash, code - counted))
    if network.weights_key is not None:
        hashes.append(network.weights_key)
    if network.has_transform_input and not network.transform_input:
        hashes.append("without transform_input")
    return fingerprint(network.form, network.name.rpartition(":")[2], hashes, conventions.deciding)


def _conventions(
    job: jobs.Prepare, declared: Declared, data: DatasetCard, notes: list[str]
) -> Conventions:
    spec = job.spec
    if spec.traits.saved_as == "repository" and not (spec.mean or declared.mean):
        raise UserError(f"{spec.model} has no image processor. Give its `size`, `mean` and `std`.")
    if not spec.resize and (error := declared.disagreement()) > MOST_DISAGREEMENT:
        raise UserError(
            f"{spec.model} prepares its images in a way that riskgen cannot reproduce (relative "
            f"error {error:.2f}). To test it on a plain crop or squash, set `size` and `resize`."
        )
    mean, std = declared.mean or [0.0] * 3, declared.std or [1.0] * 3
    if spec.mean and spec.std:
        mean, std = on_unit_scale(spec.mean, spec.std)
        if mean is not spec.mean:
            notes.append("`mean` and `std` are for pixels from 0 to 255, so were divided by 255.")
    return Conventions(
        view=_view(spec, declared, data),
        mean=mean,
        std=std,
        bgr=spec.channel_order == "bgr" if spec.channel_order else declared.bgr,
        cam_layer=spec.cam_layer,
        channels_last=not spec.traits.is_program,
    )


def _view(spec: ClassifierSpec, declared: Declared, data: DatasetCard) -> View:
    if declared.size:
        view = declared.view(spec.size)
    else:
        view = View(
            size=spec.size or _size_from_data(spec, data),
            short_side=min(spec.size) if spec.size else None,
            interpolation=declared.interpolation,
            on_tensors=declared.on_tensors,
        )
    if spec.resize:
        short_side = spec.resize if isinstance(spec.resize, int) else None
        if spec.check_preprocessing and (short_side or 0) > WIDEST_CROP * max(view.size):
            raise UserError(
                f"With `resize: {short_side}` and `size: {list(view.size)}`, {spec.model} would "
                "see only the middle of each image. Change `resize` too; or if this is meant, set "
                "`check_preprocessing: false`."
            )
        squash_to = spec.resize if isinstance(spec.resize, tuple) else None
        view = view.model_copy(update={"short_side": short_side, "squash_to": squash_to})
    given = spec.model_dump(include={"interpolation", "exif"}, exclude_none=True)
    return view.model_copy(update=given)


def _size_from_data(spec: ClassifierSpec, data: DatasetCard) -> tuple[int, int]:
    if spec.traits.frozen_trunk:
        return (data.short_side if data.short_side < PROBE_LEAST_SIDE else PROBE_SIDE,) * 2
    if spec.traits.small:
        return (min(data.short_side, MOST_SMALL_SIDE),) * 2
    if data.size is None:
        raise UserError(f"{spec.model} declares no input size and the images vary. Set its `size`.")
    return data.size


def _outputs(
    job: jobs.Prepare,
    module: nn.Module,
    conventions: Conventions,
    declared: Declared,
    data: DatasetCard,
    images: Tensor,
    hardware: Hardware,
) -> tuple[list[Conventions], dict[str | None, list[str]]]:
    """Return the conventions and class names of each output that could be the class scores."""
    found, names, refusals = [], {}, []
    for output in _candidate_outputs(
        job.spec, Classifier(module, conventions).on(hardware), images
    ):
        own = conventions.model_copy(update={"output": output})
        count, own.probabilities = Classifier(module, own).on(hardware).try_out(images)
        try:
            own.columns, names[output] = _classes(job, module, declared, data, count)
            found.append(own)
        except UserError as error:
            refusals.append((output, error))
    if found:
        return found, names
    output, first = refusals[0]
    among = f" (output '{output}' of {some(each for each, _ in refusals)})" if output else ""
    raise type(first)(f"Classifier '{job.name}'{among}: {first}")


def _candidate_outputs(spec: ClassifierSpec, model: Classifier, images: Tensor) -> list[str | None]:
    """List the outputs to try. None stands for the only one, or for the one called "logits"."""
    if not spec.traits.is_program and spec.output is None:
        return [None]
    with model.first_try():
        outputs = model.outputs(images)
    if spec.output is not None and spec.output not in outputs:
        others = suggest(spec.output, outputs) if len(outputs) > 1 else "It has only one."
        raise UserError(f"{spec.model} has no output '{spec.output}'. {others}")
    if spec.output is None and (len(outputs) == 1 or "logits" in outputs):
        return [None]
    return [*outputs] if spec.output is None else [spec.output]


def _head(module: nn.Module) -> nn.Module | None:
    return module.get_submodule(name) if (name := head_name(module)) else None


def _knows_the_classes(spec: ClassifierSpec, network: Network) -> bool:
    return spec.has_weights or (
        spec.traits.runs_source and not spec.train and loads_itself(network)
    )


def _classes(
    job: jobs.Prepare, module: nn.Module, declared: Declared, data: DatasetCard, outputs: int
) -> tuple[list[int], list[str]]:
    spec = job.spec
    given = _listed_classes(job, declared, data)
    if job.rejects:
        resize_head(module, len(data.labels) + 1)
        columns, names = match_classes(data, len(data.labels), None, None)
        return [*columns, len(data.labels)], [*names, NO_CLASS]
    classes = 2 if outputs == 1 else outputs
    named = declared.class_names if len(declared.class_names or ()) == classes else None
    needs_head = spec.may_train and classes != len(data.labels)
    if spec.traits.is_program:
        try:
            return match_classes(data, classes, given, named)
        except OtherClasses:
            head = getattr(_head(module), "weight", ())
            if not (spec.train and spec.traits.takes_new_head and len(head) == outputs):
                raise
    if needs_head:
        classes = len(given or data.labels)
        if classes < 2:
            raise UserError("It cannot be trained on a single class.")
        resize_head(module, classes)
    return match_classes(data, classes, given, named if len(named or ()) == classes else None)


def _listed_classes(job: jobs.Prepare, declared: Declared, data: DatasetCard) -> list[str] | None:
    """Return the study's `classes`, in the order of the model's outputs."""
    lines = read_class_list(job.class_list) if job.class_list else job.spec.classes
    assert not isinstance(lines, str)
    known = [name for each in data.classes for name in (each.key, each.name)]
    given = lines and without_numbers(lines, known)
    keys = declared.class_names if declared.scores_by_name else None
    same = given and keys and sorted(map(folded, given)) == sorted(map(folded, keys))
    return keys if same else given
