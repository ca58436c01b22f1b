"""Plans what experiments draw on: datasets, classifiers, judges and backbones."""

from functools import cached_property
from pathlib import Path

from riskgen.data.layouts import list_dataset
from riskgen.data.verdicts import read_reviews, read_verdicts, verdict_files
from riskgen.errors import UserError
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.seeds import derive_seed
from riskgen.steps import jobs, origins
from riskgen.steps.data.plan import index_job
from riskgen.steps.graph import EMBEDDINGS, Graph, slug
from riskgen.study.backbones import Ability
from riskgen.study.classifiers import SHIPPED_HOLDER, SHIPPED_JUDGE, ClassifierSpec
from riskgen.study.config import Study
from riskgen.study.diffusion import DiffusionSpec
from riskgen.study.experiments import Experiment, MethodRow
from riskgen.study.load import validated
from riskgen.study.training import Training

DEFAULT_JUDGE, DEFAULT_NAMER = "probe:facebook/dinov2-base", "google/siglip-base-patch16-224"
DEFAULT_SECOND_JUDGE, SMALL_JUDGE = f"probe:{DEFAULT_NAMER}", "builtin:judge-cnn"
# Where a study already uses the first for something else, the holder is the second.
DEFAULT_HOLDERS = ("probe:facebook/dinov2-small", "probe:facebook/dinov2-base")


def fetched(graph: Graph, origin: origins.Origin) -> Path:
    if isinstance(origin, Path):
        return origin
    return graph.add(
        "download",
        slug(without_secrets(origin.name).rpartition("/")[2], key=origin.model_dump()),
        origin,
    )


def opening(
    graph: Graph, name: str, spec: DiffusionSpec, source: Path, needs: set[Ability]
) -> jobs.OpenBackbone:
    additions = origins.backbone_additions(spec)
    return jobs.OpenBackbone(
        name=name,
        source=source,
        additions={k: (fetched(graph, origin), part) for k, (origin, part) in additions.items()},
        needs=sorted(needs),
        head_width=spec.head_width,
    )


