"""A priority that gives every class the same fraction of the steps."""

from typing import Any

import numpy as np
from torch import Tensor

from caml.batch import Array, get_device, get_namespace, to_device
from caml.replay.buffer import ensure_capacity
from caml.replay.priorities import Priority

ARRIVAL_WINDOW = 200  # examples, over which the classes' fractions of the arrivals are averaged
MIN_FRACTION = 0.05  # of an equal fraction of the draws, for a class that arrives all the time


def sum_by_class(classes: Array, values: Array, class_count: int) -> Array:
    if not isinstance(values, Tensor):
        return np.bincount(classes, values, class_count)
    # Unlike torch's `bincount`, this has a static shape, and is deterministic on CUDA.
    return values.new_zeros(class_count).index_put_((classes,), values, accumulate=True)


class Balanced(Priority):
    """A class is drawn until its arrivals and draws together make an equal fraction of the steps.

    Its entries divide its draws equally.
    """

    accepts_tensors = True
    tensor_attributes: tuple[str, ...] = ("usual",)

    def __init__(self) -> None:
        super().__init__()
        self.arrivals = np.zeros(1)  # each class's recent fraction of the incoming examples
        self.usual: Array = np.zeros(())  # the median priority, which a new entry gets
        self.waited = 0  # examples since the last revision

    def entering(self, slot: Any, loss: Any, age: int) -> Array:
        return self.usual

    def replayed(self, slots: Array, losses: Array, age: int) -> None:
        return None

    def revised(self, entry_classes: Array, incoming_classes: list[int], draws: float) -> Array:
        self.arrivals = ensure_capacity(self.arrivals, max(incoming_classes) + 1)
        for label in incoming_classes:
            self.arrivals[label] += 1 / ARRIVAL_WINDOW
        self.waited += len(incoming_classes)
        # Less often for a large buffer, so that an example's cost does not grow with it.
        if self.waited < max(ARRIVAL_WINDOW // 10, len(entry_classes) // 50) or not draws:
            return None
        self.arrivals *= ARRIVAL_WINDOW / (ARRIVAL_WINDOW + self.waited)
        self.waited, xp = 0, get_namespace(entry_classes)
        arrivals = to_device(self.arrivals, get_device(entry_classes))
        entry_arrivals = arrivals[entry_classes]
        sizes = sum_by_class(entry_classes, xp.ones_like(entry_arrivals), len(arrivals))
        equal = 1 / xp.sign(sizes).sum()
        deficits = xp.maximum(equal + (equal - entry_arrivals) / draws, MIN_FRACTION * equal)
        priorities = xp.log(deficits * self.compute_entry_fractions(entry_classes, sizes))
        ordered = priorities[priorities.argsort()]
        self.usual = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
        return priorities

    def compute_entry_fractions(self, classes: Array, class_sizes: Array) -> Array:
        """Each entry's fraction of its class's draws."""
        return 1 / class_sizes[classes]
