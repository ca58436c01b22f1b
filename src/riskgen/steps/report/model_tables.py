"""The tables that describe the study's classifiers and judges."""

from pathlib import Path
from typing import Literal, NamedTuple

from riskgen.evaluation.measures import rate
from riskgen.models.cards import ClassifierCard
from riskgen.runtime.secrets import without_secrets
from riskgen.steps.report.records import find_statistic, held_out_answers, read_measures
from riskgen.steps.report.table import Entry, Table, entry_of


class Check(NamedTuple):
    """A check is one of the judge's rates. Beyond `limit`, in percent, it is poor."""

    heading: str  # of the model in braces
    ideal: Literal["high", "low"]
    limit: float
    fault: str  # of the rate in braces

    def is_poor(self, value: float) -> bool:
        return value < self.limit if self.ideal == "high" else value > self.limit


CHECKS = {
    "real": Check(
        "Keeps the label of a real image", "high", 85, "gets only {} of real images right"
    ),
    "natural_errors": Check(
        "Keeps it where {} errs on a real image",
        "high",
        60,
        "is right on only {} of the model's errors",
    ),
    "attacked": Check(
        "Keeps it after MI-FGSM at 8/255 against {}",
        "high",
        70,
        "keeps only {} of labels under faint noise",
    ),
    "wrong_label": Check(
        "Accepts a wrong label drawn at random", "low", 10, "accepts {} of random wrong labels"
    ),
    "mistaken_label": Check(
        "Accepts the wrong label that {} gives a real image",
        "low",
        25,
        "repeats {} of the model's errors",
    ),
    "outside": Check(
        "Takes a real image of a class outside the study for one inside",
        "low",
        20,
        "accepts {} of images from other classes",
    ),
    "unverifiable": Check(
        "Does not know the class that {} wrongly gives a real image",
        "low",
        25,
        "does not know {} of the model's wrong answers",
    ),
    "phase_scrambled": Check(
        "Keeps the label of a destroyed image: phases scrambled",
        "low",
        20,
        "accepts {} of scrambled images",
    ),
    "tiles_shuffled": Check(
        "Keeps the label of a destroyed image: tiles shuffled",
        "low",
        20,
        "accepts {} of images cut up and shuffled",
    ),
}


def judges_table(audits: dict[str, Path]) -> Table:
    rows, entries = [], []
    for dataset, file in audits.items():
        measures = read_measures(file)
        if measures.empty:
            rows.append((dataset, "-"))
            entries.append([Entry(text="too few images to fit a judge"), Entry(text="-")])
        for key, check in CHECKS.items():
            for target in (name for name, measure in measures.index if measure == key):
                entry = entry_of(find_statistic(measures, target, key))
                entry.poor = entry.value is not None and check.is_poor(entry.value)
                rows.append((dataset, check.heading.format(target)))
                entries.append([entry, Entry(text=check.ideal)])
    return Table(
        stub=["Dataset", "How often the judge"],
        rows=rows,
        columns=[("%",), ("Should be",)],
        entries=entries,
        notes=["Beside each rate: its count and its 95% interval."],
    )


def classifiers_table(classifiers: dict[str, tuple[Path, Path]], data: dict[str, Path]) -> Table:
    rows, entries = [], []
    for name, (folder, predictions) in classifiers.items():
        card = ClassifierCard.read(folder)
        records = held_out_answers(predictions, data[name])
        records = records[records["split"] != "train"]
        correct = (records["prediction"] == records["label"]).groupby(records["split"])
        found = {
            str(split): entry_of(rate(name, "accuracy", hits, records["unit"]))
            for split, hits in correct
        }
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
