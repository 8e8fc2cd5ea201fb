"""Whether the latest label says something about the next that the row's own values do not."""

import numpy as np

from caml.stacking import history
from caml.stacking.arithmetic import compute_probabilities, extend_array

# The evidence, in standard errors over about that many rows, at which it starts and stops to count.
START_SCORE, STOP_SCORE, DECAY_ROWS = 4.0, 2.0, 2000
MIN_RUNS = 3  # until a class has come back so often, its runs may be those of a sorted file


class SerialDependence:
    """A running test of the base stage's errors against the last label."""

    def __init__(self) -> None:
        self.run_counts = np.zeros(0, np.int64)
        self.sums = np.zeros(2)  # of the terms of evidence, and of their squares
        self.is_present = False

    def add_classes(
        self, classes: np.ndarray, snapshots: np.ndarray, logits: np.ndarray
    ) -> np.ndarray:
        """Returns which rows continue a run that may come from sorting."""
        last = snapshots[:, history.LAST_CLASS].astype(np.int64)
        count = int(max(classes.max(initial=0), last.max(initial=0))) + 1
        self.run_counts = extend_array(self.run_counts, count)
        np.add.at(self.run_counts, classes[classes != last], 1)
        is_last = last[:, None] == np.arange(logits.shape[1])
        expected = (compute_probabilities(logits) * is_last).sum(1)
        has_returned = self.run_counts[last] >= MIN_RUNS
        self._add_terms(((classes == last) - expected) * has_returned)
        return (classes == last) & ~has_returned

    def add_values(self, values: np.ndarray, snapshots: np.ndarray, outputs: np.ndarray) -> None:
        self._add_terms(np.sign(values - outputs[:, 0]) * np.sign(snapshots[:, history.LAST_ERROR]))

    def _add_terms(self, terms: np.ndarray) -> None:
        self.sums = self.sums * np.exp(-len(terms) / DECAY_ROWS) + (terms.sum(), terms @ terms)
        threshold = STOP_SCORE if self.is_present else START_SCORE
        self.is_present = bool(abs(self.sums[0]) > threshold * (self.sums[1] + 1) ** 0.5)
