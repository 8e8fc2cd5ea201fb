"""What was known of the latest rows and targets when a row was predicted."""

import numpy as np

from caml.stacking.arithmetic import compile_kernel

LENGTH = 256  # snapshots
MAX_DELAY = 127  # labels; with a block's rows, they fit into the snapshots
INPUT_RATE, TARGET_RATE = 0.1, 0.05  # of the moving averages
# A snapshot starts with these. The last inputs and their moving averages follow.
LAST_CLASS, LAST_ERROR, LAST, SECOND_LAST, THIRD_LAST, AVERAGE, FIRST_INPUT = range(7)
TARGET_FEATURE_COUNT = 5


class History:
    """A snapshot after each label, in a ring. Before the first, every value is NaN."""

    def __init__(self, width: int) -> None:
        self.snapshots = np.full((LENGTH, FIRST_INPUT + 2 * width), np.nan)
        self.label_count = 0

    def add_rows(
        self,
        inputs: np.ndarray,
        classes: np.ndarray,
        codes: np.ndarray,
        errors: np.ndarray,
        is_latest: np.ndarray,
    ) -> None:
        """`codes` are the targets as numbers. Only a row that `is_latest` changes anything."""
        _write_snapshots(
            self.snapshots, self.label_count, inputs, classes, codes, errors, is_latest
        )
        self.label_count += len(inputs)

    def get_snapshots(self, label_counts: np.ndarray) -> np.ndarray:
        return self.snapshots[label_counts % LENGTH]


def count_features(feature_count: int, input_count: int) -> int:
    """Of the result of `append_context`."""
    return feature_count + 2 * input_count + TARGET_FEATURE_COUNT


@compile_kernel
def append_context(features: np.ndarray, snapshots: np.ndarray) -> np.ndarray:
    """The `features`, then how their leading inputs have changed, then the latest targets."""
    count, width = features.shape[1], (snapshots.shape[1] - FIRST_INPUT) // 2
    out = np.empty((len(features), count + 2 * width + TARGET_FEATURE_COUNT), np.float32)
    for row, known in enumerate(snapshots):
        for index in range(count):
            out[row, index] = features[row, index]
        for index in range(2 * width):
            out[row, count + index] = features[row, index % width] - known[FIRST_INPUT + index]
        out[row, -5], out[row, -4] = known[LAST], known[AVERAGE]
        out[row, -3] = known[LAST] - known[SECOND_LAST]
        out[row, -2] = known[SECOND_LAST] - known[THIRD_LAST]
        out[row, -1] = known[LAST] - known[AVERAGE]
    return out


@compile_kernel
def _write_snapshots(
    snapshots: np.ndarray,
    label_count: int,
    inputs: np.ndarray,
    classes: np.ndarray,
    codes: np.ndarray,
    errors: np.ndarray,
    is_latest: np.ndarray,
) -> None:
    width = inputs.shape[1]
    for row in range(len(inputs)):
        old, new = (
            snapshots[(label_count + row) % LENGTH],
            snapshots[(label_count + row + 1) % LENGTH],
        )
        for index in range(len(old)):
            new[index] = old[index]
        if is_latest[row]:
            new[LAST_CLASS], new[LAST_ERROR], new[LAST] = classes[row], errors[row], codes[row]
            new[SECOND_LAST], new[THIRD_LAST] = old[LAST], old[SECOND_LAST]
            new[AVERAGE] = _move_average(old[AVERAGE], codes[row], TARGET_RATE)
            for index in range(FIRST_INPUT, FIRST_INPUT + width):
                new[index] = inputs[row, index - FIRST_INPUT]
                new[index + width] = _move_average(old[index + width], new[index], INPUT_RATE)


@compile_kernel
def _move_average(average: float, value: float, rate: float) -> float:
    if np.isnan(average) or np.isnan(value):
        return value if np.isnan(average) else average
    return average + rate * (value - average)
