"""Predicting each row before its label arrives, and two baselines that need no learning."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from caml.batch import OUT_OF_ORDER
from caml.compiling import compile_with_cache
from caml.learners.state import to_arrays, to_tensors
from caml.objectives import Objective
from caml.preprocessing.labels import extend_classes

NO_PREDICTION = -1
MAX_COUNTED_DELAY = 256  # labels


class PendingRows(NamedTuple):
    """Rows that were predicted, and whose labels are still on their way."""

    inputs: np.ndarray
    labels: np.ndarray
    tasks: np.ndarray
    weights: np.ndarray
    times: np.ndarray  # NaN if the table has none
    label_times: np.ndarray  # likewise

    @classmethod
    def create(
        cls, inputs: np.ndarray, labels: np.ndarray, tasks: Any, **details: np.ndarray
    ) -> "PendingRows":
        """With defaults for the `details` that are not given."""
        defaults = {"weights": 1.0, "times": np.nan, "label_times": np.nan}
        filled = (details.get(key, np.full(len(labels), value)) for key, value in defaults.items())
        return cls(inputs, labels, np.full(len(labels), tasks), *filled)

    def select_rows(self, rows: slice | np.ndarray) -> "PendingRows":
        return PendingRows(*(values[rows] for values in self))


class DelayedLabelQueue:
    """It goes on across runs, so that one file after another equals one file of both.

    `classes` are the run's, followed by those whose first label has not arrived yet.
    """

    def __init__(self) -> None:
        self.classes: list[str] = []
        self.tasks: dict[str, int] = {}  # the number of each name in the task column
        self.delay = 0
        self.latest: float | None = None  # in the time column
        self.latest_learned = -np.inf  # of the rows whose labels have arrived
        self.label_times = np.zeros(0)  # of the last labels that have arrived
        self.late: PendingRows | None = None
        self.counts = np.zeros(0, np.int64)  # of the labels that have arrived
        self.guesses = np.array(
            [NO_PREDICTION, NO_PREDICTION]
        )  # the last of those; the most frequent, or the mean

    def encode_labels(self, objective: Objective, known: list[str], names: list[str]) -> np.ndarray:
        """The targets that these labels have, or will get when they first arrive."""
        if not objective.has_classes:
            if not len(self.counts):
                self.counts, self.guesses = np.zeros(1, np.int64), np.full(2, np.nan)
            self.classes, targets = objective.encode_names(known, names)
            return targets
        self.classes, moved = extend_classes(known, self.classes)
        self.classes, numbers = extend_classes(self.classes, names, from_file=True)
        counts, self.counts = self.counts, np.zeros(len(self.classes), np.int64)
        self.counts[moved] = counts
        self.guesses = np.append(moved, NO_PREDICTION)[self.guesses]
        if self.late:
            self.late = self.late._replace(labels=moved[self.late.labels])
        return numbers

    def enqueue_rows(self, rows: PendingRows) -> tuple[PendingRows, PendingRows]:
        """Returns the rows whose labels arrive before these, and those whose labels arrive one
        after each of the last of these."""
        overdue_count = max(0, len(self.late.labels) - self.delay) if self.late else 0
        if self.late:
            rows = PendingRows(*map(np.concatenate, zip(self.late, rows, strict=True)))
        due_count = max(0, len(rows.labels) - self.delay)
        self.late = rows.select_rows(slice(due_count, None)) if self.delay else None
        return rows.select_rows(slice(overdue_count)), rows.select_rows(
            slice(overdue_count, due_count)
        )

    def enqueue_timed_rows(
        self, rows: PendingRows, times: np.ndarray
    ) -> tuple[PendingRows, np.ndarray]:
        """Returns the rows whose labels arrive before the last of the `times`, in order of arrival,
        and how many of them precede each of the `times`. A label is known after its time."""
        if self.late:
            rows = PendingRows(*map(np.concatenate, zip(self.late, rows, strict=True)))
        # A row of an earlier run that had a fixed delay has no label time.
        arrivals = np.where(np.isnan(rows.label_times), -np.inf, rows.label_times)
        order = np.argsort(arrivals, kind="stable")
        positions = arrivals[order].searchsorted(times)
        self.late = rows.select_rows(np.sort(order[positions[-1] :]))
        return rows.select_rows(order[: positions[-1]]), positions

    def compute_delays(self, rows: PendingRows) -> np.ndarray:
        """`Batch.delays` for these rows, whose labels arrive now."""
        delays = np.full(len(rows.times), self.delay)
        if not np.isnan(rows.label_times).all():
            arrivals = np.fmax.accumulate(np.append(self.label_times, rows.label_times))
            earlier_counts = len(self.label_times) + np.arange(len(delays))
            delays = (earlier_counts - arrivals.searchsorted(rows.times)).clip(min=0)
            self.label_times = arrivals[-MAX_COUNTED_DELAY:]
        latest = np.fmax.accumulate(np.append(self.latest_learned, rows.times))
        self.latest_learned = float(latest[-1])
        return np.where(rows.times < latest[1:], OUT_OF_ORDER, delays)

    def predict_baselines(self, labels: np.ndarray) -> np.ndarray:
        """Both baselines' predictions before each of these labels arrives."""
        predict = _predict_last_and_mean if labels.dtype.kind == "f" else _predict_last_and_majority
        return predict(labels, self.counts, self.guesses)

    def encode_tasks(self, names: Sequence[str], task_count: int) -> list[int]:
        """The number of each named task. New ones follow the run's `task_count` tasks."""
        new_names = dict.fromkeys(name for name in names if name not in self.tasks)
        self.tasks |= {name: number for number, name in enumerate(new_names, task_count)}
        return [self.tasks[name] for name in names]

    def get_state(self) -> dict[str, Any]:
        """With the number of pending rows in place of the rows, which are stored apart."""
        pending_count = len(self.late.labels) if self.late else 0
        return to_tensors(vars(self) | {"late": pending_count, "classes": list(self.classes)})

    @classmethod
    def from_state(cls, state: dict[str, Any], pending_rows: dict[str, Any] | None) -> Self:
        label_queue = cls()
        late = PendingRows.create(**to_arrays(pending_rows)) if pending_rows else None
        vars(label_queue).update(to_arrays(state), late=late)
        return label_queue


@compile_with_cache()
def _predict_last_and_majority(
    labels: np.ndarray, counts: np.ndarray, guesses: np.ndarray
) -> np.ndarray:
    before = np.empty((len(labels), 2), np.int64)
    for row, label in enumerate(labels):
        before[row] = guesses
        counts[label] += 1
        guesses[0] = label
        if guesses[1] == NO_PREDICTION or counts[label] > counts[guesses[1]]:
            guesses[1] = label
    return before


@compile_with_cache()
def _predict_last_and_mean(
    targets: np.ndarray, counts: np.ndarray, guesses: np.ndarray
) -> np.ndarray:
    before = np.empty((len(targets), 2))
    for row, target in enumerate(targets):
        before[row] = guesses
        counts[0] += 1
        mean = guesses[1] if counts[0] > 1 else target
        guesses[0], guesses[1] = target, mean + (target - mean) / counts[0]
    return before
