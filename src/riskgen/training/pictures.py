"""Reads the pictures that a classifier trains on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from riskgen.data.loader import Images
from riskgen.data.view import View

FRAMED, MADE, AS_IT_IS = range(3)


class Read(NamedTuple):
    parts: list[np.ndarray]  # each with pictures of one size
    rows: Tensor  # in the order of the parts


class Pictures:
    """This reader frames pictures as the model does, but leaves real ones of `file_size` alone.

    The rows from `made_from` on are a method's images.
    """

    def __init__(
        self, rows: pd.DataFrame, view: View, made_from: int, file_size: tuple[int, int] | None
    ) -> None:
        self._kinds = np.full(len(rows), FRAMED)
        if file_size:
            self._kinds[(rows[["height", "width"]].to_numpy() == file_size).all(1)] = AS_IT_IS
        self._kinds[made_from:] = MADE
        views: dict[int, Callable[[Image.Image], np.ndarray]]
        views = {FRAMED: view, MADE: partial(_framed_once, view), AS_IT_IS: np.asarray}
        self._readers = {
            kind: Images(rows, views[kind], cache=True, exif=view.exif)
            for kind in np.unique(self._kinds).tolist()
        }

    def read(self, batch: list[int]) -> Read:
        kinds, rows = self._kinds[batch], np.array(batch)
        groups = {kind: own for kind in self._readers if len(own := rows[kinds == kind])}
        parts = [self._readers[kind][own.tolist()] for kind, own in groups.items()]
        return Read(parts, torch.from_numpy(np.concatenate(list(groups.values()))))


def _framed_once(view: View, image: Image.Image) -> np.ndarray:
    """Frame an image, unless it has the model's own size.

    A method's image of that size is framed already, and was scored as it is.
    """
    return np.asarray(image) if (image.height, image.width) == view.size else view(image)
