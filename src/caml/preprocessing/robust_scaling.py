"""A scaling of features that is fitted once, and that a few outliers do not distort."""

from math import sinh

import numpy as np

from caml.batch import Array, get_namespace
from caml.io.images.pixels import select_inliers
from caml.preprocessing.base import compute_lengths, to_float32

STATISTICS_SAMPLE = 2000
FEATURE_BOUND = 3.5  # of asinh, which gets there 16 spreads from the centre


def sample_rows(rows: np.ndarray, max_count: int = STATISTICS_SAMPLE) -> np.ndarray:
    """Drawn at random, because a stride may meet only one class."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:max_count])


def fit_centres_and_spreads(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Two rows, from the `rows` of `features`. Each column must have a finite value there."""
    sample, statistics = sample_rows(rows), []
    for index, values in enumerate(features[sample].T.astype(np.float64, order="C")):
        values = values if np.isfinite(values).any() else features[rows, index]
        statistics.append(_fit_column(values[np.isfinite(values)]))
    centres, spreads = np.array(statistics).T
    # A feature that is constant here may vary later; it gets a typical scale.
    spreads[spreads == 0] = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
    return np.stack([centres, spreads])


def apply_bounded_asinh(scores: Array, bound: float, divisor: float = 1.0) -> Array:
    """asinh of the standard `scores`, up to `bound`, in float32."""
    xp, scores = get_namespace(scores), to_float32(scores.clip(-sinh(bound), sinh(bound)))
    sizes = xp.log(abs(scores) + xp.sqrt(scores * scores + 1))  # faster than NumPy's asinh
    # A row that is extreme in every column is shortened, or one step on it would undo many.
    max_length = max(bound, (2 * scores.shape[1]) ** 0.5)
    sizes /= divisor * (compute_lengths(sizes) / max_length).clip(min=1)
    return sizes * xp.sign(scores)


def _fit_column(column: np.ndarray) -> tuple[float, float]:
    # Quartiles cannot find the outliers of a flag, which has only two values of its own.
    gaps = np.abs(column - np.quantile(column, 0.5, method="lower"))
    if not gaps.any():
        return column[0], 0.0
    values = select_inliers(
        column[gaps / 50 <= np.quantile(gaps[gaps > 0], 0.5, method="lower")], 0.25, 1.5
    )
    low, width = values.min(), np.ptp(values)
    shares = (values - low) / width
    # A feature that is seldom on has a tiny deviation, by which it would drown all others.
    return low + width * shares.mean(), width * max(shares.std(), 0.25)
