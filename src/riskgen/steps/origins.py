"""Where a study's data and weights come from: the package, the user's disk or a download."""

import ast
import os
import re
from pathlib import Path

from riskgen.errors import UserError, suggest
from riskgen.runtime.files import WEIGHT_SUFFIXES
from riskgen.steps.jobs import Download
from riskgen.study.adapters import ADAPTER_CARD, AdapterCard
from riskgen.study.backbones import part_config
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.config import INCEPTION_FILE
from riskgen.study.diffusion import OPEN_CLIP_FILE, DiffusionSpec, TextTower
from riskgen.study.schema import local

Origin = Path | Download

BUILTIN = Path(__file__).parents[1] / "builtin"
BUILTIN_DATA = {"fashion": "fashion", "fashion-domains": "fashion"}
BUILTIN_BACKBONES = {name: name for name in ("cifar10-unclip", "fashion-unclip", "fashion-ddpm")}
BUILTIN_DECODERS = {"fashion-tiny": "fashion-tiny"}
CIFAR_HOME = "https://www.cs.toronto.edu/~kriz"
# Address, MD5 and number of classes.
PUBLIC_DATA = {
    "cifar10": (f"{CIFAR_HOME}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", 10),
    "cifar100": (f"{CIFAR_HOME}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", 100),
}
INCEPTION_URL = (
    f"https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/metrics/{INCEPTION_FILE}"
)
# By the width of the backbone's embeddings: Stable unCLIP H, then L.
TEXT_TOWERS = {
    1024: TextTower(model="ViT-H-14", path="laion/CLIP-ViT-H-14-laion2B-s32B-b79K"),
    768: TextTower(model="ViT-L-14-quickgelu", path="timm/vit_large_patch14_clip_224.openai"),
}


def _is_url(path: str) -> bool:
    return path.startswith(("https://", "http://"))


def _builtin(path: str, known: dict[str, str]) -> Path:
    name = path.removeprefix("builtin:")
    if name not in known:
        raise UserError(f"There is no {path}. {suggest(path, [f'builtin:{k}' for k in known])}")
    return BUILTIN / known[name]


def _hub_or_local(path: str, revision: str | None, file: str | None = None) -> Origin:
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path) and not path.endswith(WEIGHT_SUFFIXES)
    if is_id and not local(path).exists():
        return Download(kind="hub", name=path, revision=revision, file=file)
    return local(path)


def dataset_origin(path: str) -> Origin:
    if path.startswith("builtin:"):
        return _builtin(path, BUILTIN_DATA)
    if path.startswith("download:"):
        if (name := path.removeprefix("download:")) not in PUBLIC_DATA:
            raise UserError(f"There is no {path}. {suggest(name, PUBLIC_DATA)}")
        return Download(kind="archive", name=PUBLIC_DATA[name][0], md5=PUBLIC_DATA[name][1])
    return Download(kind="archive", name=path) if _is_url(path) else local(path)


def model_origin(spec: ClassifierSpec) -> Origin | None:
    if spec.traits.names == "repository":
        return _hub_or_local(spec.name, spec.revision)
    if spec.tagged and not spec.weights:
        hub_id = f"{spec.form}/{spec.name}"
        return Download(kind="hub", name=hub_id, revision=spec.revision, file="model.safetensors")
    if spec.shipped:
        return BUILTIN / f"{spec.name}.safetensors"
    if spec.named_weights:
        return Download(kind="torchvision", name=spec.name, revision=spec.weights)
    if spec.traits.is_program:
        return local(spec.name.rpartition(":")[0] if spec.traits.runs_source else spec.name)
    return None


def encoder_origin(name: str) -> Origin:
    return _hub_or_local(name, None)


