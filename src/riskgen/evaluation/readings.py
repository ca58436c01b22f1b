"""Telling by accuracy which way of reading a model is the one that it was trained for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskgen.data.dataset import Dataset, DatasetCard
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.models.cards import Conventions, on_unit_scale
from riskgen.models.class_order import columns_for, usual_orders
from riskgen.models.classifier import NEVER, Classifier, over_images
from riskgen.models.declared import IMAGENET_MEAN, IMAGENET_STD
from riskgen.runtime.devices import Hardware

SAMPLE, FIRST_LOOK, SCREENING = 128, 48, 16
# Another reading must gain this much accuracy, and this many standard errors of a sign test.
CLEARLY_BETTER, LEAST_Z = 0.075, 2.5
# Of accuracy, for each further setting that a reading changes: the simpler cause is the likelier.
COST_OF_A_CHANGE = 0.02

Changes = dict[str, Any]  # keys of a study file
Normalisations = list[tuple[list[float], list[float]]]
COLOUR: Normalisations = [(IMAGENET_MEAN, IMAGENET_STD), ([0.5] * 3, [0.5] * 3), ([0] * 3, [1] * 3)]
GREY: Normalisations = [([0.5], [0.5]), ([0], [1]), ([0.1307], [0.3081])]
# CIFAR-10's statistics, pixels from 0 to 255 as they are, and Caffe's.
RARER_COLOUR: Normalisations = [
    ([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    ([0] * 3, [0.003922] * 3),
    ([103.939, 116.779, 123.68], [1] * 3),
]
RARER_GREY: Normalisations = [([0], [0.003922])]
USUAL_SIDE, USUAL_CROP = 224, 0.875


@dataclass(frozen=True)
class Reading:
    network: nn.Module
    conventions: Conventions
    changes: Changes = field(default_factory=dict)  # from the study's own reading

    def changed(self, data: DatasetCard, **changes: Any) -> "Reading":
        conventions = self.conventions.model_copy()
        if "mean" in changes:
            conventions.mean, conventions.std = on_unit_scale(changes["mean"], changes["std"])
        if "channel_order" in changes:
            conventions.bgr = changes["channel_order"] == "bgr"
        if "classes" in changes:
            conventions.columns = columns_for(data, changes["classes"])
        if "resize" in changes:
            view, resize = conventions.view, changes["resize"]
            size = (changes["size"],) * 2 if "size" in changes else view.size
            scaling = {"short_side": None if resize == "squash" else resize, "squash_to": None}
            conventions.view = view.model_copy(update=scaling | {"size": size})
        return Reading(self.network, conventions, self.changes | changes)

    def other_orders(self, data: DatasetCard) -> list["Reading"]:
        orders = usual_orders(data, self.conventions.columns or [])
        return [self.changed(data, classes=order) for order in orders]

    def other_channel_order(self, data: DatasetCard) -> list["Reading"]:
        order = "rgb" if self.conventions.bgr else "bgr"
        return [self.changed(data, channel_order=order)] if len(self.conventions.mean) == 3 else []

    def other_normalisations(self, data: DatasetCard, rare: bool = False) -> list["Reading"]:
        own = self.conventions.mean, self.conventions.std
        usual, rarer = (COLOUR, RARER_COLOUR) if len(own[0]) == 3 else (GREY, RARER_GREY)
        pairs = [pair for pair in usual + rarer * rare if on_unit_scale(*pair) != own]
        return [self.changed(data, mean=mean, std=std) for mean, std in pairs]

    def all_others(self, data: DatasetCard) -> list["Reading"]:
        """Each usual cause of a low accuracy, and the combinations that occur."""
        view, side = self.conventions.view, min(self.conventions.view.size)
        resizes = [each for each in ("squash", side, int(side / USUAL_CROP)) if each != view.resize]
        found = [self, *self.other_channel_order(data)]
        found += [each for one in found for each in one.other_normalisations(data, rare=True)]
        found += [self.changed(data, resize=resize) for resize in resizes]
        if side != USUAL_SIDE:
            found.append(self.changed(data, size=USUAL_SIDE, resize="squash"))
        return found[1:] + [each for one in found for each in one.other_orders(data)]


def merit(logits: Tensor, labels: Tensor) -> tuple[int, float]:
    """Right answers count first, and among equals, being sure of them."""
    loss = F.cross_entropy(logits, labels).nan_to_num(math.inf)
    return int((logits.argmax(1) == labels).sum()), -float(loss)


class Evidence:
    """A sample of labelled images, on which each reading is run only as far as needed."""

    def __init__(self, rows: pd.DataFrame, hardware: Hardware) -> None:
        # The classes take turns, so that always giving the commonest answer is not accurate.
        turn = rows.groupby("label").cumcount().to_numpy()
        self.rows = rows.iloc[np.argsort(turn, kind="stable")[:SAMPLE]]
        self.labels, self._hardware = self.rows["label"].to_numpy(), hardware
        self._remembered: tuple[Reading, np.ndarray] | None = None
        self._known: dict[tuple[nn.Module, str], dict[int, np.ndarray]] = {}

    @classmethod
    def for_choosing(cls, data: Dataset, hardware: Hardware) -> Self:
        """Test images only where there are hardly any others: choosing on them flatters a model."""
        for splits, least in [(["val"], FIRST_LOOK), (["val", "train"], SCREENING)]:
            if len(rows := data.rows(*splits)) >= least:
                return cls(rows, hardware)
        return cls(data.rows("val", "train", "test", "unseen"), hardware)

    def __str__(self) -> str:
        tested = self.rows["split"].isin(["test", "unseen"])
        kind = "test images" if tested.all() else "images, test images among them"
        return f"{len(self.rows)} {kind if tested.any() else 'images that are not test images'}"

    def logits(self, reading: Reading, at: Sequence[int] | None = None) -> Tensor:
        at = range(len(self.rows)) if at is None else at
        unordered = reading.conventions.model_copy(update={"columns": None})
        known = self._known.setdefault((reading.network, unordered.model_dump_json()), {})
        if new := [position for position in at if position not in known]:
            model = Classifier(reading.network, unordered).on(self._hardware)
            images = Images(self.rows.iloc[new], model.view)
            with model.first_try():
                found = over_images(model, images, model.working_size, self._hardware)
            known |= zip(new, found, strict=True)
        logits = torch.from_numpy(np.stack([known[position] for position in at]))
        return F.pad(logits, (0, 1), value=NEVER)[:, reading.conventions.columns]

    def remember(self, reading: Reading, answers: np.ndarray) -> None:
        """Spares running a reading whose answers for `rows` are known."""
        self._remembered = reading, answers

    def answers(self, reading: Reading, at: Sequence[int] | None = None) -> np.ndarray:
        if self._remembered and reading is self._remembered[0]:
            return self._remembered[1][slice(None) if at is None else list(at)]
        return self.logits(reading, at).argmax(1).numpy()

    def right(self, reading: Reading, at: Sequence[int] | None = None) -> np.ndarray:
        return self.answers(reading, at) == self.labels[slice(None) if at is None else list(at)]

    def accuracy(self, reading: Reading) -> float:
        return float(self.right(reading).mean())

    def most_accurate(self, readings: Sequence[Reading]) -> Reading:
        return max(readings, key=lambda each: merit(self.logits(each), torch.tensor(self.labels)))

    def clearly_better(self, own: Reading, others: Sequence[Reading]) -> Reading | None:
        if not others or self.rows.empty:
            return None
        first = range(min(FIRST_LOOK, len(self.rows)))
        if self.right(own, first).mean() > 1 - CLEARLY_BETTER / 1.5:
            return None
        before = self.right(own)

        def simplest_best(reading: Reading, gain: float) -> float:
            return gain - COST_OF_A_CHANGE * len(reading.changes.keys() - {"std"})

        hopes = [(self._likely_gain(each, before), each) for each in others]
        hopes.sort(key=lambda hope: -simplest_best(hope[1], hope[0]))
        proven = []
        for _, each in [hope for hope in hopes if hope[0] >= CLEARLY_BETTER / 2][:2]:
            after = self.right(each)
            gain = int(after.sum() - before.sum())
            if gain >= max(CLEARLY_BETTER * len(after), LEAST_Z * (after != before).sum() ** 0.5):
                proven.append((simplest_best(each, gain / len(after)), each))
        return max(proven, key=lambda found: found[0])[1] if proven else None

    def _likely_gain(self, reading: Reading, before: np.ndarray) -> float:
        """From a few of the images that were wrong before, and a few that were right."""
        wrong, right = (np.flatnonzero(each)[:SCREENING].tolist() for each in (~before, before))
        try:
            gain = self.right(reading, wrong).mean() * (1 - before.mean())
            if right and gain >= CLEARLY_BETTER / 2:
                gain -= (1 - self.right(reading, right).mean()) * before.mean()
        except UserError:  # such as a size that the network cannot take
            return -1.0
        return float(gain)
