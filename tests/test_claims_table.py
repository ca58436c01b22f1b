"""A study's claims are tested with paired intervals, and its report opens with the verdicts."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run_study, samples
from scipy import stats

from riskgen.errors import UserError
from riskgen.evaluation.contrasts import Figure, contrast
from riskgen.evaluation.distances import frechet_distance
from riskgen.planning.plan import make_plan
from riskgen.steps.report.claims import claims_table
from riskgen.study.load import load_study, read_study_file

ERRORS = {"table": "t", "within": "Error"}


def study(**claims):
    rows = [{"label": name, "method": name} for name in ("strong", "weak", "same")]
    columns = [{"label": name.title(), "measure": name} for name in ("error", "psnr", "distance")]
    attacks = {"strong": "24/255", "weak": "1/255", "same": "1/255"}
    limit = {"train": 500, "val": 50, "test": 60}
    return {
        "study": "s",
        "datasets": {"d": {"path": "builtin:fashion", "limit": limit}},
        "classifiers": {"c": {"model": "builtin:small-cnn", "train": {"steps": 60}}},
        "experiments": {
            "e": {
                "targets": "c",
                "images": 60,
                "methods": {
                    name: {"method": "mifgsm", "eps": eps} for name, eps in attacks.items()
                },
            }
        },
        "tables": {"t": {"title": "Attacks", "rows": rows, "columns": columns}},
        "claims": {"my-claims": claims},
    }


def test_each_claim_gets_its_verdict_and_the_report_opens_with_them():
    stronger = {"table": "t", "of": "strong", "than": "weak"}
    config = study(
        errs=stronger | ERRORS,
        subtler=stronger | {"within": "Psnr"},
        further=stronger | {"within": "Distance"},
        tenfold=stronger | ERRORS | {"times": 10},
        differs=ERRORS | {"of": "same", "than": "weak"},
        matches=ERRORS | {"of": "same", "than": "weak", "margin": 10},
    )
    root = run_study(config, skip=())
    table = pd.read_csv(root / "tables/my-claims.csv", index_col="claim")
    assert table["verdict"].to_dict() == {
        "errs": "holds",
        "subtler": "does not hold",
        "further": "holds",
        "tenfold": "does not hold",
        "differs": "cannot tell",
        "matches": "holds",
    }
    psnr = samples(root).pivot(index="sample_id", columns="method", values="psnr")
    low, high = stats.ttest_rel(psnr["strong"], psnr["weak"]).confidence_interval()
    assert f"({low:+.2f} to {high:+.2f})" in table["lead"]["subtler"]
    page = (root / "report.html").read_text()
    assert page.index("<h3>Claims</h3>") == page.index("<h3>")


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        (ERRORS | {"of": "strnog"}, "has no 'strnog'"),
        ({"table": "t", "of": "strong"}, "Choose one with `within`"),
        (ERRORS | {"of": "Error"}, "3 cells cannot be paired with 1"),
        (ERRORS | {"of": "strong", "measure": "kid"}, "no interval for `kid`"),
        ({"table": "u", "of": "strong"}, "'u' is not defined"),
    ],
)
def test_a_claim_that_cannot_be_tested_is_refused_before_any_job(claim, cause):
    with pytest.raises(UserError, match=cause):
        make_plan(load_study(study(wording=claim | {"than": "weak"})))


@pytest.mark.parametrize(
    ("paper", "claim", "figures"),
    [
        ("riskydiff", "A larger s raises the error", "58.8 against 21.4"),
        ("taigen", "It is ten times quicker than ACA", "12.0 against 125.3"),
    ],
)
def test_the_papers_figures_stand_beside_a_claim_even_if_it_was_not_run(paper, claim, figures):
    config = read_study_file(ROOT / f"config/paper/{paper}.yaml") | {"miniature": True, "only": []}
    graph = make_plan(load_study(config)).graph
    grid = claims_table(graph.nodes[graph.output("table", f"{paper}-claims")].job.claims).grid()
    assert [claim, "cannot tell", "not run", "-", figures] in grid


def rates(rng):
    """Two equally good methods on 30 units, whose 4 images each mostly go together."""
    units, hard = pd.Series(np.arange(120) // 4), rng.normal(size=(2, 30)).repeat(4, 1)
    hits = hard + hard.mean(0) + 0.3 * rng.normal(size=(2, 120)) > 1
    return [Figure.mean_of(pd.Series(100.0 * each), units, 100) for each in hits]


def distances(rng):
    reference = rng.normal(size=(40, 4))
    made = 0.5 + rng.normal(size=(2, 60, 4))
    return [Figure.by_jackknife(frechet_distance, each, reference) for each in made]


def trainings(rng):
    """Seeds differ by far more than the choice of test images does."""
    figure = Figure.mean_of(pd.Series(rng.normal(size=50)), pd.Series(range(50)))
    return [figure._replace(value=each.mean(), by_seed=each) for each in rng.normal(size=(2, 3))]


@pytest.mark.parametrize("equals", [rates, distances, trainings])
def test_equal_methods_are_told_apart_at_most_one_time_in_twenty(equals):
    rng = np.random.default_rng(0)
    intervals = np.array([contrast([1, -1], equals(rng))[1:] for _ in range(400)])
    assert 0 < ((intervals[:, 0] > 0) | (intervals[:, 1] < 0)).mean() < 0.07
