"""What real images show about one model: its errors, their groups, and doubtful labels."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskgen.data.dataset import REJECTED, UNLABELLED, Dataset
from riskgen.data.index import TWINS_FILE
from riskgen.data.verdicts import REAL
from riskgen.evaluation.intervals import rate_interval
from riskgen.evaluation.slices import SLICES, Slice
from riskgen.models.cards import ClassifierCard
from riskgen.steps import jobs
from riskgen.steps.report.page.catalogue import FACT
from riskgen.steps.report.page.image_sets import ImageSet, Need, Selection, View, named, where
from riskgen.steps.report.page.labels import UNDIAGNOSED, judges_view, label_views
from riskgen.steps.report.page.words import percent

MOST_IN_MATRIX, MOST_PAIRS = 20, 12
MOVES = ("fixed", "broke")
SPLITS = {"train": "training", "val": "validation", REJECTED: "left out by you"}


class Rate(NamedTuple):
    """A rate counts the errors among some images."""

    name: str
    wrong: Selection
    images: Selection
    interval: tuple[float, float]

    @property
    def share(self) -> float:
        return self.wrong.count / self.images.count


def real_table(model: jobs.Model, diagnosis: jobs.Diagnosis | None) -> pd.DataFrame:
    """Return the real images that the model has answered."""
    if diagnosis:
        return pd.read_parquet(diagnosis.images).reset_index(drop=True)
    answers = pd.read_parquet(model.predictions, columns=["id", "prediction"])
    return Dataset.load(model.data).table.merge(answers, on="id").assign(**UNDIAGNOSED)


class Real:
    def __init__(self, name: str, job: jobs.Report, retrained: Path | None) -> None:
        """Read one model's answers on real images.

        `retrained` is the folder of the run whose answers are compared with the model's.
        """
        self.name, self._job, self._model = name, job, job.models[name]
        self.diagnosis = job.diagnoses.get(name)
        self.card = ClassifierCard.read(job.classifiers[name])
        self.names, self.data = self.card.class_names, Dataset.read_card(self._model.data)
        rows = real_table(self._model, self.diagnosis)
        self._rows = rows = rows.assign(retrained=rows["id"].map(_test_answers(retrained)))
        self._labelled = ~rows["split"].isin([UNLABELLED, REJECTED])
        self._wrong = self._labelled & (rows["prediction"] != rows["label"])
        self._test = (rows["split"] == "test") & ~rows["related"]
        self._checked = self._labelled & rows["suspicion"].notna()
        self._domains = sorted(set(rows["domain"][rows["split"] == "unseen"]))
        self._slices: list[Slice] = (
            SLICES.validate_json(self.diagnosis.groups.read_bytes()) if self.diagnosis else []
        )
        self.twins = pd.read_csv(self._model.data / TWINS_FILE, dtype=str, keep_default_na=False)
        self.images = ImageSet(
            id=f"real/{name}",
            title=f"Real images, {name}",
            kind=REAL,
            model=name,
            names=self.names,
            data=self.data,
            rows=pd.DataFrame({"label": rows["label"], "answer": rows["prediction"]}),
            views=self._error_views()
            | label_views(rows)
            | self._twin_views()
            | self._retraining_views(),
            describe=self._describe,
        )
        self.select = self.images.select

    @cached_property
    def overall(self) -> Rate:
        return self._rate("", "test", "wrong")

    @property
    def labels_checked(self) -> int:
        return int(self._checked.sum())

    @property
    def only_test_labels_checked(self) -> bool:
        """Tell whether only the test images' labels were checked.

        That is so with a judge that may have learnt the others by heart.
        """
        return not (self._checked & (self._rows["split"] != "test")).any()

    @property
    def has_labels_to_show(self) -> bool:
        others = (self.select(view).count for view in ("unlabelled", "reviewed"))
        return bool(self.labels_checked or len(self.twins) or any(others))

    @cached_property
    def classes(self) -> list[Rate]:
        """Return each class's error rate, from the highest."""
        shares = self._wrong[self._test].groupby(self._rows["label"]).mean()
        return [
            self._rate(self.names[k], "test", "wrong", label=k)
            for k in shares.sort_values(ascending=False, kind="stable").index
        ]

    @cached_property
    def matrix(self) -> tuple[list[int], dict[int, list[Selection]]] | None:
        """Return the confusion matrix, or None where it is too large.

        It holds the answers, and for each label a cell for each answer.
        """
        test = self._rows[self._test]
        labels, answers = sorted({*test["label"]}), sorted({*test["label"], *test["prediction"]})
        if len(answers) > MOST_IN_MATRIX:
            return None
        return answers, {
            k: [self.select("test" if a == k else "wrong", label=k, answer=a) for a in answers]
            for k in labels
        }

    @cached_property
    def pairs(self) -> list[tuple[str, str, Selection]]:
        counts = self._rows[self._test & self._wrong].value_counts(["label", "prediction"])
        return [
            (self.names[k], self.names[answer], self.select("wrong", label=k, answer=answer))
            for k, answer in counts.index[:MOST_PAIRS]
        ]

    @property
    def changes(self) -> list[tuple[Rate, Selection, Selection]]:
        """List each class, and what retraining fixed and broke in it, from the most changed."""
        moved = []
        for rate in self.classes:
            fixed, broke = (self.select(k, label=rate.wrong.filters["label"]) for k in MOVES)
            moved += [(rate, fixed, broke)] if fixed.count or broke.count else []
        return sorted(moved, key=lambda each: -each[1].count - each[2].count)

    @property
    def groups(self) -> list[tuple[Rate, Slice]]:
        return [
            (self._rate(each.name, f"group-{number}", f"group-{number}-wrong"), each)
            for number, each in enumerate(self._slices, 1)
        ]

    @property
    def domains(self) -> list[Rate]:
        return [
            self._rate(each, f"domain-{each}", f"domain-{each}-wrong") for each in self._domains
        ]

    def with_ids(self, ids: pd.Series) -> pd.DataFrame:
        return self._rows.set_index("id").loc[ids].reset_index()

    def _rate(self, name: str, view: str, errors: str, **equal: int) -> Rate:
        at = self.images.positions(view, **equal)
        interval = rate_interval(self._wrong.iloc[at], self._rows["unit"].iloc[at])
        return Rate(name, self.select(errors, **equal), self.select(view, **equal), interval)

    def _error_views(self) -> dict[str, View]:
        rows, wrong, test = self._rows, self._wrong, self._test
        sure, unseen = rows["confidence"].fillna(0), rows["split"] == "unseen"
        views = {
            "wrong": View("Errors on test images", where(test & wrong, sure), Need.FIRST),
            "test": View("All test images", where(test)),
            "right": View("Test images it gets right", where(test & ~wrong)),
            "related": View(
                "Test images that are related to training images",
                where(rows["related"]),
                about="The model has seen the same patient, item, clip or photo.",
            ),
            "other-wrong": View(
                "Errors on training and validation images",
                where(wrong & (rows["split"] != "test") & ~unseen, sure),
                Need.SOON,
                "The model may have been trained on these, so they are in no accuracy.",
            ),
        }
        parts = {
            f"group-{number}": (each.name, rows["id"].isin(each.members))
            for number, each in enumerate(self._slices, 1)
        } | {f"domain-{k}": (f"domain {k}", unseen & (rows["domain"] == k)) for k in self._domains}
        for key, (name, members) in parts.items():
            views[f"{key}-wrong"] = View(f"Errors: {name}", where(members & wrong), Need.SOON)
            views[key] = View(f"All: {name}", where(members))
        return views

    def _twin_views(self) -> dict[str, View]:
        twins = self._rows["id"].isin([*self.twins["file"], *self.twins["twin"]])
        return {"twins": View("Images that have a duplicate", where(twins), Need.SOON)}

    def _retraining_views(self) -> dict[str, View]:
        after, label = self._rows["retrained"], self._rows["label"]
        fixed, broke = (
            self._wrong & (after == label),
            ~self._wrong & after.notna() & (after != label),
        )
        return {
            "fixed": View("Fixed by retraining", where(fixed), Need.SOON),
            "broke": View("Broken by retraining", where(broke), Need.SOON),
        }

    def _describe(self, at: np.ndarray) -> pd.DataFrame:
        rows = self._rows.iloc[at]
        rows = rows.assign(**judges_view(rows, self.data))
        after = named(rows["retrained"], self.names)
        moved = (after != "") & (rows["retrained"] != rows["prediction"])
        facts = {
            f"{self.name} says": named(rows["prediction"], self.names) + _sure(rows["confidence"]),
            **{f"{name} says": answers for name, answers in self._others(rows["id"]).items()},
            f"Retrained {self.name} says": after,
            "Split": rows["split"].replace(SPLITS),
            "Domain": rows["domain"],
        }
        return rows.assign(
            name=rows["id"],
            given=rows["given_label"],
            note=rows["note"].mask((rows["note"] == "") & moved, "retrained: " + after),
            **{FACT + heading: values for heading, values in facts.items()},
        )

    def _others(self, ids: pd.Series) -> dict[str, pd.Series]:
        """Return the answers of the dataset's other models."""
        found = {}
        for name, model in self._job.models.items():
            if name != self.name and model.data == self._model.data:
                diagnosis = self._job.diagnoses.get(name)
                file = diagnosis.images if diagnosis else model.predictions
                answers = pd.read_parquet(file, columns=["id", "prediction"]).set_index("id")
                names = ClassifierCard.read(self._job.classifiers[name]).class_names
                found[name] = named(ids.map(answers["prediction"]), names)
        return found


def _test_answers(run: Path | None) -> pd.Series:
    if run is None:
        return pd.Series(dtype=float)
    answers = pd.read_parquet(run / "answers.parquet").query("split == 'test'")
    return answers.set_index("id")["prediction"]


def _sure(confidence: pd.Series) -> pd.Series:
    return confidence.map(
        lambda share: "" if np.isnan(share) else f", {percent(share)} sure"
    ).astype(str)
