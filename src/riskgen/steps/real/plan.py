"""Plans what is said of real images: errors, their groups, suspect labels and unlabelled images."""

from pathlib import Path

from riskgen.errors import UserError
from riskgen.steps import jobs, origins
from riskgen.steps.graph import slug
from riskgen.steps.models.plan import Assets


def plan_diagnoses(assets: Assets) -> dict[str, jobs.Diagnosis]:
    study, graph = assets.study, assets.graph
    judges = {spec.judge for spec in study.datasets.values() if isinstance(spec.judge, str)}
    names = [k for k in study.classifiers if k in assets.classifiers and k not in judges]
    if not study.diagnoses or not names:
        return {}
    found = {name: _diagnosis(assets, name) for name in names}
    cards = {name: (assets.classifier(name), each.images) for name, each in found.items()}
    graph.add("collect_real_images", "", jobs.CollectRealImages(classifiers=cards))
    if assets.reviews:
        for dataset in dict.fromkeys(str(study.classifiers[name].dataset) for name in names):
            export = jobs.ExportLabels(data=assets.dataset(dataset))
            graph.add("export_labels", slug(dataset), export)
    return found


def diagnosed_images(assets: Assets, name: str) -> Path:
    """Plan the table of what a classifier and the judge say of every real image."""
    dataset = str(assets.study.classifiers[name].dataset)
    diagnose = jobs.Diagnose(
        data=assets.dataset(dataset),
        classifier=assets.classifier(name),
        predictions=assets.predictions(name),
        judged=assets.judged(dataset),
    )
    return assets.graph.add("diagnose", slug(name), diagnose)


def _diagnosis(assets: Assets, name: str) -> jobs.Diagnosis:
    dataset = str(assets.study.classifiers[name].dataset)
    data, images = assets.dataset(dataset), diagnosed_images(assets, name)
    judge = assets.judge_spec(dataset)
    slicing = jobs.FindSlices(
        data=data,
        classifier=assets.classifier(name),
        images=images,
        judged=assets.judged(dataset),
        namer=assets.preparation(*judge).namer if judge else None,
        seed=assets.study.seed,
    )
    groups = assets.graph.add("find_slices", slug(name), slicing)
    return jobs.Diagnosis(data=data, images=images, groups=groups)


def plan_audit(assets: Assets, dataset: str, targets: list[str]) -> Path | None:
    if not (judge := assets.judge(dataset)):
        return None
    _check_independence(assets, dataset, targets)
    job = jobs.AuditJudge(
        judge=assets.classifier(judge),
        judged=assets.predictions(judge),
        data=assets.dataset(dataset),
        targets={name: (assets.classifier(name), assets.predictions(name)) for name in targets},
        seed=assets.study.seed,
    )
    return assets.graph.add("audit_judge", slug(dataset), job)


def _check_independence(assets: Assets, dataset: str, targets: list[str]) -> None:
    """Stop if the judge shares weights with what guidance pushes against, and so is pushed too."""
    found = assets.judge_spec(dataset)
    if not found or not (source := found[1].weights_source):
        return
    rivals = {assets.study.classifiers[name].weights_source: f"'{name}'" for name in targets}
    for name, backbone in assets.study.diffusion.items():
        if (dataset, name) in assets.conforming:
            tower = origins.text_tower_origin(backbone)
            own = origins.local(f"{backbone.path}/image_encoder")
            adapted = origins.frozen_networks(backbone).get("encoder")
            encoders = [_origin_name(each) for each in (own, tower and tower[1], adapted) if each]
            rivals |= dict.fromkeys(encoders, f"the image encoder of '{name}'")
    if source in rivals:
        raise UserError(
            f"datasets.{dataset}.judge has the same weights as {rivals[source]}, so it would "
            "be fooled with it. Name another `judge`."
        )


def _origin_name(origin: origins.Origin) -> str:
    return str((origin if isinstance(origin, Path) else Path(origin.name)).resolve())
