"""Measures the rates from which `check` works out a study's time."""

import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from riskgen.checkup.trials import MOST_IMAGES, Trials
from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.models.classifier import Classifier
from riskgen.planning.costs import Costs
from riskgen.planning.workload import Workload
from riskgen.runtime.devices import Hardware
from riskgen.runtime.noise import Noise
from riskgen.runtime.tensors import to_tensor
from riskgen.steps import jobs
from riskgen.steps.generate.shard_models import load_purifier
from riskgen.steps.work import DENOISE, MAKE, NAME, PASS, RULE, TRAIN, Kind, Work
from riskgen.study.training import Training
from riskgen.training.classifiers import train_classifier

# A batch is doubled until it is full or takes this long.
ENOUGH_SECONDS = 0.15
LEAST_OVERHEAD = 0.01
STEP_SECONDS, TIMED_STEPS = 0.3, 3


def learn_from(trials: Trials, costs: Costs) -> None:
    """Time each network and method. What remains of a trial is its rule's own overhead."""
    trial, tried = trials.rehearsal, Workload(trials.graph)
    costs.timed |= {Kind(MAKE, name): each for name, each in trials.seconds_an_image.items()}
    for output in filter(Path.exists, trial.graph.nodes):
        with trial.working_on(output) as compute:
            _time_its_networks(output, tried, Hardware.of(compute), costs)
    overheads: list[tuple[Work, float]] = []
    for output in trial.seconds.keys() & trial.graph.nodes.keys():
        passes = {
            k: units for k, units in tried.of(output).items() if k.action in (PASS, NAME, TRAIN)
        }
        working = trials.seconds_making.get(output, costs.seconds_for(passes))
        overhead = max(LEAST_OVERHEAD, trial.seconds[output] - working)
        overheads.append(({Kind(RULE, trial.graph.nodes[output].rule): 1}, overhead))
    costs.fit(overheads)


def _time_its_networks(output: Path, tried: Workload, hardware: Hardware, costs: Costs) -> None:
    job, timed = tried.graph.nodes[output].job, costs.timed
    if isinstance(job, jobs.Prepare):
        classifier = Classifier.load(output, hardware, with_names=False)
        rows, network = Dataset.load(job.data).table, tried.kind(PASS, output)
        images, most = Images(rows, classifier.view), hardware.batch_size(classifier.working_size)
        timed[network] = _seconds_an_image(classifier, images, most, hardware)
        if (training := tried.kind(TRAIN, output)) in costs.workload.stand_ins:
            size = int(min(max(STEP_SECONDS / costs.rate(training), 2), MOST_IMAGES))
            timed[training] = _seconds_of_training(classifier, rows, size, hardware)
        if job.namer:  # it is taken to miss its guess as the judge's own network does
            namer = tried.kind(NAME, output)
            timed[namer] = timed[network] * tried.guess(namer) / tried.guess(network)
    elif isinstance(job, jobs.Score) and job.purifier:
        backbone = tried.kind(DENOISE, job.purifier.backbone)
        timed[backbone] = timed.get(backbone) or _seconds_a_purifying_step(job, hardware)


def _seconds_of_training(
    classifier: Classifier, rows: pd.DataFrame, size: int, hardware: Hardware
) -> float:
    """Return the seconds of training for one image, from the moments when steps begin.

    The first step only warms up.
    """
    moments = []

    def noting(batch: Tensor) -> Tensor:
        batch.sum().item()  # waits for the device
        moments.append(time.perf_counter())
        return batch

    batch = rows.sample(size, replace=True, random_state=0)
    recipe = Training(batch_size=size, steps=TIMED_STEPS, lr=1e-9)
    train_classifier(classifier, batch, recipe, 0, hardware, alter=noting)
    return (moments[-1] - moments[1]) / (size * (len(moments) - 2))


def _seconds_a_purifying_step(job: jobs.Score, hardware: Hardware) -> float:
    purifier = load_purifier(job.purifier, hardware)
    assert purifier and job.purifier
    images = Images(pd.read_parquet((job.manifests or [Path(str(job.sources))])[0]))

    def purify(batch: Tensor) -> Tensor:
        return purifier(batch, Noise.of(0, range(len(batch)), hardware.device))

    most = hardware.batch_size(images[[0]].shape[1:3])
    return _seconds_an_image(purify, images, most, hardware) / job.purifier.t


@torch.no_grad()
def _seconds_an_image(
    work: Callable[[Tensor], Tensor], images: Images, most: int, hardware: Hardware
) -> float:
    """Return the seconds that it takes to read one image and do `work` on it.

    This is the least over growing batches, as the first ones pay for warming up.
    """
    best, size = float("inf"), 1
    while True:
        started = time.perf_counter()
        work(to_tensor(images[[at % len(images) for at in range(size)]], hardware.device)).cpu()
        took = time.perf_counter() - started
        best = min(best, took / size)
        if size > 1 and (size >= most or took > ENOUGH_SECONDS):
            return best
        size *= 2
