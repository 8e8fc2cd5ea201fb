"""Running a compiled kernel on torch's own threads."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import torch

from caml.compiling import compile_with_cache


def get_thread_count() -> int:
    """Return torch's thread count, up to the size of Numba's pool."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


@cache
def is_thread_pool_shared() -> bool:
    """Any pool but OpenMP's would compete with torch's, whose idle threads keep spinning."""
    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts the pool, which changes OpenMP's count
    torch.set_num_threads(threads)
    return bool(numba.threading_layer() == "omp")


def compile_parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile f(threads, arguments), a `prange` over the threads, to be called as f(*arguments).

    On one thread it does not use OpenMP, which a forked process cannot use.
    """
    duplicate = FunctionType(function.__code__, function.__globals__)
    duplicate.__qualname__ += "_in_parallel"  # Numba names its cache by this
    serial = compile_with_cache(nogil=True)(function)
    parallel = compile_with_cache(nogil=True, parallel=True)(duplicate)

    def run_kernel(*arguments: Any) -> None:
        threads = get_thread_count()
        if threads > 1 and is_thread_pool_shared():
            numba.set_num_threads(threads)
            parallel(threads, arguments)
        else:
            serial(threads, arguments)

    return run_kernel
