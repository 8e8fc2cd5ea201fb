"""A bounded sample of examples that stands for all of them, class by class."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import torch

from caml.data.examples import Examples
from caml.data.pools import group_rows_by_label
from caml.objectives import Objective

MAX_EXAMPLES = 2000
MAX_PIXELS, MAX_FEATURES = 2**20, 2**22
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples' fractions spread evenly
_LARGEST = np.finfo(np.float16).max


def to_float16(inputs: np.ndarray) -> np.ndarray:
    return inputs.clip(-_LARGEST, _LARGEST).astype(np.float16)


@dataclass(frozen=True)
class ExampleSample:
    """Classes get equal parts of the capacity. Within a class, the lowest keys are kept."""

    inputs: np.ndarray  # as the learner takes them; in float16 unless they were rescaled
    labels: np.ndarray
    keys: np.ndarray
    totals: np.ndarray  # how many examples each class had

    @classmethod
    def from_examples(
        cls, parts: Sequence[Examples], objective: Objective, earlier: int = 0
    ) -> Self:
        """Only the examples that are kept are ever read."""
        starts = np.cumsum([0, *map(len, parts)])

        def read_rows(rows: np.ndarray) -> np.ndarray:
            by_part = zip(
                parts, np.split(rows, rows.searchsorted(starts[1:-1])), starts, strict=False
            )
            return np.concatenate(
                [part[chosen - start].inputs() for part, chosen, start in by_part]
            )

        labels = objective.get_classes(np.concatenate([part.labels for part in parts]))
        return cls.draw_from(read_rows, labels, parts[0].spec.shape, earlier)

    @classmethod
    def draw_from(
        cls,
        read: Callable[[np.ndarray], np.ndarray],
        labels: np.ndarray,
        shape: tuple[int, ...],
        earlier: int = 0,
    ) -> Self:
        """A key follows from the number of `earlier` examples, however they were cut up."""
        keys = (earlier + np.arange(len(labels))) * GOLDEN_RATIO % 1
        kept = _select_rows(labels, keys, shape)
        return cls(to_float16(read(kept)), labels[kept], keys[kept], np.bincount(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: Self) -> Self:
        inputs, labels, keys = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("inputs", "labels", "keys")
        )
        totals = np.zeros(max(len(self.totals), len(other.totals)), np.int64)
        for counted in (self.totals, other.totals):
            totals[: len(counted)] += counted
        kept = _select_rows(labels, keys, inputs.shape[1:])
        return type(self)(inputs[kept], labels[kept], keys[kept], totals)

    @property
    def weights(self) -> np.ndarray:
        """How many examples each one stands for."""
        return self.totals[self.labels] / np.bincount(self.labels)[self.labels]

    def remove_examples(self, excluded: Iterable[np.ndarray]) -> Self:
        """Less the examples that are in any of these batches of inputs."""
        contents = [row.tobytes() for row in to_float16(self.inputs)]
        left = set(contents)
        for batch in excluded:
            left.difference_update(map(np.ndarray.tobytes, to_float16(batch)))
        kept = np.array([content in left for content in contents], bool)
        totals = np.bincount(self.labels[kept], self.weights[kept]).round().astype(np.int64)
        return type(self)(self.inputs[kept], self.labels[kept], self.keys[kept], totals)

    def get_state(self) -> dict[str, Any]:
        arrays = vars(self) | {"inputs": to_float16(self.inputs)}
        return {name: torch.tensor(values) for name, values in arrays.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: values.numpy() for name, values in state.items()})


def _select_rows(labels: np.ndarray, keys: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    values = MAX_FEATURES if len(shape) == 1 else MAX_PIXELS
    capacity = max(100, min(MAX_EXAMPLES, values // prod(shape)))
    if len(labels) <= capacity:
        return np.arange(len(labels))
    lowest = []
    for rows in group_rows_by_label(labels):
        rows = (
            rows[np.argpartition(keys[rows], capacity)[:capacity]] if len(rows) > capacity else rows
        )
        lowest.append(rows[keys[rows].argsort()])
    rows, ranks = np.concatenate(lowest), np.concatenate([np.arange(len(r)) for r in lowest])
    return np.sort(rows[np.argsort(ranks + keys[rows])[:capacity]])
