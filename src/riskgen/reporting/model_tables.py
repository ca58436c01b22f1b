"""The tables that describe the study's classifiers and judges."""

from pathlib import Path

import pandas as pd

from riskgen.evaluation.measures import Figure, rate
from riskgen.models.cards import ClassifierCard
from riskgen.reporting.records import find_figure, read_measures
from riskgen.reporting.table import Entry, Table, entry_of
from riskgen.runtime.secrets import without_secrets

CHECKS = {
    "real": ("Keeps the label of a real image", "high"),
    "natural_errors": ("Keeps it where {} errs on a real image", "high"),
    "attacked": ("Keeps it after MI-FGSM at 8/255 against {}", "high"),
    "wrong_label": ("Accepts a wrong label drawn at random", "low"),
    "mistaken_label": ("Accepts the wrong label that {} gives a real image", "low"),
    "outside": ("Takes a real image of a class outside the study for one inside", "low"),
    "unverifiable": ("Does not know the class that {} wrongly gives a real image", "low"),
    "phase_scrambled": ("Keeps the label of a destroyed image: phases scrambled", "low"),
    "tiles_shuffled": ("Keeps the label of a destroyed image: tiles shuffled", "low"),
}


def judges_table(audits: dict[str, Path]) -> Table:
    rows, entries = [], []
    for dataset, file in audits.items():
        measures = read_measures(file)
        if measures.empty:
            rows.append((dataset, "-"))
            entries.append([Entry(text="too few images to fit a judge"), Entry(text="-")])
        for check, (text, ideal) in CHECKS.items():
            for target in (name for name, measure in measures.index if measure == check):
                rows.append((dataset, text.format(target)))
                entries.append([entry_of(find_figure(measures, target, check)), Entry(text=ideal)])
    return Table(
        section="judge",
        stub=["Dataset", "How often the judge"],
        rows=rows,
        columns=[("%",), ("Should be",)],
        entries=entries,
        notes=["Beside each rate: its count and its 95% Wilson interval."],
    )


def destroyed_accepted(audit: pd.DataFrame) -> Figure:
    """By the way of destroying that fools the judge most."""
    figures = (find_figure(audit, "", check) for check in ("phase_scrambled", "tiles_shuffled"))
    return max(figures, key=lambda figure: figure.value or 0)


def classifiers_table(classifiers: dict[str, tuple[Path, Path]]) -> Table:
    rows, entries = [], []
    for name, (folder, predictions) in classifiers.items():
        card, records = ClassifierCard.read(folder), pd.read_parquet(predictions)
        records = records[records["split"] != "train"]
        correct = (records["prediction"] == records["label"]).groupby(records["split"])
        found = {str(split): entry_of(rate(name, "accuracy", hits)) for split, hits in correct}
        described = [Entry(text=text) for text in _described(card)]
        for split, entry in (found or {"-": Entry(text="too few images to fit it")}).items():
            rows.append((name, split))
            entries.append([entry, *described])
    columns = [("Accuracy, %",), ("Model",), ("Weights",), ("Preprocessing",)]
    return Table(stub=["Classifier", "Split"], rows=rows, columns=columns, entries=entries)


def _described(card: ClassifierCard) -> tuple[str, str, str]:
    network = card.network
    own = network.variant or (network.weights.name if network.weights else "its own")
    return (
        without_secrets(network.model),
        "trained in this study" if card.trained_here else own if card.fitted else "-",
        card.conventions.described,
    )
