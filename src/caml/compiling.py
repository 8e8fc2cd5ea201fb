"""Compiling with Numba, wherever the package is installed."""

import hashlib
import inspect
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba import njit
from numba.core import event
from numba.core.registry import cpu_target
from numba.extending import is_jitted

# Numba holds this lock while it compiles or loads its cache.
_timer = event.TimingListener()
event.register("numba:compiler_lock", _timer)


def read_clock() -> float:
    """Return `time.perf_counter()`, less the seconds that Numba has spent compiling."""
    return time.perf_counter() - (_timer.duration if _timer.done else 0)


def compile_with_cache(*signatures: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached on disk if there is a writable directory."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(*signatures, cache=True, **options)(function)
        except RuntimeError:  # Numba found no directory for its cache
            return njit(*signatures, **options)(function)

    return compile_function


def is_target_avx512() -> bool:
    """Check Numba's target, not the host: its settings can change it, and it keys the cache."""
    _triple, _cpu, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx512f" in features.split(",")


def check_build_once(function: Any, check: Callable[[], bool]) -> bool:
    """Whether a compiled function passes `check`, which is skipped if the same build has passed.

    The marker file is in Numba's cache, so it is deleted with the compiled code.
    """
    if not (is_jitted(function) and function.stats.cache_path):
        return check()
    source = Path(inspect.getfile(function.py_func)).read_bytes()
    target = function.targetctx.codegen().magic_tuple()
    build = (source, target, numba.config.OPT, numba.__version__, llvmlite.__version__, sys.version)
    digest = hashlib.sha256(repr(build).encode()).hexdigest()[:32]
    marker = Path(function.stats.cache_path, f"{function.__name__}-{digest}.passed")
    if marker.exists():
        return True
    if passed := check():
        with suppress(OSError):  # the next process checks again
            marker.touch()
    return passed
