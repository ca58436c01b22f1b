from riskgen.data.dataset import Dataset
from riskgen.errors import UserError
from riskgen.stages.context import Context
from riskgen.study import jobs
from riskgen.training.backbones import train_backbone


def train(job: jobs.TrainBackbone, context: Context) -> None:
    data = Dataset.load(job.data)
    if "train" not in data.card.counts:
        raise UserError(f"Dataset '{job.settings.dataset}' has no images to train a backbone on.")
    scratch = context.scratch(job.model_dump(), data.card.model_dump())
    train_backbone(data, job.settings, job.seed, context.hardware.device, context.draft, scratch)
