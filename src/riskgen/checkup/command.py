"""Takes the steps of `riskgen check`, and prints what they find."""

import math
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from riskgen.checkup.rehearsal import Rehearsal
from riskgen.checkup.samples import SPARE, cut_down, read_dataset
from riskgen.checkup.timing import learn_from
from riskgen.checkup.trials import MOST_IMAGES, TRAINING_STEPS, Trials, smaller
from riskgen.data.dataset import Dataset
from riskgen.data.verdicts import verdict_files
from riskgen.errors import UserError
from riskgen.models.cards import ClassifierCard
from riskgen.planning.costs import Costs
from riskgen.planning.phases import by_phase
from riskgen.planning.plan import Plan, make_plan
from riskgen.planning.targets import asked_for
from riskgen.runtime.cuda import require_gpus
from riskgen.runtime.terminal import duration, harmless
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.steps.retrain.arms import MoreRealImages
from riskgen.steps.work import PASS, READ, START, Kind
from riskgen.study.backbones import other_backbones
from riskgen.study.config import RESULTS, Study
from riskgen.workflow.downloads import download_sizes
from riskgen.workflow.status import Folder
from riskgen.workflow.typed_verdicts import keep_typed_verdicts

# How long the slowest network may take over one split of the trials, and a model over its test.
TRIAL_SECONDS, TEST_SECONDS = 0.5, 3.0
LEAST_IMAGES, LEAST_TESTED, MOST_TESTED = 2, 100, 2000
NOT_TRAINED = "will be trained, so it has no accuracy yet."
HOURS = 2 * 3600
# Snakemake starts, and then the process that jobs are copied from.
BEFORE_ANY_JOB = {Kind(START): 4.0}


def check_study(
    study: Study, files: Sequence[str], cores: int | None = None, all_files: bool = False
) -> None:
    start_up = time.process_time()  # this process has just done what each job must
    require_gpus(study)
    study = _as_a_run_begins(study, files)
    with tempfile.TemporaryDirectory(prefix="riskgen-") as folder:
        checkup = Checkup(study, files, Path(folder), cores)
        checkup.costs.timed[Kind(START)] = start_up
        checkup.download()
        checkup.read_datasets(all_files)
        checkup.test_classifiers()
        checkup.try_every_job()
        checkup.estimate()


def _as_a_run_begins(study: Study, files: Sequence[str]) -> Study:
    """Check the study's own results folder, and return the study with the verdicts found there."""
    keep_typed_verdicts(study)
    plan = make_plan(study)
    for output in _needed(plan, files):
        plan.graph.stamp(output)
    with tempfile.TemporaryDirectory(prefix=".", dir=RESULTS if RESULTS.exists() else ".") as place:
        Folder(Path(place)).lock().close()
    verdicts = [str(file) for file in verdict_files(study.verdicts, plan.graph.root)]
    return study.model_copy(update={"verdicts": verdicts})


def _needed(plan: Plan, files: Sequence[str]) -> list[Path]:
    targets = asked_for(plan.graph, files)
    if len(targets) < len(files):
        raise UserError(f"Name this study's files, like {RESULTS / plan.study.study}/report.html")
    plan.graph.check(targets or plan.targets)
    return plan.graph.needed(targets or plan.targets)


def say(text: str, notes: Sequence[str] = ()) -> None:
    print(harmless("\n  ".join([text, *notes])), flush=True)


