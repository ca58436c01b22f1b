import shutil

from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.runtime.files import atomic
from riskgen.runtime.seeds import fingerprint
from riskgen.steps import jobs
from riskgen.steps.context import Context


def train(job: jobs.TrainBackbone, context: Context) -> None:
    data, settings = Dataset.load(job.data), job.settings
    rows = data.rows("train", limit=settings.images)
    if rows.empty:
        raise UserError(f"Dataset '{settings.dataset}' has no images to train a backbone on.")
    prompts = [category.prompt for category in data.card.classes]
    seen = rows[["digest", "label"]].to_numpy().tolist()
    key = fingerprint(
        job.version, settings.model_dump(exclude={"dataset"}), job.seed, seen, prompts
    )
    if not (kept := context.kept(key[:16])).exists():
        from riskgen.training.backbones import train_backbone

        device, scratch = context.hardware.device, context.scratch(key)
        with atomic(kept) as draft:
            train_backbone(rows, prompts, settings, job.seed, device, draft, scratch)
    shutil.copytree(kept, context.draft)