def companions(source: Origin | None) -> list[Path]:
    """List the checkpoints that a model's file names and the local modules it imports, in depth."""
    if not isinstance(source, Path) or not source.is_file():
        return []
    found = [source]
    for file in found:
        try:
            nodes = list(ast.walk(ast.parse(file.read_bytes()))) if file.suffix == ".py" else []
        except SyntaxError as error:
            raise UserError(f"{file}, line {error.lineno}: {error.msg}.") from None
        texts = [each.value for each in nodes if isinstance(each, ast.Constant)]
        names = [text for text in texts if isinstance(text, str) and text.endswith(WEIGHT_SUFFIXES)]
        modules = [each.name for each in nodes if isinstance(each, ast.alias)]
        for each in nodes:
            if isinstance(each, ast.ImportFrom) and each.module:
                modules += [each.module, *(f"{each.module}.{part.name}" for part in each.names)]
        for module in modules:
            names += [module.replace(".", "/") + end for end in (".py", "/__init__.py")]
        folders = dict.fromkeys([source.parent, file.parent, Path()])
        near = dict.fromkeys(folder / local(name) for name in names for folder in folders)
        found += [path for path in near if path not in found and os.path.isfile(path)]  # noqa: PTH113 (never raises)
    return found[1:]


def backbone_origin(path: str, revision: str | None) -> Origin:
    if path.startswith("builtin:"):
        return _builtin(path, BUILTIN_BACKBONES)
    if _is_url(path):
        return Download(kind="file", name=path, file="checkpoint.pt")
    return _hub_or_local(path, revision)


def inception_origin(path: str | None) -> Origin:
    if path is None:
        return Download(kind="file", name=INCEPTION_URL, file=INCEPTION_FILE)
    return local(path)


def frozen_networks(spec: DiffusionSpec) -> dict[str, Origin]:
    """Return the origins of the base and the encoder, if this backbone is or trains an adapter."""
    if spec.path is None:
        return {}
    own = backbone_origin(spec.path, spec.revision)
    if spec.adapt:
        return {"base": own, "encoder": encoder_origin(spec.adapt.encoder)}
    if not isinstance(own, Path) or not (own / ADAPTER_CARD).exists():
        return {}
    card = AdapterCard.read(own)
    base = backbone_origin(card.base, card.revision)
    return {"base": base, "encoder": encoder_origin(card.encoder)}


def backbone_additions(spec: DiffusionSpec) -> dict[str, tuple[Origin, str]]:
    """Return the origin of each file that a backbone takes besides its own, and its place there."""
    additions = {name: (origin, "") for name, origin in frozen_networks(spec).items()}
    if (tiny := spec.tiny_autoencoder) and tiny != "none":
        shipped = tiny.startswith("builtin:") and _builtin(tiny, BUILTIN_DECODERS)
        additions["tiny_autoencoder"] = shipped or _hub_or_local(tiny, None), ""
    if adapter := spec.ip_adapter:
        for name, part in [
            ("adapter", adapter.weights),
            ("adapter_encoder", adapter.image_encoder),
        ]:
            additions[name] = _hub_or_local(adapter.path, adapter.revision, part), part
    return additions


def _embedding_width(spec: DiffusionSpec) -> int | None:
    """Return the embedding width of an image encoder that brings no text tower.

    Before a download it is guessed by name.

    A wrong guess is caught when the two image encoders are compared.
    """
    if spec.path is None or frozen_networks(spec):
        return None
    origin, part = backbone_origin(spec.path, spec.revision), "image_encoder"
    origin, part = backbone_additions(spec).get("adapter_encoder", (origin, part))
    if isinstance(origin, Download):
        known = spec.ip_adapter or "unclip" in origin.name.lower()
        return (768 if origin.name.endswith("-small") else 1024) if known else None
    has_tower = ((encoder := origin / part).parent / "text_tower").is_dir()
    return None if has_tower else part_config(encoder).get("projection_dim")


def text_tower_origin(spec: DiffusionSpec) -> tuple[str, Origin] | None:
    """Return the open_clip model for the conformity score, or None if the backbone has its own."""
    tower = spec.text_tower
    if tower is None:
        if not (width := _embedding_width(spec)):
            return None
        if width not in TEXT_TOWERS:
            raise UserError(
                f"No CLIP text tower is known for {spec.path}, whose embeddings are {width} wide. "
                "Name one under `text_tower`, or set `conformity: 0`."
            )
        tower = TEXT_TOWERS[width]
    return tower.model, _hub_or_local(tower.path, tower.revision, OPEN_CLIP_FILE)
