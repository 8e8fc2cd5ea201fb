"""Feature vectors as a network's inputs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from caml.batch import Array
from caml.preprocessing.base import Preprocessor, compute_length_divisor, convert_like, to_float32
from caml.preprocessing.robust_scaling import (
    FEATURE_BOUND,
    apply_bounded_asinh,
    fit_centres_and_spreads,
)


class FeaturePreprocessor(Preprocessor):
    """(raw - offset) / divisor. With a `bound`, asinh of that, clipped and rescaled."""

    def __init__(
        self, width: int, offset: Sequence[float], divisor: Sequence[float], bound: float | None
    ) -> None:
        self.raw_shape, self.bound = (width,), bound
        # Centring in float64 tells one second of Unix time from the next.
        self.offset, self.divisor = (np.array(v, "d" if bound else "f") for v in (offset, divisor))
        if bound and np.abs(self.offset / self.divisor).max() > 1e4:
            self.raw_dtype = torch.float64

    @classmethod
    def fit(cls, raw: np.ndarray, rows: np.ndarray) -> Self:
        """Centre and scale by robust statistics of the training `rows`."""
        return cls(raw.shape[1], *fit_centres_and_spreads(raw, rows).tolist(), FEATURE_BOUND)  # type: ignore[call-arg]

    def scale_values(self, raw: Array) -> Array:
        with np.errstate(over="ignore"):
            scores = raw - convert_like(self.offset, raw)
            scores /= convert_like(self.divisor, raw)
        if not self.bound:
            return to_float32(scores)
        return apply_bounded_asinh(scores, self.bound, compute_length_divisor(*self.raw_shape))

    def state_dict(self) -> dict[str, Any]:
        offset, divisor = tuple(self.offset.tolist()), tuple(self.divisor.tolist())
        return {"offset": offset, "divisor": divisor, "bound": self.bound}
