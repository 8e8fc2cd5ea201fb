"""Operations that the experts share. A row's result never depends on the other rows."""

from typing import Any

import numpy as np

from caml.batch import Array, get_namespace
from caml.compiling import compile_with_cache

SMOOTHING = 0.03  # the likelihood ratio that a class without a vote keeps
MAX_DEVIATIONS = 25.0

compile_kernel = compile_with_cache(error_model="numpy")


def multiply_rows(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`. BLAS would round a single row in another way than a row of a batch."""
    return _multiply_arrays(rows, matrix) if isinstance(rows, np.ndarray) else rows @ matrix


def compute_log_ratios(probabilities: Array, fractions: Array) -> Array:
    """Smoothed log-likelihood ratios of the classes, which have these `fractions` of the rows."""
    return get_namespace(probabilities).log1p(probabilities / (SMOOTHING * fractions))


def compute_probabilities(logits: Array) -> Array:
    xp: Any = get_namespace(logits)
    exponentials = xp.exp(logits - xp.amax(logits, -1)[..., None])
    return exponentials / exponentials.sum(-1)[..., None]


def standardise_features(features: Array, scaling: Array) -> Array:
    """Standard scores that grow like a square root beyond 1. A missing value becomes 0."""
    xp = get_namespace(features)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = ((features - scaling[0]) / scaling[1]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return xp.where(scores == scores, scores / xp.sqrt(1 + abs(scores)), 0)


def fit_scaling(features: np.ndarray) -> np.ndarray:
    """Each column's median, and a multiple of its median non-zero distance from that."""
    centres = _compute_medians(features)
    with np.errstate(over="ignore"):
        distances = np.abs(features - centres)
        spreads = 1.5 * _compute_medians(np.where(distances > 0, distances, np.nan))
    # A column that is constant so far gets the scale of its value, or of a flag.
    defaults = 1.5 * np.where(centres, abs(centres), 1)
    return np.stack([centres, np.where(np.isnan(spreads), defaults, spreads)])


def _compute_medians(columns: np.ndarray) -> np.ndarray:
    """The upper ones, without NaN. `np.nanmedian` takes ten times as long on these sizes."""
    middles = np.count_nonzero(columns == columns, 0) // 2
    return np.sort(columns, 0)[middles, np.arange(columns.shape[1])]


@compile_kernel
def _multiply_arrays(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    products = np.zeros((len(rows), matrix.shape[1]), matrix.dtype)
    for row in range(len(rows)):
        for inner in range(len(matrix)):
            for column in range(matrix.shape[1]):
                products[row, column] += rows[row, inner] * matrix[inner, column]
    return products


def to_indices(values: Array) -> Array:
    return values.astype(np.int64) if isinstance(values, np.ndarray) else values.long()


def encode_classes(classes: np.ndarray) -> np.ndarray:
    """A number for each class. Multiples of the golden ratio lie far apart."""
    return classes * 0.618034 % 1


def extend_array(values: np.ndarray, length: int) -> np.ndarray:
    """With zeros, if it is shorter."""
    return np.pad(values, (0, length - len(values))) if len(values) < length else values


def concatenate_parts(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def sort_values(values: Array) -> Array:
    """Along the last axis."""
    return np.sort(values) if isinstance(values, np.ndarray) else values.sort()[0]


def clip_extremes(values: Array) -> Array:
    """Along the last axis, to at most the others' range beyond them. That bounds one outlier."""
    if values.shape[-1] < 4:
        return values
    xp, ordered = get_namespace(values), sort_values(values)
    low, high = ordered[..., 1:2], ordered[..., -2:-1]
    return xp.minimum(xp.maximum(values, 2 * low - high), 2 * high - low)
