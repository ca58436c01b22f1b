"""Sets how torch's threads wait for each other."""

import os

# By default each one spins for milliseconds, and so on a busy machine keeps the core from the very
# thread that it waits for. The first is for GNU's OpenMP, the second for LLVM's and Intel's.
SHORT_WAITS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}


def wait_politely() -> None:
    """Shorten the waits in this process and its children. Call it before importing torch."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.update(SHORT_WAITS | dict(os.environ))
