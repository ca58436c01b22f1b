"""Embeddings of the validation images and of the categories' prompts."""

from pathlib import Path

import numpy as np

from riskgen.data.dataset import Dataset, Images
from riskgen.models.cards import BackboneCard
from riskgen.models.classifier import over_images
from riskgen.models.clip import ImageEncoder, text_embeddings
from riskgen.runtime.files import content_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.stages.context import Context
from riskgen.study import jobs


def embed_images(job: jobs.Embed, context: Context) -> None:
    encoder = ImageEncoder(_folder(job.backbone), context.hardware)
    images = Images(Dataset.load(job.data).validation(), encoder.view)
    np.save(context.draft, over_images(encoder, images, encoder.view.size, context.hardware))


def embed_text(job: jobs.EmbedText, context: Context) -> None:
    data, hardware = Dataset.load(job.data), context.hardware
    prompts = [category.prompt for category in data.card.classes]
    clip = (job.clip_model, job.clip_weights) if job.clip_model and job.clip_weights else None
    embeds = text_embeddings(_folder(job.backbone), clip, prompts, hardware)
    tower = fingerprint(clip and (Path(clip[0]).name, content_hash(clip[1])))
    np.savez(context.draft, embeds=embeds.cpu().numpy(), identity=tower)


def _folder(backbone: Path) -> Path:
    return BackboneCard.read(backbone).folder
