"""The `riskgen` command."""

import argparse
import itertools
import json
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from riskgen.errors import UserError
from riskgen.runtime.terminal import harmless
from riskgen.study.config import RESULTS
from riskgen.study.json_schema import study_schema
from riskgen.study.load import load_study, read_study_file
from riskgen.workflow.status import Folder, status_of

RUN_USAGE = "riskgen run [STUDY.yaml [CHANGES.yaml ...]] [FILE ...] [snakemake options]"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="riskgen", description="Find the images that a classifier gets wrong."
    )
    parser.add_argument("--version", action="version", version=version("riskgen"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "run",
        usage=RUN_USAGE,
        allow_abbrev=False,
        help="run a study, or with no file the demo",
        description="Results go to results/<study>/. Other options are passed on to Snakemake, "
        "whose own output goes to its log, or with --verbose to the terminal.",
    )
    init = commands.add_parser("init", help="write a study file for your images and model")
    init.add_argument("data", help="a folder of images, or a CSV of files and labels")
    init.add_argument("model", help="such as timm:resnet18 or python:model.py:build")
    init.add_argument("--weights", help="your checkpoint")
    init.add_argument("--size", type=int, help="the side of the images that the model takes")
    init.add_argument("--grey", action="store_true", help="the model takes one channel")
    init.add_argument("-o", "--output", type=Path, default=Path("study.yaml"))
    check = commands.add_parser("check", help="say whether a study will work, and what it costs")
    check.add_argument("study", type=Path)
    check.add_argument("files", nargs="*", help="check only what these tables or figures need")
    status = commands.add_parser("status", help="show the jobs and images done, and the time left")
    status.add_argument("study", nargs="?", type=Path, help="its file or results folder; or all")
    clean = commands.add_parser("clean", help="show, then remove, what no current result uses")
    clean.add_argument("study", nargs="?", type=Path, help="its file or results folder; or all")
    clean.add_argument("-y", "--yes", action="store_true", help="do not ask")
    commands.add_parser("schema", help="print the JSON schema of study files, for your editor")
    profile = commands.add_parser("profile", help="copy a Snakemake profile to profiles/, to edit")
    profile.add_argument("name", choices=["local", "slurm"])

    arguments, others = parser.parse_known_args()
    if others and arguments.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if arguments.command == "run":
            run(others)
        elif arguments.command == "init":
            from riskgen.scaffold import write_study

            classifier = {key: getattr(arguments, key) for key in ("model", "weights", "size")}
            if arguments.grey:
                classifier |= {"mean": [0], "std": [1]}
            write_study(arguments.data, classifier, arguments.output)
        elif arguments.command == "status":
            states = [status_of(Folder(each)) for each in _results(arguments.study)]
            print(harmless("\n\n".join(states)))
        elif arguments.command == "clean":
            from riskgen.workflow import cleaning

            for each in _results(arguments.study):
                cleaning.clean(Folder(each), arguments.yes)
        elif arguments.command == "schema":
            print(json.dumps(study_schema(), indent=1))
        elif arguments.command == "profile":
            copy_profile(Path("profiles", arguments.name))
        else:
            from riskgen.checkup import check_study

            check_study(load_study(read_study_file(arguments.study)), arguments.files)
    except (UserError, OSError) as error:
        sys.exit(f"riskgen: {harmless(str(error))}")


def run(options: list[str]) -> None:
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        str(_checkout() / "workflow/Snakefile"),
    ]
    command += ["--workflow-profile", str(_checkout() / "profiles/default"), "--logger", "riskgen"]
    studies = list(itertools.takewhile(_is_study, options))
    options = _targets_first(options[len(studies) :])
    for study in studies:
        read_study_file(Path(study))
    if studies and {"--configfile", "--configfiles"} & set(options):
        raise UserError(f"--configfile would replace {studies[0]}. Name both files first instead.")
    command += ["--configfile", *studies] if studies else []
    command += [] if _has_cores(options) else ["--cores", "all"]
    # Last, as it takes no value: a target after it is not mistaken for a second study file.
    os.execv(sys.executable, [*command, "--rerun-incomplete", *options])


def _targets_first(options: list[str]) -> list[str]:
    """Snakemake would take a file after `--config` for one more setting."""
    targets, others, in_config = [], [], False
    for word in options:
        if word.startswith("-"):
            in_config = word in ("--config", "-C")
        elif in_config and "=" not in word:
            if not Path(word).is_relative_to(RESULTS):
                raise UserError(
                    f"After --config, write KEY=VALUE or a file in {RESULTS}/, not '{word}'."
                )
            targets.append(word)
            continue
        others.append(word)
    return [*targets, *others]


def _is_study(argument: str) -> bool:
    path = Path(argument)
    if argument.startswith("-") or path.is_relative_to(RESULTS):
        return False
    return path.suffix.lower() in (".yaml", ".yml", ".json") or path.is_file()


def _has_cores(options: list[str]) -> bool:
    return any(each.startswith(("-c", "-j", "--cores", "--jobs", "--profile")) for each in options)


def _results(study: Path | None) -> list[Path]:
    if study is None:
        found = [each for each in sorted(RESULTS.glob("*")) if Folder(each).agenda.exists()]
        if not found:
            raise UserError(f"No study has been run in {Path.cwd()}.")
        return found
    if study.is_file():
        return [RESULTS / load_study(read_study_file(study)).study]
    return [study if study.is_dir() else RESULTS / study]


def copy_profile(folder: Path) -> None:
    if folder.exists():
        raise UserError(f"{folder} exists.")
    shutil.copytree(_checkout() / folder, folder)
    print(f"Edit {folder}/config.yaml, then: riskgen run STUDY.yaml --profile {folder}")


def _checkout() -> Path:
    """A wheel carries the workflow inside the package; a checkout has it beside src/."""
    package = Path(__file__).parent
    return package / "checkout" if (package / "checkout").exists() else package.parents[1]
