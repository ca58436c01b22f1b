"""The pilot's choices, on a stand-in sampler whose yield is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU

from riskgen.methods.interface import Models
from riskgen.methods.pilot import run_pilot
from riskgen.methods.running import Samples
from riskgen.study.config import MethodRow


@pytest.fixture
def pilot(monkeypatch):
    def run(shares, judged=True):
        """`shares(settings)` gives how many of 100 images are wrong, and how many destroyed."""

        def propose(row, *_):
            pixels = np.zeros((100, 1, 2, 3), np.uint8)
            for column, count in enumerate(shares(row.settings)):
                pixels[: int(count), 0, column] = 255
            return [SimpleNamespace(pixels=pixels)]

        def reads(column):
            def model(images):
                return torch.stack([1 - images[:, 0, 0, column], images[:, 0, 0, column]], 1)

            model.view = SimpleNamespace(size=(224, 224))
            return model

        monkeypatch.setattr("riskgen.methods.pilot.propose", propose)
        unclip = SimpleNamespace(latent_shape=lambda size: (4, 64, 64), size=512)
        models, samples = (
            Models(classifier=reads(0), unclip=unclip),
            Samples([], [0] * 100, [], None),
        )
        judge = reads(1) if judged else None
        return run_pilot(MethodRow(method="riskydiff"), models, judge, samples, 0, CPU).chosen

    return run


def test_takes_the_best_scale_that_keeps_the_labels(pilot):
    assert pilot(lambda s: (7 * s.scale, 30 * (s.scale > 10))) == {"scale": 9}


def test_goes_gentler_when_the_first_scale_destroys_images(pilot):
    assert pilot(lambda s: (15 * s.scale, 8 * s.scale)) == {"scale": 1.5}


def test_without_a_judge_stops_at_enough_errors(pilot):
    assert pilot(lambda s: (min(100, 8 * s.scale), 0), judged=False) == {"scale": 9}


def test_drops_only_the_shortcut_that_costs_yield(pilot):
    assert pilot(lambda s: (30 if s.preview else 60, 0)) == {"scale": 6, "preview": False}