class Assets:
    """Assets are a study's data and models.

    Each method adds its job to the graph on first use, and returns that job's output.
    """

    def __init__(self, study: Study, graph: Graph) -> None:
        self.study, self.graph = study, graph
        self.datasets: dict[str, Path] = {}
        self.classifiers: dict[str, Path] = {}
        self.backbones: dict[str, Path] = {}
        self.category_counts: dict[str, int | None] = {}
        self.conforming: set[tuple[str, str]] = set()  # datasets and the encoders that guide them

    def dataset(self, name: str) -> Path:
        if name in self.datasets:
            return self.datasets[name]
        spec = self.study.datasets[name]
        origin = origins.dataset_origin(spec.path)
        job = index_job(self, name, fetched(self.graph, origin))
        output = self.datasets[name] = self.graph.add("index_data", slug(name), job)
        public = origins.PUBLIC_DATA.get(spec.path.removeprefix("download:"))
        self.category_counts[name] = len(spec.categories or []) or (public[2] if public else None)
        if isinstance(origin, Path):
            try:
                listing = list_dataset(origin, spec)
                self.category_counts[name] = len(listing.labels(spec.categories))
                self.graph.watched[origin] = listing.watched
            except UserError as problem:
                self.graph.problems[output] = str(problem)
        return output

    def judge_spec(self, dataset: str) -> tuple[str, ClassifierSpec] | None:
        spec, default = self.study.datasets[dataset], DEFAULT_JUDGE
        if spec.path.startswith("builtin:"):
            default = SMALL_JUDGE if spec.attribute else SHIPPED_JUDGE
        return self._in_role("judge", dataset, spec.judge, default)

    def second_judge_spec(self, dataset: str) -> tuple[str, ClassifierSpec] | None:
        given = self.study.datasets[dataset].second_judge
        return self._in_role("second judge", dataset, given, DEFAULT_SECOND_JUDGE)

    def holder_spec(self, dataset: str) -> tuple[str, ClassifierSpec] | None:
        """Return the holder's name and keys. The default is a download only if the judge may be."""
        spec, judge = self.study.datasets[dataset], self.judge_spec(dataset)
        used = [
            each.model for each in (*self.study.classifiers.values(), judge and judge[1]) if each
        ]
        default = DEFAULT_HOLDERS[DEFAULT_HOLDERS[0] in used]
        if spec.path.startswith("builtin:") and not spec.attribute:
            default = SHIPPED_HOLDER
        elif judge and judge[1].traits.small:
            default = SMALL_JUDGE
        return self._in_role("holder", dataset, spec.holder, default)

    def _in_role(
        self, role: str, dataset: str, given: str | ClassifierSpec | None, default: str
    ) -> tuple[str, ClassifierSpec] | None:
        if given in (None, "none"):
            return None
        if isinstance(given, ClassifierSpec):
            return f"{role} of {dataset}", given.model_copy(update={"dataset": dataset})
        if given in self.study.classifiers:
            return given, self.study.classifiers[given]
        entry = {"model": default if given == "auto" else given, "dataset": dataset}
        if (role, given, default) == ("judge", "auto", DEFAULT_JUDGE):
            entry["namer"] = DEFAULT_NAMER
        return f"{role} of {dataset}", validated(
            ClassifierSpec, entry, f"datasets.{dataset}.{role.replace(' ', '_')}"
        )

    def holder(self, dataset: str, targets: list[str]) -> str | None:
        """Name the classifier that holds the label while guidance pushes against `targets`."""
        if not (found := self.holder_spec(dataset)):
            return None
        name, spec = found
        others = {each: self.study.classifiers.get(each) for each in targets}
        others |= [judge] if (judge := self.judge_spec(dataset)) else []
        for other, theirs in others.items():
            if name == other or (
                theirs and spec.weights_source and spec.weights_source == theirs.weights_source
            ):
                raise UserError(
                    f"datasets.{dataset}.holder has the same weights as '{other}'. It must be "
                    "neither a target nor the judge: name another `holder`, or `none`."
                )
        if not spec.gives_gradients:
            raise UserError(f"datasets.{dataset}.holder is an ONNX model, which has no gradients.")
        self.classifier(name, spec)
        return name

    def judge(self, dataset: str) -> str | None:
        """Return the judge's name among the classifiers."""
        if found := self.judge_spec(dataset):
            self.classifier(*found)
        return found[0] if found else None

    @cached_property
    def verdicts(self) -> list[Path]:
        files = verdict_files(self.study.verdicts, self.graph.root)
        read_verdicts(files)  # so that a mistake stops the run before any job
        return files

    @cached_property
    def reviews(self) -> dict[str, str | None]:
        return read_reviews(self.verdicts)

    def judged(self, dataset: str) -> Path | None:
        """Plan the judge's one pass over all of a dataset's real images."""
        if not (found := self.judge_spec(dataset)):
            return None
        job = jobs.EmbedReal(
            judge=self.classifier(*found),
            data=self.dataset(dataset),
            features_are_unfitted=found[1].traits.frozen_trunk,
        )
        return self.graph.add("embed_real", slug(dataset), job)

    def classifier(self, name: str, spec: ClassifierSpec | None = None) -> Path:
        if name not in self.classifiers:
            job = self.preparation(name, spec or self.study.classifiers[name])
            rule = "train_classifier" if job.spec.may_train else "load_classifier"
            if job.is_judge:
                rule = "fit_holder" if job.role == "holder" else "fit_judge"
                parts = [job.spec.dataset, *["second"] * (job.role == "second judge")]
                self.classifiers[name] = self.graph.add(rule, slug(*parts), job)
            else:
                self.classifiers[name] = self.graph.add(rule, slug(name), job)
        return self.classifiers[name]

    def add_retrained(self, name: str, job: jobs.Retrain) -> None:
        self.classifiers[name] = self.graph.add("retrain", slug(name), job)

    def preparation(self, name: str, spec: ClassifierSpec) -> jobs.Prepare:
        origin = origins.model_origin(spec)
        if spec.namer and (name in self.study.classifiers or not spec.may_train):
            raise UserError(f"'{name}': only a judge that riskgen fits takes a `namer`.")
        rivals = [
            self.classifier(other)
            for other, theirs in self.study.classifiers.items()
            if spec.namer and theirs.dataset == spec.dataset and theirs.may_have_other_classes
        ]
        own_file = spec.weights and not spec.named_weights
        embeds = spec.traits.frozen_trunk or spec.namer
        return jobs.Prepare(
            name=name,
            spec=spec.model_copy(update={"min_accuracy": None}),
            data=self.dataset(str(spec.dataset)),
            origin=origin and fetched(self.graph, origin),
            weights=origins.local(str(spec.weights)) if own_file else None,
            class_list=origins.local(spec.classes) if isinstance(spec.classes, str) else None,
            companions=origins.companions(origin) if spec.traits.runs_source else [],
            seed=derive_seed(self.study.seed, name),
            namer=fetched(self.graph, origins.encoder_origin(spec.namer)) if spec.namer else None,
            rivals=rivals,
            usual_recipe=Training(recipe=spec.default_recipe),
            role="classifier" if name in self.study.classifiers else name.partition(" of ")[0],
            embeddings=str(self.graph.root.with_name(EMBEDDINGS)) if embeds else None,
        )

    def predictions(self, name: str) -> Path:
        classifier = self.classifier(name)
        prepared = self.graph.nodes[classifier].job
        prepared = prepared.base if isinstance(prepared, jobs.Retrain) else prepared
        assert isinstance(prepared, jobs.Prepare)
        if prepared.role == "judge" and self.study.diagnoses:
            judged = self.judged(str(prepared.spec.dataset))
            read = jobs.JudgePredictions(data=prepared.data, judged=judged)
            return self.graph.add("judge_predictions", slug(name), read)
        spec = self.study.classifiers.get(prepared.name)
        job = jobs.Predict(
            classifier=classifier,
            data=prepared.data,
            min_accuracy=spec.min_accuracy if spec else None,
            is_judge=prepared.is_judge,
            needs_gradients=any(
                row.info.gradients
                for experiment in self.study.experiments.values()
                for row in experiment.methods.values()
                if name in (*experiment.targets, *row.settings.also_aims_at)
            ),
            check_class_order=prepared.spec.check_preprocessing,
        )
        return self.graph.add("predict", slug(name), job)

    def backbone(self, name: str) -> Path:
        if name in self.backbones:
            return self.backbones[name]
        spec = self.study.diffusion[name].serving(row.settings for row in self._rows_on(name))
        if spec.train:
            data, seed = self.dataset(spec.train.dataset), self.study.seed
            training = jobs.TrainBackbone(settings=spec.train, data=data, seed=seed)
            source = self.graph.add("train_backbone", slug(name), training)
        else:
            source = fetched(self.graph, origins.backbone_origin(str(spec.path), spec.revision))
        if spec.adapt:
            adapting = jobs.Adapt(
                settings=spec.adapt,
                base=source,
                base_name=spec.path,
                revision=spec.revision,
                encoder=fetched(self.graph, origins.encoder_origin(spec.adapt.encoder)),
                data=self.dataset(spec.adapt.dataset),
                seed=self.study.seed,
            )
            source = self.graph.add("adapt", slug(name), adapting)
        job = opening(self.graph, name, spec, source, self._uses(name))
        self.backbones[name] = self.graph.add("open_backbone", slug(name), job)
        return self.backbones[name]

    def _uses(self, backbone: str) -> set[Ability]:
        needs: set[Ability] = set()
        for experiment in self.study.experiments.values():
            if experiment.defence and experiment.defence.diffusion == backbone:
                needs.add("pixels")
        return needs.union(*(row.backbone_needs for row in self._rows_on(backbone)))

    def _rows_on(self, backbone: str) -> list[MethodRow]:
        """List the rows that are to run on this backbone."""
        study = self.study
        rows = [
            row
            for name, experiment in study.experiments.items()
            if study.only is None or name in study.only
            for method, row in experiment.methods.items()
            if method not in study.skip
        ]
        return [r for r in rows if r.info.backbone and r.model_dump()["diffusion"] == backbone]

    def purifier(self, experiment: Experiment) -> jobs.Purify | None:
        if not experiment.defence:
            return None
        backbone = self.backbone(experiment.defence.diffusion)
        return jobs.Purify(backbone=backbone, t=experiment.defence.t)
