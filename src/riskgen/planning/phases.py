"""The stages of a run, as the terminal and `riskgen check` name them."""

from collections.abc import Iterable
from pathlib import Path

from riskgen.planning.graph import Graph

PHASES = {
    "Downloading": ["download"],
    "Reading the data": ["index_data", "pick_sources"],
    "Preparing the models": [
        *("load_classifier", "train_classifier", "predict", "fit_holder"),
        *("train_backbone", "open_backbone"),
    ],
    "The judge": ["fit_judge", "judge_predictions", "audit_judge"],
    "Real images": [
        "embed_real",
        "diagnose",
        "collect_real_images",
        "export_labels",
        "find_slices",
    ],
    "Making images": ["embed_images", "embed_text", "screen", "pilot", "generate", "attack"],
    "Scoring": ["score", "sweep", "real_features", "metrics"],
    "Retraining": ["retrain"],
    "The report": [
        *("collect_samples", "collect_retraining", "export_failures", "summary", "provenance"),
        *("collect_conditions", "table", "inspect", "figure", "report"),
    ],
}
OTHER = "Other work"
_OF_RULE = {rule: phase for phase, rules in PHASES.items() for rule in rules}


def by_phase(graph: Graph, outputs: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {phase: [] for phase in (*PHASES, OTHER)}
    for output in outputs:
        rule, _, job = graph.nodes[output]
        of_judge = rule == "predict" and getattr(job, "is_judge", False)
        found[_OF_RULE.get("fit_judge" if of_judge else rule, OTHER)].append(output)
    return {phase: own for phase, own in found.items() if own}
