import csv
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import FASHION, ROOT, riskgen, run_study, small_study, write_yaml

from riskgen.steps.report.latex import SPELLINGS, as_latex, latex_text
from riskgen.steps.report.tables import Entry, Table
from riskgen.steps.report.writers import as_csv, as_markdown
from riskgen.study.load import read_study_file

HOSTILE = r"=cmd|'x'!A1 50% & $a_b^c$ #1 {\input{x}} ~ <b> é 猫 λ ± ∞"
TABLE = Table(
    title=HOSTILE,
    stub=["Method"],
    rows=[(HOSTILE,), ("[b]",), ("*c",)],
    columns=[("A", HOSTILE), ("A", "y"), ("B",)],
    entries=[
        [Entry(text="-1.5"), Entry(text="+0.2", detail="-1 to +2: within noise"), Entry(text="-")]
    ]
    * 3,
)


def test_users_words_stay_words():
    row = list(csv.reader(as_csv(TABLE).splitlines()))[1]
    assert row == [f"'{HOSTILE}", "-1.5", "+0.2 (-1 to +2: within noise)", "-"]
    line = as_markdown(TABLE).splitlines()[4]
    assert line.replace(r"\|", "").count("|") == 5 and "<b>" not in line


def test_latex_spells_what_it_can_and_numbers_the_rest():
    assert latex_text("a_b 5% \\x e\u0301 ß Ж") == r"a\_b 5\% {\textbackslash}x \'e {\ss} (U+0416)"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles():
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    wide = TABLE.model_copy(
        update={
            "name": "a_b #1",
            "title": "".join(map(chr, SPELLINGS)),
            "stub": list("abcd"),
            "notes": [HOSTILE, "".join(map(chr, [*range(0x500), *range(0x2000, 0x2400)]))],
        }
    )
    assert "(U+" not in as_latex(wide).splitlines()[3] and r"\begin{table*}" in as_latex(wide)
    Path("page.tex").write_text(f"{preamble}\n{as_latex(TABLE)}{as_latex(wide)}\\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "page.tex"],
        capture_output=True,
        encoding="latin-1",
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout
    assert r"\newlabel{tab:a_b-1}{{2}" in Path("page.aux").read_text()


def test_a_published_value_never_fills_a_cell_that_was_not_run():
    config = read_study_file(ROOT / "config/paper/taigen.yaml") | {
        "miniature": True,
        "only": ["timing"],
    }
    config["skip"] = ["aca"]
    config["tables"]["taigen-table7"]["rows"][0]["label"] = "Renamed"
    tables = run_study(config) / "tables"

    def rows(name):
        return list(csv.reader((tables / f"{name}.csv").read_text("utf-8").splitlines()))

    measured, beside = rows("taigen-table6"), rows("taigen-table6-vs-paper")
    assert "miniature" in measured[0][0] and measured[1][:2] == ["ACA", "not run"]
    assert [row[1:3] for row in beside[1:4]] == [
        ["measured", "not run"],
        ["the paper's", "125.33"],
        ["difference", "-"],
    ]
    assert float(beside[6][2]) == pytest.approx(float(measured[2][1]) - 12, abs=0.06)
    assert {cell for row in rows("taigen-table7")[1:] for cell in row[1:]} == {"not run"}
    notes = [each.read_text("utf-8") for each in sorted(tables.glob("*-vs-paper.md"))]
    assert "no heading here: Clean (reconstructed)." in notes.pop(6)
    assert not any("no heading here" in each for each in notes)


def test_figures_of_every_kind_are_drawn():
    taigen = {"recipe": "paper", "t": 4, "window": [3, 2], "iterations": 1}
    kinds = ("samples", "histograms", "gradcam", "angles", "mixing-step")
    rows = [{"label": "$x$"}]
    study = {
        "study": "s",
        "datasets": {"d": FASHION | {"limit": {"train": 300, "val": 20, "test": 40}}},
        "classifiers": {"cnn": {"model": "builtin:small-cnn", "train": {"steps": 40}}},
        "diffusion": {"ddpm": "builtin:fashion-ddpm"},
        "experiments": {"e": {"targets": "cnn", "images": 2, "methods": {"taigen": taigen}}},
        "tables": {
            "t": {"title": "t", "measure": "error", "rows": rows, "columns": rows, "chart": "bars"}
        },
        "figures": {kind: {"title": kind, "kind": kind, "rows": rows} for kind in kinds},
    }
    root = run_study(study, skip=())
    assert {file.stem for file in root.glob("figures/*.png")} == {
        *kinds,
        "bars",
        "success-vs-distortion",
    }
    assert (root / "report.html").read_text("utf-8").count('class="figure"') == 7


def test_a_papers_table_gives_its_distances_sample_sizes_and_their_true_name():
    config = read_study_file(ROOT / "config/paper/taigen.yaml")
    root = run_study(config | {"miniature": True, "only": ["windows"]})
    text = (root / "tables/taigen-table3.md").read_text("utf-8")
    assert "n = 16 and 16; real against real" in text and "FID" not in text


def test_one_table_is_asked_for_by_its_file():
    config = small_study(study="s")
    config["datasets"]["absent"] = {"path": "nowhere"}
    config["classifiers"] = {
        name: spec | {"dataset": next(iter(config["datasets"]))}
        for name, spec in config["classifiers"].items()
    } | {"far": {"model": "builtin:small-cnn", "dataset": "absent"}}
    study, table = write_yaml(config), "results/s/tables/attack-results.tex"
    assert "nowhere" in riskgen("check", study, succeeds=False)
    assert "Method riskydiff" not in riskgen("check", study, table)
    for near_miss in ("attack-results", "results/s/figures/attack-results.tex"):
        assert "results/s/tables/attack-results." in riskgen(
            "run", study, near_miss, succeeds=False
        )
    typo = riskgen("run", study, table.replace("ults.", "ult."), succeeds=False)
    assert "Did you mean 'attack-results'?" in typo and "nowhere" not in typo
    second = write_yaml({"study": "t"}, "more.yaml")
    assert "results/t/" in riskgen("run", study, second, table.replace("/s/", "/t/"), "--dry-run")
