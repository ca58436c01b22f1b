"""How far a dataset's judge can be trusted, in a few sentences."""

from dataclasses import dataclass

from riskgen.evaluation.measures import Figure
from riskgen.reporting.model_tables import CHECKS
from riskgen.reporting.page.words import percent
from riskgen.reporting.records import find_figure, read_measures
from riskgen.study import jobs


@dataclass(frozen=True)
class Judge:
    real: Figure  # how often it keeps the label of a real test image
    faults: list[str]  # the checks that it does poorly on, as far as they concern one model

    @classmethod
    def of(cls, name: str, model: jobs.Model) -> "Judge | None":
        """None where the dataset has no judge, or too few images to fit one."""
        if model.audit is None or (measures := read_measures(model.audit)).empty:
            return None
        figures = {key: find_figure(measures, name, key) for key in CHECKS}
        faults = [
            CHECKS[key].fault.format(percent(figure.value / 100), name)
            for key, figure in figures.items()
            if figure.value is not None and CHECKS[key].is_poor(figure.value)
        ]
        return cls(figures["real"], faults)
