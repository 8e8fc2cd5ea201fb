"""Checks of what a learner is given, and of the losses that it computes."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from caml.errors import DivergedError, InputError
from caml.preprocessing.labels import to_array

MAX_DEFERRED_VALUES = 4096  # bounds the memory, and the work after a divergence, in a long chunk


def as_inputs(x: ArrayLike | Tensor, allows_nan: bool = False) -> np.ndarray:
    inputs = np.require(to_array(x), np.float32, ["C", "W", "E"])
    if np.isinf(inputs).any() if allows_nan else not np.isfinite(inputs).all():
        raise InputError(f"the inputs hold {'' if allows_nan else 'a NaN or '}an infinite value")
    return inputs


def as_weights(sample_weight: ArrayLike | Tensor | None, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = to_array(sample_weight).ravel()
    is_numeric = weights.dtype.kind in "biuf" and len(weights) == count
    if not (is_numeric and ((weights >= 0) & (weights < 1e38)).all()):
        raise InputError(f"sample_weight must hold {count} finite numbers of at least 0")
    return weights.astype(np.float32)


class LossMonitor:
    """Collects values on their device, and reads them back together to find a divergence."""

    def __init__(self) -> None:
        self._values: list[Tensor] = []
        self._origins: list[tuple[str, int]] = []  # each value's name and example count
        self._divergence: str | None = None

    def add_value(self, value: Any, name: str, example_count: int) -> None:
        """A tensor is checked later, and a number at once."""
        if isinstance(value, Tensor):
            self._values.append(value.detach().sum().float())
            self._origins.append((name, example_count))
        else:
            self.check_values()
            self._check_number(value, name, example_count)

    def check_if_full(self) -> None:
        if len(self._values) >= MAX_DEFERRED_VALUES:
            self.check_values()

    def check_values(self) -> None:
        if self._values:
            values, origins, self._values, self._origins = self._values, self._origins, [], []
            for value, origin in zip(torch.stack(values).tolist(), origins, strict=True):
                self._check_number(value, *origin)

    def require_no_divergence(self) -> None:
        if self._divergence:
            raise DivergedError(f"this learner has diverged: {self._divergence}")

    def _check_number(self, value: float, name: str, example_count: int) -> None:
        if not math.isfinite(value):
            self._divergence = (
                f"{name} became {value} at example {example_count}; try a lower learner.lr"
            )
            raise DivergedError(self._divergence)
