"""Embeddings of the validation images and of the categories' prompts.

A backbone may be planned before it is downloaded. If it then has no image encoder, these are empty.
"""

from pathlib import Path

import numpy as np

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.models.cards import BackboneCard
from riskgen.runtime.files import content_hash
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context


def embed_images(job: jobs.Embed, context: Context) -> None:
    backbone, embeds = BackboneCard.read(job.backbone), np.zeros(0)
    if "embeddings" in backbone.offers:
        from riskgen.models.classifier import over_images
        from riskgen.models.embedding_space import image_encoder

        encoder = image_encoder(backbone, context.hardware)
        images = Images(Dataset.load(job.data).validation(), encoder.view)
        embeds = over_images(encoder, images, encoder.view.size, context.hardware)
    np.save(context.draft, embeds)


def embed_text(job: jobs.EmbedText, context: Context) -> None:
    backbone, embeds = BackboneCard.read(job.backbone), np.zeros(0)
    clip = (job.clip_model, job.clip_weights) if job.clip_model and job.clip_weights else None
    if "embeddings" in backbone.offers:
        from riskgen.models.embedding_space import class_embeddings

        prompts = [category.prompt for category in Dataset.read_card(job.data).classes]
        embeds = class_embeddings(backbone, clip, prompts, context.hardware).cpu().numpy()
    tower = fingerprint(clip and (Path(clip[0]).name, content_hash(clip[1])))
    np.savez(context.draft, embeds=embeds, identity=tower)
