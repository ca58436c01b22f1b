"""Recognises a diffusion backbone, converts it if it must, and records its hash."""

from riskgen.errors import UserError
from riskgen.models.cards import BackboneCard
from riskgen.runtime.files import content_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.study.backbones import BACKBONES, WITH_ABILITY, kind_of


def open_backbone(job: jobs.OpenBackbone, context: Context) -> None:
    downloaded = job.source / "checkpoint.pt"
    source = downloaded if downloaded.exists() else job.source
    additions = {name: folder / part for name, (folder, part) in job.additions.items()}
    kind = "ddpm" if source.is_file() else kind_of(source)
    card = BackboneCard(kind=kind, folder=source, sha256=content_hash(source), additions=additions)

    is_what = f"Backbone '{job.name}' is {BACKBONES[kind].description}"
    for name, path in additions.items():
        if name not in BACKBONES[kind].additions:
            raise UserError(f"{is_what}, which takes no {name.replace('_', ' ')}.")
        if not path.exists():
            raise UserError(f"Backbone '{job.name}': {path} does not exist.")
        if name == "tiny_autoencoder":
            card.tiny_autoencoder_sha256 = content_hash(path)
        else:
            card.sha256 = fingerprint(card.sha256, name, content_hash(path))
    for needed in set(job.needs) - card.offers:
        raise UserError(f"{is_what}, but the study's use of it needs {WITH_ABILITY[needed]}.")

    if source.is_file():
        from riskgen.models.adm import convert_adm

        convert_adm(source, context.draft / "converted", job.head_width)
        card.folder = context.output / "converted"
    card.write(context.draft)
