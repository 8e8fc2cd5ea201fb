"""How often each class arrives."""

import numpy as np

from caml.batch import Array, get_namespace
from caml.models.layers import UNSEEN_LOGIT
from caml.stacking.arithmetic import encode_classes, extend_array
from caml.stacking.memory import RowMemory, Rows

# The memory keeps a class that has stopped arriving, and its prior keeps this fraction of that.
MIN_STORED_FRACTION = 0.1


class ClassPrior:
    """It has the classes up to the last one that was learned. Regression has one class."""

    def __init__(self) -> None:
        self.sizes = np.zeros(1, np.int64)  # in rows
        self.recent_weights, self.logits, self.codes = np.zeros(1), np.zeros(1), np.ones(1)

    def add_rows(self, rows: Rows, memory: RowMemory) -> float:
        """Returns how much faster than the whole stream the classes have grown, in sum."""
        counts = np.bincount(rows.classes, minlength=len(self.sizes))
        if len(counts) > len(self.sizes):
            self.codes = encode_classes(np.arange(len(counts)))
        self.sizes = extend_array(self.sizes, len(counts)) + counts
        retention = np.exp(-len(rows.classes) / memory.capacity)
        self.recent_weights = retention * extend_array(self.recent_weights, len(counts))
        self.recent_weights += np.bincount(rows.classes, rows.weights, len(counts))
        stored = memory.get_rows()
        minimums = MIN_STORED_FRACTION * np.bincount(stored.classes, stored.weights, len(counts))
        weights = np.maximum(self.recent_weights, minimums) + 1e-300
        self.logits = np.where(self.sizes, np.log(weights / weights.sum()), UNSEEN_LOGIT)
        overall = np.count_nonzero(counts) * len(rows.classes) / self.sizes.sum()
        return float((counts / np.maximum(self.sizes, 1)).sum() - overall)

    def find_known(self, classes: np.ndarray) -> np.ndarray:
        return np.append(self.sizes, 0).take(classes, mode="clip") > 0

    def repeat_scores(self, rows: Array) -> Array:
        """The log-probabilities, as an expert's scores for each of the `rows`."""
        return get_namespace(rows).zeros_like(rows[:, :1]) + self.logits * (self.sizes > 0)
