"""The workflow's rules. The Snakefile makes a rule of each row, and the planner reads the rest."""

from enum import StrEnum
from typing import Literal, NamedTuple

# What a job's time goes with: tables, a network on the study's own images, a pass over the
# dataset, or training. All but the first may use a GPU.
Effort = Literal["light", "network", "dataset", "training"]


class Phase(StrEnum):
    """The stages of a run, as the terminal and `riskgen check` list them."""

    DOWNLOADING = "Downloading"
    DATA = "Reading the data"
    MODELS = "Preparing the models"
    JUDGE = "The judge"
    REAL = "Real images"
    MAKING = "Making images"
    SCORING = "Scoring"
    RETRAINING = "Retraining"
    REPORT = "The report"


class Rule(NamedTuple):
    phase: Phase
    output: str  # below results/<study>/; a closing slash marks a folder
    effort: Effort = "light"
    published: bool = False  # people read it, so a stale one is set aside
    early: bool = False  # it leads to the real errors, which should not wait for the rest
    other_forms: tuple[str, ...] = ()  # suffixes of the files written beside the output
    category: str | None = None  # in `snakemake --report`


RULES = {
    # Fetch weights or data, verify them, and only then name them.
    # Its outputs lie below the study's `downloads` instead, shared with other studies.
    "download": Rule(Phase.DOWNLOADING, "{name}/"),
    # Decode every image once, find those that are related, and record the splits.
    "index_data": Rule(Phase.DATA, "work/data/{name}/"),
    # Save the real images that attacks start from, as the target frames them.
    "pick_sources": Rule(Phase.DATA, "work/sources/{name}.parquet"),
    # Settle a ready-made classifier's preprocessing and class order.
    "load_classifier": Rule(Phase.MODELS, "work/classifiers/{name}/", "network", early=True),
    # Train a classifier that has no weights of its own, or fine-tune one.
    "train_classifier": Rule(Phase.MODELS, "classifiers/{name}/", "training", early=True),
    # Fit the model that checks whether images keep their label.
    "fit_judge": Rule(Phase.JUDGE, "judges/{name}/", "dataset", early=True),
    # Fit the model that holds the label while RiskyDiff pushes.
    "fit_holder": Rule(Phase.MODELS, "holders/{name}/", "dataset"),
    # Classify the held-out images, and stop early if accuracy or gradients look wrong.
    "predict": Rule(Phase.MODELS, "work/predictions/{name}.parquet", "dataset", early=True),
    # Measure what the judge keeps and what it lets through, on test images.
    "audit_judge": Rule(Phase.JUDGE, "work/audits/{name}.parquet", "network"),
    # Fit a compact diffusion backbone to the training images.
    "train_backbone": Rule(Phase.MODELS, "backbones/{name}/", "training"),
    # Recognise a backbone, convert OpenAI's format, and hash the weights.
    "open_backbone": Rule(Phase.MODELS, "work/backbones/{name}/"),
    # Show every real image to the judge once, and look for wrong labels.
    "embed_real": Rule(Phase.REAL, "work/judged/{name}/", "dataset", early=True),
    # The judge's answers on the test images.
    "judge_predictions": Rule(Phase.JUDGE, "work/judge-predictions/{name}.parquet"),
    # Set a classifier's answer on every real image beside the judge's.
    "diagnose": Rule(Phase.REAL, "work/diagnoses/{name}.parquet", "dataset", early=True),
    # A row per real image and classifier.
    "collect_real_images": Rule(Phase.REAL, "real_images.csv", published=True, early=True),
    # A dataset's labels with the user's corrections.
    "export_labels": Rule(Phase.REAL, "labels/{name}.csv", published=True),
    # Find, confirm and name groups of real images that a classifier does worse on.
    "find_slices": Rule(Phase.REAL, "work/slices/{name}.json", "network"),
    # Embed the validation images with the backbone's image encoder.
    "embed_images": Rule(Phase.MAKING, "work/embeddings/{name}.npy", "dataset"),
    # Embed each category's prompt for the conformity score.
    "embed_text": Rule(Phase.MAKING, "work/text-embeddings/{name}.npz", "network"),
    # Choose what each sample starts from, by the error predictor where the method screens.
    "screen": Rule(Phase.MAKING, "work/starts/{name}/", "dataset"),
    # Choose RiskyDiff's scale, on samples that are not reported.
    "pilot": Rule(Phase.MAKING, "work/pilots/{name}.json", "network"),
    # Generate one shard: whole categories, for one method and target.
    "generate": Rule(Phase.MAKING, "work/generated/{name}.parquet", "network"),
    # Alter one shard of the source images.
    "attack": Rule(Phase.MAKING, "work/attacked/{name}.parquet", "network"),
    # Read a set of images back from disk, and classify, judge and compare them.
    "score": Rule(Phase.SCORING, "work/scores/{name}/", "network"),
    # Find the severity of each condition at which the label stops surviving.
    "sweep": Rule(Phase.SCORING, "work/sweeps/{name}/", "network"),
    # Features of the validation images, for distances.
    "real_features": Rule(Phase.SCORING, "work/features/{name}.npz", "dataset"),
    # Apply people's verdicts, find copies, and measure one set.
    "metrics": Rule(Phase.SCORING, "work/metrics/{name}/"),
    # Train a target again in one arm's way, and test it.
    "retrain": Rule(Phase.RETRAINING, "retrained/{name}/", "training"),
    # A row per made image and scoring classifier.
    "collect_samples": Rule(Phase.REPORT, "samples.csv", published=True),
    # Error by condition, severity and class.
    "collect_conditions": Rule(Phase.REPORT, "conditions.csv", published=True),
    # A row per retraining run and test split.
    "collect_retraining": Rule(Phase.REPORT, "retraining.csv", published=True),
    # An experiment's verified failures as class folders.
    "export_failures": Rule(Phase.REPORT, "failures/{name}/", published=True),
    # Each classifier's accuracy, weak classes and recommended weights, on real images.
    "summary": Rule(Phase.REPORT, "summary.json", published=True),
    # Record the resolved study, versions, hashes and hardware.
    "provenance": Rule(Phase.REPORT, "provenance.json", published=True),
    # One table as CSV, Markdown and LaTeX.
    "table": Rule(
        Phase.REPORT,
        "tables/{name}.csv",
        published=True,
        other_forms=(".md", ".tex"),
        category="Tables",
    ),
    # Trace TAIGen or Grad-CAM for a figure.
    "inspect": Rule(Phase.REPORT, "work/inspections/{name}.npz", "network"),
    # One figure.
    "figure": Rule(
        Phase.REPORT,
        "figures/{name}.png",
        published=True,
        other_forms=(".svg",),
        category="Figures",
    ),
    # One page that opens offline.
    "report": Rule(Phase.REPORT, "report.html", published=True),
}
PUBLISHING = tuple(name for name, rule in RULES.items() if rule.published)


def rules_with(*efforts: Effort) -> set[str]:
    return {name for name, rule in RULES.items() if rule.effort in efforts}
