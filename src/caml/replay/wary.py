"""A priority that balances the classes, and seldom replays an entry whose label looks wrong."""

from typing import Any

import numpy as np

from caml.batch import Array, get_device, get_namespace, to_device
from caml.replay.balanced import Balanced, sum_by_class
from caml.replay.buffer import ensure_capacity, ensure_slot

HALF_TRUST_LOSS = 0.85  # as a fraction of the loss of a uniform prediction
MIN_TRUST = 0.01
# A fraction of the recent arrivals that wrong labels alone seldom give a class.
GENUINE_ARRIVAL_FRACTION = 1 / 70


class Wary(Balanced):
    """`Balanced`, times a trust that falls with an entry's loss on arrival.

    That loss precedes replay, which would fit a wrong label. A new or rare class has high losses
    too, so once a class has arrived often, trust only divides its draws and does not reduce them.
    """

    accepts_tensors, tensor_attributes = True, ("usual", "first_losses")

    def __init__(self) -> None:
        super().__init__()
        self.first_losses: Array = np.zeros(1)
        self.peak_arrivals = np.zeros(1)

    def entering(self, slot: Any, loss: Any, age: int) -> Array:
        self.first_losses = ensure_slot(self.first_losses, slot)
        self.first_losses[slot] = loss
        return super().entering(slot, loss, age)

    def compute_entry_fractions(self, classes: Array, class_sizes: Array) -> Array:
        count, xp = len(self.arrivals), get_namespace(classes)
        peaks = ensure_capacity(self.peak_arrivals, count)[:count]
        self.peak_arrivals = np.maximum(peaks, self.arrivals)
        confidence = np.minimum(1, self.peak_arrivals / GENUINE_ARRIVAL_FRACTION) ** 2
        uniform_loss = xp.log(xp.sign(class_sizes).sum())
        excess = self.first_losses[: len(classes)] - HALF_TRUST_LOSS * uniform_loss
        trust = MIN_TRUST + (1 - xp.tanh(excess)) / 2  # the logistic function of -2 × excess
        sizes, exponents = class_sizes[classes], to_device(confidence, get_device(classes))[classes]
        return trust / (sizes * (sum_by_class(classes, trust, count)[classes] / sizes) ** exponents)
