"""The `riskgen` command."""

import argparse
import itertools
import json
import os
import shutil
import signal
import sys
import traceback
from argparse import Namespace as Arguments
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from riskgen.errors import UserError
from riskgen.runtime.terminal import harmless
from riskgen.runtime.threads import wait_politely
from riskgen.study.config import RESULTS
from riskgen.study.json_schema import study_schema
from riskgen.study.load import load_study, read_study_file
from riskgen.workflow.checkout import CHECKOUT
from riskgen.workflow.status import Folder, status_of

# `riskgen test` keeps 1 and 3 for weights that are worse.
TEST_FAILED = 2
RUN_USAGE = "riskgen run [STUDY.yaml [CHANGES.yaml ...]] [FILE ...] [snakemake options]"


def main() -> None:
    parser = _parser()
    arguments, others = parser.parse_known_args()
    if others and arguments.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    wait_politely()
    try:
        if arguments.command == "run":
            run(others)
        else:
            arguments.action(arguments)
    except (UserError, OSError) as error:
        print(f"riskgen: {harmless(str(error))}", file=sys.stderr)
        sys.exit(TEST_FAILED if arguments.command == "test" else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskgen", description="Find the images that a classifier gets wrong."
    )
    parser.add_argument("--version", action="version", version=version("riskgen"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(action: Callable[[Arguments], None], purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(action.__name__.lstrip("_"), help=purpose)
        added.set_defaults(action=action)
        return added

    init = command(_init, "write a study file for your images and model")
    init.add_argument("data", help="a folder of images, or a table of files and labels")
    init.add_argument("model", help="such as timm:resnet18 or python:model.py:build")
    init.add_argument("--weights", help="your checkpoint")
    init.add_argument("--size", type=int, help="the side of the images that the model takes")
    init.add_argument("--grey", action="store_true", help="the model takes one channel")
    init.add_argument("--unlabelled", metavar="FOLDER", help="more images, without labels")
    init.add_argument("--new-head", action="store_true", help="fit the model to other classes")
    init.add_argument("-o", "--output", type=Path, default=Path("study.yaml"))
    check = command(_check, "say whether a study will work, and what it costs")
    check.add_argument("study", type=Path)
    check.add_argument("files", nargs="*", help="check only what these tables or figures need")
    check.add_argument("-c", "--cores", type=_positive, help="as for run; by default all")
    check.add_argument("--all-files", action="store_true", help="read even a large dataset whole")
    commands.add_parser(
        "run",
        usage=RUN_USAGE,
        allow_abbrev=False,
        help="run a study, or with no file the demo",
        description="Results go to results/<study>/. Other options are passed on to Snakemake, "
        "whose own output goes to its log, or with --verbose to the terminal.",
    )
    status = command(_status, "show the jobs and images done")
    status.add_argument("study", nargs="?", type=Path, help="its file or results folder; or all")
    test = command(_test, "compare new weights with a finished study's; exit with 1 or 3 if worse")
    test.add_argument("results", type=Path, help="the study's file or results folder")
    test.add_argument("--weights", type=Path, required=True, metavar="FILE")
    test.add_argument("--classifier", metavar="NAME", help="which one they replace, of several")
    clean = command(_clean, "show, then remove, what no current result uses")
    clean.add_argument("study", nargs="?", type=Path, help="its file or results folder; or all")
    clean.add_argument("-y", "--yes", action="store_true", help="do not ask")
    command(_schema, "print the JSON schema of study files, for your editor")
    profile = command(_profile, "copy a Snakemake profile to profiles/, to edit")
    profile.add_argument("name", choices=["local", "slurm"])
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


# Most commands import their code when called, so that none waits for another's libraries.
def _init(arguments: Arguments) -> None:
    from riskgen.scaffold.command import NEW_HEAD, write_study

    def given(*keys: str) -> dict[str, object]:
        return {key: value for key in keys if (value := getattr(arguments, key)) is not None}

    classifier = given("model", "weights", "size")
    classifier |= {"mean": [0], "std": [1]} if arguments.grey else {}
    classifier |= NEW_HEAD if arguments.new_head else {}
    write_study({"path": arguments.data} | given("unlabelled"), classifier, arguments.output)


def _check(arguments: Arguments) -> None:
    study = load_study(read_study_file(arguments.study))
    from riskgen.checkup.command import check_study

    check_study(study, arguments.files, arguments.cores, arguments.all_files)


def _status(arguments: Arguments) -> None:
    print(harmless("\n\n".join(status_of(Folder(each)) for each in _results(arguments.study))))


def _test(arguments: Arguments) -> None:
    try:
        (results,) = _results(arguments.results)
        from riskgen.regression import test_weights

        outcome = test_weights(results, arguments.weights, arguments.classifier)
    except (UserError, OSError):
        raise
    except Exception:  # Python's own status for it would read as a regression
        traceback.print_exc()
        sys.exit(TEST_FAILED)
    sys.exit(int(outcome))


def _clean(arguments: Arguments) -> None:
    from riskgen.workflow import cleaning

    for each in _results(arguments.study):
        cleaning.clean(Folder(each), arguments.yes)


def _schema(_: Arguments) -> None:
    print(json.dumps(study_schema(), indent=1))


def _profile(arguments: Arguments) -> None:
    if (folder := Path("profiles", arguments.name)).exists():
        raise UserError(f"{folder} exists.")
    shutil.copytree(CHECKOUT / folder, folder)
    print(f"Edit {folder}/config.yaml, then: riskgen run STUDY.yaml --profile {folder}")


def run(options: list[str]) -> None:
    # Snakemake takes any unique beginning of an option's name.
    if any(each.startswith("--slurm-array-j") for each in options):
        raise UserError(
            "Leave out --slurm-array-jobs. Version 2.8.0 of the SLURM plugin mixes up the states "
            "of an array's tasks. For fewer jobs, raise `images_per_shard` or "
            "`categories_per_shard`."
        )
    command = ["snakemake", "--snakefile", str(CHECKOUT / "workflow/Snakefile")]
    command += ["--workflow-profile", str(CHECKOUT / "profiles/default"), "--logger", "riskgen"]
    studies = list(itertools.takewhile(_is_study, options))
    options = _targets_first(options[len(studies) :])
    for study in studies:
        read_study_file(Path(study))
    if studies and {"--configfile", "--configfiles"} & set(options):
        raise UserError(f"--configfile would replace {studies[0]}. Name both files first instead.")
    command += ["--configfile", *studies] if studies else []
    command += [] if _has_cores(options) else ["--cores", "all"]
    # Last, as it takes no value: a target after it is not mistaken for a second study file.
    sys.argv = [*command, "--rerun-incomplete", *options]
    # A cluster's jobs run `python -m snakemake`, which would import a user's random.py.
    os.environ["PYTHONSAFEPATH"] = "1"
    # Until the first job starts there is nothing to wind up, and Snakemake would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from snakemake.cli import main as snakemake

    snakemake()


def _targets_first(options: list[str]) -> list[str]:
    """Move the targets before the options.

    Snakemake would take a file after `--config` for one more setting.
    """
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
