"""The figures that sum up a stream learner's run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caml.evaluation.predictions import score_examples, split_examples
from caml.evaluation.prequential import PrequentialScores
from caml.learners import StreamLearner
from caml.objectives import Classification


@dataclass(frozen=True)
class Outcome:
    """What a metric can be computed from."""

    # For regression, `accuracy` and `curve` hold mean absolute errors.
    # On task j after task i; NaN where a task was not evaluated, or has nothing held out.
    accuracy: np.ndarray
    # The mean accuracy on the tasks so far at each evaluation point; empty if that is unknown.
    curve: np.ndarray
    learner: StreamLearner
    stream: Any  # a TaskStream, or in the given order a TimedStream
    # After `from_run`: the accuracy on the earlier runs' held-out examples, and their number.
    earlier: tuple[float, int] | None = None
    prequential: PrequentialScores | None = None
    record: dict[str, list[Any]] = field(default_factory=dict)  # the evaluation's tables

    @property
    def tested(self) -> np.ndarray:
        return ~np.isnan(self.accuracy[-1])

    @property
    def final_scores(self) -> list[tuple[float, int]]:
        """The last accuracy and the size of each task's test set, then of the shared one."""
        tests = [self.stream.test] if self.prequential else self.stream.list_tests()
        scores = [(self.accuracy[-1, t], len(tests[t])) for t in np.flatnonzero(self.tested)]
        return scores + [(mean, len(tests[-1])) for mean in self.record.get("shared_accuracy", [])]


class Metric:
    """A new metric overrides `measure`, and returns None where it does not apply."""

    title: str | None = None  # in tables; by default the name that the config gives it
    lower_is_better = False

    def measure(self, outcome: Outcome) -> float | None:
        raise NotImplementedError


class FinalAccuracy(Metric):
    """On all test examples at the end. Unlike RA, it weights a task by its number of them."""

    title = "final"

    def measure(self, outcome: Outcome) -> float | None:
        return _compute_pooled_accuracy(outcome.final_scores)


class LearnedAccuracy(Metric):
    """On each task just after learning it (CAML, section 5.3)."""

    title = "LA"

    def measure(self, outcome: Outcome) -> float | None:
        if outcome.prequential or outcome.learner.is_scored_only_at_end:
            return None
        return _compute_mean(outcome.accuracy.diagonal()[outcome.tested])


class RetainedAccuracy(Metric):
    """On each task at the end."""

    title = "RA"

    def measure(self, outcome: Outcome) -> float | None:
        return _compute_mean(outcome.accuracy[-1, outcome.tested])


class BackwardTransfer(Metric):
    title = "BTI"

    def measure(self, outcome: Outcome) -> float | None:
        learned, retained = LearnedAccuracy().measure(outcome), RetainedAccuracy().measure(outcome)
        return None if learned is None or retained is None else retained - learned


class AnytimeAccuracy(Metric):
    def measure(self, outcome: Outcome) -> float | None:
        return None if outcome.learner.is_scored_only_at_end else _compute_mean(outcome.curve)


class AverageIncrementalAccuracy(Metric):
    """On all test examples of the classes so far, as the mean over the tasks' ends."""

    title = "avg. incr."

    def measure(self, outcome: Outcome) -> float | None:
        values = outcome.record.get("pooled_accuracy", [])
        is_complete = len(values) == len(outcome.accuracy) and None not in values
        return float(np.mean(values)) if is_complete else None


class TaskAccuracy(Metric):
    """RA, with the logits restricted to the classes of each test example's task."""

    title = "task-incr."

    def measure(self, outcome: Outcome) -> float | None:
        if outcome.prequential:
            return None
        tests = {t: outcome.stream.tasks[t].test for t in np.flatnonzero(outcome.tested).tolist()}
        classes = {task: np.unique(test.labels) for task, test in tests.items()}
        if not any(1 < len(own) < len(outcome.stream.classes) for own in classes.values()):
            return None  # it would equal RA, or 1
        means = []
        for task, test in tests.items():
            parts = (
                outcome.learner.compute_outputs(p.inputs(), task) for p in split_examples(test)
            )
            choices = np.concatenate([logits[:, classes[task]].argmax(1) for logits in parts])
            means.append(np.mean(classes[task][choices] == test.labels))
        return float(np.mean(means))


class ForwardTransfer(Metric):
    """The gain on each task before it is learned (Lopez-Paz and Ranzato, 2017)."""

    title = "FWT"

    def measure(self, outcome: Outcome) -> float | None:
        initial = np.array(outcome.record.get("initial_accuracy", [])[1:], float)
        gains = np.array(outcome.record.get("next_task_accuracy", []), float)
        gains = gains - initial if len(initial) == len(gains) else gains[:0]
        return _compute_mean(gains[~np.isnan(gains)])


class SharedAccuracy(Metric):
    """On the test examples that belong to no training task, where others do."""

    title = "no task"

    def measure(self, outcome: Outcome) -> float | None:
        return outcome.record.get("shared_accuracy", [None])[0] if outcome.tested.any() else None


class Forgetting(Metric):
    """How far each task but the last has fallen from its best score before the end."""

    lower_is_better = True

    def measure(self, outcome: Outcome) -> float | None:
        tasks = np.flatnonzero(outcome.tested[:-1])
        accuracy = outcome.accuracy
        if len(outcome.curve) == 0 or any(np.isnan(accuracy[t:, t]).any() for t in tasks):
            return None
        scores = accuracy if outcome.learner.objective.has_classes else -accuracy
        return _compute_mean(np.array([scores[t:-1, t].max() - scores[-1, t] for t in tasks]))


class OldAccuracy(Metric):
    title = "old classes"

    def measure(self, outcome: Outcome) -> float | None:
        return outcome.earlier[0] if outcome.earlier else None


