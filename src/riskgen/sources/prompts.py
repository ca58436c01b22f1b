"""Samples that start from their category's prompt alone."""

from riskgen.sources.interface import Chooser, Material, Starts


def chooser(material: Material) -> Chooser:
    return lambda label, ids: Starts(["off"] * len(ids))
