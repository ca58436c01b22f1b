"""The warm server, which starts jobs as copies of one process that has done their slow imports."""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from threadpoolctl import threadpool_limits

from riskgen.planning.plan import Plan
from riskgen.planning.resources import ON_GPU
from riskgen.steps import jobs
from riskgen.steps.graph import Graph
from riskgen.workflow.client import SERVER, TAKEN, Request
from riskgen.workflow.script import end_after, hide_unused_cards, plan_of, run_request
from riskgen.workflow.staleness import code_hashes

# With fewer jobs than this, each is as quick by itself.
LEAST_JOBS = 3
# glibc would hand each step's tensors back to the kernel, and fault them in again in the next.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
ENTRY = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from riskgen.workflow.warm import serve; serve()"
)


def starts_cold(job: jobs.Job) -> bool:
    """Tell whether a job starts without the warm server.

    Downloads need the hub, and indexing comes first, so it does not wait for the imports.
    """
    return isinstance(job, jobs.Download | jobs.Index)


def start_server(graph: Graph, pending: Collection[Path], snapshot: Path) -> None:
    """Start the warm server for the rest of this process, on Linux.

    macOS cannot fork after such imports.
    """
    if sys.platform != "linux" or len(pending) < LEAST_JOBS:
        return
    address = f"riskgen-{uuid.uuid4().hex}"
    # With one thread, no pool of them exists to be lost in a fork. Each job then sets its own.
    settings = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    modules = dict.fromkeys(_imports(graph, pending))
    with socket.socket(socket.AF_UNIX) as listener:
        # An abstract address has no file, whose path a long TMPDIR would make too long.
        listener.bind(f"\0{address}")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", ENTRY, str(listener.fileno()), snapshot, *modules],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=KEEP_FREED_MEMORY | dict(os.environ) | settings,
        )
    atexit.register(server.kill)
    os.environ[SERVER] = address


def serve() -> None:
    """Fork a job for each client, until the run ends and so closes the standard input."""
    descriptor, snapshot, *modules = sys.argv[1:]
    listener, plan = socket.socket(fileno=int(descriptor)), plan_of(Path(snapshot))
    hide_unused_cards(plan.study)
    code_hashes()  # once for all jobs, and of the code that is about to be imported
    for name in modules:
        with suppress(Exception):  # the job that needs it meets the fault again, and reports it
            importlib.import_module(name)
    if (torch := sys.modules.get("torch")) and torch.accelerator.is_available():
        # Importing diffusers has asked for the card, after which torch refuses it to any fork.
        # The clients find the server gone, and run their jobs themselves.
        return
    # Otherwise each job's collector would visit the imports' objects, and so copy them.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if _user_of(client) == os.getuid() and not os.fork():
                listener.close()
                _work_for(client, plan)


def _user_of(client: socket.socket) -> int:
    """Return the client's user id.

    An abstract address has no permissions, so any user of the machine can connect to it.
    """
    layout = struct.Struct("iII")
    return layout.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))[1]


def _work_for(client: socket.socket, plan: Plan) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if line := client.makefile("rb").readline():
            words, environment = json.loads(line)
            request = Request(*words)
            environment.pop("CUDA_VISIBLE_DEVICES", None)  # which the server has settled
            os.environ.update(environment)
            tempfile.tempdir = None
            client.sendall(TAKEN)
            end_after(lambda: client.recv(1))
            _use_threads(request.threads)
            status = run_request(plan, request)
            sys.stdout.flush()
            sys.stderr.flush()
            client.sendall(bytes([status]))
    except ConnectionError:  # the client was killed
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _use_threads(threads: int) -> None:
    if threads > 1:
        threadpool_limits(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)


def _imports(graph: Graph, pending: Collection[Path]) -> Iterator[str]:
    for output in pending:
        job = graph.nodes[output].job
        yield f"riskgen.steps.{job.function.partition(':')[0]}"
        yield from job.imports
        if graph.nodes[output].rule in ON_GPU | {"open_backbone"}:
            for each in (output, *graph.inputs(output)):
                yield from graph.nodes[each].job.model_imports
