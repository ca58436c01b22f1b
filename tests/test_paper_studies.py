import csv
import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT, make_files, riskgen

from riskgen.data.synsets import imagenet_lemmas
from riskgen.planning.plan import make_plan
from riskgen.steps.origins import BUILTIN
from riskgen.study.exhibits import leaves
from riskgen.study.load import load_study, read_study_file

PAPERS = {name: ROOT / f"config/paper/{name}.yaml" for name in ("riskydiff", "taigen")}


@pytest.fixture
def stand_ins():
    nico = ("autumn", "dim", "grass", "outdoor", "rock", "water")
    pacs = ("art_painting", "cartoon", "photo", "sketch")
    make_files("data/imagenet/val", [f"{synset}/1.JPEG" for synset in imagenet_lemmas()])
    make_files("data/PACS", [f"{domain}/class{n}/1.jpg" for domain in pacs for n in range(7)])
    make_files(
        "data/NICO++/NICO_DG", [f"{domain}/class {n}/1.jpg" for domain in nico for n in range(60)]
    )
    make_files("data/CelebAMask-HQ/CelebA-HQ-img", ["0.jpg"])
    Path("data/CelebAMask-HQ/CelebAMask-HQ-attribute-anno.txt").write_text(
        "1\nEyeglasses Male Smiling\n0.jpg  1 1 1\n"
    )
    robust = ("Salman2020Do_R50", "Salman2020Do_50_2", "Engstrom2019Robustness", "Mo2022When_ViT-B")
    make_files("data/robustbench", [f"{name}.pt" for name in robust])


def planned_counts(name):
    """How many images each result is scored on, as its shards plan them."""
    graph = make_plan(load_study(read_study_file(PAPERS[name]))).graph
    counts = {}
    for result in graph.nodes[graph.output("collect_samples")].job.results:
        shards = graph.nodes[result.scores].job.manifests
        counts[result.experiment, result.method, result.target] = sum(
            graph.nodes[s].job.planned for s in shards
        )
    return graph, counts


def test_riskydiff_plans_the_papers_counts(stand_ins):
    graph, counts = planned_counts("riskydiff")
    for experiment, images in {
        "imagenet": 20_000,
        "cifar100": 12_000,
        "nico": 7_200,
        "pacs": 840,
    }.items():
        assert Counter(n for key, n in counts.items() if key[0] == experiment) == {images: 16}
    output = riskgen("run", PAPERS["riskydiff"], "--dry-run", "--quiet", "rules")
    assert re.search(rf"^generate +{len(graph.of_rule('generate'))}$", output, re.MULTILINE)
    assert re.search(r"^retrain +228$", output, re.MULTILINE)


def test_taigen_plans_the_papers_counts(stand_ins):
    graph, counts = planned_counts("taigen")
    assert all(n == (1000 if key[0] == "timing" else 512) for key, n in counts.items())
    output = riskgen("run", PAPERS["taigen"], "--dry-run", "--quiet", "rules")
    assert re.search(rf"^attack +{len(graph.of_rule('attack'))}$", output, re.MULTILINE)


def test_one_table_is_a_target_and_needs_only_its_own_data():
    output = riskgen(
        "run", PAPERS["taigen"], "results/taigen/tables/taigen-table7.tex", "-n", "--quiet", "rules"
    )
    assert re.search(r"^attack +6$", output, re.MULTILINE)
    assert "data/imagenet does not exist" in riskgen("run", PAPERS["taigen"], "-n", succeeds=False)


@pytest.mark.parametrize("name", PAPERS)
def test_every_published_value_has_its_cell_and_the_twin_has_every_table(name):
    config = read_study_file(PAPERS[name])
    study, files = load_study(config), list(BUILTIN.glob(f"published/{name}-*.csv"))
    assert len(files) == {"riskydiff": 10, "taigen": 8}[name]
    for file in files:
        header, *rows = csv.reader(file.read_text("utf-8").splitlines())
        table = study.tables[file.stem]
        assert [row[0] for row in rows] == [" / ".join(labels) for labels, _ in leaves(table.rows)]
        assert set(header[1:]) <= {" / ".join(labels) for labels, _ in leaves(table.columns)}
    twin = make_plan(load_study(config | {"miniature": True}))
    twin.graph.check(twin.targets)
    assert not twin.graph.of_rule("download")
    tables = {node.name: node.job for node in twin.graph.of_rule("table").values()}
    assert all(cell.files for file in files for row in tables[file.stem].cells for cell in row)
