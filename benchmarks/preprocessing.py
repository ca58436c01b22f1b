"""How often the check of preprocessing stops a run, for rightly and wrongly described models.

`python benchmarks/preprocessing.py SCENES SOLAR` takes the folders that engineer.py has made.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import show
from engineer_data import SIZE

from riskgen.checkup.rehearsal import Rehearsal
from riskgen.data.dataset import Dataset
from riskgen.evaluation.preprocessing import CLEARLY_BETTER, Changes, Evidence
from riskgen.models.cards import Conventions, Network
from riskgen.models.networks import build
from riskgen.models.variants import VariantLogits, Variants
from riskgen.runtime.devices import Hardware
from riskgen.steps.models.choosing import Chooser
from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.config import Compute
from riskgen.study.load import load_study

IMAGES, DRAWS, DRAWS_OF_A_MISTAKE = 300, 20, 5
CPU = Hardware.of(Compute(device="cpu"))
MISTAKES: dict[str, Changes] = {
    "none": {},
    "mean and std 0.5": {"mean": [0.5] * 3, "std": [0.5] * 3},
    "no normalisation": {"mean": [0] * 3, "std": [1] * 3},
    "squash": {"resize": "squash"},
    "crop of 87.5%": {"resize": int(SIZE / 0.875)},
}
KNOWN: dict[str, dict[str, np.ndarray]] = {}


class Remembering(Chooser):
    """The product's own search, but each image passes through each variant once in all draws."""

    passes: dict[str, int]

    def logits(self, rows: pd.DataFrame, changes: Changes) -> np.ndarray:
        conventions = self.variants.conventions(changes)
        key = conventions.model_dump_json(exclude={"columns"})
        known = KNOWN.setdefault(key, {})
        self.passes[key] = max(len(rows), self.passes.get(key, 0))
        if len(new := rows[~rows["id"].isin(known)]):
            unordered = {k: v for k, v in changes.items() if k != "classes"}
            found = VariantLogits(self.variants, new, CPU)(unordered, len(new))
            known |= zip(new["id"], found, strict=True)
        return np.stack([known[each] for each in rows["id"]])[:, conventions.columns]

    def _evidence_from(self, others: pd.DataFrame, tested: pd.DataFrame) -> Evidence:
        evidence = super()._evidence_from(others, tested)
        evidence.logits = lambda changes, count: self.logits(evidence.rows[:count], changes)
        return evidence


def measure(folder: Path, scratch: Path) -> list[dict[str, object]]:
    photos = {"path": str(folder / "photos"), "judge": "none"}
    rehearsal = Rehearsal(load_study({"study": "s", "datasets": {"d": photos}}), scratch)
    data = Dataset.load(rehearsal.run(rehearsal.assets.dataset("d")))
    spec = ClassifierSpec(model="timm:resnet18", weights=str(folder / "model.pt"))
    network = Network(model=spec.model, weights=spec.weights)
    module, declared = build(network)
    true = Conventions(
        view=declared.view((SIZE, SIZE)),
        mean=declared.mean,
        std=declared.std,
        columns=data.card.labels,
        channels_last=True,
    )
    KNOWN.clear()
    results = []
    for mistake, changes in MISTAKES.items():
        described = Variants(network, module, [true], data.card).conventions(changes)
        variants = Variants(network, module, [described], data.card)
        row: dict[str, object] = {"model": folder.name, "mistake": mistake}
        for split in ("train", "test"):
            stops, passes = 0, []
            for draw in range(DRAWS_OF_A_MISTAKE if changes else DRAWS):
                sample = data.rows(split).sample(IMAGES, random_state=draw)
                chooser = Remembering(spec, declared, variants, replace(data, table=sample), CPU)
                chooser.passes = {}
                # A run stops if there is a first step. Further ones only refine its advice.
                stops += bool(chooser._step({}, CLEARLY_BETTER))
                passes.append(sum(chooser.passes.values()))
            row |= {
                f"stops, {split}": f"{stops}/{len(passes)}",
                f"passes, {split}": np.mean(passes),
            }
        tested = data.rows("test")
        right = tested["label"] == chooser.logits(tested, {}).argmax(1)
        row |= {"test images": len(right), "by class": right.groupby(tested["label"]).mean().mean()}
        results.append(row)
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folders = list(map(Path, sys.argv[1:]))
        rows = [row for each in folders for row in measure(each, Path(scratch, each.name))]
    show(f"On draws of {IMAGES} images", pd.DataFrame(rows))