class Checkup:
    """A checkup checks a study.

    Of the `whole` study, only the data and the classifiers are opened.
    """

    def __init__(self, study: Study, files: Sequence[str], folder: Path, cores: int | None) -> None:
        self.study, self.files, self.folder = study, files, folder
        self.whole = Rehearsal(study, folder / "whole", cores)
        self.graph, self.needed = self.whole.graph, _needed(self.whole.plan, files)
        self.costs = Costs(self.whole.machine)
        self.datasets = {
            name: output
            for name in study.datasets
            if (output := self.whole.assets.dataset(name)) in self.needed
        }

    def download(self) -> None:
        if sizes := download_sizes(self.graph, self.needed):
            say(sizes)
        for output in self._of_rule("download"):
            self.whole.run(output)

    def read_datasets(self, all_files: bool) -> None:
        for name, output in self.datasets.items():
            read, each = read_dataset(self.whole, output, all_files)
            self.costs.timed[self.costs.workload.kind(READ, output)] = each
            card = Dataset.read_card(output)
            total = card.listed + card.unlabelled
            splits = _described(card.counts)
            more = f", and {card.unlabelled:,} unlabelled" if card.unlabelled else ""
            notes = card.notes
            if read < total:
                splits, notes = f"about {splits}", list(notes)
                notes.append(
                    f"This is from {read:,} images. With --all-files, check reads all, in about "
                    f"{duration(each * total)}, and finds any that are damaged or repeated."
                )
            found = f"{card.listed:,} images in {len(card.labels)} classes{more}"
            say(f"Dataset {name}: {found}. Split: {splits}.", notes)

    def test_classifiers(self) -> None:
        for name in self.study.classifiers:
            folder = self.whole.assets.classifier(name)
            # A probe's training reads all of its images, however few its steps.
            if folder in self.needed and not self.study.classifiers[name].traits.frozen_trunk:
                job = self.graph.nodes[folder].job.cut_short(TRAINING_STEPS)
                card = ClassifierCard.read(self.whole.run(folder, job))
                found = NOT_TRAINED if card.trained_here else self._accuracy(name)
                say(f"Classifier {name}: {found}", card.notes)

    def _accuracy(self, name: str) -> str:
        """Test a classifier on a sample, or on all images if that cannot settle its passing."""
        output = self.whole.assets.predictions(name)
        job = self.graph.nodes[output].job
        assert isinstance(job, jobs.Predict)
        affordable = TEST_SECONDS / self.costs.rate(self.costs.workload.kind(PASS, job.classifier))
        count = int(min(max(affordable, LEAST_TESTED), MOST_TESTED))
        sample = cut_down(job.data, self.folder / "samples" / output.stem, count)
        try:
            answers = self.whole.run(output, job.model_copy(update={"data": sample}))
            right = _right(answers)
            in_doubt = right.mean() - 1.5 / math.sqrt(len(right)) < (job.min_accuracy or -math.inf)
        except UserError:
            in_doubt = True
        if in_doubt:
            right = _right(self.whole.run(output))
        order = "; the class order fits" if job.check_class_order else ""
        gradients = "; gradients flow" if job.needs_gradients else ""
        return f"{right.sum()} of {len(right)} clean images right{order}{gradients}."

    def try_every_job(self) -> None:
        classes = {k: len(Dataset.read_card(each).labels) for k, each in self.datasets.items()}
        trial = Rehearsal(smaller(self.study, classes), self.folder / "trial", self._cores)
        images = self._trial_images()
        trials, needed = Trials(trial, images), _needed(trial.plan, self.files)
        say(f"Trying {len(needed)} jobs, each on a few images.")
        for output in needed:
            rule, name, job = trial.graph.nodes[output]
            if rule == "index_data":
                _trial_data(trial.graph, self.graph.output(rule, name), output, images)
            elif isinstance(job, jobs.Prepare) and self.graph.output(rule, name).exists():
                output.parent.mkdir(parents=True, exist_ok=True)
                output.symlink_to(self.graph.output(rule, name))
            elif rule != "download":
                trials.run(output)
                _say_how_it_went(rule, output, job)
        learn_from(trials, self.costs)

    def _trial_images(self) -> int:
        """Return how many images to try: few for a slow network, a whole batch for a quick one."""
        passes = {kind for each in self.needed for kind in self.costs.work(each)}
        slowest = max((self.costs.rate(k) for k in passes if k.action == PASS), default=1e-9)
        return int(min(max(TRIAL_SECONDS / slowest, LEAST_IMAGES), MOST_IMAGES))

    def estimate(self) -> None:
        costs, downloads = self.costs, self._of_rule("download")
        seconds = {each: costs.seconds(each) for each in self.needed if each not in downloads}
        self._say_methods(seconds)
        shares = costs.shares(seconds)
        total = costs.wall_seconds(seconds) + costs.seconds_for(BEFORE_ANY_JOB)
        stretch = total / sum(shares.values())
        parts = [
            f"{phase}: {duration(stretch * sum(shares[each] for each in outputs))}"
            for phase, outputs in by_phase(self.graph, seconds).items()
        ]
        cores = f"{self._cores} cores" if self._cores > 1 else "one core"
        where = "the GPU" if self.whole.machine.requests.has_gpu else cores
        say(
            f"The study should work. From the start it takes about {duration(total)} on {where}:",
            parts,
        )
        say(f"Peak memory in these trials: {_peak_memory()}.")

    def _say_methods(self, seconds: dict[Path, float]) -> None:
        sets = defaultdict(list)
        for output in self._of_rule("generate", "attack"):
            job = self.graph.nodes[output].job
            assert isinstance(job, jobs.Shard)
            sets[self.costs.workload.images_of(job)].append((output, job))
        rows = self._row_names()
        slow: dict[Path, float] = defaultdict(float)
        for kind, shards in sets.items():
            job, each = shards[0][1], self.costs.rate(kind)
            count = sum(self.costs.work(output).get(kind, 0) for output, _ in shards)
            target = f" on {self._name_of(job.classifier)}" if job.classifier else ""
            name = rows.get(shards[0][0], job.row.method)
            say(
                f"Method {name}{target}: about {each:.2g} s an image, "
                f"{duration(each * count)} for {count:,.0f}."
            )
            if job.backbone:
                slow[job.backbone] += sum(
                    self.costs.shares({k: seconds[k] for k, _ in shards}).values()
                )
        for output, total in slow.items():
            backbone = self.graph.nodes[output].job
            if total > HOURS and isinstance(backbone, jobs.OpenBackbone):
                spec = self.study.diffusion[backbone.name]
                advice = "" if spec.train else f" {other_backbones(backbone.needs, spec.path)}"
                say(
                    f"Backbone {backbone.name} would take {duration(total)} here. Ask for fewer "
                    f"images, or run it on a faster machine.{advice}"
                )

    def _row_names(self) -> dict[Path, str]:
        """Return the name that the study gives to each shard's row."""
        collected = self.graph.nodes[self.graph.output("collect_samples")].job
        assert isinstance(collected, jobs.CollectSamples)
        results = reversed(collected.results)
        return {shard: each.method for each in results for shard in self.graph.inputs(each.scores)}

    def _name_of(self, classifier: Path) -> str:
        job = self.graph.nodes[classifier].job
        return str(getattr(job, "name", None) or getattr(job, "becomes", ""))

    def _of_rule(self, *rules: str) -> list[Path]:
        return [output for output in self.needed if self.graph.nodes[output].rule in rules]

    @property
    def _cores(self) -> int:
        return self.whole.machine.cores


