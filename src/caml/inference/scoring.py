"""How well a trained run labels examples whose labels are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caml.evaluation.probabilities import ProbabilityScores
from caml.inference.confidence import NOVELTY_THRESHOLD
from caml.objectives import Objective
from caml.preprocessing.labels import extend_classes

BINS = 10
MAX_MISTAKES = 24


class MetricAccumulator:
    """Takes predictions piece by piece. A label that the run does not know is always missed."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.known, self.classes = len(classes), list(classes)
        self.confusion = np.zeros((self.known, self.known), np.int64)  # by label, then prediction
        self.overconfidence = np.zeros(BINS)  # summed, in bins of confidence
        self.novel = 0
        # All classes that the run lacks count as one more.
        self.probabilities = ProbabilityScores(self.known + 1)
        self.mistakes: list[dict[str, Any]] = []

    @property
    def example_count(self) -> int:
        return int(self.confusion.sum())

    def add_predictions(
        self,
        names: Sequence[str],
        labels: tuple[list[str], np.ndarray],
        probabilities: np.ndarray,
        novelty: np.ndarray,
    ) -> None:
        self.classes, numbers = extend_classes(self.classes, labels[0], from_file=True)
        truth, predicted, confidence = (
            numbers[labels[1]],
            probabilities.argmax(1),
            probabilities.max(1),
        )
        self.confusion = np.pad(self.confusion, (0, len(self.classes) - len(self.confusion)))
        np.add.at(self.confusion, (truth, predicted), 1)
        self.probabilities.add_predictions(probabilities.astype(float), truth.clip(max=self.known))
        bins = np.minimum(BINS - 1, (confidence * BINS).astype(int))
        self.overconfidence += np.bincount(bins, confidence - (truth == predicted), BINS)
        self.novel += int(np.sum(novelty > NOVELTY_THRESHOLD))
        wrong = np.flatnonzero(truth != predicted)
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:MAX_MISTAKES]]:
            verdict = {"label": self.classes[truth[row]], "predicted": self.classes[predicted[row]]}
            self.mistakes.append(
                {"input": names[row], **verdict, "confidence": float(confidence[row])}
            )
        self.mistakes = sorted(self.mistakes, key=lambda m: -m["confidence"])[:MAX_MISTAKES]

    def compute_scores(self) -> dict[str, Any]:
        right, counts, guesses = (
            self.confusion.diagonal(),
            self.confusion.sum(1),
            self.confusion.sum(0),
        )
        total = int(counts.sum())
        per_class = {
            name: {
                "examples": int(counts[c]),
                "accuracy": right[c] / counts[c] if counts[c] else None,
                "precision": right[c] / guesses[c] if guesses[c] else None,
            }
            for c, name in enumerate(self.classes)
        }
        return {
            "accuracy": right.sum() / total,
            "balanced_accuracy": np.mean(right[counts > 0] / counts[counts > 0]),
            "calibration_error": np.abs(self.overconfidence).sum() / total,
            **self.probabilities.compute_scores(),
            "novel": self.novel / total,
            "examples": total,
            "classes": self.classes,
            "untaught_classes": self.classes[self.known :],
            "per_class": per_class,
            "confusion": self.confusion.tolist(),
            "mistakes": self.mistakes,
        }


class ErrorAccumulator:
    """`MetricAccumulator` for regression."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.example_count, self.sums = objective, 0, np.zeros(3)

    def add_predictions(
        self, _: Any, labels: tuple[list[str], np.ndarray], values: np.ndarray, novelty: np.ndarray
    ) -> None:
        targets = self.objective.encode_names([], labels[0])[1][labels[1]]
        errors = self.objective.score_predictions(values, targets)
        self.sums += np.sum([errors, errors**2, novelty > NOVELTY_THRESHOLD], axis=1)
        self.example_count += len(errors)

    def compute_scores(self) -> dict[str, Any]:
        mae, mse, novel = (self.sums / self.example_count).tolist()
        return {"mae": mae, "rmse": mse**0.5, "novel": novel, "examples": self.example_count}
