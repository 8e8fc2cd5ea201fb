"""Batch norm's passes over (pixels, channels). Torch's are slow on few channels.

Several pixels are taken as one row, so that the loops are long enough to vectorise. An array of
int16 holds bfloat16 values.
"""

from math import gcd
from typing import Any

import numpy as np
from numba import prange, types
from numba.extending import overload
from numpy.typing import NDArray

from caml.backends.kernels.threads import compile_parallel, get_thread_count
from caml.compiling import compile_with_cache

_ROW_VALUES = 256
_ROWS_IN_FLOAT32 = 64


def compute_moments(a: NDArray, b: NDArray, a_centre: NDArray, b_centre: NDArray) -> NDArray:
    """Return each channel's means of a and of a × b, after subtracting their centres."""
    width = _choose_row_width(a)
    sums = np.zeros((get_thread_count(), 2, width))
    _add_sums(a.reshape(-1, width), b.reshape(-1, width), a_centre, b_centre, sums)
    return sums.reshape(len(sums), 2, -1, a.shape[-1]).sum((0, 2)) * (a.shape[-1] / a.size)


def combine_linearly(a: NDArray, b: NDArray, terms: list[NDArray], out: NDArray) -> None:
    """out = p × a + q × (b - centre) + r, for the channels' `terms` p, q, centre and r."""
    width = _choose_row_width(a)
    rows = (values.reshape(-1, width) for values in (a, b, out))
    _combine_rows(*rows, np.array(terms, np.float32))


def _choose_row_width(values: NDArray) -> int:
    channels = values.shape[-1]
    return channels * gcd(values.size // channels, 1 << (_ROW_VALUES // channels).bit_length())


def _load_float(stored: Any) -> Any:
    """Convert an array element to float32."""


def _to_stored_type(number: Any, like: Any) -> Any:
    """Convert a float32 to an element of the array `like`."""


@overload(_load_float)
def _(stored):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    if stored == types.int16:
        return lambda stored: np.int32(stored << 16).view(np.float32)
    return lambda stored: stored


@overload(_to_stored_type)
def _(number, like):  # type: ignore[no-untyped-def]
    if like.dtype == types.int16:
        return lambda number, like: np.int32(np.float32(number).view(np.int32) + (1 << 15)) >> 16
    return lambda number, like: number


@compile_with_cache(nogil=True)
def _copy_per_pixel(values: NDArray, width: int) -> NDArray:
    row = np.empty(width, np.float32)
    for i in range(width):
        row[i] = values[i % len(values)]
    return row


@compile_with_cache(nogil=True, fastmath={"contract"})
def _add_sums_on_thread(thread: int, threads: int, arguments: tuple[Any, ...]) -> None:
    a, b, a_centre, b_centre, sums = arguments
    width, stop = a.shape[1], (thread + 1) * len(a) // threads
    a_centre, b_centre = _copy_per_pixel(a_centre, width), _copy_per_pixel(b_centre, width)
    totals, products = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for row in range(thread * len(a) // threads, stop):
        for i in range(width):
            centred = _load_float(a[row, i]) - a_centre[i]
            totals[i] += centred
            products[i] += centred * (_load_float(b[row, i]) - b_centre[i])
        if (stop - row) % _ROWS_IN_FLOAT32 == 1:
            for i in range(width):
                sums[thread, 0, i] += totals[i]
                sums[thread, 1, i] += products[i]
                totals[i] = products[i] = 0


@compile_with_cache(nogil=True, fastmath={"contract"})
def _combine_on_thread(thread: int, threads: int, arguments: tuple[Any, ...]) -> None:
    a, b, out, terms = arguments
    width = a.shape[1]
    p, q, centre, r = [_copy_per_pixel(term, width) for term in terms]
    for row in range(thread * len(a) // threads, (thread + 1) * len(a) // threads):
        for i in range(width):
            x, y = _load_float(a[row, i]), _load_float(b[row, i])
            out[row, i] = _to_stored_type(p[i] * x + q[i] * (y - centre[i]) + r[i], out)


@compile_parallel
def _add_sums(threads: int, arguments: tuple[Any, ...]) -> None:
    for thread in prange(threads):
        _add_sums_on_thread(np.int64(thread), threads, arguments)


@compile_parallel
def _combine_rows(threads: int, arguments: tuple[Any, ...]) -> None:
    for thread in prange(threads):
        _combine_on_thread(np.int64(thread), threads, arguments)
