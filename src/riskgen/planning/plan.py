"""A study as a graph of jobs."""

from dataclasses import dataclass
from pathlib import Path

from riskgen.steps import jobs
from riskgen.steps.experiments import Experiments
from riskgen.steps.graph import Graph, slug
from riskgen.steps.models.plan import Assets
from riskgen.steps.real.plan import plan_diagnoses
from riskgen.steps.report.plan import Exhibits
from riskgen.steps.retrain.plan import plan_retraining
from riskgen.study.config import RESULTS, Compute, Study
from riskgen.study.schema import local

LAYOUT = ("tables", "claims", "figures")


@dataclass(frozen=True)
class Plan:
    study: Study
    graph: Graph
    targets: list[Path]


def make_plan(study: Study, results: Path = RESULTS) -> Plan:
    graph = Graph(results / study.study, local(study.downloads))
    assets = Assets(study, graph)
    if study.only is None:
        for name in study.classifiers:
            assets.classifier(name)
        for name, spec in study.diffusion.items():
            if spec.trained_on:
                assets.backbone(name)
    experiments = Experiments(assets)
    runs = plan_retraining(experiments)
    diagnoses = plan_diagnoses(assets)
    exhibits = Exhibits(experiments, runs)
    everything = [*experiments.results, *experiments.later_rounds]

    shards = {k: node.job for k, node in graph.nodes.items() if isinstance(node.job, jobs.Shard)}
    resolved = study.model_dump(mode="json", exclude={*LAYOUT, *Compute.model_fields})
    for name, experiment in study.experiments.items():
        resolved["experiments"][name]["methods"] = {
            key: {"method": row.method} | row.settings.model_dump(mode="json")
            for key, row in experiment.methods.items()
        }
    provenance = jobs.Provenance(
        study=resolved,
        datasets=assets.datasets,
        classifiers=assets.classifiers,
        backbones=assets.backbones,
        pilots={
            f"{each.experiment}: {each.method} on {each.target}": each.pilot
            for each in everything
            if each.pilot
        },
        code=sorted({file for shard in shards.values() for file in shard.code}),
        manifests=list(shards),
    )
    active = {each.experiment_name: each.experiment for each in experiments.image_sets}
    for name, experiment in active.items():
        export = jobs.Export(
            data=assets.dataset(str(experiment.dataset)),
            results=[each for each in experiments.results if each.experiment == name],
            classifiers={target: assets.classifier(target) for target in experiment.targets},
        )
        graph.add("export_failures", slug(name), export)
    own = {
        k: (v, assets.predictions(k))
        for k, v in assets.classifiers.items()
        if k in study.classifiers
    }
    datasets = {name: str(study.classifiers[name].dataset) for name in own}
    if sweeps := experiments.sweeps:
        cards = {each.target: assets.classifier(each.target) for each in sweeps}
        graph.add(
            "collect_conditions", "", jobs.CollectConditions(sweeps=sweeps, classifiers=cards)
        )
    data = {name: assets.dataset(dataset) for name, dataset in datasets.items()}
    summary = jobs.Summarise(classifiers=own, data=data, runs=runs)
    report = jobs.Report(
        models={
            name: jobs.Model(
                dataset=dataset,
                data=assets.dataset(dataset),
                predictions=assets.predictions(name),
                audit=experiments.audits.get(dataset),
            )
            for name, dataset in datasets.items()
        },
        diagnoses=diagnoses,
        sweeps=sweeps,
        study=study.study,
        miniature=study.miniature,
        results=experiments.results,
        later_rounds=experiments.later_rounds,
        classifiers=assets.classifiers,
        runs=runs,
        verdicts=assets.verdicts,
        tables=exhibits.tables,
        figures=exhibits.figures,
        scale_figure=exhibits.scale_figure,
        provenance=graph.add("provenance", "", provenance),
        summary=graph.add("summary", "", summary),
    )
    samples = jobs.CollectSamples(results=everything, classifiers=assets.classifiers)
    graph.add("report", "", report)
    graph.add("collect_samples", "", samples)
    graph.add("collect_retraining", "", jobs.CollectRetraining(runs=runs))
    # Every job is a target, so that Snakemake replaces any file that goes missing.
    return Plan(study, graph, list(graph.nodes))
