"""The rows that a stage's experts are fitted on."""

from typing import NamedTuple

import numpy as np

from caml.stacking.arithmetic import compile_kernel

# Each window holds the rows below that age. A last one holds all rows.
WINDOW_AGES = (300, 1500)


class Rows(NamedTuple):
    """A row's target is a vector that has `values` at the index `classes`, and is 0 elsewhere.

    So a class is a one-hot vector, and a regression target is a vector of length 1.
    """

    features: np.ndarray  # float32, with NaN for a missing value
    classes: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    def select(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(*(column[rows] for column in self))


class RowMemory:
    """Rows in order of arrival. It may exceed its `capacity` until `evict_rows` is called."""

    def __init__(self, width: int, capacity: int) -> None:
        self.capacity, self.row_count = capacity, 0
        self.columns: list[np.ndarray] = [np.zeros((0, width), np.float32), np.zeros(0, np.int64)]
        self.columns += [np.zeros(0), np.zeros(0)]

    def get_rows(self) -> Rows:
        return Rows(*(column[: self.row_count] for column in self.columns))

    def add_rows(self, rows: Rows) -> None:
        start, self.row_count = self.row_count, self.row_count + len(rows.classes)
        for index, column in enumerate(self.columns):
            if len(column) < self.row_count:
                self.columns[index] = np.zeros_like(
                    column, shape=(self.row_count * 5 // 4, *column.shape[1:])
                )
                self.columns[index][:start] = column[:start]
            self.columns[index][start : self.row_count] = rows[index]

    def evict_rows(self) -> None:
        """Drop the oldest rows. Each class keeps its latest ones, up to half of an equal share."""
        if (excess := self.row_count - self.capacity) > 0:
            rows = self.get_rows()
            sizes = np.bincount(rows.classes)
            quota = self.capacity // (2 * np.count_nonzero(sizes))
            is_evictable = _count_later_rows(rows.classes, len(sizes)) >= quota
            kept = np.flatnonzero(~is_evictable | (is_evictable.cumsum() > excess))
            self.row_count = 0
            self.add_rows(rows.select(kept))


@compile_kernel
def sort_into_windows(classes: np.ndarray, class_count: int) -> tuple[np.ndarray, ...]:
    """Return the rows' indices, window by window and latest first; each window's end; the ages.

    A row's age is the number of later rows of its class, divided by the class's fraction of the
    rows. So every window has the same mix of classes, even if the stream is sorted by class.
    """
    steps = np.zeros(class_count)
    for label in classes:
        steps[label] += 1
    for label in range(class_count):
        steps[label] = len(classes) / max(1, steps[label])
    ages, next_ages = np.empty(len(classes)), np.zeros(class_count)
    for row in range(len(classes) - 1, -1, -1):
        ages[row] = next_ages[classes[row]]
        next_ages[classes[row]] += steps[classes[row]]
    order, ends = np.empty(len(classes), np.int64), np.empty(len(WINDOW_AGES) + 1, np.int64)
    count, low = 0, 0.0
    for window in range(len(ends)):
        high = WINDOW_AGES[window] if window < len(WINDOW_AGES) else np.inf
        for row in range(len(classes) - 1, -1, -1):
            if low <= ages[row] < high:
                order[count] = row
                count += 1
        ends[window], low = count, high
    return order, ends, ages


@compile_kernel
def _count_later_rows(classes: np.ndarray, class_count: int) -> np.ndarray:
    later_counts, sizes = np.empty(len(classes), np.int64), np.zeros(class_count, np.int64)
    for row in range(len(classes) - 1, -1, -1):
        later_counts[row] = sizes[classes[row]]
        sizes[classes[row]] += 1
    return later_counts
