"""Finding where a stream's columns, or its errors, have moved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

WINDOW_ROWS, MIN_WINDOW_ROWS = 250, 50
DECILES = np.arange(1, 10) / 10
# A column has moved if its distribution function has, by this much and beyond chance. The factor is
# Kolmogorov and Smirnov's for p = 1e-6.
MIN_DISTANCE, CHANCE_FACTOR = 0.25, 2.7
MIN_ERROR_RISE, MIN_ERROR_SCORE = 0.05, 4.5  # as a fraction of the rows, and in standard errors
MAX_EVENTS = 100


class DriftDetector:
    """Compares each window with all rows since the last drift, at their first window's deciles.

    A window that differs is reported only if the next one differs too, or if it is the last.
    """

    def __init__(self) -> None:
        self.thresholds = np.zeros((0, 0), np.float32)  # for each input, then for the loss
        self.counts, self.row_count = np.zeros((0, 0)), 0  # of the rows up to each threshold
        self.events: list[dict[str, Any]] = []
        # The last window that was judged, any suspect one, and the rows after them.
        self.values, self.rows = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)
        self.judged_count, self.is_suspect = 0, False

    def add_rows(
        self, inputs: np.ndarray, losses: np.ndarray, rows: np.ndarray, names: Sequence[str]
    ) -> None:
        """`names` has each input's column, or "" for one that is not watched."""
        values = np.column_stack([inputs, losses]).astype(np.float32)
        if len(self.thresholds) != values.shape[1]:  # a column was appended
            self.row_count = 0
        self.values = np.concatenate([self.values, values]) if len(self.rows) else values
        self.rows = np.concatenate([self.rows, rows])
        while len(self.rows) >= self.judged_count + WINDOW_ROWS:
            self._judge_window(self.judged_count + WINDOW_ROWS, names, is_last=False)

    def finish_stream(self, names: Sequence[str]) -> None:
        """Judge what is left, and keep no row. The reference serves a later run."""
        if len(self.rows) - self.judged_count < MIN_WINDOW_ROWS and self.is_suspect:
            self.judged_count -= WINDOW_ROWS
        if len(self.rows) - self.judged_count >= MIN_WINDOW_ROWS:
            self._judge_window(len(self.rows), names, is_last=True)
        self.values, self.rows = self.values[:0], self.rows[:0]
        self.judged_count, self.is_suspect = 0, False

    def get_reference(self) -> dict[str, Any]:
        """The attributes with which a later run's detector goes on."""
        return {"thresholds": self.thresholds, "counts": self.counts, "row_count": self.row_count}

    def _judge_window(self, stop: int, names: Sequence[str], is_last: bool) -> None:
        window = self.values[self.judged_count : stop]
        shifts = self._measure_shifts(window, names) if self.row_count else np.zeros(1)
        if shifts.any() and not (self.is_suspect or is_last):
            self.judged_count, self.is_suspect = stop, True
            return
        if shifts.any():
            self._record_event(shifts, stop, names)
        if shifts.any() or not self.row_count:
            indices = (DECILES * len(window)).astype(int)
            # The last threshold counts the cells that are not missing.
            deciles = np.vstack([np.sort(window, 0)[indices], np.full_like(window[0], np.inf)])
            self.thresholds, self.row_count = deciles.T.copy(), 0
            self.counts = np.zeros(self.thresholds.shape)
        self.counts += self._count_rows(window)
        self.row_count += len(window)
        self.values, self.rows = self.values[self.judged_count :], self.rows[self.judged_count :]
        self.judged_count, self.is_suspect = len(window), False

    def _count_rows(self, window: np.ndarray) -> np.ndarray:
        return np.count_nonzero(window.T.copy()[:, None] <= self.thresholds[..., None], 2)

    def _measure_shifts(self, window: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """By input and threshold: the change in the fraction of rows, or 0 if it is too small."""
        counts, variance = self._count_rows(window), 1 / len(window) + 1 / self.row_count
        shifts = self.counts / self.row_count - counts / len(window)
        limits = np.full(shifts.shape, max(MIN_DISTANCE, CHANCE_FACTOR * variance**0.5))
        limits[:-1][[not name for name in names]] = np.inf
        pooled = (self.counts[-1] + counts[-1]) / (self.row_count + len(window))
        limits[-1] = np.maximum(
            MIN_ERROR_RISE, MIN_ERROR_SCORE * np.sqrt(pooled * (1 - pooled) * variance)
        )
        shifts[-1] = shifts[-1].clip(min=0)  # a loss that falls is no drift
        return np.where(abs(shifts) > limits, shifts, 0)

    def _record_event(self, shifts: np.ndarray, stop: int, names: Sequence[str]) -> None:
        """Its row is the one that best divides the old fraction from the new."""
        column, level = np.unravel_index(abs(shifts).argmax(), shifts.shape)
        middle = self.counts[column, level] / self.row_count - shifts[column, level] / 2
        is_below = self.values[:stop, column] <= self.thresholds[column, level]
        evidence = np.cumsum(np.sign(shifts[column, level]) * (is_below - middle))
        sizes = abs(shifts[:-1]).max(1)
        moved = [names[index] for index in np.argsort(-sizes, kind="stable") if sizes[index]]
        event = {
            "row": int(self.rows[np.append(0, evidence[:-1]).argmax()]),
            "columns": list(dict.fromkeys(moved)),
            "error_has_risen": bool(shifts[-1].any()),
        }
        self.events = [*self.events[1 - MAX_EVENTS :], event]
