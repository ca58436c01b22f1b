"""What `riskgen run` prints."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from helpers import FASHION, RISKGEN, riskgen, write_yaml

from riskgen.planning.plan import make_plan
from riskgen.study.load import load_study
from riskgen.workflow.display import Lines
from riskgen.workflow.hooks import agenda_of
from riskgen.workflow.status import Folder, Overview, Tally, status_of

DATA = FASHION | {"limit": {"train": 640, "val": 20, "test": 200}}
ONLY_DATA = {"study": "s", "datasets": {"d": DATA}, "classifiers": {"c": "builtin:small-cnn"}}
INDEX = "results/s/work/data/d"


def test_a_piped_run_is_brief_and_ends_with_the_findings():
    output = riskgen("run", write_yaml(ONLY_DATA | {"classifiers": {}}), "--cores", "2")
    assert len(output.splitlines()) < 20 and "\x1b" not in output and "jobid" not in output
    assert output.splitlines()[-1].startswith("riskgen: Open results/s/report.html")
    (log,) = Path(".snakemake/log").iterdir()
    assert "Finished jobid" in log.read_text()

    Path("results/s/work/findings.txt").write_text("Class \x1b]0;x\x07猫\x9b is weak.\nSo is b.\n")
    again = riskgen("run", "study.yaml")
    assert "Nothing to be done" in again
    assert "Class \\x1b]0;x\\x07猫\\x9b is weak.\nSo is b.\n\nriskgen: Open" in again


def test_snakemake_is_heard_when_asked_for_and_when_it_fails():
    file = write_yaml(ONLY_DATA)
    assert "rule index_data:" in riskgen("run", file, INDEX, "-n")
    assert "Finished jobid" in riskgen("run", file, INDEX, "--verbose")
    assert "no_such_rule" in riskgen("run", file, "no_such_rule", succeeds=False)


def test_a_terminal_gets_a_bar_for_each_stage():
    ours, theirs = pty.openpty()
    command = [RISKGEN, "run", write_yaml(ONLY_DATA), INDEX]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    run = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # which is how Linux says that the other side has closed
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert run.wait() == 0
    assert re.search(r"Reading the data.*0 of 1 jobs.*1 of 1 jobs", shown.decode(), re.DOTALL)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is given back"


def test_plain_lines_thin_out(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    lines, overview = Lines(), Overview({"Scoring": Tally(4, 9, 1)}, {"pgd": Tally(7, 2000)})
    for clock[0] in range(3600):
        lines.show(overview)
    printed = capsys.readouterr().err.splitlines()
    assert printed[0] == "riskgen: after 15 s, 4 of 9 jobs and 7 of 2,000 images done; now scoring"
    assert 10 < len(printed) <= 20


def test_status_shows_the_jobs_of_each_phase_during_a_run():
    graph = make_plan(load_study(ONLY_DATA)).graph
    agenda = agenda_of(graph, {*graph.of_rule("index_data", "train_classifier", "predict")}, None)
    with (folder := Folder(graph.root)).lock():
        folder.agenda.write_text(agenda.model_dump_json())
        Path(INDEX).mkdir(parents=True)
        os.utime(INDEX, (agenda.started + 1,) * 2)
        status = status_of(folder)
    assert re.search(r"2 of 3 jobs to go\n +1 of 1 +jobs: Reading.*\n +0 of 2 +jobs: Prep", status)
