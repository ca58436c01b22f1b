"""Plans the job that indexes a dataset and divides it."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from riskgen.data.split_record import adopt_index
from riskgen.steps import jobs, origins
from riskgen.steps.graph import EMBEDDINGS, slug

if TYPE_CHECKING:
    from riskgen.steps.models.plan import Assets

SPLITS = "splits"


def index_job(assets: "Assets", name: str, source: Path) -> jobs.Index:
    spec, graph = assets.study.datasets[name], assets.graph
    job = jobs.Index(
        source=source,
        spec=spec.model_copy(update={"judge": None, "holder": None}),
        unlabelled=origins.local(spec.unlabelled) if spec.unlabelled else None,
        reviews=assets.reviews,
        needs=jobs.Needs(),
        seed=assets.study.seed,
    )
    if spec.path.startswith("builtin:"):
        return job
    job.needs, record = _needs(assets, name), graph.root / SPLITS / f"{slug(name)}.parquet"
    job.record = str(record)
    # Now, since Snakemake deletes an index before it is made again. The folder may be read-only.
    with suppress(OSError, ValueError):
        trained = any(graph.root.glob("retrained/*")) or any(graph.root.glob("classifiers/*"))
        adopt_index(graph.output("index_data", slug(name)), record, trained)
    _add_judge(job, assets, name)
    return job


def _add_judge(job: jobs.Index, assets: "Assets", dataset: str) -> None:
    """Use the judge only where it sees every image anyway, and will find them in its cache."""
    from riskgen.steps.models.plan import fetched

    study, judge = assets.study, assets.judge_spec(dataset)
    measured = any(spec.dataset == dataset for spec in study.classifiers.values())
    if (
        not (judge and judge[1].traits.frozen_trunk and study.diagnoses and measured)
        or job.spec.limit
    ):
        return
    if origin := origins.model_origin(judge[1]):
        job.judge = judge[1].model_copy(update={"namer": None, "train": None, "min_accuracy": None})
        job.trunk = fetched(assets.graph, origin)
        job.embeddings = str(assets.graph.root.with_name(EMBEDDINGS))


def _needs(assets: "Assets", dataset: str) -> jobs.Needs:
    study = assets.study
    experiments = [each for each in study.experiments.values() if each.dataset == dataset]
    generating = [each for each in experiments if each.kind == "generate"]
    trained = [spec.dataset for spec in study.classifiers.values() if spec.may_train]
    trained += [spec.trained_on for spec in study.diffusion.values()]
    judge = assets.judge_spec(dataset)
    targets = [study.classifiers[name] for each in generating for name in each.targets]
    patient = any(spec.train and spec.train.patience for spec in study.classifiers.values())
    return jobs.Needs(
        training=dataset in trained or any(each.retrain for each in experiments),
        fitting=bool(generating) or bool(judge and judge[1].may_train),
        validation=bool(generating) or patient,
        unseen_validation=any(not spec.may_train for spec in targets),
        trained_target=any(spec.may_train for spec in targets),
        ready_made=any(
            spec.dataset == dataset and not spec.may_train and name != (judge and judge[0])
            for name, spec in study.classifiers.items()
        ),
    )
