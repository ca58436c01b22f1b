"""What the judge and each classifier say of every real image, labelled or not."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.evaluation.attributes import attributes
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.real.judged import Judged, real_rows
from riskgen.steps.real.opinions import with_opinions


def embed_real(job: jobs.EmbedReal, context: Context) -> None:
    data, card = Dataset.load(job.data), ClassifierCard.read(job.judge)
    context.draft.mkdir()
    if card.fitted:
        rows = real_rows(data)
        logits, features = _seen_by_judge(job.judge, rows, context.hardware)
        Judged.of(rows, logits, features, data.card, job.features_are_unfitted).write(context.draft)


def _seen_by_judge(
    folder: Path, rows: pd.DataFrame, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    """Return the judge's logits and features. Without a last layer, the logits serve as both."""
    judge, card = Classifier.load(folder, hardware), ClassifierCard.read(folder)
    widths = []

    def both(images: Tensor) -> Tensor:
        found = judge.logits_and_features(images) if card.has_last_layer else [judge(images)] * 2
        predicted(found[0])
        widths.append(found[0].shape[1])
        return torch.cat([*found], 1)

    with judge.remembering(card):
        joined = over_images(both, Images(rows, judge.view), judge.working_size, hardware)
    return joined[:, : widths[0]], joined[:, widths[0] :]


def diagnose(job: jobs.Diagnose, context: Context) -> None:
    data, classifier = Dataset.load(job.data), Classifier.load(job.classifier, context.hardware)
    rows, classes, names = real_rows(data), len(data.card.classes), ["prediction", "confidence"]

    def answers(images: Tensor) -> Tensor:
        # On the CPU, since MPS pools only into cells that divide the image evenly.
        logits, measured = classifier(images).cpu(), attributes(images.cpu())
        names[2:] = measured
        columns = [predicted(logits), logits.softmax(1).amax(1), *measured.values()]
        return torch.cat([torch.stack(columns, 1), logits[:, :classes]], 1)

    images = Images(rows, classifier.view)
    found = over_images(answers, images, classifier.working_size, context.hardware)
    rows[names], logits = found[:, : len(names)], found[:, len(names) :]
    # A close answer can turn with the batch, and every table must count the same errors.
    checked = rows["id"].map(pd.read_parquet(job.predictions).set_index("id")["prediction"])
    rows["prediction"] = checked.fillna(rows["prediction"]).astype(int)
    with_opinions(rows, logits, Judged.read(job.judged), data.card.labels).to_parquet(context.draft)
