"""Measures one set's scores, with people's verdicts: its copies, rates and distances."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.data.loader import Images
from riskgen.data.thumbnails import real_thumbnails, thumbnail
from riskgen.data.verdicts import read_verdicts
from riskgen.evaluation import measures
from riskgen.evaluation.copies import ORIGINAL, find_copies
from riskgen.evaluation.failures import with_failures
from riskgen.steps import jobs
from riskgen.steps.context import Context


def measure(job: jobs.Measure, context: Context) -> None:
    records = with_failures(_scored(job), read_verdicts(job.verdicts), job.target, job.unseen)
    # The target's rows stand in the order of the features.
    own = records[records["classifier"] == job.target].reset_index(drop=True)
    data, real = Dataset.load(job.data), pd.read_parquet(job.predictions)
    own["copy_of"] = "" if job.clean_scores else _copies(own, data, job.data)
    records = records.merge(own[["sample_id", "copy_of"]], on="sample_id")

    # Images that were made from one patient's are no more independent than those.
    unit_of = data.table.drop_duplicates("id").set_index("id")["unit"]
    records["unit"] = records["source_id"].map(unit_of).fillna(records["sample_id"])
    statistics = list(measures.rates_and_means(records))
    if not job.clean_scores:
        statistics.append(measures.confusion_match(own, real[real["split"] == "test"]))
    context.draft.mkdir()
    if (job.scores / "features.npy").exists():
        statistics += _from_features(job, own, real, context.draft / "reference.npy")
    records.to_parquet(context.draft / "records.parquet")
    pd.DataFrame(statistics).to_parquet(context.draft / "measures.parquet")


def _scored(job: jobs.Measure) -> pd.DataFrame:
    """Return the scored records, with the answers on their sources.

    An attack's sources are scored once for all methods, since purifying them is slow.
    """
    records = pd.read_parquet(job.scores / "records.parquet")
    if job.clean_scores:
        keys = ["sample_id", "classifier"]
        clean = pd.read_parquet(job.clean_scores / "records.parquet")
        before = records[keys].merge(clean, "left", keys)["prediction"]
        records["source_prediction"] = before.astype("Int64")
    return records


def _copies(own: pd.DataFrame, data: Dataset, folder: Path) -> "pd.Series[str]":
    real, copy_of = real_thumbnails(folder), pd.Series("", own.index, "str")
    by_label = data.table.groupby("label").indices
    # Failures go first, so that one is never written off as the copy of a harmless image.
    for label, rows in own.sort_values("failure", ascending=False, kind="stable").groupby("label"):
        theirs = data.table.iloc[by_label[label]]
        made = Images(rows, thumbnail)[range(len(rows))]
        origins = pd.Index(theirs["id"]).get_indexer(pd.Index(rows["source_id"]))
        found = find_copies(made, real[theirs["thumbnail"]], origins)
        names = np.array([*theirs["id"], *rows["sample_id"]])
        copy_of[rows.index] = np.where(found == ORIGINAL, "", names[found])
    return copy_of


def _from_features(
    job: jobs.Measure, own: pd.DataFrame, real: pd.DataFrame, reference: Path
) -> Iterator[measures.Statistic]:
    """Measure the distances, and save the features that they are from as `reference`."""
    made = np.load(job.scores / "features.npy")
    if job.clean_scores:
        sources = np.load(job.clean_scores / "features.npy")
        np.save(reference, sources)
        yield from measures.distances(made, sources, sources, job.seed)
    elif job.real_features:
        with np.load(job.real_features) as stored:
            ids, features = stored["ids"], stored["features"]
        rows = real.set_index("id").loc[ids]
        wrong = (rows["prediction"] != rows["label"]).to_numpy()
        # RiskyDiff's reference: the real images that the target gets wrong.
        np.save(reference, features[wrong])
        yield from measures.distances(made, features[wrong], features, job.seed)
        yield measures.diversity(made, own["label"], features, rows["label"])
