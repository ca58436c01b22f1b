"""Plans the tables and figures: those that every study gets, and those that it lays out."""

from collections import Counter
from pathlib import Path

from riskgen.errors import UserError
from riskgen.steps import jobs
from riskgen.steps.experiments import Experiments
from riskgen.steps.graph import slug
from riskgen.steps.origins import BUILTIN
from riskgen.steps.retrain.arms import ARMS
from riskgen.steps.score.plan import plan_extractor
from riskgen.study.claims import Claim
from riskgen.study.exhibits import FigureSpec, Heading, Pick, TableSpec, leaves
from riskgen.study.experiments import DEFENDED, Experiment
from riskgen.study.load import choose

COLUMNS = {
    "lasting": "Lasting failures, %",
    "shared": "Shared failures, %",
    "error": "Error, %",
    "error_on_correct": "Error on those first correct, %",
    "verified": "Verified failures, %",
    "agreement": "Judge keeps the label, %",
    "distinct": "Verified and no copy, %",
    "copies": "Near-copies, %",
    "diversity": "Diversity, % of real",
    "confusion": "Rank correlation with real confusions",
    "psnr": "PSNR, dB",
    "ssim": "SSIM, %",
    "linf": "L∞ \N{MULTIPLICATION SIGN}255",
    "distance": "FID",
    "kid": "Kernel distance",
    "seconds": "Seconds an image",
}
ATTACKS_ONLY = ("error_on_correct", "ssim", "linf")
GENERATED_ONLY = ("distinct", "copies", "diversity", "confusion")
FROM_FEATURES = ("distance", "kid", "diversity")
INSPECTED = ("gradcam", "angles", "mixing-step")
UNTESTABLE = ("kid", "diversity", "confusion")


def _published(table: str) -> Path | None:
    file = BUILTIN / "published" / f"{slug(table)}.csv"
    return file if file.exists() else None


