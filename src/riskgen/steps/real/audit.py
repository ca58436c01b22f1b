"""The judge's own figures on the study's test images: what it keeps, and what it lets through."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskgen.data.dataset import OUTSIDE_FOLDER, Dataset
from riskgen.data.loader import Images
from riskgen.errors import UserError
from riskgen.evaluation.destroyed import phase_scrambled, tiles_shuffled
from riskgen.evaluation.measures import Statistic, rate
from riskgen.methods.gradient_attacks import mifgsm
from riskgen.methods.interface import Batch, Models
from riskgen.models.cards import ClassifierCard
from riskgen.models.classifier import Classifier, over_images, predicted
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.runtime.noise import Noise
from riskgen.runtime.secrets import without_secrets
from riskgen.runtime.tensors import as_saved, to_tensor
from riskgen.steps import jobs
from riskgen.steps.attack.sources import source_images
from riskgen.steps.context import Context
from riskgen.steps.report.records import marked
from riskgen.study.attacks import MiFgsm
from riskgen.study.image_limits import AUDIT_SMALL_SIDE, AUDITED_IF_LARGE, AUDITED_IF_SMALL


@torch.no_grad()
def audit_judge(job: jobs.AuditJudge, context: Context) -> None:
    answers = pd.read_parquet(job.judged).query("split == 'test'")
    statistics = []
    if len(answers):
        judge = Classifier.load(job.judge, context.hardware)
        with judge.remembering(ClassifierCard.read(job.judge)):
            statistics = list(_statistics(job, judge, answers, context.hardware))
    pd.DataFrame(statistics, columns=Statistic._fields).to_parquet(context.draft)


def _statistics(
    job: jobs.AuditJudge, judge: Classifier, answers: pd.DataFrame, hardware: Hardware
) -> Iterator[Statistic]:
    data = Dataset.load(job.data)
    answers = marked(answers, data)
    if (unrelated := answers["split"] == "test").any():
        answers = answers[unrelated]
    units = answers["unit"]
    # A target that enlarges small images costs as much to attack as one of large images.
    views = (ClassifierCard.read(card).conventions.view for card, _ in job.targets.values())
    side = max(data.card.short_side, *(min(view.size) for view in views))
    count = AUDITED_IF_SMALL if side <= AUDIT_SMALL_SIDE else AUDITED_IF_LARGE

    def keeps(
        seen_by: Classifier, change: Callable[[Batch], Tensor], most: int
    ) -> tuple[pd.Series, pd.Series]:
        rows = data.rows("test", limit=most)
        images = source_images(rows, data.card, seen_by.view)
        size = hardware.batch_size(max(judge.working_size, seen_by.working_size))
        parts = in_batches(
            range(len(rows)),
            size,
            lambda at: predicted(judge(as_saved(change(_batch(rows, images, at, job, hardware))))),
        )
        return rows["label"] == torch.cat(list(parts)).cpu().numpy(), rows["unit"]

    yield rate("", "real", answers["right"], units)
    labels = np.array(data.card.labels)
    if len(labels) > 1:
        shift = np.random.default_rng(0).integers(1, len(labels), len(answers))
        other = labels[(labels.searchsorted(answers["label"]) + shift) % len(labels)]
        yield rate("", "wrong_label", answers["prediction"] == other, units)
    if files := sorted(map(str, (job.data / OUTSIDE_FOLDER).glob("*.png"))):
        outsiders = Images(pd.DataFrame({"file": files}), judge.view)
        given = over_images(lambda x: predicted(judge(x)), outsiders, judge.working_size, hardware)
        yield rate("", "outside", pd.Series(given).isin(labels))
    for destroy in (phase_scrambled, tiles_shuffled):
        kept = keeps(judge, lambda batch, way=destroy: way(batch.inputs, batch.noise), count // 2)  # type: ignore[misc]
        yield rate("", destroy.__name__, *kept)

    for name, (folder, predictions) in job.targets.items():
        theirs = answers["id"].map(pd.read_parquet(predictions).set_index("id")["prediction"])
        wrong = theirs != answers["label"]
        yield rate(name, "natural_errors", answers["right"][wrong], units)
        # Beyond the dataset's classes, two models' outputs have nothing in common.
        agrees = (answers["prediction"] == theirs) & (theirs < len(data.card.classes))
        yield rate(name, "mistaken_label", agrees[wrong], units)
        known = ClassifierCard.read(job.judge).can_weigh(
            ClassifierCard.read(folder), len(data.card.classes)
        )
        if not all(known):
            unknown = ~theirs[wrong].map(pd.Series(known)).astype(bool)
            yield rate(name, "unverifiable", unknown, units)
        yield _attacked(name, Classifier.load(folder, hardware), keeps, count)


def _attacked(
    name: str, target: Classifier, keeps: Callable[..., tuple[pd.Series, pd.Series]], count: int
) -> Statistic:
    def attack(batch: Batch) -> Tensor:
        images = mifgsm(batch, Models(classifier=target), MiFgsm())
        # Both raise where the attack had no gradient to follow, and so changed nothing.
        target.had_undefined_gradients()
        batch.check_gradients()
        return images

    try:
        kept = keeps(target, attack, count)
    except UserError as error:  # a target that is only queried need not give gradients
        return Statistic(name, "attacked", note=without_secrets(f"not measured: {error}"))
    return rate(name, "attacked", *kept)


def _batch(
    rows: pd.DataFrame, images: Images, at: Sequence[int], job: jobs.AuditJudge, hardware: Hardware
) -> Batch:
    chosen, device = rows.iloc[list(at)], hardware.device
    labels = torch.tensor(chosen["label"].to_numpy(), device=device)
    noise = Noise.of(job.seed, chosen["digest"].tolist(), device)
    return Batch.of(to_tensor(images[at], device), labels, [""] * len(at), noise)
