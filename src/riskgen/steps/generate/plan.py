"""Plans a method's shards, and all that a generator needs before it starts."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from riskgen.errors import UserError
from riskgen.steps import jobs, origins
from riskgen.steps.attack.plan import plan_sources
from riskgen.steps.graph import slug
from riskgen.steps.image_sets import ImageSet, code_of
from riskgen.steps.models.plan import Assets, fetched
from riskgen.study.experiments import MAX_SAMPLES
from riskgen.study.sources import SOURCES

if TYPE_CHECKING:
    from riskgen.steps.experiments import Experiments

IMAGES_PER_SHARD = 250
MAX_SHARDS = 20_000


def plan_shards(experiments: "Experiments", image_set: ImageSet) -> list[Path]:
    assets, experiment, row = experiments.assets, image_set.experiment, image_set.row
    settings, data = row.settings, assets.dataset(image_set.dataset)
    judge = assets.judge(image_set.dataset)
    for name in [image_set.target, *image_set.other_targets] if row.info.gradients else []:
        if (
            name in experiments.study.classifiers
            and not experiments.study.classifiers[name].gives_gradients
        ):
            raise UserError(
                f"experiments.{image_set.experiment_name}: '{image_set.method}' needs "
                f"gradients, and '{name}' is an ONNX model, which has none. "
                "Use `conditions` instead."
            )
    template = jobs.Shard(
        row=row.resolved,
        code=code_of(row),
        store=str(experiments.graph.root / "images" / image_set.name),
        data=data,
        seed=image_set.seed(experiments.study.seed),
        start=0,
        stop=None,
        per_category=experiment.per_category,
        purifier=assets.purifier(experiment) if row.info.sees_purifier else None,
    )
    if row.info.backbone:
        template.backbone = assets.backbone(row.model_dump()["diffusion"])
    if settings.uses_target:
        template.classifier = assets.classifier(image_set.target)
    template.other_targets = [assets.classifier(name) for name in image_set.other_targets]
    if holder := holder_of(experiments, image_set):
        template.holder = assets.classifier(holder)
    # No costly job starts before the targets have shown their clean accuracy.
    checked = (
        [image_set.target, *image_set.other_targets]
        if settings.uses_target
        else experiment.targets[:1]
    )
    template.checked = [assets.predictions(name) for name in checked]
    if judge:
        assets.predictions(judge)

    if experiment.per_category:
        units, per_unit = assets.category_counts[image_set.dataset], experiment.per_category
        size = experiment.categories_per_shard or max(1, IMAGES_PER_SHARD // per_unit)
        _add_starts(experiments, image_set, template)
    else:
        units, per_unit, size = image_set.count, 1, experiment.images_per_shard
        template.sources = plan_sources(experiments, image_set)
    if units is None:  # an archive that is yet to be downloaded
        return [experiments.graph.add(experiment.kind, image_set.name, template)]
    if units * per_unit > MAX_SAMPLES or units / size > MAX_SHARDS:
        raise UserError(
            f"experiments.{image_set.experiment_name}: a method may have at most "
            f"{MAX_SAMPLES:,} images in {MAX_SHARDS:,} shards."
        )
    shards = []
    for number in range(math.ceil(units / size)):
        start, stop = number * size, min(units, (number + 1) * size)
        bounds = {"start": start, "stop": stop, "planned": (stop - start) * per_unit}
        name = f"{image_set.name}-{number}"
        shards.append(
            experiments.graph.add(experiment.kind, name, template.model_copy(update=bounds))
        )
    return shards


def _add_starts(experiments: "Experiments", image_set: ImageSet, shard: jobs.Shard) -> None:
    """Give a generator's shards what their samples start from, and what guides them."""
    assets, row, settings = experiments.assets, image_set.row, image_set.row.settings
    if not shard.backbone:
        return
    diffusion = row.model_dump()["diffusion"]
    screen = jobs.Screen(
        data=shard.data,
        backbone=shard.backbone,
        sources=row.sources,
        choosing=settings.choosing,
        per_category=image_set.count,
        store=str(experiments.graph.root / "sources"),
        seed=shard.seed,
    )
    if any(SOURCES[source].needs == "embeddings" for source in row.sources):
        screen.embeddings = _embeddings(assets, image_set.dataset, diffusion)
    if screen.choosing.predictor:
        screen.classifier = assets.classifier(image_set.target)
        screen.predictions = assets.predictions(image_set.target)
        fitting = jobs.FitErrorPredictor(**screen.model_dump())
        screen.error_predictor = assets.graph.add_by_content(
            "fit_error_predictor", image_set.target, fitting
        )
    if settings.needs_text:
        shard.text_embeds = _text_embeddings(assets, image_set.dataset, diffusion)
    if settings.needs_pilot:
        shard.pilot = _pilot(experiments, image_set, shard, screen)
    if image_set.teaches:
        predictions = assets.predictions(image_set.target)
        screen.spending = jobs.Spending(total=image_set.total, predictions=predictions)
    shard.screened = experiments.graph.add_by_content("screen", image_set.dataset, screen)


def holder_of(experiments: "Experiments", image_set: ImageSet) -> str | None:
    if not image_set.row.settings.needs_holder:
        return None
    return experiments.assets.holder(
        image_set.dataset, [image_set.target, *image_set.other_targets]
    )


def _pilot(
    experiments: "Experiments", image_set: ImageSet, shard: jobs.Shard, screen: jobs.Screen
) -> Path:
    judge = experiments.assets.judge(image_set.dataset)
    job = jobs.RunPilot(
        shard=shard.model_copy(update={"per_category": None}),
        screen=screen.model_copy(update={"per_category": 0}),
        judge=experiments.assets.classifier(judge) if judge else None,
    )
    experiments.pilots[image_set.name] = experiments.graph.add("pilot", image_set.name, job)
    return experiments.pilots[image_set.name]


def _embeddings(assets: Assets, dataset: str, diffusion: str) -> Path:
    job = jobs.Embed(backbone=assets.backbone(diffusion), data=assets.dataset(dataset))
    return assets.graph.add("embed_images", slug(dataset, diffusion), job)


def _text_embeddings(assets: Assets, dataset: str, diffusion: str) -> Path:
    assets.conforming.add((dataset, diffusion))
    tower = origins.text_tower_origin(assets.study.diffusion[diffusion])
    job = jobs.EmbedText(
        backbone=assets.backbone(diffusion),
        data=assets.dataset(dataset),
        clip_model=tower and tower[0],
        clip_weights=tower and fetched(assets.graph, tower[1]),
    )
    return assets.graph.add("embed_text", slug(dataset, diffusion), job)