class Exhibits:
    def __init__(self, experiments: Experiments, runs: list[jobs.Run]) -> None:
        self.runs = runs
        self.experiments, self.assets = experiments, experiments.assets
        self.study, self.graph = experiments.study, experiments.graph
        self.results = {(r.experiment, r.method, r.target): r for r in experiments.results}
        self.tables: list[Path] = []
        self.figures: dict[str, Path] = {}
        for name, claims in self.study.claims.items():
            contests = [self._contest(*each, f"claims.{name}") for each in claims.items()]
            if contests:
                self._table(name, title="Claims", claims=contests)
        for name, table in self.study.tables.items():
            self._laid_out_table(name, table)
        for name in dict.fromkeys(result.experiment for result in experiments.results):
            self._experiment_tables(name, self.study.experiments[name])
        assets = self.assets
        described = {
            name: (card, assets.predictions(name)) for name, card in assets.classifiers.items()
        }
        if described:
            # Each `Predict` job, and each reading of a judge's answers, names its data.
            data = {k: self.graph.nodes[file].job.data for k, (_, file) in described.items()}  # type: ignore[attr-defined]
            title = "Classifiers on real images"
            self._table("classifiers", title=title, classifiers=described, data=data)
        if experiments.audits:
            self._table("judges", title="The judge on test images", audits=experiments.audits)
        self.scale_figure = self._scale_figure()
        for name, figure in self.study.figures.items():
            self._laid_out_figure(name, figure)
        attacks = [
            self._panel(result.method, result)
            for result in experiments.results
            if result.row.info.kind == "attack"
        ]
        if attacks:
            title = "Error against distortion"
            self._figure("success-vs-distortion", title=title, kind="distortion", panels=attacks)

    def _scale_figure(self) -> Path | None:
        guided = [each for each in self.experiments.results if each.row.info.settings.has_scale]
        rows = Counter((each.experiment, each.target) for each in guided)
        panels = [
            self._panel(f"{each.experiment}: {each.target}", each)
            for each in guided
            if each.pilot or rows[each.experiment, each.target] > 1
        ]
        if not panels:
            return None
        title = "Error and judge agreement over the guidance scale"
        job = jobs.Draw(title=title, kind="scale", miniature=self.study.miniature, panels=panels)
        return self.graph.add("figure", "guidance-scale", job)

    def _table(self, name: str, **fields: object) -> Path:
        job = jobs.Tabulate.model_validate(
            fields | {"name": name, "miniature": self.study.miniature}
        )
        self.tables.append(self.graph.add("table", slug(name), job))
        return self.tables[-1]

    def _figure(self, name: str, **fields: object) -> None:
        job = jobs.Draw.model_validate(fields | {"miniature": self.study.miniature})
        self.figures[job.title] = self.graph.add("figure", slug(name), job)

    def _cells_table(self, name: str, spec: TableSpec, **fields: object) -> Path:
        picks = spec.cells()
        cells = [[self._cell(pick, f"tables.{name}") for pick in row] for row in picks]
        used = [self._resolved(pick, name)[0] for row in picks for pick in row]
        active = {result.experiment for result in self.experiments.results}
        extractors = [
            plan_extractor(self.assets, self.study.experiments[n]) for n in active & set(used)
        ]
        labels = sorted({each.label for each in extractors if each})
        return self._table(
            name,
            title=spec.title,
            spec=spec,
            cells=cells,
            feature_label=" or ".join(labels) or "Distance",
            **fields,
        )

    def _laid_out_table(self, name: str, spec: TableSpec) -> None:
        table = self._cells_table(name, spec)
        if published := _published(name):
            self._cells_table(f"{name}-vs-paper", spec, published=published)
        if any(pick.measure == "error" for row in spec.cells() for pick in row):
            self._cells_table(f"{name}-lasting", spec.of_lasting_failures())
        if spec.chart:
            self._figure(spec.chart, title=spec.title, kind="bars", table=table)

    def _contest(self, wording: str, claim: Claim, place: str) -> jobs.Contest:
        place = f"{place}, '{wording}'"
        table = self.study.tables[choose(claim.table, self.study.tables, f"{place}: table")]
        pairs = claim.pairs(table, place)
        if (measure := pairs[0][0].pick.measure) in UNTESTABLE:
            raise UserError(f"{place}: riskgen has no interval for `{measure}`.")

        def cell(pick: Pick) -> jobs.Cell:
            found = self._cell(pick, place)
            if found.files and measure == "distance":
                found.files.append(self.results[self._resolved(pick, place)].scores)
            return found

        return jobs.Contest(
            wording=wording,
            claim=claim,
            cells=[(cell(ours.pick), cell(theirs.pick)) for ours, theirs in pairs],
            labels=[[(each.row, each.column) for each in pair] for pair in pairs],
            published=None if claim.measure else _published(claim.table),
        )

    def _experiment_tables(self, name: str, experiment: Experiment) -> None:
        methods = [
            Heading(label=method, method=method)
            for method in experiment.methods
            if method not in self.study.skip
        ]
        rows = [Heading(label=each, target=each, parts=methods) for each in experiment.targets]

        def table(suffix: str, title: str, columns: list[Heading]) -> None:
            stub = ["Target", "Method"]
            spec = TableSpec(title=title, experiment=name, stub=stub, rows=rows, columns=columns)
            self._cells_table(f"{name}-{suffix}", spec, detailed=True)

        columns = [
            Heading.model_validate({"label": label, "measure": measure})
            for measure, label in COLUMNS.items()
            if measure not in (GENERATED_ONLY if experiment.images else ATTACKS_ONLY)
            and (plan_extractor(self.assets, experiment) or measure not in FROM_FEATURES)
            and (experiment.transfer or measure != "shared")
        ]
        if experiment.defence:
            label = f"Accuracy behind DiffPure (t = {experiment.defence.t}), %"
            columns.append(Heading(label=label, measure="accuracy", defended=True))
        table("results", f"{name}: results", columns)
        if experiment.transfer:
            others = [Heading(label=k, classifier=k, measure="error") for k in experiment.transfer]
            table("transfer", f"{name}: error on other classifiers, %", others)
            shared = [each.model_copy(update={"measure": "shared"}) for each in others]
            table("shared", f"{name}: verified failures that each classifier shares, %", shared)
        if runs := [run for run in self.runs if run.experiment == name]:
            self._table(f"{name}-retraining", title=f"{name}: accuracy after retraining", runs=runs)

    def _resolved(self, pick: Pick, place: str) -> tuple[str, str, str]:
        name = choose(pick.experiment, self.study.experiments, f"{place}: experiment")
        experiment = self.study.experiments[name]
        arms = ("untouched", *ARMS) if str(pick.measure).startswith("retrained") else ()
        row = f"{pick.method} {pick.swept}" if pick.swept else pick.method
        method = choose(row, [*experiment.methods, *arms], f"{place}: method")
        return name, method, choose(pick.target, experiment.targets, f"{place}: target")

    def _cell(self, pick: Pick, place: str) -> jobs.Cell:
        if pick.measure is None:
            raise UserError(f"{place}: a cell has no `measure`.")
        key = name, _, target = self._resolved(pick, place)
        result = self.results.get(key)
        recipe = result.row.recipe if result else None
        if pick.measure.startswith("retrained"):
            own = [r for r in self.runs if (r.experiment, r.augmentation, r.target) == key]
            folders = [run.folder for run in own]
            return jobs.Cell(files=folders, measure=pick.measure, recipe=recipe)
        experiment = self.study.experiments[name]
        scorers = [target, *experiment.transfer]
        classifier = choose(pick.classifier or target, scorers, f"{place}: classifier")
        if pick.defended and not experiment.defence:
            raise UserError(f"{place}: experiment '{name}' has no `defence`.")
        return jobs.Cell(
            files=[result.measures] if result else [],
            measure=pick.measure,
            classifier=classifier + (DEFENDED if pick.defended else ""),
            recipe=recipe,
        )

    def _panel(self, label: str, result: jobs.Result) -> jobs.Panel:
        classifier = self.assets.classifier(result.target)
        return jobs.Panel(label=label, result=result, classifier=classifier)

    def _laid_out_figure(self, name: str, spec: FigureSpec) -> None:
        panels = []
        for labels, pick in leaves(spec.rows):
            key = self._resolved(spec.merged(pick), f"figures.{name}")
            if key not in self.results:
                continue
            panel = self._panel(", ".join(labels), self.results[key])
            info = panel.result.row.info
            if spec.kind != "samples" and info.kind != "attack":
                raise UserError(f"figures.{name}: `{spec.kind}` needs an attack's images.")
            if spec.kind in ("angles", "mixing-step") and info.needs != "pixels":
                raise UserError(f"figures.{name}: `{spec.kind}` needs taigen or reconstruction.")
            if spec.kind in INSPECTED:
                panel.inspection = self._inspection(spec, panel.result)
            panels.append(panel)
        if panels:
            self._figure(name, title=spec.title, kind=spec.kind, spec=spec, panels=panels)

    def _inspection(self, spec: FigureSpec, result: jobs.Result) -> Path:
        scoring = self.graph.nodes[result.scores].job
        assert isinstance(scoring, jobs.Score)
        shard = self.graph.nodes[scoring.manifests[0]].job
        assert isinstance(shard, jobs.Shard)
        job = jobs.Inspect(kind=spec.kind, count=spec.images, shard=shard, scores=result.scores)
        return self.graph.add("inspect", slug(spec.kind, key=job.model_dump(mode="json")), job)
