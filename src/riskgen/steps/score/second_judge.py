"""Decides when made images need a second judge, as the first is related to what steered them."""

from collections.abc import Iterator

from riskgen.errors import UserError
from riskgen.steps import origins
from riskgen.steps.models.plan import Assets
from riskgen.study.experiments import Experiment

# Networks of one family share their training, and so are convinced by the same unnatural changes.
FAMILIES = ("dino", "siglip", "clip")


def family_of(name: str) -> str | None:
    own_name = name.rstrip("/").rpartition("/")[2].lower()
    return next((family for family in FAMILIES if family in own_name), None)


def plan_second_judge(assets: Assets, experiment: Experiment) -> str | None:
    """Name the second judge, if there is one. All rows share it, for a fair comparison."""
    dataset = str(experiment.dataset)
    judge, second = assets.judge_spec(dataset), assets.second_judge_spec(dataset)
    if not judge or not second:
        return None
    guides = {family_of(name) for name in _guides(assets, experiment)} - {None}
    is_asked_for = assets.study.datasets[dataset].second_judge != "auto"
    if family_of(judge[1].name) not in guides and not is_asked_for:
        return None
    if family_of(second[1].name) in guides:
        raise UserError(
            f"datasets.{dataset}.second_judge is of the same family as a network that steers the "
            f"images: {second[1].name}. Name another `second_judge`."
        )
    assets.classifier(*second)
    return second[0]


def _guides(assets: Assets, experiment: Experiment) -> Iterator[str]:
    """Yield the names of the networks that guide or condition any row's images."""
    study = assets.study
    for row in experiment.methods.values():
        if row.info.gradients:
            targets = (*experiment.targets, *row.settings.also_aims_at)
            yield from (study.classifiers[k].name for k in targets if k in study.classifiers)
        if row.settings.needs_holder and (holder := assets.holder_spec(str(experiment.dataset))):
            yield holder[1].name
        if row.info.backbone:
            backbone = study.diffusion[row.model_dump()["diffusion"]]
            if encoder := origins.frozen_networks(backbone).get("encoder"):
                yield encoder.name
            else:  # Stable unCLIP says so in its name, and IP-Adapters take CLIP's embeddings
                yield "clip" if backbone.ip_adapter else backbone.path or ""
