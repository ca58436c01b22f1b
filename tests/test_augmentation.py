"""Augmentation by the batch, against torchvision's image by image."""

from typing import get_args

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, v2

from riskgen.study.training import Augment
from riskgen.training import trivial_augment
from riskgen.training.augment import augmented, with_destroyed

WIDE = v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def photos(count, *size):
    """With grey, black and white pixels, which have no hue."""
    images = torch.rand(count, 3, *size)
    images[:, :, :3] = torch.tensor([0, 0.5, 1]).view(3, 1)
    return images


@pytest.mark.parametrize("kind", [kind for kind in get_args(Augment) if kind != "none"])
def test_each_image_gets_its_own_draw_and_stays_in_range(kind):
    images = torch.rand(1, 3, 16, 20).expand(16, -1, -1, -1)
    changed = augmented(images, kind)
    assert changed.shape == images.shape and len(changed.unique(dim=0)) > 1
    assert changed.min() >= 0 and changed.max() <= 1


@pytest.mark.parametrize("kind", get_args(Augment))
def test_no_augmentation_reads_a_value_back_from_the_device(kind):
    """The meta device holds no values, so reading one raises."""
    images, labels = torch.empty(40, 3, 16, 20, device="meta"), torch.empty(40, device="meta")
    images, labels = with_destroyed(images, labels, 3)
    assert trivial_augment.trivially_augmented(augmented(images, kind)).shape == images.shape


def test_trivialaugment_gives_torchvisions_pixels_for_every_change_and_strength():
    grid = torch.cartesian_prod(torch.arange(14), torch.arange(-30, 31))
    changes, levels = grid[torch.randperm(len(grid))].T
    images = 0.9 * photos(len(grid), 36, 44)
    results = trivial_augment.applied(images, changes, levels / 30)
    for image, ours, change, level in zip(images, results, changes, levels, strict=True):
        magnitudes, signed = WIDE._AUGMENTATION_SPACE[name := trivial_augment.CHANGES[change]]
        magnitudes = magnitudes(31, 36, 44)
        magnitude = 0.0 if magnitudes is None else float(magnitudes[level.abs()])
        magnitude += 1e-4 * name.startswith("Translate")  # its 16 pixels are 15.999999
        magnitude *= -1 if signed and level < 0 else 1
        theirs = WIDE._apply_image_or_video_transform(
            image, name, magnitude, WIDE.interpolation, WIDE._fill
        )
        assert (ours - theirs).abs().max() < 1e-3, (name, level)


def test_trivialaugment_draws_torchvisions_changes_evenly():
    assert sorted(trivial_augment.CHANGES) == sorted(WIDE._AUGMENTATION_SPACE)
    changes, strengths = trivial_augment.draw(20_000)
    for drawn, kinds in [(changes, 14), (strengths.abs(), 31), (strengths[strengths != 0] > 0, 2)]:
        counts = np.unique_counts(drawn).counts
        assert len(counts) == kinds and stats.chisquare(counts).pvalue > 0.001
