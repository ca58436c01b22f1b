"""A job's command. It hands the job to the run's warm server, or else runs the job itself.

It imports only the standard library, so that a job starts in moments.
"""

import argparse
import json
import os
import signal
import socket
import sys
import time
from typing import NamedTuple, NoReturn

# The variable that holds the address of the warm server, while a run has one.
SERVER = "RISKGEN_WARM_SERVER"
TAKEN = b"+"


class Request(NamedTuple):
    """A request holds one job's command line, and when it was given."""

    study: str
    output: str
    threads: int
    gpu: bool
    cold: bool
    started: float
    function: str


def main(function: str) -> NoReturn:
    """Run the job that the command line names, which must be one that `function` does."""
    if not sys.flags.safe_path:
        del sys.path[0]  # or a user's `import metrics` would find the script of that name
    # A job can be killed at any moment without harm, so Ctrl-C needs no traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = argparse.ArgumentParser(description="Run one job, whose inputs must exist already.")
    parser.add_argument("study", help="the study's file, or a run's snapshot of it")
    parser.add_argument("output", help="the job's output, such as results/demo/summary.json")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpu", action="store_true", help="take a free card, and fail without one")
    parser.add_argument("--cold", action="store_true", help="do not ask the run's warm server")
    request = Request(**vars(parser.parse_args()), started=time.time(), function=function)
    if (status := _served(request)) is None:
        from riskgen.workflow.script import run_alone

        status = run_alone(request)
    sys.exit(status)


def _served(request: Request) -> int | None:
    """Return the job's exit status, or None if no server took it."""
    # CUDA cannot be used in a forked process.
    if request.gpu or request.cold or not (address := os.environ.get(SERVER)):
        return None
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(f"\0{address}")
            server.sendall(json.dumps([request, dict(os.environ)]).encode() + b"\n")
            if server.recv(1) != TAKEN:
                return None
        except OSError:
            return None
        # A job that was killed sends nothing.
        return status[0] if (status := server.recv(1)) else 1
