"""Injecting label noise and class imbalance into a stream's training examples."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from caml.data.pools import group_rows_by_label
from caml.data.source import Source
from caml.data.stream import Task
from caml.errors import InputError, Share, checked
from caml.seeds import Purpose, create_generator


class SourceWithDefects(Source):
    """A source whose training examples can be corrupted. Held-out examples never change.

    Parameters
    ----------
    label_noise : float, default=0.0
        The fraction of training labels that are replaced by another class.
    imbalance : float, default=1.0
        The size of the largest class divided by that of the smallest. 1 keeps the sizes.
    """

    @checked
    def __init__(
        self, label_noise: Share = 0.0, imbalance: Annotated[float, Field(ge=1)] = 1.0
    ) -> None:
        self.label_noise, self.imbalance = label_noise, imbalance

    def apply_defects(self, tasks: list[Task], classes: int, seed: int) -> list[Task]:
        # Separate generators keep the remaining examples in the order of the clean stream.
        if self.imbalance > 1:
            rng = create_generator(seed, Purpose.DEFECTS, 0)
            tasks = _subsample_classes(tasks, self.imbalance, rng)
        if self.label_noise and classes > 1:
            rng = create_generator(seed, Purpose.DEFECTS, 1)
            tasks = _add_label_noise(tasks, classes, self.label_noise, rng)
        return tasks

    def reject_defects(self, case: str) -> None:
        if self.label_noise or self.imbalance > 1:
            name = "label_noise" if self.label_noise else "imbalance"
            raise InputError(f"dataset.{name} is for streams of tasks, not for {case}")


def _subsample_classes(tasks: list[Task], ratio: float, rng: np.random.Generator) -> list[Task]:
    """Class sizes fall by a constant factor. Among classes of one size, the order is random."""
    labels = np.concatenate([task.train.labels for task in tasks])
    members = group_rows_by_label(np.unique(labels, return_inverse=True)[1])
    members = sorted((members[c] for c in rng.permutation(len(members))), key=len, reverse=True)
    largest = min(len(members[0]), ratio * len(members[-1]))
    if largest < ratio:
        problem = f"the largest class has only {len(members[0]):,} training examples"
        raise InputError(f"dataset.imbalance={ratio:g}: {problem}")
    sizes = np.geomspace(largest, largest / ratio, len(members))
    is_kept = np.zeros(len(labels), bool)
    for rows, size in zip(members, sizes, strict=True):
        is_kept[rng.permutation(rows)[: round(size)]] = True
    masks = np.split(is_kept, np.cumsum([len(task.train) for task in tasks[:-1]]))
    tasks = [replace(task, train=task.train[mask]) for task, mask in zip(tasks, masks, strict=True)]
    if empty := [task.name for task in tasks if not len(task.train)]:
        raise InputError(f"dataset.imbalance={ratio:g} leaves task {empty[0]!r} no examples")
    return tasks


def _add_label_noise(
    tasks: list[Task], classes: int, fraction: float, rng: np.random.Generator
) -> list[Task]:
    """A wrong label is any other class of the stream. The tasks are rows of one array."""
    rows = np.unique(np.concatenate([task.train.rows for task in tasks]))
    wrong = rng.choice(rows, round(fraction * len(rows)), replace=False)
    labels = tasks[0].train.raw_labels.copy()
    labels[wrong] = (labels[wrong] + rng.integers(1, classes, len(wrong))) % classes
    return [replace(task, train=replace(task.train, raw_labels=labels)) for task in tasks]
