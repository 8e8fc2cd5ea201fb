"""Intervals and tests over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Estimate(NamedTuple):
    mean: float
    half_width: float  # of Student's 95% interval; NaN for a single value
    p: float  # two-sided, against a mean of zero


def estimate_mean(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, float)
    mean, degrees_of_freedom = float(sample.mean()), len(sample) - 1
    if not degrees_of_freedom:
        return Estimate(mean, np.nan, np.nan)
    error = float(sample.std(ddof=1) / np.sqrt(len(sample)))
    p = 2 * special.stdtr(degrees_of_freedom, -abs(mean) / error) if error else float(mean == 0)
    return Estimate(mean, float(special.stdtrit(degrees_of_freedom, 0.975) * error), float(p))


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Adjust `p_values` for multiple comparisons. A NaN is not counted, and stays NaN."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
