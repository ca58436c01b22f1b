"""Compiles a backbone's large networks part of the way into a job that is long enough to gain."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from riskgen.errors import UserError
from riskgen.models.backbone import Backbone

log = logging.getLogger(__name__)

# A job with more seconds than this still to go is compiled. It is a guess: that compiling takes
# three minutes, and saves a fifth of the time from then on.
WORTH_COMPILING = {"cuda": 900.0}
# The first batch also loads kernels, so it alone would make the job seem longer than it is.
TIMED_BATCHES = 2


@contextmanager
def compiled(backbone: Backbone) -> Iterator[None]:
    """Use compiled forms of the backbone's large networks within this block.

    torch compiles each network at its first call, and keeps the result for later blocks.
    """
    with ExitStack() as undo:
        for owner, name in backbone.compilable():
            network = getattr(owner, name)
            undo.callback(setattr, owner, name, network)
            setattr(owner, name, torch.compile(network))
        yield


class CompiledIfLong[Result]:
    """This runs `work` on each batch of a job of so many `images`. It outlives a failed compile."""

    def __init__(
        self,
        work: Callable[[Sequence[int]], Result],
        images: int,
        backbone: Backbone,
        device: torch.device,
    ) -> None:
        self._work, self._left, self._backbone = work, images, backbone
        self._worth = WORTH_COMPILING.get(device.type) if backbone.compilable() else None
        self._seconds_an_image: list[float] = []
        self._compiled_size: int | None = None

    def __call__(self, batch: Sequence[int]) -> Result:
        # A shorter batch, such as the last, would be compiled anew.
        if len(batch) == self._compiled_size:
            try:
                with compiled(self._backbone):
                    return self._work(batch)
            except UserError:
                raise
            except Exception as error:  # torch's own, Triton's, the C compiler's, or no memory
                reason = str(error).partition("\n")[0]
                log.warning("Going on without compiling, which failed: %s", reason)
                self._compiled_size = None

        started = time.perf_counter()
        result = self._work(batch)
        self._seconds_an_image.append((time.perf_counter() - started) / len(batch))
        self._left -= len(batch)
        if len(self._seconds_an_image) == TIMED_BATCHES:
            to_go = min(self._seconds_an_image) * self._left
            if to_go > (self._worth or math.inf):
                log.info("Compiling the backbone, as about %.0f s of work are left", to_go)
                self._compiled_size = len(batch)
        return result
