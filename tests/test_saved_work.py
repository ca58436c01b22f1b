"""Work that is left out to save time must change no answer."""

import errno
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import CPU, clothes_folder, run_study
from torch import nn

from riskgen.data.view import View
from riskgen.models.cards import Conventions, Naming
from riskgen.models.int8 import Int8Linear, to_int8, weight_levels
from riskgen.models.naming import Namer, NamingJudge
from riskgen.models.probe import Probe
from riskgen.runtime import store
from riskgen.runtime.embeddings import remembered

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def counting(monkeypatch, embedder):
    sizes, compute = [], embedder._compute
    monkeypatch.setattr(
        embedder, "_compute", lambda self, x: sizes.append(len(x)) or compute(self, x)
    )
    return sizes


def save_trunk(seed):
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(**TINY, patch_size=28, image_size=168)
    transformers.Dinov2Model(config).save_pretrained("trunk")
    transformers.BitImageProcessor().save_pretrained("trunk")


def test_a_second_study_embeds_only_new_images_and_other_weights_embed_all(monkeypatch):
    clothes_folder(Path("photos"), per_class=15)
    save_trunk(0)
    sizes = counting(monkeypatch, Probe)

    def judged(name):
        sizes.clear()
        study = {
            "study": name,
            "datasets": {"d": {"path": "photos", "judge": "probe:trunk"}},
            "classifiers": {"c": {"model": "builtin:small-cnn"}},
        }
        folder = next(run_study(study, rules=["embed_real"]).rglob("features.npy")).parent
        return pd.read_parquet(folder / "table.parquet"), np.load(folder / "features.npy")

    table, features = judged("first")
    everything = sum(sizes)
    again = judged("second")
    assert sizes == [2, 2], "only the pair that it is tried on, for the index and for its fitting"
    assert again[0].equals(table) and (again[1] == features).all()

    shutil.rmtree("results/.embeddings")
    assert judged("third")[0].equals(table) and sum(sizes) == everything >= 45
    save_trunk(1)
    assert not np.allclose(judged("fourth")[1], features) and sum(sizes) == everything


@pytest.mark.parametrize("seed", range(5))
def test_remembered_embeddings_are_the_computed_ones_whatever_was_lost(seed, monkeypatch):
    monkeypatch.setattr("riskgen.runtime.embeddings.MOST_UNSAVED", 5)
    rng, folder, asked = random.Random(seed), Path("cache"), []
    images = torch.rand(20, 3, 4, 4, generator=torch.manual_seed(seed))

    def embed(batch):
        asked.append(len(batch))
        return batch.flatten(1)[:, :5] * 2

    def job(rounds):
        with remembered(embed, folder) as cached:
            for rows in rounds:
                assert cached(images[rows]).equal(images[rows].flatten(1)[:, :5] * 2)

    jobs = [[rng.choices(range(20), k=rng.randint(1, 9)) for _ in range(3)] for _ in range(4)]
    for rounds in jobs:
        job(rounds)
    assert sum(asked) == len({row for rounds in jobs for rows in rounds for row in rows})
    page = rng.choice(sorted(folder.iterdir()))
    page.write_bytes(page.read_bytes()[: rng.randrange(page.stat().st_size)])
    job([list(range(20))])


def test_no_damaged_byte_of_the_cache_changes_an_embedding():
    images, asked = torch.rand(2, 3, 1, 1), []

    def job():
        asked.clear()
        with remembered(lambda x: asked.append(len(x)) or x.flatten(1), Path("cache")) as cached:
            assert cached(images).equal(images.flatten(1))
        return sum(asked)

    job()
    (page,) = Path("cache").iterdir()
    whole = page.read_bytes()
    for at in range(len(whole)):
        shutil.rmtree("cache")
        Path("cache").mkdir()
        page.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert job() and not job(), "it is computed again, and only once"


