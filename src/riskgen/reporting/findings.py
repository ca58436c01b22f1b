"""What the report says about one method's images for one target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from riskgen.data.dataset import Dataset
from riskgen.evaluation.measures import Figure, rate
from riskgen.evaluation.patterns import GROUPS
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.reporting import pictures
from riskgen.reporting.records import find_figure, read_measures, target_records
from riskgen.study import jobs
from riskgen.study.experiments import DEFENDED, MethodRow
from riskgen.study.methods import METHODS
from riskgen.study.pilot import Pilot

MOST_ROWS = 10
CONTROLS = {method.control for method in METHODS.values()}


def findings_of(job: jobs.Report) -> list["Finding"]:
    load = cache(Dataset.load)
    results = [*job.results, *job.later_rounds]
    findings = [Finding(each, job.classifiers[each.target], load) for each in results]
    by_row = {
        (each.result.experiment, each.result.method, each.result.target): each for each in findings
    }
    for finding in findings:
        result = finding.result
        finding.control = by_row.get((result.experiment, result.control or "", result.target))
    return findings


@dataclass(eq=False)
class Finding:
    result: jobs.Result
    classifier: Path
    load_dataset: Callable[[Path], Dataset]
    control: "Finding | None" = None

    @property
    def is_control(self) -> bool:
        return self.result.row.method in CONTROLS

    @property
    def title(self) -> str:
        return f"{self.result.experiment}: {self.result.method} on {self.result.target}"

    @cached_property
    def pilot(self) -> Pilot | None:
        return Pilot.read(self.result.pilot) if self.result.pilot else None

    @property
    def row_as_run(self) -> MethodRow:
        return self.result.row.changed(**self.pilot.chosen) if self.pilot else self.result.row

    @cached_property
    def names(self) -> list[str]:
        return ClassifierCard.read(self.classifier).class_names

    def records(self) -> pd.DataFrame:
        return target_records(self.result, self.classifier)

    def figure(self, measure: str, defended: bool = False) -> Figure:
        return find_figure(self._measures, self.result.target + DEFENDED * defended, measure)

    @property
    def failures(self) -> str:
        """What the failures that the report looks into are called."""
        checked = self.figure("agreement").total == self.figure("error").total
        return "verified failures" if checked else "errors"

    @property
    def real_error(self) -> Figure:
        return rate("", "error", self._real["failure"])

    @property
    def control_loses_labels(self) -> bool:
        """Then even unguided images are unrecognisable, and a kept label is largely chance."""
        kept = self.control.figure("agreement").value if self.control else None
        return kept is not None and kept < 50

    @cached_property
    def cautions(self) -> list[str]:
        rows = self.records()
        screening, total, cautions = rows["screening"].value_counts(), len(rows), []
        if "skipped" in screening:
            cautions.append("Screening was skipped: validation images were all right or all wrong.")
        if filled := screening.get("best draw"):
            cautions.append(f"Screening accepted no draw for {filled} of {total}.")
        if stalled := int((rows["zero_gradients"] > 0).sum()):
            cautions.append(f"The gradient was zero at least once for {stalled} of {total} images.")
        if rows["undefined_gradients"].any():
            cautions.append("The gradient was undefined at some pixels, which were left alone.")
        if (control := self.result.row.info.control) and not self.result.control:
            cautions.append(f"It has no control: no `{control}` row has the same settings.")
        holder, backbone = self.result.holder, self.result.backbone
        if holder and not ClassifierCard.read(holder).fitted:
            cautions.append("There were too few images to fit a holder, so nothing held the label.")
        conforms = backbone and "embeddings" in BackboneCard.read(backbone).offers
        if self.result.row.settings.needs_text and not conforms:
            cautions.append("This backbone has no image encoder, so there was no conformity term.")
        if self.pilot and self.pilot.trials[0].agreement is None and rows["judge"].notna().any():
            cautions.append("The scale was chosen before there was a judge.")
        if reviewed := int((rows["verdict"] != "").sum()):
            cautions.append(f"Your verdicts decide {reviewed} of {total} labels.")
        if unverifiable := int((rows["kept"].isna() & rows["judge"].notna()).sum()):
            cautions.append(
                f"{unverifiable} of {total} are unverifiable: the judge does not know the class "
                "that the classifier saw in them."
            )
        elif reviewed and (unchecked := int(rows["kept"].isna().sum())):
            cautions.append(f"Nothing checked the other {unchecked}; they count as not verified.")
        return cautions

    @cached_property
    def categories(self) -> list[dict[str, Any]]:
        """From the one with the most errors on real images."""
        own, real = self._by_label, _by_label(self._real)
        control = self.control._by_label if self.control else {}
        order = sorted(own, key=lambda k: -_share(real.get(k)))
        return [
            {"name": self.names[k], "own": own[k], "control": control.get(k), "real": real.get(k)}
            for k in order[:MOST_ROWS]
        ]

    @cached_property
    def pairs(self) -> list[dict[str, Any]]:
        own, real = self._pair_counts, _pair_counts(self._real)
        control = self.control._pair_counts if self.control else {}
        return [
            {
                "label": self.names[pair[0]],
                "prediction": self.names[pair[1]],
                "own": own[pair],
                "control": control.get(pair, 0),
                "real": real.get(pair, 0),
            }
            for pair in list(own)[:MOST_ROWS]
        ]

    def examples(self, count: int) -> list[dict[str, Any]]:
        """The first failures, lasting ones first: nothing is picked for its looks."""
        rows = self.records().query("failure and copy_of == ''")
        rows = rows.sort_values("stays_wrong", ascending=False, kind="stable")[:count]
        return [_example(row) for row in rows.to_dict("records")]

    def groups(self) -> list[dict[str, Any]] | None:
        """None where the experiment has no features."""
        if not (file := self.result.measures / "groups.json").exists():
            return None
        rows = self.records().set_index("sample_id")
        table = self.load_dataset(self.result.data).table
        answers = pd.read_parquet(self.result.predictions).set_index("id")["prediction"]
        shown = []
        for group in GROUPS.validate_json(file.read_bytes()):
            real = table[table["id"].isin(group.real_errors)].set_index("id").loc[group.real_errors]
            errors = [
                {"image": image, "label": self.names[label], "prediction": self.names[answer]}
                for image, label, answer in zip(
                    pictures.embedded_rows(real), real["label"], answers[real.index], strict=True
                )
            ]
            examples = [_example(row) for row in rows.loc[group.examples].to_dict("records")]
            split = "validation" if (table["split"] == "val").any() else "test"
            shown.append({"group": group, "examples": examples, "real": errors, "split": split})
        return shown

    def side_by_side(self) -> tuple[list[dict[Any, Any]], str]:
        """An attack's first images with their sources, or why they have no Grad-CAM."""
        folders = [Path(str(self.result.clean_scores)), self.result.scores]
        heats = [np.load(file) for each in folders if (file := each / "gradcam.npy").exists()]
        reasons = [file for each in folders if (file := each / "no-gradcam.txt").exists()]
        shown = []
        for at, row in enumerate(self.records()[: jobs.GRADCAM_IMAGES].to_dict("records")):
            both = [np.asarray(Image.open(row[key])) for key in ("source_file", "file")]
            images = {"source": Image.fromarray(both[0]), "result": Image.fromarray(both[1])}
            images["difference"] = pictures.difference(*both)
            for name, pixels, heat in zip(("before", "after"), both, heats, strict=False):
                images[f"Grad-CAM {name}"] = pictures.with_heat(pixels, heat[at])
            shown.append(row | {"images": {k: pictures.embedded(v) for k, v in images.items()}})
        return shown, reasons[0].read_text("utf-8") if reasons else ""

    @cached_property
    def _measures(self) -> pd.DataFrame:
        return read_measures(self.result.measures)

    @cached_property
    def _real(self) -> pd.DataFrame:
        rows = pd.read_parquet(self.result.predictions, columns=["split", "label", "prediction"])
        rows = rows[rows["split"] == "test"]
        return rows.assign(failure=rows["prediction"] != rows["label"])

    @cached_property
    def _by_label(self) -> dict[Any, Figure]:
        return _by_label(self.records())

    @cached_property
    def _pair_counts(self) -> dict[Any, int]:
        return _pair_counts(self.records())


def _by_label(rows: pd.DataFrame) -> dict[Any, Figure]:
    return {label: rate("", "", failed) for label, failed in rows.groupby("label")["failure"]}


def _pair_counts(rows: pd.DataFrame) -> dict[Any, int]:
    return rows[rows["failure"]].value_counts(["label", "prediction"]).to_dict()


def _share(figure: Figure | None) -> float:
    return (figure and figure.value) or 0.0


def _example(row: dict[Any, Any]) -> dict[str, Any]:
    image = pictures.embedded_file(row["file"])
    return {"image": image, "label": row["label_name"], "prediction": row["prediction_name"]}
