"""Plans the job that indexes a dataset and divides it."""

from pathlib import Path
from typing import TYPE_CHECKING

from riskgen.planning import origins
from riskgen.study import jobs

if TYPE_CHECKING:
    from riskgen.planning.assets import Assets


def index_job(assets: "Assets", name: str, source: Path) -> jobs.Index:
    spec = assets.study.datasets[name]
    return jobs.Index(
        source=source,
        spec=spec.model_copy(update={"judge": None, "holder": None}),
        unlabelled=origins.local(spec.unlabelled) if spec.unlabelled else None,
        reviews=assets.reviews,
        needs=jobs.Needs() if spec.path.startswith("builtin:") else _needs(assets, name),
        seed=assets.study.seed,
    )


def _needs(assets: "Assets", dataset: str) -> jobs.Needs:
    study = assets.study
    experiments = [each for each in study.experiments.values() if each.dataset == dataset]
    generating = [each for each in experiments if each.kind == "generate"]
    trained = [spec.dataset for spec in study.classifiers.values() if spec.may_train]
    trained += [spec.train.dataset for spec in study.diffusion.values() if spec.train]
    judge = assets.judge_spec(dataset)
    targets = [study.classifiers[name] for each in generating for name in each.targets]
    patient = any(spec.train and spec.train.patience for spec in study.classifiers.values())
    return jobs.Needs(
        training=dataset in trained or any(each.retrain for each in experiments),
        fitting=bool(generating) or bool(judge and judge[1].may_train),
        validation=bool(generating) or patient,
        unseen_validation=any(not spec.may_train for spec in targets),
        trained_target=any(spec.may_train for spec in targets),
    )
