"""Finds the groups of real images that a classifier does worse on, and names them."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd

from riskgen.data.dataset import UNLABELLED, Dataset
from riskgen.data.loader import Images
from riskgen.evaluation import slices
from riskgen.evaluation.phrases import PHRASES, best_phrase
from riskgen.evaluation.ridge import principal_part
from riskgen.models.cards import ClassifierCard
from riskgen.runtime.seeds import derive_seed
from riskgen.steps import jobs
from riskgen.steps.context import Context
from riskgen.steps.real.judged import Judged

DIMENSIONS, NAMING_IMAGES, MOST_CLASS_PHRASES = 64, 32, 100
MOST_UNLABELLED = 5000


def find_slices(job: jobs.FindSlices, context: Context) -> None:
    rows = held_out_rows(real := pd.read_parquet(job.images), job.seed)
    judged = Judged.read(job.judged)
    risk = judged and error_predictor(judged.features, real, rows, job.seed)
    names = ClassifierCard.read(job.classifier).class_names
    describe = _describer(job, rows, context)
    found = []
    for each in slices.find_slices(rows, risk):
        subject = "images" if each.label is None else f"images of {names[each.label]}"
        if each.words:
            name = each.words.format(subject)
        elif phrase := describe(each):
            name = f"{subject} {phrase}"
        else:
            answer = rows["prediction"][each.members & rows["wrong"]].mode()[0]
            name = f"similar {subject}, most often taken for {names[answer]}"
        found.append(slices.described(each, rows, name))
    context.draft.write_bytes(slices.SLICES.dump_json(found))


def held_out_rows(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the rows of the images that the classifier was not trained on.

    On the others it errs too seldom and in other ways.
    """
    rows = rows[rows["split"].isin(["val", "test", "unseen"]) & ~rows["related"]]
    return rows.assign(
        wrong=rows["prediction"] != rows["label"],
        half=np.array([derive_seed(seed, unit) % 2 for unit in rows["unit"]], bool),
        repeats=rows["unit"].duplicated(),
        resolution=rows[["height", "width"]].min(axis=1),
    )


def error_predictor(
    features: np.ndarray, real: pd.DataFrame, rows: pd.DataFrame, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that fits RiskyDiff's error predictor, and scores the other rows.

    It fits on those of `rows` that a mask picks.

    It also learns from the unlabelled among `real`, where the judge says what is an error.
    """
    labels = real["label"].where(real["label"] >= 0, real["suggested"])
    more = real[(real["split"] == UNLABELLED) & (labels >= 0)][:MOST_UNLABELLED]
    labels = labels[more.index]
    wrong = np.concatenate([rows["wrong"], more["prediction"] != labels])
    reduced = cache(lambda: principal_part(features[[*rows.index, *more.index]], DIMENSIONS))

    def risk(seen: np.ndarray) -> np.ndarray:
        import torch

        from riskgen.training.error_predictor import fit_error_predictor

        points = torch.from_numpy(reduced()) * DIMENSIONS**0.5
        fitted = torch.tensor(np.pad(seen, (0, len(more)), constant_values=True))
        predictor = fit_error_predictor(points[fitted], torch.tensor(wrong)[fitted], "mlp", seed)
        return (
            predictor(points[~fitted]).diff()[:, 0].numpy() if predictor else np.zeros(sum(~seen))
        )

    return risk


def _describer(
    job: jobs.FindSlices, rows: pd.DataFrame, context: Context
) -> Callable[[slices.Found], str | None]:
    """Return a function that finds words for a group.

    The image-text model is loaded only if a group needs it.
    """
    card = Dataset.read_card(job.data)
    classes = [card.classes[label].name for label in card.labels[:MOST_CLASS_PHRASES]]
    texts = [f"a photo {each}." for each in PHRASES] + [f"a photo of a {each}." for each in classes]
    phrases = [*PHRASES, *(f"that look like {each}" for each in classes)]

    @cache
    def scorer() -> Callable[[pd.DataFrame], np.ndarray]:
        from riskgen.models.classifier import over_images
        from riskgen.models.naming import Namer

        assert job.namer
        namer = Namer(job.namer, context.hardware)
        embedded = namer.texts(texts)
        scores = partial(over_images, lambda images: namer.embed(images) @ embedded.T)
        return lambda own: scores(Images(own, namer.view), namer.view.size, context.hardware)

    def describe(found: slices.Found) -> str | None:
        if not job.namer:
            return None
        sides = (found.members, found.scope & ~found.members)
        members, others = (scorer()(rows[side][:NAMING_IMAGES]) for side in sides)
        if found.label in card.labels[:MOST_CLASS_PHRASES]:
            members[:, len(PHRASES) + card.labels.index(found.label)] = -np.inf
        best = best_phrase(members, others)
        return None if best is None else phrases[best]

    return describe
