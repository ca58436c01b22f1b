"""What riskgen assumes about devices that the tests may not have."""

import os
from pathlib import Path
from unittest.mock import Mock, PropertyMock, patch

import pytest
import torch
from helpers import riskgen, small_study, write_yaml
from torch import nn

from riskgen.data.view import View
from riskgen.errors import UserError
from riskgen.models.architectures import PoolTo
from riskgen.models.cards import Conventions, Network
from riskgen.models.classifier import Classifier
from riskgen.models.networks import build
from riskgen.runtime.cuda import BUILDS, has_kernels, require_gpus
from riskgen.runtime.devices import Hardware, in_batches
from riskgen.study.config import Compute
from riskgen.training.classifiers import trains_in_bfloat16

CUDA = Hardware(torch.device("cuda"), Compute(precision="bfloat16"))
VIEW = View(size=(4, 4))
K80, V100, A100, B200 = ("K80", 3, 7), ("V100", 7, 0), ("A100", 8, 0), ("B200", 10, 0)
KERNELS = {"12.6": (50, 60, 70, 75, 80, 86, 90), "13.0": (75, 80, 86, 90, 100, 120), None: ()}


def fake_driver(monkeypatch, driver, *cards):
    """An nvidia-smi that, like the real one, knows no `compute_cap` in old drivers."""
    answers = {
        "uuid": [f"GPU-{name}" for name, *_ in cards],
        "name": [name for name, *_ in cards],
        "driver_version": [f"{driver}.54.03"] * len(cards),
    }
    if driver >= 510:
        answers["compute_cap"] = [f"{major}.{minor}" for _, major, minor in cards]
    cases = [f"*={key}) printf '%s\\n' {' '.join(lines)};;" for key, lines in answers.items()]
    Path("nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {' '.join(cases)} *) exit 2;; esac\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def machine(monkeypatch, cuda, driver, *cards):
    """Those cards, and a torch built for that CUDA, which answers as it would beside them."""
    fake_driver(monkeypatch, driver, *cards)
    starts = driver >= {"12.6": 525, "13.0": 580, None: 9999}[cuda]
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for name, answer in {
        "is_available": lambda: starts,
        "device_count": lambda: len(cards),
        "current_device": lambda: 0,
        "get_arch_list": lambda: [f"sm_{each}" for each in KERNELS[cuda]],
        "get_device_name": lambda number=0: cards[number][0],
        "get_device_capability": lambda number=0: cards[number][1:],
    }.items():
        monkeypatch.setattr(torch.cuda, name, answer)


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


@pytest.mark.parametrize(
    ("device", "version", "channels_last"),
    [
        ("cpu", "2.11.0", True),
        ("cuda", "2.13.1+cu130", False),
        ("cuda", "2.14.0", True),
        ("mps", "2.14.0", False),
    ],
)
def test_weights_are_channels_last_only_where_gradients_are_right(
    device, version, channels_last, monkeypatch
):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    monkeypatch.setattr(nn.Module, "to", moved := Mock())
    Hardware(torch.device(device), Compute(precision="float32")).frozen(nn.Conv2d(3, 3, 3))
    assert (moved.call_args.kwargs["memory_format"] == torch.channels_last) == channels_last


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
    machine(monkeypatch, "13.0", 580, A100)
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


@pytest.mark.parametrize(
    ("cuda", "driver", "card", "cause", "fix"),
    [
        ("13.0", 535, A100, "driver 580 or newer. The A100 has driver 535", "backend cu126"),
        ("13.0", 570, B200, "driver 580 or newer", "backend cu128"),
        ("13.0", 470, V100, "has driver 470", "needs driver 525 or newer. Update it"),
        ("13.0", 580, V100, "no kernels for the V100 (compute capability 7.0)", "backend cu126"),
        ("12.6", 580, B200, "no kernels for the B200", "backend cu130"),
        ("12.6", 535, K80, "no kernels for the K80", "knows no build"),
        (None, 580, A100, "built without CUDA, so it cannot use the A100", "backend cu130"),
        (None, 580, V100, "built without CUDA", "backend cu126"),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_with_the_cause_and_the_fix(
    monkeypatch, caplog, cuda, driver, card, cause, fix
):
    machine(monkeypatch, cuda, driver, card)
    for refuses, device in [(Hardware.of, "cuda"), (require_gpus, "auto")]:
        with pytest.raises(UserError) as raised:
            refuses(Compute(device=device))
        assert all(words in str(raised.value) for words in (cause, fix, "`device: cpu`"))
    require_gpus(Compute(device="cpu"))
    assert Hardware.of(Compute(device="cpu")).device.type == "cpu" and cause not in caplog.text
    assert Hardware.of(Compute()).device.type == "cpu" and cause in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch must find no card")
@pytest.mark.parametrize("command", ["check", "run"])
def test_the_commands_stop_on_an_old_driver_and_print_the_fix(monkeypatch, command):
    fake_driver(monkeypatch, 535, A100)
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))  # for the cards' locks
    output = riskgen(command, write_yaml(small_study(device="auto")), succeeds=False)
    assert "should work" not in output and "`device: cpu`" in output
    if torch.version.cuda == "13.0":
        assert "The A100 has driver 535" in output and "--torch-backend cu126" in output


def test_the_build_must_suit_every_card_that_a_job_may_get(monkeypatch):
    machine(monkeypatch, "13.0", 580, A100, V100)
    assert Hardware.of(Compute()).device.type == "cuda"
    with pytest.raises(UserError, match=r"(?s)no kernels for the V100.*cu126"):
        require_gpus(Compute())

    machine(monkeypatch, None, 580, A100, V100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(UserError, match="cu130"):
        require_gpus(Compute())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    require_gpus(Compute())


def test_any_other_failure_to_start_is_given_in_torchs_words(monkeypatch):
    machine(monkeypatch, "13.0", 580, A100)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=RuntimeError("Error 802: not ready")))
    with pytest.raises(UserError, match="cannot start CUDA for the A100: Error 802"):
        require_gpus(Compute())


def test_kernels_and_builds_agree_with_torchs_own_tables(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    cards = (37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121)
    for built in cards[1:]:
        for card in cards:
            theirs = torch.cuda._code_compatible_with_device(card, built)
            assert has_kernels([f"sm_{built}"], *divmod(card, 10)) == theirs
    assert has_kernels(["sm_75", "compute_90"], 12, 0) and not has_kernels(["compute_90"], 8, 0)

    for published, cuda in zip(BUILDS, ("13.0", "12.6"), strict=False):
        listed = torch.cuda.PYTORCH_RELEASES_CODE_CC[cuda]
        names = [f"sm_{cc}" for cc in (listed["x86_64"] if isinstance(listed, dict) else listed)]
        served = [card for card in cards if has_kernels(names, *divmod(card, 10))]
        assert served == [
            card for card in cards if published.oldest <= card / 10 <= published.newest
        ]
