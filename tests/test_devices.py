"""What riskgen assumes about devices that the tests may not have."""

from pathlib import Path
from unittest.mock import PropertyMock, patch

import pytest
import torch
from torch import nn

from riskgen.data.images import View
from riskgen.models.architectures import PoolTo
from riskgen.models.cards import Conventions, Network
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.study.config import Compute
from riskgen.training.classifiers import trains_in_bfloat16

CUDA = Hardware(torch.device("cuda"), Compute(precision="bfloat16"))
VIEW = View(size=(4, 4))


class MakesTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(48, 3)

    def forward(self, x):
        return self.linear(x.flatten(1) + torch.arange(48, device=x.device))


@pytest.fixture
def exported():
    torch.export.save(torch.export.export(MakesTensors(), (torch.rand(2, 3, 4, 4),)), Path("m.pt2"))
    return Classifier(build(Network(model="export:m.pt2"))[0], Conventions(view=VIEW))


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_an_exported_graph_moves_with_its_weights(exported):
    elsewhere = exported.on(Hardware(torch.device("meta"), Compute()))
    assert elsewhere(torch.rand(3, 3, 4, 4, device="meta")).shape == (3, 3)


def test_only_plain_logits_train_in_bfloat16(exported):
    sigmoid = Classifier(nn.Sigmoid(), Conventions(view=VIEW, probabilities=True))
    plain = Classifier(nn.Flatten(), Conventions(view=VIEW))
    assert [trains_in_bfloat16(each, CUDA) for each in (plain, sigmoid, exported)] == [1, 0, 0]


def test_memory_that_torch_has_cached_still_counts_as_free(monkeypatch):
    def size(cached):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (80 * 2**30 - cached, 80 * 2**30))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: cached)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 0)
        return CUDA.batch_size((512, 512))

    assert size(0) == size(75 * 2**30) == 20


def test_convolutions_on_cuda_keep_all_their_bits(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert Hardware.of(Compute()).device.type == "cuda" and not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "GET was unable to find an engine to execute this computation",
        "upsample_nearest_nhwc only supports grad_output tensors with less than INT_MAX elements",
    ],
)
def test_every_way_of_saying_too_large_halves_the_batch(message):
    def work(batch):
        if len(batch) > 2:
            raise RuntimeError(message)
        return len(batch)

    assert list(in_batches(range(4), 4, work)) == [2, 2]


def test_pooling_leaves_mps_only_for_sides_that_do_not_divide():
    images = torch.rand(1, 1, 8, 8)
    with (
        patch.object(torch.Tensor, "is_mps", PropertyMock(return_value=True)),
        patch.object(torch.Tensor, "cpu", return_value=images) as moved,
    ):
        assert PoolTo(4)(images).shape[2] == 4 and not moved.called
        assert PoolTo(7)(images).equal(nn.AdaptiveAvgPool2d(7)(images)) and moved.called