def _described(counts: dict[str, int]) -> str:
    used = {split: count for split, count in counts.items() if not split.startswith(SPARE)}
    beyond = sum(counts.values()) - sum(used.values())
    parts = [f"{count:,} {split}" for split, count in sorted(used.items())]
    return ", ".join(parts + [f"{beyond:,} beyond `limit`"] * bool(beyond))


def _right(predictions: Path) -> "pd.Series[bool]":
    records = pd.read_parquet(predictions).query("split in ['val', 'test']")
    return records["label"] == records["prediction"]


def _trial_data(graph: Graph, whole: Path, output: Path, images: int) -> None:
    planned = [node.job for node in graph.nodes.values()]
    arms = [job.arm for job in planned if isinstance(job, jobs.Retrain)]
    spare = max((arm.count for arm in arms if isinstance(arm, MoreRealImages)), default=0)
    # A generator starts from each class's own images.
    screened = any(isinstance(job, jobs.Screen) and job.data == output for job in planned)
    cut_down(whole, output, images, spare, fitting=2 if screened else 0)


def _say_how_it_went(rule: str, output: Path, job: jobs.Job) -> None:
    if not isinstance(job, jobs.Prepare):
        return
    card = ClassifierCard.read(output)
    if rule == "train_classifier":
        say(f"Classifier {job.name}: {NOT_TRAINED}", card.notes)
    else:
        state = "works" if card.fitted else "has too few images to be fitted, and stays silent"
        say(f"{job.role.capitalize()} of {job.spec.dataset}: {job.spec.model} {state}.", card.notes)


def _peak_memory() -> str:
    # Linux counts in kilobytes and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    gpu = (
        f", and {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU"
        if torch.cuda.is_initialized()
        else ""
    )
    return f"{peak / 1e9:.1f} GB{gpu}"
