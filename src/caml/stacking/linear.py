"""A linear model of the latest rows: discriminant analysis, or robust ridge regression."""

import numpy as np
from scipy.linalg.lapack import dposv

from caml.batch import Array
from caml.stacking.arithmetic import multiply_rows
from caml.stacking.memory import Rows

MAX_FEATURES = 128
PENALTY = 3.0  # in rows
DECAY_AGE, AGE_PER_FEATURE = 200, 10  # a row's weight falls by 1/e at this age


class LinearModel:
    def __init__(self, width: int, has_classes: bool) -> None:
        self.has_classes, self.selected = has_classes, np.arange(min(width, MAX_FEATURES))
        self.weights, self.biases = np.zeros((0, 0)), np.zeros(0)

    def select_features(self, ranking: np.ndarray) -> None:
        self.selected = np.sort(ranking[:MAX_FEATURES])

    def compute_outputs(self, scaled: Array) -> Array:
        """Log-likelihoods of the classes up to a constant, or the regressed value."""
        return multiply_rows(scaled[:, self.selected], self.weights) + self.biases

    def fit(self, scaled: np.ndarray, rows: Rows, ages: np.ndarray, output_count: int) -> None:
        decay_age = DECAY_AGE + AGE_PER_FEATURE * len(self.selected)
        recent = np.flatnonzero(ages < 3 * decay_age)
        features = scaled.take(recent, 0)
        features = features if scaled.shape[1] <= MAX_FEATURES else features[:, self.selected]
        weights = rows.weights[recent] * np.exp(ages[recent] / -decay_age)
        weights /= rows.weights[recent].mean()
        if self.has_classes:
            self._fit_discriminant(
                features.astype(float), rows.classes[recent], weights, output_count
            )
        else:
            self._fit_regression(features.astype(float), rows.values[recent], weights)

    def _fit_discriminant(
        self, features: np.ndarray, classes: np.ndarray, weights: np.ndarray, class_count: int
    ) -> None:
        memberships = np.zeros((class_count, len(classes)))
        memberships[classes, np.arange(len(classes))] = weights
        sums, sizes = memberships @ features, memberships.sum(1)
        means = sums / np.maximum(sizes, 1e-300)[:, None]
        scatter = (features.T * weights) @ features - sums.T @ means
        self.weights = (sizes.sum() + PENALTY) * _solve_penalised(scatter, means.T)
        self.biases = -0.5 * (means.T * self.weights).sum(0)

    def _fit_regression(
        self, features: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> None:
        """Two steps of iteratively reweighted least squares, from the median, for Huber's loss."""
        errors = np.abs(values - np.median(values))
        for _ in range(2):
            scale = np.median(errors) or errors.mean() or 1.0
            factors = weights / np.maximum(1, errors / scale)
            centre, mean = factors @ features / factors.sum(), factors @ values / factors.sum()
            weighted = (features - centre).T * factors
            solution = _solve_penalised(weighted @ features, weighted @ (values - mean))
            self.weights, self.biases = (
                solution[:, None].copy(),
                np.array([mean - centre @ solution]),
            )
            errors = np.abs(features @ solution + self.biases - values)


def _solve_penalised(scatter: np.ndarray, sides: np.ndarray) -> np.ndarray:
    scatter.flat[:: len(scatter) + 1] += PENALTY
    return np.ascontiguousarray(dposv(scatter, sides)[1])
