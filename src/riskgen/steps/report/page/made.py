"""What the page says about one method's images for one model."""

from functools import cached_property

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.verdicts import MADE
from riskgen.evaluation.failures import outcomes
from riskgen.evaluation.measures import Statistic
from riskgen.models.cards import BackboneCard, ClassifierCard
from riskgen.steps import jobs
from riskgen.steps.report.page.catalogue import FACT
from riskgen.steps.report.page.conditions import described_change
from riskgen.steps.report.page.image_sets import ImageSet, Need, View, named, where
from riskgen.steps.report.page.pictures import heat_text
from riskgen.steps.report.page.words import percent
from riskgen.steps.report.records import (
    find_statistic,
    read_measures,
    sample_records,
    target_records,
)
from riskgen.study.experiments import MethodRow
from riskgen.study.methods import METHODS
from riskgen.study.pilot import Pilot

# Rows that are there to be compared with.
BASELINES = {"floor", *(method.control for method in METHODS.values() if method.control)}
# An image is described by the first of these that it belongs to.
OUTCOMES = {
    "lasting": "Lasting failure",
    "verified": "Verified failure",
    "right": "Answered correctly",
    "already": "Wrong on its source too",
    "rejected": "Wrong, but the label is lost",
    "unchecked": "Wrong, label not checked",
}
VIEWS = {
    "failures": "Failures",
    "wrong": "All wrong answers",
    "verified": "Verified failures",
    "lasting": "Lasting failures",
    "shared": "Shared failures",
    **{key: OUTCOMES[key] for key in ("rejected", "unchecked", "already", "right")},
    "copies": "Near-copies",
    "all": "All images",
}


def made_sets(job: jobs.Report) -> list["Made"]:
    found = {
        (each.experiment, each.method, each.target): Made(each, job)
        for each in [*job.results, *job.later_rounds]
    }
    for (experiment, _, target), made in found.items():
        made.control = found.get((experiment, made.result.control or "", target))
    return list(found.values())


class Made:
    control: "Made | None" = None

    def __init__(self, result: jobs.Result, job: jobs.Report) -> None:
        self.result, self._classifiers, self._root = result, job.classifiers, job.summary.parent
        self.title = f"{result.experiment}: {result.method} on {result.target}"
        self.is_baseline = result.row.method in BASELINES
        self.pilot = Pilot.read(result.pilot) if result.pilot else None
        rows = self.records()
        masks, lasting_first = outcomes(rows), rows["lasting"].fillna(False)
        need = Need.SPARE if self.is_baseline else Need.SOON
        views = {key: View(title, where(masks[key])) for key, title in VIEWS.items()}
        views["failures"] = View(VIEWS["failures"], where(masks["failures"], lasting_first), need)
        self.images = ImageSet(
            id=f"made/{result.experiment}/{result.method}/{result.target}",
            title=self.title,
            kind=MADE,
            model=result.target,
            names=ClassifierCard.read(job.classifiers[result.target]).class_names,
            data=Dataset.read_card(result.data),
            rows=pd.DataFrame({"label": rows["label"], "answer": rows["prediction"]}),
            views=views,
            describe=self._describe,
        )
        self.select, self.total = self.images.select, len(rows)

    def records(self) -> pd.DataFrame:
        records = target_records(self.result, self._classifiers[self.result.target])
        return records.reset_index(drop=True)

    def statistic(self, measure: str) -> Statistic:
        return find_statistic(self._measures, self.result.target, measure)

    @property
    def failure_rate(self) -> float:
        return self.select("failures").count / self.total

    @property
    def row_as_run(self) -> MethodRow:
        return self.result.row.changed(**self.pilot.chosen) if self.pilot else self.result.row

    @cached_property
    def warning(self) -> str:
        """Return a warning if even unguided images are unrecognisable.

        A kept label is then largely chance.
        """
        kept = self.control.statistic("agreement").value if self.control else None
        if kept is None or kept >= 50:
            return ""
        return (
            f"Only {percent(kept / 100)} of the control's images keep their label. The backbone or "
            f"the judge does not suit this data, so {self.result.method}'s failures say little."
        )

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
            cautions.append(f"It has no control: no {control} row has the same settings.")
        holder, backbone = self.result.holder, self.result.backbone
        if holder and not ClassifierCard.read(holder).fitted:
            cautions.append("There were too few images to fit a holder, so nothing held the label.")
        if (second := self.result.second_judge) and (card := ClassifierCard.read(second)).fitted:
            cautions.append(f"A label counts as kept only if {card.network.name} keeps it too.")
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
        if (reason := self.result.scores / "no-gradcam.txt").exists():
            cautions.append(f"There is no Grad-CAM: {reason.read_text('utf-8')}")
        return cautions

    @cached_property
    def _measures(self) -> pd.DataFrame:
        return read_measures(self.result.measures)

    def _describe(self, at: np.ndarray) -> pd.DataFrame:
        rows, images = self.records().iloc[at], self.images
        classes, masks = images.names[: len(images.data.classes)], outcomes(rows)
        everyone = sample_records(self.result, self._classifiers)
        facts = {
            f"{name} says": rows["sample_id"].map(own.set_index("sample_id")["prediction_name"])
            for name, own in everyone.groupby("classifier", sort=False)
        }
        facts["The judge says"] = named(rows["judge"], classes, "none of the classes").where(
            rows["judge"].notna(), ""
        )
        outcome = np.select([masks[key] for key in OUTCOMES], list(OUTCOMES.values()), "")
        facts["Outcome"] = pd.Series(outcome, rows.index)
        facts["Near-copy of"] = rows["copy_of"]
        if "condition" in rows:
            facts["Change"] = described_change(rows)
        if "linf" in rows:
            facts["Largest change"] = rows["linf"].map(
                lambda each: f"{255 * each:.0f} of 255 levels"
            )
        return rows.assign(
            name=rows["file"].str.removeprefix(f"{self._root}/"),
            note=facts["Outcome"].str.lower(),
            given=rows["label"],
            proposed=rows["label"],
            source_name=rows["source_id"],
            source_answer=rows["source_prediction"].fillna(-1).astype(int),
            **self._heat(rows["sample_id"]),
            **{FACT + heading: values for heading, values in facts.items()},
        )

    def _heat(self, ids: pd.Series) -> dict[str, pd.Series]:
        if not (file := self.result.scores / "gradcam.npz").exists():
            return {}
        with np.load(file) as maps:
            own = maps["classifier"] == self.result.target
            found = {
                key: dict(zip(maps["sample_id"][own], map(heat_text, maps[key][own]), strict=True))
                for key in ("heat", "source_heat")
            }
        return {key: ids.map(texts).fillna("") for key, texts in found.items()}
