"""Images as a network's inputs."""

from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np
from numba import types

from caml.batch import Array
from caml.compiling import compile_with_cache
from caml.io.images.pixels import OVERSHOOT
from caml.preprocessing.base import (
    SQUARED_LENGTH,
    Preprocessor,
    compute_length_divisor,
    compute_lengths,
    convert_like,
)
from caml.preprocessing.robust_scaling import STATISTICS_SAMPLE

MAX_RELATIVE_LENGTH = 2.5  # of a scaled image, against the usual one
MAX_SPREAD_RATIO = 8  # beyond it, channels are taken to have different units


class ImagePreprocessor(Preprocessor):
    """(raw - offset) / divisor, by channel, then shortened to a length of at most `cap`.

    With `clips`, raw values are first limited as decoding limits them.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        offset: Sequence[float],
        divisor: Sequence[float],
        cap: float | None,
        clips: bool = False,
    ) -> None:
        self.raw_shape, self.cap, self.clips = tuple(shape), cap, clips
        self.offset, self.divisor = tuple(offset), tuple(divisor)

    @classmethod
    def fit(cls, raw: np.ndarray, rows: np.ndarray) -> Self:
        """Centre and scale by the statistics of the training `rows`."""
        sample, size = (
            raw[rows[:: -(-len(rows) // STATISTICS_SAMPLE)]].astype(np.float64),
            raw[0].size,
        )
        # The median is a drawing's background: it becomes zero, and the input sparse.
        offset = np.median(sample, axis=(0, 2, 3))
        sample -= offset[:, None, None]
        spreads = np.sqrt(np.mean(sample**2, axis=(0, 2, 3)))
        # Colours share a scale. Channels that are measured in other units each get their own.
        varying = spreads[spreads > 0]
        if (
            raw.dtype == np.uint8
            or not len(varying)
            or varying.max() < MAX_SPREAD_RATIO * varying.min()
        ):
            spreads[:] = np.sqrt(np.mean(sample**2))
        divisor = np.where(spreads > 0, spreads, spreads.max() or 1.0) * compute_length_divisor(
            size
        )
        cap = MAX_RELATIVE_LENGTH * min(SQUARED_LENGTH, size) ** 0.5
        return cls(raw.shape[1:], offset.tolist(), divisor.tolist(), cap)

    def transform(
        self, raw: np.ndarray, rows: np.ndarray | None = None, pixel_map: np.ndarray | None = None
    ) -> np.ndarray:
        """`scale_values` for `raw[rows]`, in one compiled pass that also moves the pixels."""
        size = prod(self.raw_shape)
        rows = np.arange(len(raw)) if rows is None else rows
        pixel_map = np.arange(size) if pixel_map is None else pixel_map
        scaled = _scale_rows(raw.reshape(-1, size), rows, pixel_map, *self._expand_scaling())
        return self._limit_lengths(scaled)

    def scale_values(self, raw: Array) -> Array:
        offset, divisor = (convert_like(v, raw) for v in self._expand_scaling(per_pixel=False))
        raw = raw.clip(-255 * OVERSHOOT, 255 * (1 + OVERSHOOT)) if self.clips else raw
        scaled = (raw - offset[:, None, None]) / divisor[:, None, None]
        return self._limit_lengths(scaled.reshape(-1, prod(self.raw_shape)))

    def state_dict(self) -> dict[str, Any]:
        return {"offset": self.offset, "divisor": self.divisor, "cap": self.cap}

    def _expand_scaling(self, per_pixel: bool = True) -> list[np.ndarray]:
        count = prod(self.raw_shape) if per_pixel else self.raw_shape[0]
        return [
            np.array(v, np.float32).repeat(count // len(v)) for v in (self.offset, self.divisor)
        ]

    def _limit_lengths(self, rows: Array) -> Array:
        if self.cap:
            rows *= self.cap / compute_lengths(rows).clip(min=self.cap)
        return rows.reshape(-1, *self.raw_shape)


def has_spatial_structure(raw: np.ndarray, rows: np.ndarray) -> bool:
    """Whether neighbouring pixels of the training `rows` are correlated."""
    sample = raw[rows[:: -(-len(rows) // STATISTICS_SAMPLE)]].astype(np.float64)
    sample -= sample.mean(axis=(2, 3), keepdims=True)
    return bool(np.sum(sample[..., 1:] * sample[..., :-1]) > 0.2 * np.sum(sample**2))


# Listing both signatures fixes their order in the cache, which workers may fill at once.
@compile_with_cache(
    [
        (types.Array(raw, 2, "C", readonly=True), types.int64[:], types.int64[::1])
        + (types.float32[::1],) * 2
        for raw in (types.uint8, types.float32)
    ],
    error_model="numpy",
)
def _scale_rows(
    raw: np.ndarray,
    rows: np.ndarray,
    pixel_map: np.ndarray,
    offset: np.ndarray,
    divisor: np.ndarray,
) -> np.ndarray:
    size = len(pixel_map)
    out = np.empty((len(rows), size), np.float32)
    source = np.where(pixel_map < 0, size, pixel_map).astype(np.uint32)
    scaled = np.zeros(size + 1, np.float32)
    for i, row in enumerate(rows):
        for pixel in range(size):
            scaled[pixel] = (np.float32(raw[row, pixel]) - offset[pixel]) / divisor[pixel]
        for pixel in range(size):
            out[i, pixel] = scaled[source[pixel]]
    return out
