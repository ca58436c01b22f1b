"""Files in the format from before torch 1.6, against what torch reads when it trusts them."""

import os
from pathlib import Path

import pytest
import torch
from torch import nn

from riskgen.errors import UserError
from riskgen.models.checkpoints import Checkpoint, read_checkpoint

FILE = Path("old.pth")


def save_old(content):
    torch.save(content, FILE, _use_new_zipfile_serialization=False)


def test_every_kind_of_tensor_comes_back():
    torch.manual_seed(0)
    whole = torch.randn(6, 5)
    kinds = [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
    tensors = {str(kind): (9 * whole.abs()).to(kind) for kind in kinds}
    tensors |= {"view": whole[2:].T, "shared": whole, "weight": nn.Parameter(whole[0].clone())}
    tensors |= {"empty": torch.zeros(0, 3), "scalar": torch.tensor(3)}
    save_old({"state_dict": tensors, "epoch": 7, "note": "größe"})
    found = read_checkpoint(FILE)
    torch.testing.assert_close(found["state_dict"], tensors, rtol=0, atol=0)
    assert (found["epoch"], found["note"]) == (7, "größe")


def test_the_modules_versions_are_kept():
    save_old(nn.Sequential(nn.BatchNorm2d(2)).state_dict())
    assert Checkpoint.read(FILE).versions["0."] == 2


def test_a_published_checkpoint_is_what_torch_reads(shared_data):
    file = shared_data / "cifar10-resnets/resnet20-12fca82f.th"
    theirs = torch.load(file, "cpu", weights_only=False)
    torch.testing.assert_close(read_checkpoint(file), theirs, rtol=0, atol=0)


def test_code_in_it_is_named_and_not_run():
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    save_old({"weight": torch.ones(2), "more": Marker()})
    with pytest.raises(UserError, match=r"without running code.*mkdir"):
        read_checkpoint(FILE)
    assert not Path("ran").exists()


def test_a_file_that_was_cut_off_anywhere_is_refused():
    save_old({"weight": torch.ones(40)})
    whole = FILE.read_bytes()
    for length in range(len(whole)):
        FILE.write_bytes(whole[:length])
        with pytest.raises(UserError):
            read_checkpoint(FILE)
