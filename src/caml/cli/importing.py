"""Importing torch and Lightning faster, in a process that a CAML command started."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Exclude the objects that imports create from garbage collection, now and later.

    Each of its full passes would visit half a million permanent objects, and a sweep's worker
    makes such a pass every few jobs.
    """
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # Extension modules report the objects that are still frozen at shutdown as leaks.
        atexit.register(gc.unfreeze)
        gc.enable()
