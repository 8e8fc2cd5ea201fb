"""Examples grouped by class, for meta-training and meta-testing."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from caml.data.examples import Examples, wrap_unlabelled


def group_rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    sizes = np.bincount(labels)
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])


@dataclass(frozen=True)
class ClassPool:
    """Each 90° rotation and reflection of a class, up to `symmetries`, counts as a new class."""

    examples: Examples
    members: list[np.ndarray]  # each class's positions in `examples`
    names: list[str]
    symmetries: int = 1

    def __len__(self) -> int:
        return len(self.members) * self.symmetries

    def select_classes(self, classes: np.ndarray) -> Self:
        members, names = [self.members[c] for c in classes], [self.names[c] for c in classes]
        return replace(self, members=members, names=names)

    def get_members(self, label: int) -> np.ndarray:
        return self.members[label % len(self.members)]

    def limit_symmetries(self, classes: int) -> Self:
        """Return the pool with the fewest symmetries that give at least `classes` classes."""
        return replace(self, symmetries=min(self.symmetries, -(-classes // len(self.members))))

    def name(self, label: int) -> str:
        symmetry, original = divmod(label, len(self.members))
        return self.names[original] + (f" (symmetry {symmetry})" if symmetry else "")

    def raw(self, labels: np.ndarray, drawings: np.ndarray) -> np.ndarray:
        """Return the raw examples at the positions `drawings`, with the symmetries of `labels`."""
        raw = self.examples.raw[self.examples.rows[drawings]]
        if self.symmetries == 1:
            return raw
        pixel_maps = self._pixel_maps[labels // len(self.members)]
        return np.take_along_axis(raw.reshape(pixel_maps.shape), pixel_maps, 1).reshape(raw.shape)

    def inputs(self, labels: np.ndarray, drawings: np.ndarray) -> np.ndarray:
        return wrap_unlabelled(self.raw(labels, drawings), self.examples.spec).inputs()

    @cached_property
    def _pixel_maps(self) -> np.ndarray:
        shape = self.examples.spec.shape
        upright = np.arange(prod(shape)).reshape(shape)
        images = (upright, upright[..., ::-1])
        return np.array([np.rot90(image, k, (1, 2)).ravel() for image in images for k in range(4)])


@dataclass(frozen=True)
class ClassSplit:
    """The training, validation and test classes."""

    train: ClassPool
    validation: ClassPool
    test: ClassPool
    fingerprint: str

    def describe(self) -> str:
        sizes = [len(pool.members) for pool in (self.train, self.validation, self.test)]
        classes = "{:,} training, {:,} validation and {:,} evaluation classes".format(*sizes)
        return f"{self.train.examples.spec.describe()}; {classes}"
