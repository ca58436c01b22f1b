"""Draws the README's grid, unselected. Run config/examples/cifar10-riskydiff.yaml first."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

PICTURE = Path("docs/cifar10-samples.png")
ROOT = Path(sys.argv[1] if sys.argv[1:] else "results/cifar10-riskydiff")
A_CLASS = 2

rows = pd.read_csv(ROOT / "samples.csv").query("experiment == 'fast' and classifier == target")
rows = rows.sort_values(["method", "sample_id"], ascending=[False, True])
rows = rows.groupby(["method", "label"]).head(A_CLASS)
rows["turn"] = rows.groupby(["method", "label"]).cumcount()
lines = rows.groupby(["method", "turn"], sort=False)
figure, axes = plt.subplots(2 * A_CLASS, rows["label"].nunique(), figsize=(10, 5))
for line, ((method, _), own) in zip(axes, lines, strict=True):
    line[0].set_ylabel(method)
    for cell, row in zip(line, own.itertuples(), strict=True):
        cell.imshow(plt.imread(ROOT / row.file))
        cell.set(xticks=[], yticks=[])
        cell.set_xlabel(row.prediction_name, color="k" if row.prediction == row.label else "C3")
        if cell in axes[0]:
            cell.set_title(row.label_name, weight="bold", size=10)
figure.tight_layout(pad=0.3)
figure.savefig(PICTURE, dpi=90)
