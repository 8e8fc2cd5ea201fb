"""Nearest neighbours in each window of the memory, under a metric that is learned online."""

import numpy as np

from caml.compiling import compile_with_cache
from caml.stacking.arithmetic import clip_extremes, compile_kernel, multiply_rows
from caml.stacking.memory import Rows

MAX_FEATURES = 32
TILE = 128  # rows, whose distances stay in the L1 cache
MIN_DISTANCE = 1e-6  # squared; rounding must not order equal rows
# A neighbour's weight is (d + SOFTENING × the last neighbour's d) ** -power, for squared distances.
SOFTENING = 0.03
POWERS = (2, 2, 3)  # for each window
METRIC_POWER = 2
METRIC_RATE, METRIC_DECAY = 0.006, 3e-5  # for each row
EARLY_BOOST, BOOST_ROWS = 3.0, 1000  # the rate starts higher
GRADIENT_ROWS = 1000  # over which the gradient's square is averaged


class Neighbours:
    """The metric follows the gradient of neighbourhood components analysis (Goldberger et al.)."""

    def __init__(self, neighbour_count: int, width: int) -> None:
        self.neighbour_count = neighbour_count
        self.selected = np.arange(min(width, MAX_FEATURES))
        self.metric = np.eye(len(self.selected), dtype=np.float32)
        self.row_count, self.mean_square_gradient = 0, 0.0
        # The memory in the metric's coordinates, with a column for each row, window by window.
        self.points = np.zeros((0, 0), np.float32)
        self.order, self.ends = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def select_features(self, ranking: np.ndarray) -> None:
        """The first of `ranking`. Those that stay selected keep their part of the metric."""
        best = ranking[: len(self.selected)]
        if (is_dropped := ~np.isin(self.selected, best)).any():
            self.selected[is_dropped] = best[~np.isin(best, self.selected)]
            identity = np.eye(len(best), dtype=np.float32)
            self.metric = np.where(is_dropped | is_dropped[:, None], identity, self.metric)

    def fit(self, scaled: np.ndarray, order: np.ndarray, ends: np.ndarray) -> None:
        selected = scaled if scaled.shape[1] <= MAX_FEATURES else scaled[:, self.selected]
        self.points, self.order, self.ends = self.metric.T @ selected.take(order, 0).T, order, ends

    def project(self, scaled: np.ndarray) -> np.ndarray:
        return multiply_rows(scaled.take(self.selected, 1), self.metric)

    def search(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices in `points` and the squared distances, by query, window and rank."""
        return _search_windows(
            self.points, queries, self.ends, min(self.neighbour_count, self.ends[0])
        )

    def update_metric(
        self,
        queries: np.ndarray,
        indices: np.ndarray,
        distances: np.ndarray,
        rows: Rows,
        memory: Rows,
        error_scale: float,
    ) -> None:
        """One step for the `rows`. `error_scale` is the usual error in regression, or else 0."""
        offsets, factors = _compute_metric_terms(
            self.points, self.order, queries, indices, distances, rows, memory, error_scale
        )
        count, size = len(queries), len(self.metric)
        gradient = (offsets.T * factors) @ offsets
        gradient.flat[:: size + 1] -= gradient.trace() / size
        self.row_count += count
        square = float(np.vdot(gradient, gradient)) / (size * count)
        self.mean_square_gradient += (
            (square - self.mean_square_gradient) * count / min(GRADIENT_ROWS, self.row_count)
        )
        rate = (
            METRIC_RATE
            * (1 + EARLY_BOOST / (1 + self.row_count / BOOST_ROWS))
            / (self.mean_square_gradient + 1e-12) ** 0.5
        )
        metric = self.metric - self.metric @ (rate * gradient)
        metric *= (1 - METRIC_DECAY * count) * (size / np.vdot(metric, metric)) ** 0.5
        metric.flat[:: size + 1] += METRIC_DECAY * count
        self.metric = metric


def average_neighbours(
    indices: np.ndarray, distances: np.ndarray, order: np.ndarray, memory: Rows, output_count: int
) -> np.ndarray:
    """The weighted mean target vector, by query and window."""
    values = memory.values[order[indices]]
    values = clip_extremes(values) if output_count == 1 else values
    return _sum_votes(indices, distances, values, order, memory, output_count)


@compile_kernel
def _sum_votes(
    indices: np.ndarray,
    distances: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    memory: Rows,
    output_count: int,
) -> np.ndarray:
    means = np.zeros((len(indices), indices.shape[1], output_count))
    weights = np.empty(indices.shape[2])
    for query in range(len(indices)):
        for window in range(indices.shape[1]):
            found = indices[query, window]
            _write_weights(found, distances[query, window], order, memory, POWERS[window], weights)
            for rank in range(len(found)):
                label = memory.classes[order[found[rank]]]
                means[query, window, label] += weights[rank] * values[query, window, rank]
    return means


@compile_with_cache(error_model="numpy", inline="always")
def _write_weights(
    indices: np.ndarray,
    distances: np.ndarray,
    order: np.ndarray,
    memory: Rows,
    power: int,
    out: np.ndarray,
) -> None:
    total = 0.0
    for rank in range(len(out)):
        closeness = 1 / (distances[rank] + SOFTENING * distances[-1])
        out[rank] = memory.weights[order[indices[rank]]] * closeness**power
        total += out[rank]
    for rank in range(len(out)):
        out[rank] /= total


@compile_with_cache(fastmath={"contract"})
def _search_windows(
    points: np.ndarray, queries: np.ndarray, ends: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each window contains the one before, so its search goes on from that one's neighbours."""
    indices = np.zeros((len(queries), len(ends), count), np.int32)
    distances = np.full((len(queries), len(ends), count), np.inf, np.float32)
    tile, squares = np.zeros((len(points) + 3, TILE), np.float32), np.empty(TILE, np.float32)
    query = np.zeros(len(tile), np.float32)  # both are padded, for four features at a time
    for window in range(len(ends)):
        for row in range(len(queries) if window else 0):
            for rank in range(count):
                indices[row, window, rank] = indices[row, window - 1, rank]
                distances[row, window, rank] = distances[row, window - 1, rank]
        for start in range(ends[window - 1] if window else 0, ends[window], TILE):
            size = min(TILE, ends[window] - start)
            for feature in range(len(points)):
                for column in range(size):
                    tile[feature, column] = points[feature, np.uint64(start + column)]
            for row in range(len(queries)):
                for feature in range(len(points)):
                    query[feature] = queries[row, feature]
                for column in range(TILE):
                    squares[column] = MIN_DISTANCE
                for first in range(0, len(points), 4):
                    f = np.uint64(first)
                    g, h, i = f + np.uint64(1), f + np.uint64(2), f + np.uint64(3)
                    a, b, c, d = query[f], query[g], query[h], query[i]
                    for column in range(TILE):
                        p, q = tile[f, column] - a, tile[g, column] - b
                        r, s = tile[h, column] - c, tile[i, column] - d
                        squares[column] = squares[column] + p * p + q * q + r * r + s * s
                limit, closer_count = distances[row, window, count - 1], np.int32(0)
                for column in range(TILE):
                    closer_count = np.int32(closer_count + np.int32(squares[column] < limit))
                for column in range(size if closer_count else 0):
                    if squares[column] < limit:
                        slot = np.uint64(count - 1)
                        while (
                            slot and distances[row, window, slot - np.uint64(1)] > squares[column]
                        ):
                            distances[row, window, slot] = distances[
                                row, window, slot - np.uint64(1)
                            ]
                            indices[row, window, slot] = indices[row, window, slot - np.uint64(1)]
                            slot -= np.uint64(1)
                        distances[row, window, slot] = squares[column]
                        indices[row, window, slot] = start + column
                        limit = distances[row, window, count - 1]
    return indices, distances


@compile_kernel
def _compute_metric_terms(
    points: np.ndarray,
    order: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    distances: np.ndarray,
    rows: Rows,
    memory: Rows,
    error_scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each neighbour's offset from its query, and the loss's derivative by its squared length."""
    count = indices.shape[1]
    offsets = np.empty((len(queries) * count, len(points)), np.float32)
    factors, weights, votes = np.empty(len(offsets), np.float32), np.empty(count), np.empty(count)
    for query in range(len(queries)):
        _write_weights(indices[query], distances[query], order, memory, METRIC_POWER, weights)
        mean = 0.0
        for rank in range(count):
            row = order[indices[query, rank]]
            votes[rank] = memory.values[row] * (memory.classes[row] == rows.classes[query])
            mean += weights[rank] * votes[rank]
        for rank in range(count):
            if error_scale:  # of Huber's loss
                factor = min(max((rows.values[query] - mean) / error_scale, -1), 1)
                factor *= min(max((votes[rank] - mean) / error_scale, -5), 5)
            else:  # of the smoothed log loss
                factor = (votes[rank] - mean) / (mean + 0.05)
            softened = distances[query, rank] + SOFTENING * distances[query, -1]
            factors[query * count + rank] = factor * weights[rank] / softened
            for feature in range(len(points)):
                offset = points[feature, indices[query, rank]] - queries[query, feature]
                offsets[query * count + rank, feature] = offset
    return offsets, factors
