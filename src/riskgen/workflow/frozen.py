"""Imported last in the process that jobs are copied from.

The collector then leaves the imports' objects alone, where each job would visit and so copy them.
"""

import gc

gc.freeze()
