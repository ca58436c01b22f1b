"""Small Grad-CAM maps of altered images and their sources, for the report's viewer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.models.classifier import Classifier
from riskgen.models.gradcam import gradcam, unit_range
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.tensors import to_tensor

MOST_MAPS, SIDE = 256, 14


def save_heat_maps(
    targets: dict[str, Classifier], records: pd.DataFrame, hardware: Hardware, folder: Path
) -> None:
    """Save Grad-CAM maps, for wrong answers first.

    A model that gives no map still gets its scores.
    """
    rows = records[records["classifier"].isin(list(targets))]
    rows = rows.assign(right=rows["prediction"] == rows["label"])
    rows = rows.sort_values(["right", "position"], kind="stable")[:MOST_MAPS]
    parts = []
    for name, own in rows.groupby("classifier"):
        try:
            heat = small_maps(targets[str(name)], own["file"], own["prediction"], hardware)
            before = small_maps(
                targets[str(name)], own["source_file"], own["source_prediction"], hardware
            )
        except (UserError, RuntimeError) as error:
            (folder / "no-gradcam.txt").write_text(without_secrets(str(error)), encoding="utf-8")
        else:
            names = {key: own[key].to_numpy(str) for key in ("classifier", "sample_id")}
            parts.append(names | {"heat": heat, "source_heat": before})
    if parts:
        joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        np.savez(folder / "gradcam.npz", allow_pickle=False, **joined)


def small_maps(
    target: Classifier, files: pd.Series, answers: pd.Series, hardware: Hardware
) -> np.ndarray:
    """Map where each image speaks for the answer that it got."""
    images = Images(pd.DataFrame({"file": files}))
    classes = torch.tensor(answers.to_numpy(int), device=hardware.device)

    def work(rows: Sequence[int]) -> torch.Tensor:
        heat = gradcam(target, to_tensor(images[rows], hardware.device), classes[list(rows)])
        return unit_range(F.adaptive_avg_pool2d(heat.cpu(), SIDE))[:, 0]

    size = hardware.batch_size(max(images[[0]].shape[1:3], target.working_size))
    return torch.cat(list(in_batches(range(len(images)), size, work))).half().numpy()
