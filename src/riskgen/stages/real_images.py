"""What the judge and each classifier say of every real image, labelled or not."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import REJECTED, UNLABELLED, Dataset
from riskgen.data.loader import Images
from riskgen.evaluation.attributes import attributes
from riskgen.evaluation.suspects import held_out_chances, suspicions
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware
from riskgen.stages.context import Context
from riskgen.stages.judged import Judged, real_rows
from riskgen.study import jobs


def embed_real(job: jobs.EmbedReal, context: Context) -> None:
    data, card = Dataset.load(job.data), ClassifierCard.read(job.judge)
    rows, classes = real_rows(data), len(data.card.classes)
    context.draft.mkdir()
    if not card.fitted:
        return
    logits, features = _seen_by_judge(job.judge, rows, context.hardware)
    among = np.full((len(rows), classes), -np.inf, np.float32)
    among[:, data.card.labels] = logits[:, data.card.labels]
    chances = torch.from_numpy(among).softmax(1).double().numpy()
    labelled = ~rows["split"].isin([UNLABELLED, REJECTED]).to_numpy()
    if job.features_are_unfitted:
        own = rows[labelled]
        chances[labelled] = held_out_chances(
            features[labelled], own["label"].to_numpy(), own["unit"].to_numpy(), classes
        )
    else:  # every layer may have learnt the labels that it was trained on
        chances[rows["split"].isin(["train", "val"])] = np.nan
    table = suspicions(chances, np.where(labelled, rows["label"], -1))
    table = table.assign(id=rows["id"], split=rows["split"], prediction=logits.argmax(1))
    Judged(table, among, features).write(context.draft)


def _seen_by_judge(
    folder: Path, rows: pd.DataFrame, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    """Its logits, and its features: without a last layer to take them from, the logits again."""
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
    rows = real_rows(Dataset.load(job.data))
    classifier, names = (
        Classifier.load(job.classifier, context.hardware),
        ["prediction", "confidence"],
    )

    def answers(images: Tensor) -> Tensor:
        # On the CPU, since MPS pools only into cells that divide the image evenly.
        logits, measured = classifier(images).cpu(), attributes(images.cpu())
        names[2:] = measured
        return torch.stack([predicted(logits), logits.softmax(1).amax(1), *measured.values()], 1)

    images = Images(rows, classifier.view)
    found = over_images(answers, images, classifier.working_size, context.hardware)
    rows[names] = found
    # A close answer can turn with the batch, and every table must count the same errors.
    checked = rows["id"].map(pd.read_parquet(job.predictions).set_index("id")["prediction"])
    rows["prediction"] = checked.fillna(rows["prediction"]).astype(int)
    rows = rows.assign(suggested=-1, suspicion=np.nan, suspect=False)
    error_chance = 1 - rows["confidence"].to_numpy()
    if judged := Judged.read(job.judged):
        verdicts = ["suggested", "suspicion", "suspect"]
        rows[verdicts] = judged.table[verdicts]
        error_chance = 1 - judged.chance_of(rows["prediction"].to_numpy())
    rows["suspect"] &= ~rows["reviewed"]
    rows["error_chance"] = np.where(
        (rows["split"] == UNLABELLED) & ~rows["reviewed"], error_chance, np.nan
    )
    rows.to_parquet(context.draft)
