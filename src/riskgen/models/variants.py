"""Runs a classifier as it would be if some keys of its study were changed."""

import json
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from riskgen.data.dataset import DatasetCard
from riskgen.data.loader import Images
from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.cards import Conventions, Network, on_unit_scale
from riskgen.models.class_order import columns_for
from riskgen.models.classifier import Classifier, over_images
from riskgen.models.networks import build
from riskgen.runtime.devices import Hardware

NETWORK_KEYS = ("weights_key", "transform_input")


class Variants:
    """This gives the network and conventions for any `changes`, which are keys of a study file."""

    def __init__(
        self,
        network: Network,
        module: nn.Module,
        outputs: list[Conventions],
        data: DatasetCard,
    ) -> None:
        """Take, in `outputs`, the conventions for each output that could be the class scores."""
        self.outputs = {each.output: each for each in outputs}
        self._network, self._data = network, data
        self._modules = {network.model_dump_json(): module}

    def network(self, changes: dict[str, Any]) -> Network:
        return self._network.model_copy(
            update={k: changes[k] for k in NETWORK_KEYS if k in changes}
        )

    def module(self, changes: dict[str, Any]) -> nn.Module:
        network = self.network(changes)
        if (key := network.model_dump_json()) not in self._modules:
            self._modules[key] = build(network)[0]
        return self._modules[key]

    def conventions(self, changes: dict[str, Any]) -> Conventions:
        conventions = self.outputs[changes.get("output", next(iter(self.outputs)))].model_copy()
        if "mean" in changes:
            conventions.mean, conventions.std = on_unit_scale(changes["mean"], changes["std"])
        if "channel_order" in changes:
            conventions.bgr = changes["channel_order"] == "bgr"
        if "classes" in changes:
            conventions.columns = columns_for(self._data, changes["classes"])
        view: dict[str, Any] = {
            key: changes[key] for key in ("interpolation", "exif") if key in changes
        }
        if "size" in changes:
            view["size"] = tuple(changes["size"])
        if resize := changes.get("resize"):
            view["short_side"] = resize if isinstance(resize, int) else None
            view["squash_to"] = tuple(resize) if isinstance(resize, list) else None
        conventions.view = conventions.view.model_copy(update=view)
        return conventions


class VariantLogits:
    """This gives a variant's logits for the first images of a sample, and runs no image twice."""

    def __init__(self, variants: Variants, rows: pd.DataFrame, hardware: Hardware) -> None:
        self._variants, self._rows, self._hardware = variants, rows, hardware
        self._known: dict[str, np.ndarray | None] = {}
        # The last pictures that were decoded, which the next variant mostly needs too.
        self._pictures: dict[tuple[View, int, int], Images] = {}

    def __call__(self, changes: dict[str, Any], count: int) -> np.ndarray | None:
        """Return a variant's logits, or None if it cannot be built, fails, or gives NaN."""
        conventions = self._variants.conventions(changes)
        unordered = conventions.model_copy(update={"columns": None})
        key = json.dumps(
            [self._variants.network(changes).model_dump_json(), unordered.model_dump()]
        )
        known, count = self._known.get(key, np.empty(0)), min(count, len(self._rows))
        if known is not None and len(known) < count:
            new = self._run(changes, unordered, len(known), count)
            known = self._known[key] = new if new is None or not len(known) else np.r_[known, new]
        if known is None:
            return None
        # A class with no output gets the lowest logit, since NEVER would set the temperature.
        lowest = known[:count].min(1, keepdims=True) - 1e-3
        return np.c_[known[:count], lowest][:, conventions.columns]

    def _run(
        self, changes: dict[str, Any], conventions: Conventions, start: int, end: int
    ) -> np.ndarray | None:
        view = conventions.view
        if (view, start, end) not in self._pictures:
            self._pictures = {(view, start, end): Images(self._rows[start:end], view, cache=True)}
        images = self._pictures[view, start, end]
        try:
            model = Classifier(self._variants.module(changes), conventions).on(self._hardware)
            with model.first_try():
                logits = over_images(model, images, model.working_size, self._hardware)
        except UserError:
            if not changes:
                raise
            return None
        return logits if np.isfinite(logits).all() else None
