"""A running mean and standard deviation for each column, robust to a few outliers.

A column's first distinct values are stored with their counts. Each new one refits the statistics
without those far from the median, so that even an outlier in the first row has no lasting effect.
After that, Welford's update is used, with outliers clipped to `MAX_DEVIATIONS` deviations.
"""

import math

import numpy as np

from caml.compiling import compile_with_cache

MAX_DEVIATIONS = 5.0  # of the result, in deviations
OUTLIER_DEVIATIONS = 10.0
OUTLIER_MEDIAN_DISTANCES = 20.0
MAX_DISTINCT = 32  # values that are stored
MAX_OUTLIER_STREAK = 16  # this many consecutive outliers are a new level
MIN_COMMON_OUTLIERS = 8  # this many targets, and 1% of all, are no outliers
MAX_MAGNITUDE = 1e140  # its square is still finite

COUNT, MEAN, SQUARES, CENTRE, RADIUS, LAST_OUTLIER, STREAK, DISTINCT, VALUES = range(9)
WEIGHTS = VALUES + MAX_DISTINCT
STATE_SIZE = WEIGHTS + MAX_DISTINCT


@compile_with_cache()
def standardise_rows(
    numbers: np.ndarray, states: np.ndarray, learn: bool, inputs: np.ndarray, scalings: np.ndarray
) -> None:
    """Write d standardised values and d missing-value flags into each row of the zeroed `inputs`.

    Unless `scalings` is empty, it receives each row's statistics, as from `write_scaling`.
    """
    rows, columns = numbers.shape
    for row in range(rows):
        for column in range(columns):
            if not math.isfinite(numbers[row, column]):
                inputs[row, columns + column] = 1
                continue
            value = min(max(numbers[row, column], -MAX_MAGNITUDE), MAX_MAGNITUDE)
            state = states[column]
            if learn:
                _update_statistics(state, value)
            if state[COUNT]:
                distance = (value - state[MEAN]) / compute_deviation(state)
                inputs[row, column] = min(max(distance, -MAX_DEVIATIONS), MAX_DEVIATIONS)
        if len(scalings):
            write_scaling(states, scalings[row])


@compile_with_cache()
def update_target_scaling(targets: np.ndarray, states: np.ndarray, scaling: np.ndarray) -> None:
    """`states` has the robust statistics, and the plain ones with a count of outliers.

    A target must be predicted even if it is far from the rest, so once outliers are no longer
    rare, the plain statistics replace the robust ones.
    """
    robust, plain = states[0], states[1]
    for target in targets:
        value = min(max(target, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        _update_statistics(robust, value)
        _add_value(plain, value, 1.0)
        plain[STREAK] += abs(value - robust[MEAN]) > OUTLIER_DEVIATIONS * compute_deviation(robust)
        if plain[STREAK] >= max(MIN_COMMON_OUTLIERS, plain[COUNT] / OUTLIER_DEVIATIONS**2):
            plain[STREAK] = 0
            robust[:] = plain
            robust[DISTINCT] = MAX_DISTINCT
    write_scaling(states[:1], scaling)


@compile_with_cache()
def write_scaling(states: np.ndarray, scaling: np.ndarray) -> None:
    """Write a row of means and a row of deviations, which are infinite for an empty column."""
    for column, state in enumerate(states):
        scaling[0, column] = state[MEAN]
        scaling[1, column] = compute_deviation(state) if state[COUNT] else np.inf


@compile_with_cache(inline="always")
def compute_deviation(state: np.ndarray) -> float:
    """The lower bound keeps a constant's rounding errors from being amplified."""
    return max(math.sqrt(state[SQUARES] / state[COUNT]), 1e-14 * abs(state[MEAN]), 1e-150)


@compile_with_cache(inline="always")
def _add_value(state: np.ndarray, value: float, weight: float) -> None:
    state[COUNT] += weight
    step = value - state[MEAN]
    state[MEAN] += step * (weight / state[COUNT])
    state[SQUARES] += step * (value - state[MEAN]) * weight


@compile_with_cache(inline="always")
def _update_statistics(state: np.ndarray, value: float) -> None:
    distinct, is_inlier = int(state[DISTINCT]), abs(value - state[CENTRE]) <= state[RADIUS]
    if distinct < MAX_DISTINCT:
        index = 0
        while index < distinct and state[VALUES + index] != value:
            index += 1
        if index < distinct:
            state[WEIGHTS + index] += 1
            if is_inlier:
                _add_value(state, value, 1.0)
            return
        # Sorted, because the order of arrival would let a checkpoint reveal the first rows.
        while index and state[VALUES + index - 1] > value:
            state[VALUES + index] = state[VALUES + index - 1]
            state[WEIGHTS + index] = state[WEIGHTS + index - 1]
            index -= 1
        state[VALUES + index], state[WEIGHTS + index], state[DISTINCT] = value, 1, distinct + 1
        _fit_distinct_values(state)
        if distinct + 1 == MAX_DISTINCT:
            state[VALUES:] = 0
    elif is_inlier or abs(value - state[MEAN]) <= OUTLIER_DEVIATIONS * compute_deviation(state):
        state[STREAK] = 0
        _add_value(state, value, 1.0)
    elif value != state[LAST_OUTLIER]:  # a code such as -9999 counts only once
        state[LAST_OUTLIER] = value
        state[STREAK] += 1
        if state[STREAK] < MAX_OUTLIER_STREAK:
            limit = MAX_DEVIATIONS * compute_deviation(state)
            value = state[MEAN] + math.copysign(limit, value - state[MEAN])
        _add_value(state, value, 1.0)


@compile_with_cache()
def _fit_distinct_values(state: np.ndarray) -> None:
    values = state[VALUES : VALUES + int(state[DISTINCT])]
    state[CENTRE] = _compute_median(values)
    distances = values.copy()
    for index, value in enumerate(values):
        distances[index] = abs(value - state[CENTRE])
    state[RADIUS] = OUTLIER_MEDIAN_DISTANCES * _compute_median(distances)
    state[COUNT] = state[MEAN] = state[SQUARES] = 0
    for index, value in enumerate(values):
        if abs(value - state[CENTRE]) <= state[RADIUS]:
            _add_value(state, value, state[WEIGHTS + index])


@compile_with_cache()
def _compute_median(values: np.ndarray) -> float:
    """Return the upper median. Numba's `np.median` takes seconds to compile."""
    median = math.inf
    for candidate in values:
        below = 0
        for value in values:
            below += value <= candidate
        if 2 * below > len(values):
            median = min(median, candidate)
    return median
