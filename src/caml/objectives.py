"""What a stream learner predicts: the encoding of targets, the loss, and the default metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, huber_loss

from caml.errors import InputError
from caml.preprocessing.labels import extend_classes, to_array, to_integer_labels
from caml.preprocessing.running_statistics import STATE_SIZE, update_target_scaling

MAX_TARGET_SCORE = 20.0  # in deviations; replay would follow a farther target until it diverges


class Objective:
    """The base class of objectives. Its own methods treat a target as one real number.

    One that has classes subclasses `Classification`. Attributes that are arrays, and numbers that
    have changed, are checkpointed.

    Attributes
    ----------
    has_classes : bool
        Whether targets are class indices, with an output for each class.
    metric_names : tuple of str
        The default metrics, as keys of `caml.evaluation.metrics.STANDARD_METRICS`.
    """

    has_classes = False
    metric_names: tuple[str, ...] = (
        "mae",
        "rmse",
        "learned_mae",
        "forgetting",
        "repeat_last_mae",
        "interval_coverage",
    )

    def encode_targets(self, values: Any, name: str = "y") -> np.ndarray:
        """Validate what the user gave. One target stays 0-d, and a column is flattened."""
        try:
            targets = to_array(values).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers to be regressed: {error}") from error
        if targets.ndim > 1 and targets.size != len(targets):
            raise InputError(f"{name} must hold one number an example, not shape {targets.shape}")
        for row in np.flatnonzero(~np.isfinite(targets)):
            raise InputError(f"{name}[{row}] is {targets.flat[row]}, not a finite number")
        return targets.ravel() if targets.ndim > 1 else targets

    def encode_names(
        self, known: Sequence[str], names: Sequence[str], from_file: bool = False
    ) -> tuple[list[str], np.ndarray]:
        """The outputs' names once the `known` ones are extended, and the target for each name.

        Data sets give labels as text. `from_file` is as for `extend_classes`.
        """
        try:
            targets = np.array(names, np.float64)
        except ValueError as error:
            raise InputError(f"the targets must be numbers to be regressed: {error}") from error
        return ["prediction"], self.encode_targets(targets, "the distinct targets")

    def check_outputs(self, output_count: int, targets: np.ndarray) -> None:
        """Raise `InputError` unless a model with that many outputs can learn the targets."""
        if output_count != 1:
            raise InputError(f"regression needs a model with 1 output, not {output_count}")

    def get_classes(self, targets: np.ndarray) -> np.ndarray:
        """Each target's class index, by which buffers and samples are balanced."""
        return np.zeros(len(targets), np.int64)

    def update_statistics(self, targets: np.ndarray) -> None:
        """Called on the host with each batch's targets of non-zero weight, before it is learned."""

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each example's loss, without sample weights."""
        raise NotImplementedError

    def compute_weighted_losses(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None
    ) -> Tensor:
        losses = self.compute_losses(outputs, targets)
        return losses if weights is None else losses * weights

    def predict_targets[Values: (np.ndarray, Tensor)](self, outputs: Values) -> Values:
        """A prediction for each row of `outputs`. It gets NumPy arrays, or tensors to export."""
        raise NotImplementedError

    def score_predictions(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each example's score, of which the evaluation records means."""
        return np.abs(predictions - targets)


class Classification(Objective):
    """Cross-entropy on logits. The score of an example is whether it is classified correctly."""

    has_classes = True
    metric_names = (
        *("prequential", "balanced_prequential", "repeat_last", "majority"),
        *("roc_auc", "average_precision", "log_loss", "mean_probability", "positive_rate"),
        *("final_accuracy", "la", "ra", "bti", "anytime", "forgetting"),
        *("average_incremental_accuracy", "task_accuracy", "forward_transfer", "no_task_accuracy"),
        *("old_accuracy", "new_accuracy", "all_accuracy"),
    )

    def encode_targets(self, values: Any, name: str = "y") -> np.ndarray:
        return to_integer_labels(values, name)

    def encode_names(
        self, known: Sequence[str], names: Sequence[str], from_file: bool = False
    ) -> tuple[list[str], np.ndarray]:
        return extend_classes(known, names, from_file)

    def check_outputs(self, output_count: int, targets: np.ndarray) -> None:
        if targets.min() < 0 or targets.max() >= output_count:
            raise InputError(f"labels must be between 0 and {output_count - 1}")

    def get_classes(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs, targets, reduction="none")

    def predict_targets[Values: (np.ndarray, Tensor)](self, outputs: Values) -> Values:
        return outputs.argmax(1)

    def score_predictions(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return predictions == targets


class Regression(Objective):
    """Huber's loss on one output, in standard deviations of the targets learned so far.

    The loss is quadratic within one deviation. Beyond that its gradient is bounded, as that of
    cross-entropy is, so no rate has to suit the targets' unit or their outliers.
    """

    def __init__(self) -> None:
        self.statistics = np.zeros((2, STATE_SIZE))
        self.scaling = np.array([[0.0], [1.0]])  # the mean and the deviation

    def update_statistics(self, targets: np.ndarray) -> None:
        update_target_scaling(targets, self.statistics, self.scaling)

    def standardise_targets[Values: (np.ndarray, Tensor)](self, targets: Values) -> Values:
        mean, deviation = self.scaling.ravel().tolist()
        return ((targets - mean) / deviation).clip(-MAX_TARGET_SCORE, MAX_TARGET_SCORE)

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        scores = self.standardise_targets(targets).to(outputs.dtype)
        return huber_loss(outputs[:, 0], scores, reduction="none")

    def predict_targets[Values: (np.ndarray, Tensor)](self, outputs: Values) -> Values:
        mean, deviation = self.scaling.ravel().tolist()
        if isinstance(outputs, Tensor):  # as tensors, or the export would round them to float32
            offset, factor = torch.tensor([mean, deviation], dtype=torch.float64)
            return outputs[:, 0].double() * factor + offset
        return outputs[:, 0].astype(np.float64) * deviation + mean
