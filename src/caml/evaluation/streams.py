"""Evaluating a stream learner after each task, and on the way."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt
from torch.utils.tensorboard import SummaryWriter

from caml.compiling import read_clock
from caml.data.stream import StreamChunk, TaskStream
from caml.errors import checked
from caml.evaluation.predictions import TaskTests, score_examples
from caml.learners import StreamLearner

TABLES = ("accuracy", "accuracy_curve", "class_errors", "buffer_mix", "priority_quantiles")


class StreamEvaluation:
    """Records the mean score on each task's held-out examples: its accuracy, or its error.

    Parameters
    ----------
    stream : TaskStream
    cells : {"all", "metrics"}, default="all"
        "metrics" evaluates only the diagonal and the last row of the matrix.
    watch_task : int, default=4
        With "all", the task, counted from 1, whose errors are recorded by class.
    every : int, default=None
        Examples between two points of the curve. None takes one at each task's end.
    """

    @checked
    def __init__(
        self,
        stream: TaskStream,
        cells: Literal["all", "metrics"] = "all",
        watch_task: PositiveInt = 4,
        every: PositiveInt | None = None,
    ) -> None:
        self.stream, self.cells, self.every = stream, cells, every
        stream.pause_every = every
        self.watched = min(watch_task, len(stream.tasks)) - 1
        self.record: dict[str, list[Any]] = {key: [] for key in TABLES}

    @property
    def scores(self) -> np.ndarray:
        """On task j after task i, or NaN."""
        return np.array(self.record["accuracy"], float)

    def evaluate_untrained(self, learner: StreamLearner) -> float:
        """Record the baseline of forward transfer. Returns the seconds that it took."""
        started = read_clock()
        if self._measures_forward_transfer(learner):
            means = self._tests.score_tasks(learner, 1, len(self.stream.tasks))[1]
            self.record["initial_accuracy"] = _to_json_row(means)
        return read_clock() - started

    def evaluate_chunk(
        self, learner: StreamLearner, chunk: StreamChunk, writer: SummaryWriter | None
    ) -> float:
        """Evaluate if that is due after this chunk. Returns the seconds that it took."""
        started, task = read_clock(), chunk.task - self.stream.earlier_tasks
        is_last = chunk.ends_task and task == len(self.stream.tasks) - 1
        is_complete = is_last or (chunk.ends_task and self.cells == "all")
        if self.every:
            is_on_curve = is_last or chunk.end % self.every == 0
        else:
            is_on_curve = chunk.ends_task and self.cells == "all"
        if not (is_on_curve or chunk.ends_task):
            return 0.0
        scalars: dict[str, tuple[float, int]] = {}
        means, pooled = np.full(len(self.stream.tasks), np.nan), np.nan
        if is_last or not learner.is_scored_only_at_end:
            first_task = 0 if is_on_curve or is_complete else task
            scores, means = self._tests.score_tasks(learner, first_task, task + 1)
            if is_on_curve or is_complete:
                shared_scores = self._score_shared_test(learner, chunk, is_last)
                pooled = _compute_mean(np.concatenate([scores, shared_scores]))
            mean = pooled if self.stream.shared_test else _compute_mean(means[~np.isnan(means)])
            if is_on_curve and not np.isnan(mean):
                self.record["accuracy_curve"].append([chunk.end, mean])
                scalars["tasks_so_far"] = mean, chunk.end if self.every else task + 1
        if chunk.ends_task:
            self.record["accuracy"].append(_to_json_row(means))
            self._append_value("pooled_accuracy", pooled)
            if self.cells == "all" and learner.objective.has_classes:
                if not (np.isnan(means[self.watched]) or learner.is_scored_only_at_end):
                    self._count_class_errors(scores)
                if not is_last and self._measures_forward_transfer(learner):
                    next_means = self._tests.score_tasks(learner, task + 1, task + 2)[1]
                    self._append_value("next_task_accuracy", next_means[task + 1])
            for name, row in learner.get_diagnostics(chunk.task + 1).items():
                self.record.setdefault(name, []).append(row)
            scalars |= {} if np.isnan(means[task]) else {"latest_task": (means[task], task + 1)}
        if writer:
            for name, (value, step) in scalars.items():
                writer.add_scalar(f"through_time/{name}", value, step)
            for name, values in learner.get_histograms().items() if chunk.ends_task else ():
                writer.add_histogram(name, values, task + 1, bins="sturges")
        return read_clock() - started

    @cached_property
    def _tests(self) -> TaskTests:
        return TaskTests([task.test for task in self.stream.tasks])

    @cached_property
    def _training_labels(self) -> np.ndarray:
        return np.concatenate([task.train.labels for task in self.stream.tasks])

    def _measures_forward_transfer(self, learner: StreamLearner) -> bool:
        has_later_tests = any(len(task.test) for task in self.stream.tasks[1:])
        is_scored = learner.objective.has_classes and not learner.is_scored_only_at_end
        return self.cells == "all" and is_scored and has_later_tests

    def _append_value(self, name: str, value: float) -> None:
        self.record.setdefault(name, []).extend(_to_json_row(np.array([value])))

    def _score_shared_test(
        self, learner: StreamLearner, chunk: StreamChunk, is_last: bool
    ) -> np.ndarray:
        """The scores of the examples without a task whose classes have arrived."""
        if not (test := self.stream.shared_test):
            return np.zeros(0)
        if learner.objective.has_classes and not is_last:
            test = test[np.isin(test.labels, self._training_labels[: chunk.end])]
        scores = score_examples(learner, test, chunk.task)
        if is_last:
            self._append_value("shared_accuracy", _compute_mean(scores))
        return scores

    def _count_class_errors(self, is_correct: np.ndarray) -> None:
        rows = slice(*self._tests.starts[self.watched : self.watched + 2])
        classes, labels = np.unique(
            self.stream.tasks[self.watched].test.labels, return_inverse=True
        )
        errors = np.bincount(labels, ~is_correct[rows]).astype(int).tolist()
        names = (self.stream.classes[c] for c in classes)
        self.record["class_errors"].append(dict(zip(names, errors, strict=True)))


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _to_json_row(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]
