"""A sequence of tasks, served to Lightning in chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pytorch_lightning import LightningDataModule

from caml.data.examples import Examples
from caml.data.scaling import InputSpec


@dataclass(frozen=True)
class Task:
    name: str
    train: Examples
    test: Examples


class StreamChunk(NamedTuple):
    """Consecutive examples of one task."""

    inputs: np.ndarray
    labels: np.ndarray
    task: int
    ends_task: bool
    end: int  # how many of the stream's examples have arrived with it
    scalings: np.ndarray | None = None  # a table's running scaling at each row, if recorded
    details: dict[str, np.ndarray] | None = None  # in the given order, as in `Piece`


class TaskStream(LightningDataModule):
    """`position` counts the examples already learned; training starts there."""

    def __init__(
        self,
        tasks: Sequence[Task],
        classes: Sequence[str],
        fingerprint: str,
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.tasks = list(tasks)
        self.classes = list(classes)
        self.fingerprint = fingerprint
        self.notes = list(notes)  # how the data was read, a line each
        # For features: the key of each row of the array that the tasks share, before any scaling.
        self.example_keys: np.ndarray | None = None
        self.shared_test: Examples | None = None  # held-out examples that belong to no task
        self.may_hold_copies = False  # of training examples among the held-out ones
        self.earlier_tasks = 0
        self.position = 0
        self.chunk_length = 250
        self.pause_every: int | None = None  # a chunk also ends at each multiple of this

    @property
    def spec(self) -> InputSpec:
        return self.tasks[0].train.spec

    @property
    def length(self) -> int:
        return sum(len(task.train) for task in self.tasks)

    def list_tests(self) -> list[Examples]:
        """Each task's held-out examples, then any that belong to no task."""
        return [task.test for task in self.tasks] + ([self.shared_test] if self.shared_test else [])

    def list_parts(self) -> list[Examples]:
        """Each task's training examples, then `list_tests`."""
        return [task.train for task in self.tasks] + self.list_tests()

    def train_dataloader(self) -> Iterator[StreamChunk]:
        position, task_start, every = self.position, 0, self.pause_every or self.length
        for index, task in enumerate(self.tasks):
            task_end = task_start + len(task.train)
            while position < task_end:
                end = min(position + self.chunk_length, task_end, (position // every + 1) * every)
                part = task.train[position - task_start : end - task_start]
                number = self.earlier_tasks + index
                yield StreamChunk(part.inputs(), part.labels, number, end == task_end, end)
                position = end
            task_start = task_end

    def transform(self, change: Callable[[Examples], Examples]) -> None:
        self.tasks = [replace(t, train=change(t.train), test=change(t.test)) for t in self.tasks]
        self.shared_test = self.shared_test and change(self.shared_test)

    def describe(self, has_classes: bool = True) -> str:
        targets = f"{len(self.classes):,} classes" if has_classes else "a numeric target"
        held_out = sum(map(len, self.list_tests()))
        sizes = (
            f"{self.spec.describe()}, {targets}, {len(self.tasks):,} tasks, "
            f"{self.length:,} training and {held_out:,} evaluation examples"
        )
        return "\n  ".join([sizes, *self.notes])
