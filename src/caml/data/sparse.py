"""Images as lists of their non-zero pixels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from caml.data.examples import Examples

BAND_SIZE = 96  # pixels, whose rows of weights fit a core's L1 cache


class SparseImages(NamedTuple):
    """Sorted by band of `BAND_SIZE` pixels, and within a band by image."""

    starts: np.ndarray  # (bands, images + 1): where each list begins
    pixels: np.ndarray
    levels: np.ndarray


_cache: list[tuple[Examples, SparseImages]] = []


def to_sparse_images(examples: Examples) -> SparseImages:
    """The last result is cached, because all tasks and sweep jobs test on the same images."""
    for cached, sparse in _cache:
        is_same = cached.raw is examples.raw and cached.spec == examples.spec
        if is_same and np.array_equal(cached.rows, examples.rows):
            return sparse
    inputs = replace(examples, pixel_map=None).inputs().reshape(len(examples), -1)
    padded = np.pad(inputs, ((0, 0), (0, -inputs.shape[1] % BAND_SIZE)))
    bands = np.ascontiguousarray(padded.reshape(len(inputs), -1, BAND_SIZE).swapaxes(0, 1))
    indices = np.flatnonzero(bands != 0)
    lists = np.arange(len(bands))[:, None] * len(inputs) + np.arange(len(inputs) + 1)
    pixels = indices // bands[0].size * BAND_SIZE + indices % BAND_SIZE
    starts = indices.searchsorted(lists * BAND_SIZE).astype(np.uint32)
    sparse = SparseImages(starts, pixels.astype(np.uint32), bands.take(indices))
    _cache[:] = [(examples, sparse)]
    return sparse
