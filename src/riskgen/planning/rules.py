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
    does: str
    output: str  # below results/<study>/; a closing slash marks a folder
    effort: Effort = "light"
    published: bool = False  # people read it, so a stale one is set aside
    early: bool = False  # it leads to the real errors, which should not wait for the rest
    other_forms: tuple[str, ...] = ()  # suffixes of the files written beside the output
    category: str | None = None  # in `snakemake --report`


RULES = {
    # Data. Downloads lie below the study's `downloads` instead, shared with other studies.
    "download": Rule(
        Phase.DOWNLOADING, "Fetch weights or data, verify them, and only then name them.", "{name}/"
    ),
    "index_data": Rule(
        Phase.DATA,
        "Decode every image once, catch repeats, and record the splits.",
        "work/data/{name}/",
    ),
    "pick_sources": Rule(
        Phase.DATA,
        "Save the real images that attacks start from, as the target frames them.",
        "work/sources/{name}.parquet",
    ),
    # Models
    "load_classifier": Rule(
        Phase.MODELS,
        "Settle a ready-made classifier's preprocessing and class order.",
        "work/classifiers/{name}/",
        "network",
        early=True,
    ),
    "train_classifier": Rule(
        Phase.MODELS,
        "Train a classifier that has no weights of its own, or fine-tune one.",
        "classifiers/{name}/",
        "training",
        early=True,
    ),
    "fit_judge": Rule(
        Phase.JUDGE,
        "Fit the model that checks whether images keep their label.",
        "judges/{name}/",
        "dataset",
        early=True,
    ),
    "fit_holder": Rule(
        Phase.MODELS,
        "Fit the model that holds the label while RiskyDiff pushes.",
        "holders/{name}/",
        "dataset",
    ),
    "predict": Rule(
        Phase.MODELS,
        "Classify the held-out images, and stop early if accuracy or gradients look wrong.",
        "work/predictions/{name}.parquet",
        "dataset",
        early=True,
    ),
    "audit_judge": Rule(
        Phase.JUDGE,
        "Measure what the judge keeps and what it lets through, on test images.",
        "work/audits/{name}.parquet",
        "network",
    ),
    "train_backbone": Rule(
        Phase.MODELS,
        "Fit a compact diffusion backbone to the training images.",
        "backbones/{name}/",
        "training",
    ),
    "open_backbone": Rule(
        Phase.MODELS,
        "Recognise a backbone, convert OpenAI's format, and hash the weights.",
        "work/backbones/{name}/",
    ),
    # Real images
    "embed_real": Rule(
        Phase.REAL,
        "Show every real image to the judge once, and look for wrong labels.",
        "work/judged/{name}/",
        "dataset",
        early=True,
    ),
    "judge_predictions": Rule(
        Phase.JUDGE,
        "The judge's answers on the test images.",
        "work/judge-predictions/{name}.parquet",
    ),
    "diagnose": Rule(
        Phase.REAL,
        "Set a classifier's answer on every real image beside the judge's.",
        "work/diagnoses/{name}.parquet",
        "dataset",
        early=True,
    ),
    "collect_real_images": Rule(
        Phase.REAL,
        "A row per real image and classifier.",
        "real_images.csv",
        published=True,
        early=True,
    ),
    "export_labels": Rule(
        Phase.REAL,
        "A dataset's labels with the user's corrections.",
        "labels/{name}.csv",
        published=True,
    ),
    "find_slices": Rule(
        Phase.REAL,
        "Find, confirm and name groups of real images that a classifier does worse on.",
        "work/slices/{name}.json",
        "network",
    ),
    # Making images
    "embed_images": Rule(
        Phase.MAKING,
        "Embed the validation images with the backbone's image encoder.",
        "work/embeddings/{name}.npy",
        "dataset",
    ),
    "embed_text": Rule(
        Phase.MAKING,
        "Embed each category's prompt for the conformity score.",
        "work/text-embeddings/{name}.npz",
        "network",
    ),
    "screen": Rule(
        Phase.MAKING,
        "Choose what each sample starts from, by the error predictor where the method screens.",
        "work/starts/{name}/",
        "dataset",
    ),
    "pilot": Rule(
        Phase.MAKING,
        "Choose RiskyDiff's scale, on samples that are not reported.",
        "work/pilots/{name}.json",
        "network",
    ),
    "generate": Rule(
        Phase.MAKING,
        "Generate one shard: whole categories, for one method and target.",
        "work/generated/{name}.parquet",
        "network",
    ),
    "attack": Rule(
        Phase.MAKING,
        "Alter one shard of the source images.",
        "work/attacked/{name}.parquet",
        "network",
    ),
    # Scoring and retraining
    "score": Rule(
        Phase.SCORING,
        "Read a set of images back from disk, and classify, judge and compare them.",
        "work/scores/{name}/",
        "network",
    ),
    "sweep": Rule(
        Phase.SCORING,
        "Find the severity of each condition at which the label stops surviving.",
        "work/sweeps/{name}/",
        "network",
    ),
    "real_features": Rule(
        Phase.SCORING,
        "Features of the validation images, for distances.",
        "work/features/{name}.npz",
        "dataset",
    ),
    "metrics": Rule(
        Phase.SCORING,
        "Apply people's verdicts, find copies, and measure one set.",
        "work/metrics/{name}/",
    ),
    "retrain": Rule(
        Phase.RETRAINING,
        "Train a target again in one arm's way, and test it.",
        "retrained/{name}/",
        "training",
    ),
    # Reporting
    "collect_samples": Rule(
        Phase.REPORT, "A row per made image and scoring classifier.", "samples.csv", published=True
    ),
    "collect_conditions": Rule(
        Phase.REPORT, "Error by condition, severity and class.", "conditions.csv", published=True
    ),
    "collect_retraining": Rule(
        Phase.REPORT, "A row per retraining run and test split.", "retraining.csv", published=True
    ),
    "export_failures": Rule(
        Phase.REPORT,
        "An experiment's verified failures as class folders.",
        "failures/{name}/",
        published=True,
    ),
    "summary": Rule(
        Phase.REPORT,
        "Each classifier's accuracy, weak classes and recommended weights, on real images.",
        "summary.json",
        published=True,
    ),
    "provenance": Rule(
        Phase.REPORT,
        "Record the resolved study, versions, hashes and hardware.",
        "provenance.json",
        published=True,
    ),
    "table": Rule(
        Phase.REPORT,
        "One table as CSV, Markdown and LaTeX.",
        "tables/{name}.csv",
        published=True,
        other_forms=(".md", ".tex"),
        category="Tables",
    ),
    "inspect": Rule(
        Phase.REPORT,
        "Trace TAIGen or Grad-CAM for a figure.",
        "work/inspections/{name}.npz",
        "network",
    ),
    "figure": Rule(
        Phase.REPORT,
        "One figure.",
        "figures/{name}.png",
        published=True,
        other_forms=(".svg",),
        category="Figures",
    ),
    "report": Rule(Phase.REPORT, "One page that opens offline.", "report.html", published=True),
}
PUBLISHING = tuple(name for name, rule in RULES.items() if rule.published)


def rules_with(*efforts: Effort) -> set[str]:
    return {name for name, rule in RULES.items() if rule.effort in efforts}
