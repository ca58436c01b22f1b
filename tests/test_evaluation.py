from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from cleanfid import fid
from cleanfid.inception_torchscript import InceptionV3W
from helpers import CPU, make_files
from scipy import stats
from torchscript import load, script

from riskgen.evaluation.distances import frechet_distance, kernel_distance
from riskgen.evaluation.intervals import rate_interval
from riskgen.evaluation.measures import distances
from riskgen.evaluation.mixing import mixing_step
from riskgen.evaluation.quality import distortion
from riskgen.steps.jobs import Extractor
from riskgen.steps.score.score import features


@pytest.mark.parametrize(("first", "second", "width"), [(300, 200, 16), (20, 30, 64), (2, 500, 8)])
def test_frechet_distance_is_clean_fids(first, second, width, monkeypatch):
    # SciPy 1.18 dropped the argument that clean-fid passes, which is why we do not call it.
    sqrtm = scipy.linalg.sqrtm
    monkeypatch.setattr(
        scipy.linalg,
        "sqrtm",
        lambda matrix, disp=True: sqrtm(matrix) if disp else (sqrtm(matrix), 0),
    )
    rng = np.random.default_rng(width)
    a, b = rng.normal(size=(first, width)), rng.normal(1, 2, (second, width))
    assert frechet_distance(a, b) == pytest.approx(fid.fid_from_feats(a, b), rel=1e-5)


def test_kernel_distance_is_clean_fids():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 8))
    assert kernel_distance(a, b + 1) == pytest.approx(fid.kernel_distance(a, b + 1, num_subsets=1))


def test_distances_show_their_sizes_or_why_they_are_not_defined():
    real = np.random.default_rng(0).normal(size=(100, 4))
    assert "n = 30 and 10; real against real" in distances(real[:30], real[:10], real, 0)[0].note
    undefined = distances(real, real[:1], real, 0)[0]
    assert undefined.value is None and undefined.note.startswith("not defined")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_inception_features_are_clean_fids_on_a_stand_in_network(monkeypatch):
    class StandIn(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 37, 37), torch.nn.Flatten())

        def forward(self, x):
            return self.layers(x)

    monkeypatch.setattr(torch.jit, "load", load, raising=False)  # for clean-fid on torch 2.16
    script(StandIn()).save("inception-2015-12-05.pt")
    files = [str(make_files("d", ["a.png", "b.png"]) / name) for name in ("a.png", "b.png")]
    extractor = Extractor(label="FID", inception=True, folder=Path())
    theirs = fid.get_files_features(
        files, InceptionV3W(".", download=False), num_workers=0, device=CPU.device, verbose=False
    )
    assert np.allclose(features(extractor, pd.DataFrame({"file": files}), CPU), theirs, atol=1e-4)


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 7), (64, 64), (150, 20_000)])
def test_independent_images_get_the_clopper_pearson_interval(count, total):
    hits = pd.Series(np.arange(total) < count)
    expected = stats.binomtest(count, total).proportion_ci(method="exact")
    assert rate_interval(hits) == pytest.approx(tuple(expected))
    copies = hits.repeat(5)
    assert rate_interval(copies, copies.index.to_series()) == pytest.approx(tuple(expected))


def test_distortion_is_per_image():
    sources = torch.full((2, 3, 16, 16), 100 / 255)
    measured = distortion(sources + torch.tensor([8 / 255, 0]).view(2, 1, 1, 1), sources)
    assert measured["psnr"].tolist() == pytest.approx([20 * np.log10(255 / 8), np.inf])
    assert measured["linf"].tolist() == [8 / 255, 0]


def test_mixing_step_on_the_closed_form_radius():
    levels, values = np.arange(1000, -1, -10), 3 * 256 * 256
    signal = np.concatenate([[1], np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))])[levels]
    found = mixing_step(levels, np.sqrt(values * (0.3 * signal + 1 - signal)), values)
    assert 300 <= found.crossing <= 350 and 170 <= found.peak <= 210
