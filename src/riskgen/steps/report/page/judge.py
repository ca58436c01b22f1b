"""How far a dataset's judge can be trusted, as far as that concerns one model."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from riskgen.evaluation.judge_record import ANSWERS, held_out_hits, record_by_class
from riskgen.evaluation.measures import Statistic, rate
from riskgen.steps import jobs
from riskgen.steps.report.model_tables import CHECKS
from riskgen.steps.report.page.real import Real
from riskgen.steps.report.page.words import percent
from riskgen.steps.report.records import find_statistic, read_measures


class Rating(NamedTuple):
    heading: str
    ideal: str
    statistic: Statistic
    share: str
    fault: str  # empty unless the statistic is poor


class ClassRecord(NamedTuple):
    """This says how often the model, the judge and both are right on one class's test images."""

    name: str
    recalls: dict[str, Statistic]
    worse: bool
    trusted: bool
    pseudo_labelled: int


def class_records(real: Real) -> list[ClassRecord]:
    """Rate the judge on each class, from those on which it is worse than the model or weakest."""
    if not real.diagnosis:
        return []
    rows = pd.read_parquet(real.diagnosis.images)
    record, used = record_by_class(rows), rows["suggested"][rows["soft_label"].notna()]
    counts, hits = used.value_counts(), held_out_hits(rows)
    found = [
        ClassRecord(
            real.names[label],
            {key: rate("", key, own[key], own["unit"]) for key in ANSWERS},
            bool(record["worse"][label]),
            bool(record["trusted"][label]),
            counts.get(label, 0),
        )
        for label, (_, own) in zip(record.index, hits.groupby("label"), strict=True)
    ]
    return sorted(found, key=lambda each: (not each.worse, each.recalls["judge"].value))


@dataclass(frozen=True)
class Judge:
    ratings: dict[str, Rating]
    by_class = staticmethod(class_records)

    @classmethod
    def of(cls, name: str, model: jobs.Model) -> "Judge | None":
        """Rate a dataset's judge, or return None if it has none, or too few images to fit one."""
        if model.audit is None or (measures := read_measures(model.audit)).empty:
            return None
        ratings = {}
        for key, check in CHECKS.items():
            if (statistic := find_statistic(measures, name, key)).value is not None:
                share = percent(statistic.value / 100)
                fault = check.fault.format(share) if check.is_poor(statistic.value) else ""
                ratings[key] = Rating(
                    check.heading.format("the model"), check.ideal, statistic, share, fault
                )
        return cls(ratings)

    @property
    def faults(self) -> list[str]:
        return [each.fault for each in self.ratings.values() if each.fault]
