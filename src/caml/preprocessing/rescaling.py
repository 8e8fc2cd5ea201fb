"""Converting encoded rows, and sums of them, from one running scaling to a later one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_FACTOR = 10.0


@dataclass(frozen=True)
class Rescaling:
    """An affine map of rows that start with d standard scores and then d flags for missing ones."""

    factors: np.ndarray
    shifts: np.ndarray
    flag_value: float  # of a set flag, and the factor on all scores

    @classmethod
    def between(cls, old: np.ndarray, new: np.ndarray, flag_value: float) -> Self:
        """`old` and `new` each have a row of means and a row of deviations."""
        with np.errstate(invalid="ignore", over="ignore"):
            factors, shifts = old[1] / new[1], (old[0] - new[0]) / new[1]
        # The deviation collapses when an early outlier is dropped from the statistics. The map
        # would restore that outlier in the sums, so this column's few rows stay as they are.
        is_valid = factors <= MAX_FACTOR
        return cls(np.where(is_valid, factors, 1), np.where(is_valid, shifts, 0), flag_value)

    def apply(self, rows: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """In place. A row may be a weighted sum of examples, whose weights add up to `weights`."""
        count = len(self.factors)
        present = self.flag_value * np.reshape(weights, (-1, 1)) - rows[:, count : 2 * count]
        rows[:, :count] = rows[:, :count] * self.factors + present * self.shifts
        return rows