def test_a_full_cache_disk_only_costs_time(monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("riskgen.runtime.embeddings.MOST_UNSAVED", 2)
    monkeypatch.setattr(Path, "write_bytes", full)
    with remembered(lambda x: x.flatten(1), Path("cache")) as cached:
        for images in torch.rand(3, 3, 3, 1, 1):
            assert cached(images).equal(images.flatten(1))
    assert caplog.text.count("No space left") == 1 and not [*Path("cache").iterdir()]


needs_avx2 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")


LARGEST_PRODUCTS = """
import torch
from riskgen.models.int8 import to_int8
blocks = torch.nn.ModuleList([torch.nn.Linear(384, 8, bias=False)])
torch.nn.init.ones_(blocks[0].weight)
to_int8(blocks)
print(blocks[0].levels, round(float(blocks[0](torch.ones(1, 4, 384)).min())))
"""


@needs_avx2
def test_the_largest_integers_do_not_overflow(capsys):
    exec(LARGEST_PRODUCTS)
    levels, product = capsys.readouterr().out.split()
    assert product == "384"
    if torch.cpu.get_capabilities().get("avx512_vnni") and "ONEDNN_MAX_CPU_ISA" not in os.environ:
        assert levels == "126"
    held_back = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    command = [sys.executable, "-c", LARGEST_PRODUCTS]
    assert subprocess.check_output(command, env=held_back, text=True) == "63 384\n"


def test_a_torch_without_onednns_operators_keeps_floats_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(torch.ops, "onednn", object())
    monkeypatch.setattr("riskgen.models.int8.weight_levels", weight_levels.__wrapped__)
    to_int8(blocks := nn.ModuleList([nn.Linear(4, 4)]))
    assert type(blocks[0]) is nn.Linear and "runs in floats" in caplog.text


@needs_avx2
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_integers_match_floats_beside_a_huge_token_and_in_any_batch(dtype):
    torch.manual_seed(0)
    layer, tokens = nn.Linear(256, 64), torch.randn(4, 50, 256)
    tokens[0, 0] *= 1000
    tokens[0, 1] = 0
    expected = layer(tokens).detach()
    quick = Int8Linear(layer.to(dtype).requires_grad_(False), weight_levels())
    found = quick(tokens.to(dtype))
    assert ((found - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.03
    assert quick(tokens[2:].to(dtype)).equal(found[2:])


@pytest.mark.parametrize(("others", "weight"), [(0, 0.0), (3, 0.0), (3, 0.6)])
def test_the_judge_skips_the_namer_only_where_it_would_keep_the_same_labels(
    others, weight, monkeypatch
):
    torch.manual_seed(0)
    tower = TINY | {"intermediate_size": 16}
    config = transformers.SiglipConfig(
        text_config=tower, vision_config=tower | {"image_size": 16, "patch_size": 8}
    )
    transformers.SiglipModel(config).save_pretrained("namer")
    texts, images = 3 * torch.randn(3 + others, 16), torch.rand(200, 3, 4, 4)
    np.save("texts.npy", texts)
    naming = Naming(origin="namer", texts="texts.npy", others=[], labels=[0, 1, 2], weight=weight)
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 4, bias=False)).requires_grad_(False)
    conventions = Conventions(view=View(size=(4, 4)), mean=[0.5] * 3, std=[0.2] * 3)
    fitted, named = network((images - 0.5) / 0.2), Namer(Path("namer"), CPU).embed(images) @ texts.T
    outside = F.pad(named[:, 3:], (0, 1), value=-torch.inf).amax(1) > named[:, :3].amax(1)
    best = (fitted[:, :3] + weight * named[:, :3]).argmax(1)
    expected = best.masked_fill(outside | (fitted.argmax(1) == 3), 3)

    sizes = counting(monkeypatch, Namer)
    assert NamingJudge(network, conventions, naming, CPU)(images).argmax(1).equal(expected)
    assert sum(sizes) == ((fitted.argmax(1) != 3).sum() if others else 0) < len(images)


def test_a_shard_reads_few_pages_of_a_large_journal_even_when_images_have_moved(monkeypatch):
    def keys(start, stop):
        return {f"image{number}": f"key{number}" for number in range(start, stop)}

    for start in range(0, 400, 4):
        records = [{"sample_id": k, "key": key} for k, key in keys(start, start + 4).items()]
        store.ImageStore(Path("set"), start).add(records, [b"picture"] * 4)
    shelves, pages = [], store._pages
    monkeypatch.setattr(store, "_pages", lambda shelf: shelves.append(shelf) or pages(shelf))
    # As it was made; after an image joined the data; with larger shards; a new shard.
    for start, wanted, most in [
        (200, keys(200, 204), 1),
        (200, keys(199, 203), 3),
        (190, keys(190, 200), 6),
        (400, keys(400, 404), 1),
    ]:
        shelves.clear()
        found = store.ImageStore(Path("set"), start).stock(wanted).intact
        assert found.keys() == wanted.keys() & keys(0, 400).keys() and len(shelves) <= most


@pytest.mark.parametrize(("least", "copied"), [(10, False), (10_000, True)])
def test_a_cpu_makes_no_second_copy_of_large_weights(least, copied, monkeypatch):
    monkeypatch.setattr("riskgen.runtime.devices.UNCOPIED_WEIGHTS", least)
    weight = (layer := nn.Conv2d(4, 4, 3)).weight.detach()
    assert (CPU.frozen(layer).weight.data_ptr() != weight.data_ptr()) == copied
