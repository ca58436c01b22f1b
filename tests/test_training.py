from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU
from torch import nn

from riskgen.errors import UserError
from riskgen.runtime.devices import in_batches
from riskgen.runtime.noise import Noise
from riskgen.study.training import Training
from riskgen.training.augment import augmented
from riskgen.training.loop import fit, learning_rate_factor


def trained(recipe, dies_at=None, groups=None, **options):
    torch.manual_seed(0)
    model, inputs = (
        nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Dropout()),
        torch.randn(40, 1, 2, 2),
    )
    batches = []

    def loss(batch):
        batches.append(batch)
        if len(batches) == dies_at:
            raise KeyboardInterrupt
        return (model(inputs[batch]) - 1).square().mean()

    fit(model, loss, groups or [np.arange(40)], recipe, 0, **options)
    return model.state_dict(), batches


def test_a_killed_run_resumes_from_its_last_epoch_and_ends_the_same():
    recipe, checkpoint = Training(epochs=4, batch_size=10), Path("epoch.pt")
    with pytest.raises(KeyboardInterrupt):
        trained(recipe, dies_at=11, checkpoint=checkpoint)
    (resumed, batches), (whole, _) = trained(recipe, checkpoint=checkpoint), trained(recipe)
    assert len(batches) == 8
    assert all(resumed[name].equal(whole[name]) for name in whole)


def test_domainbed_takes_a_batch_from_each_domain_and_freezes_batchnorm():
    recipe = Training(recipe="domainbed", steps=3, batch_size=4)
    state, batches = trained(recipe, groups=[np.arange(30), np.arange(30, 40)])
    assert [sum(row >= 30 for row in batch) for batch in batches] == [4, 4, 4]
    assert not state["1.running_mean"].any()


def test_added_images_add_no_steps_and_patience_ends_a_run():
    assert len(trained(Training(epochs=2, batch_size=10), epoch_size=20)[1]) == 4
    recipe = Training(recipe="celeba", batch_size=40)
    assert len(trained(recipe, accuracy=iter([0.5, 0.9, *[0.6] * 9]).__next__)[1]) == 7


def test_cifar_schedule():
    recipe, per_epoch = Training(recipe="cifar"), 391
    rates = [
        learning_rate_factor(recipe, round(e * per_epoch), 200 * per_epoch)
        for e in (0.5, 59.9, 60, 120, 160)
    ]
    assert rates == pytest.approx([0.5, 1, 0.2, 0.04, 0.008], abs=0.004)


@pytest.mark.parametrize("kind", ["flip", "shift", "noisy", "cifar", "domainbed"])
def test_augmentation_keeps_shape_and_range(kind):
    torch.manual_seed(0)
    images = torch.rand(8, 3, 16, 20)
    changed = augmented(images, kind)
    assert changed.shape == images.shape and not changed.equal(images)
    assert changed.min() >= 0 and changed.max() <= 1


def test_a_batch_that_does_not_fit_is_split():
    def work(batch, room=3):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return list(batch)

    assert list(in_batches(range(5), 8, work)) == [[0, 1], [2, 3], [4]]
    with pytest.raises(UserError, match="One image does not fit"):
        list(in_batches(range(5), 8, lambda batch: work(batch, 0)))


@pytest.mark.parametrize("seed", range(5))
def test_noise_depends_on_seed_and_id_alone(seed):
    ids = np.random.default_rng(seed).permutation(20).tolist()

    def draws(chosen, seed=seed):
        noise = Noise.of(seed, chosen, CPU.device).stream("s")
        return torch.cat([noise.normal(5), noise.uniform(3)], 1)

    assert draws(ids)[7:12].equal(draws(ids[7:12]))
    assert len(torch.cat([draws(ids), draws(ids, seed + 1)]).unique(dim=0)) == 40
