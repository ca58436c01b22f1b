import numpy as np
import pandas as pd

from riskgen.data.dataset import Dataset
from riskgen.evaluation.measures import distances, rates_and_means
from riskgen.stages.context import Context
from riskgen.study import jobs


def measure(job: jobs.Measure, context: Context) -> None:
    records = pd.read_parquet(job.scores / "records.parquet")
    clean = pd.read_parquet(job.clean_scores / "records.parquet") if job.clean_scores else None
    figures = list(rates_and_means(records, clean))
    if job.has_features and (job.scores / "features.npy").exists():
        if job.clean_scores:
            real = reference = np.load(job.clean_scores / "features.npy")
        else:
            # RiskyDiff's reference: the real images that the target gets wrong.
            assert job.data and job.real_features and job.predictions
            rows, real = Dataset.load(job.data).validation(), np.load(job.real_features)
            answers = pd.read_parquet(job.predictions).set_index("id")["prediction"]
            reference = real[(rows["id"].map(answers) != rows["label"]).to_numpy()]
        figures += distances(np.load(job.scores / "features.npy"), reference, real, job.seed)
    pd.DataFrame(figures).to_parquet(context.draft)