class NewAccuracy(Metric):
    """Unlike RA, it counts every example alike, as the old and the overall accuracy do."""

    title = "new classes"

    def measure(self, outcome: Outcome) -> float | None:
        return _compute_pooled_accuracy(outcome.final_scores) if outcome.earlier else None


class AllAccuracy(Metric):
    title = "all classes"

    def measure(self, outcome: Outcome) -> float | None:
        if not (outcome.earlier and outcome.final_scores):
            return None
        return _compute_pooled_accuracy([outcome.earlier, *outcome.final_scores])


class PrequentialAccuracy(Metric):
    """Of the predictions made before the labels were known, by the learner or by a baseline."""

    def __init__(self, title: str, predictor: str, balanced: bool = False) -> None:
        self.title, self.predictor, self.balanced = title, predictor, balanced

    def measure(self, outcome: Outcome) -> float | None:
        scores = outcome.prequential
        return scores.compute_mean(self.predictor, self.balanced) if scores else None


class ProbabilityMetric(Metric):
    """One of `ProbabilityScores`, for the predictions made before the labels were known."""

    def __init__(self, title: str, key: str) -> None:
        self.title, self.key, self.lower_is_better = title, key, key == "log_loss"

    def measure(self, outcome: Outcome) -> float | None:
        return outcome.prequential.probability_scores.get(self.key) if outcome.prequential else None


class IntervalCoverage(Metric):
    """The fraction of the targets that lay in their 90% prediction intervals."""

    title = "90% coverage"

    def measure(self, outcome: Outcome) -> float | None:
        covered_count, count = outcome.prequential.covered_counts if outcome.prequential else (0, 0)
        return covered_count / count if count else None


class MeanAbsoluteError(Metric):
    """The mean absolute error: on all test examples at the end, or prequential in time order."""

    title, lower_is_better = "MAE", True

    def measure(self, outcome: Outcome) -> float | None:
        scores = outcome.prequential
        return scores.compute_mean("prequential") if scores else FinalAccuracy().measure(outcome)


class RootMeanSquaredError(Metric):
    """The root mean squared error, on the same examples as the MAE."""

    title, lower_is_better = "RMSE", True

    def measure(self, outcome: Outcome) -> float | None:
        if scores := outcome.prequential:
            return scores.compute_root_mean_square()
        tests = enumerate(outcome.stream.list_tests())
        errors = np.concatenate([score_examples(outcome.learner, test, t) for t, test in tests])
        return float(np.sqrt(np.mean(errors**2))) if len(errors) else None


class LearnedError(LearnedAccuracy):
    """The mean absolute error on each task just after learning it, as the mean over the tasks."""

    title, lower_is_better = "learned MAE", True


class RepeatLastError(Metric):
    """The prequential mean absolute error of repeating the latest known target."""

    title, lower_is_better = "last target", True

    def measure(self, outcome: Outcome) -> float | None:
        return outcome.prequential.compute_mean("repeat_last") if outcome.prequential else None


STANDARD_METRICS = {
    "prequential": PrequentialAccuracy("prequential", "prequential"),
    "balanced_prequential": PrequentialAccuracy("balanced", "prequential", balanced=True),
    "repeat_last": PrequentialAccuracy("last label", "repeat_last"),
    "majority": PrequentialAccuracy("majority", "majority"),
    "roc_auc": ProbabilityMetric("ROC-AUC", "roc_auc"),
    "average_precision": ProbabilityMetric("AP", "average_precision"),
    "log_loss": ProbabilityMetric("log loss", "log_loss"),
    "mean_probability": ProbabilityMetric("mean p", "mean_probability"),
    "positive_rate": ProbabilityMetric("positives", "positive_rate"),
    "final_accuracy": FinalAccuracy(),
    "la": LearnedAccuracy(),
    "ra": RetainedAccuracy(),
    "bti": BackwardTransfer(),
    "anytime": AnytimeAccuracy(),
    "forgetting": Forgetting(),
    "average_incremental_accuracy": AverageIncrementalAccuracy(),
    "task_accuracy": TaskAccuracy(),
    "forward_transfer": ForwardTransfer(),
    "no_task_accuracy": SharedAccuracy(),
    "old_accuracy": OldAccuracy(),
    "new_accuracy": NewAccuracy(),
    "all_accuracy": AllAccuracy(),
    "mae": MeanAbsoluteError(),
    "rmse": RootMeanSquaredError(),
    "learned_mae": LearnedError(),
    "repeat_last_mae": RepeatLastError(),
    "interval_coverage": IntervalCoverage(),
}


def compute_metrics(metrics: Mapping[str, Metric], outcome: Outcome) -> dict[str, object]:
    """The results' entries for those of the metrics that apply. One that is not finite is None."""
    measured = {name: metric.measure(outcome) for name, metric in metrics.items()}
    values = {name: float(value) for name, value in measured.items() if value is not None}
    return {
        "metrics": {name: value if np.isfinite(value) else None for name, value in values.items()},
        "missing_metrics": {
            name: f"{type(metrics[name]).__name__}.measure returned {value}"
            for name, value in values.items()
            if not np.isfinite(value)
        },
        "metric_titles": {name: metrics[name].title or name for name in values},
        "metric_definitions": {
            name: " ".join(words.split())
            for name in values
            if not (name in Classification.metric_names and metrics[name] is STANDARD_METRICS[name])
            and (words := metrics[name].__doc__)
        },
        "lower_is_better": [name for name in values if metrics[name].lower_is_better],
    }


def _compute_pooled_accuracy(scores: list[tuple[float, int]]) -> float | None:
    return sum(a * n for a, n in scores) / sum(n for _, n in scores) if scores else None


def _compute_mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
