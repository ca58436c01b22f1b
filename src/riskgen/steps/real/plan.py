"""Plans what is said of real images: errors, their groups, suspect labels and unlabelled images."""

from pathlib import Path

from riskgen.steps import jobs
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
