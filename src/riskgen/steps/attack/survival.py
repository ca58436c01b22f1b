"""Shows the judge a few images of each class under each condition."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from riskgen.data.dataset import NO_LABEL, Dataset
from riskgen.data.loader import Images
from riskgen.data.sampling import in_turns
from riskgen.evaluation.attributes import attributes
from riskgen.evaluation.survival import COUNTS, KEYS, with_fates
from riskgen.methods.conditions import under
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.attack.sources import source_images
from riskgen.study.conditions import shown_name
from riskgen.study.image_limits import SWEPT_IMAGES

LEAST_A_CLASS, MOST_A_CLASS, MOST_CLASSES = 4, 12, 24
# A judge that is right on less of a class than this cannot say that its label has changed.
RELIABLE = 0.8
# An image is like a class if it is as near to those real images as all but this share of them are.
REFERENCE_IMAGES, OUTLYING = 32, 0.1


def survival_table(job: jobs.SweepConditions, hardware: Hardware) -> pd.DataFrame:
    """Return the fate of each class's label under each condition and severity.

    It goes down from the harshest severity: an image that keeps its label there keeps it below.

    The table is empty without a judge.
    """
    found = []
    if job.judge and ClassifierCard.read(job.judge).fitted:
        witness = _Witness(job.judge, job.classifier, Dataset.load(job.data), hardware)
        sample = witness.sample(min(job.count, SWEPT_IMAGES))
        for name in job.settings.names:
            rows = sample.assign(judged=sample["right"], kept=False, became=NO_LABEL)
            for severity in range(job.settings.severity, 0, -1):
                if len(lost := rows[rows["judged"] & ~rows["kept"]]):
                    kept, became = witness.verdicts(lost, name, severity)
                    rows.loc[lost.index, "kept"] = kept
                    rows.loc[lost.index, "became"] = np.where(lost["reliable"], became, NO_LABEL)
                by_class = rows.assign(changed=rows["became"] != NO_LABEL).groupby("label")
                counts = by_class[COUNTS].sum().assign(becomes=by_class["became"].agg(_repeated))
                counts = counts.reset_index()
                found.append(counts.assign(condition=shown_name(name), severity=severity))
    empty = pd.DataFrame(0, [], [*KEYS, *COUNTS, "becomes"]).astype({"condition": "str"})
    return with_fates(pd.concat([empty, *reversed(found)], ignore_index=True))


def _repeated(labels: "pd.Series[int]") -> list[int]:
    return sorted(set(labels[labels.duplicated()]) - {NO_LABEL})


def _measured(images: Tensor) -> pd.DataFrame:
    return pd.DataFrame({name: each.numpy() for name, each in attributes(images.cpu()).items()})


class _Witness:
    """A witness shows the judge test images as the target frames them."""

    def __init__(self, judge: Path, target: Path, data: Dataset, hardware: Hardware) -> None:
        self._judge, self._card = Classifier.load(judge, hardware), ClassifierCard.read(judge)
        self._view = ClassifierCard.read(target).conventions.view
        self._data, self._hardware = data, hardware
        self._reference = cache(self._real_features)
        self._measures = cache(lambda label: _measured(self._altered(self._real(label))))

    def sample(self, images: int) -> pd.DataFrame:
        """Take as many of each class, and mark those that the judge has `right` unchanged."""
        rows = in_turns(self._data.rows("test"))
        labels = rows["label"].unique()[:MOST_CLASSES]
        each = int(np.clip(images // len(labels), LEAST_A_CLASS, MOST_A_CLASS))
        rows = rows[rows["label"].isin(labels)].groupby("label").head(2 * each)
        rows = rows.assign(right=False, tried=False)
        # Where the judge is wrong, others of that class step in.
        while True:
            lacking = each - rows.groupby("label")["right"].transform("sum")
            turn = (~rows["tried"]).groupby(rows["label"]).cumsum()
            if (more := rows[~rows["tried"] & (turn <= lacking)]).empty:
                break
            rows.loc[more.index, "right"] = self._seen(more, "", 0)[0] == more["label"]
            rows.loc[more.index, "tried"] = True
        rows = rows[rows["tried"]]
        return rows.assign(reliable=rows.groupby("label")["right"].transform("mean") >= RELIABLE)

    def verdicts(self, rows: pd.DataFrame, name: str, severity: int) -> tuple[np.ndarray, ...]:
        """Say which images keep their label, and which other class each has become like, if any.

        A judge can be fooled too, as when JPEG's blocks look like a defect to it. So the image
        must lie near that class's real ones, and its pixels must agree.
        """
        answers, features = self._seen(rows, name, severity)
        kept = answers == rows["label"].to_numpy()
        became = np.full(len(rows), NO_LABEL)
        if self._card.has_last_layer:
            for at in np.flatnonzero(~kept & np.isin(answers, self._data.card.labels)):
                units, real, least = self._reference(int(answers[at]))
                nearness = (real[units != rows["unit"].iloc[at]] * features[at]).sum(1)
                is_near = nearness.max(initial=-1) >= least
                if is_near and self._crosses(rows[at : at + 1], name, severity, answers[at]):
                    became[at] = answers[at]
        return kept, became

    def _crosses(self, row: pd.DataFrame, name: str, severity: int, answer: int) -> bool:
        """Tell whether a measure, such as sharpness, parts the two classes and the image has left
        its own class's range of it for the other's side.
        """
        own, other = self._measures(row["label"].iloc[0]), self._measures(answer).median()
        image = _measured(self._altered(row, name, severity)).iloc[0]
        below = (image < own.min()) & (other < own.min())
        return bool((below | ((image > own.max()) & (other > own.max()))).any())

    def _altered(self, rows: pd.DataFrame, name: str = "", severity: int = 0) -> Tensor:
        images = source_images(rows, self._data.card, self._view)[range(len(rows))]
        batch = to_tensor(images, self._hardware.device)
        seeds = [int(digest, 16) for digest in rows["digest"]]
        return under(batch, name, severity, seeds) if severity else batch

    def _real(self, label: int) -> pd.DataFrame:
        rows = self._data.rows("train", "val", "test")
        return in_turns(rows[rows["label"] == label])[:REFERENCE_IMAGES]

    def _seen(self, rows: pd.DataFrame, name: str, severity: int) -> tuple[np.ndarray, np.ndarray]:
        def work(at: Sequence[int]) -> tuple[Tensor, Tensor]:
            batch = self._altered(rows.iloc[list(at)], name, severity)
            if not self._card.has_last_layer:
                return predicted(logits := self._judge(batch)), logits
            logits, features = self._judge.logits_and_features(batch)
            return predicted(logits), F.normalize(features)

        size = self._hardware.batch_size(self._judge.working_size)
        answers, features = zip(*in_batches(range(len(rows)), size, work), strict=True)
        return torch.cat(answers).cpu().numpy(), torch.cat(features).cpu().numpy()

    def _real_features(self, label: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Give some real images' units and features, and how near they usually are to another."""
        rows, judge = self._real(label), self._judge
        units = rows["unit"].to_numpy(str)
        if len(set(units)) < 2:
            return units[:0], np.zeros((0, 1)), np.inf
        with judge.remembering(self._card):
            features = over_images(
                lambda images: F.normalize(judge.logits_and_features(images)[1]),
                Images(rows, judge.view),
                judge.working_size,
                self._hardware,
            )
        nearest = np.where(units[:, None] == units, -1, features @ features.T).max(1)
        return units, features, float(np.quantile(nearest, OUTLYING))
