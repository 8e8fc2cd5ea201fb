"""The stage for a row that follows the latest label."""

import numpy as np

from caml.stacking import history
from caml.stacking.arithmetic import compute_log_ratios, compute_probabilities
from caml.stacking.prior import ClassPrior
from caml.stacking.stage import Prediction, Stage, StageSettings

LAST_CLASS_SCORE = 3.0  # about the size of the other experts' scores
SCALE_OFFSET = 0.4  # in typical targets


class SequentialStage(Stage):
    """It also sees the history, and the base stage's outputs.

    In regression it predicts the change from the last target, relative to that one's magnitude.
    """

    def __init__(self, feature_count: int, input_count: int, settings: StageSettings) -> None:
        has_classes = settings.has_classes
        width = history.count_features(feature_count + 2 * (not has_classes), input_count)
        super().__init__(width, settings, [0.0] * (2 + has_classes))
        self.typical_target = 1.0

    def build_features(
        self, features: np.ndarray, snapshots: np.ndarray, base_outputs: np.ndarray
    ) -> np.ndarray:
        if not self.has_classes:
            expected = base_outputs[:, 0], base_outputs[:, 0] + snapshots[:, history.LAST_ERROR]
            changes = [self.encode_values(values, snapshots) for values in expected]
            features = np.column_stack([features, *changes]).astype(np.float32)
        return history.append_context(features, snapshots)

    def predict_next(
        self,
        features: np.ndarray,
        snapshots: np.ndarray,
        base_outputs: np.ndarray,
        prior: ClassPrior,
    ) -> Prediction:
        """`features` come from `build_features`."""
        if self.has_classes:
            fractions = np.exp(np.maximum(prior.logits, -200))
            ratios = compute_log_ratios(compute_probabilities(base_outputs), fractions)
            is_last = snapshots[:, history.LAST_CLASS, None] == np.arange(len(fractions))
            scores = [prior.repeat_scores(features), ratios, LAST_CLASS_SCORE * is_last]
        else:
            base_changes = self.encode_values(base_outputs[:, 0], snapshots)[:, None]
            scores = [np.zeros_like(base_changes), base_changes]
        return self.predict(features, scores, prior.logits)

    def encode_values(self, values: np.ndarray, snapshots: np.ndarray) -> np.ndarray:
        if self.has_classes:
            return values
        return (values - snapshots[:, history.LAST]) / self._compute_scales(snapshots)

    def decode_outputs(self, outputs: np.ndarray, snapshots: np.ndarray) -> np.ndarray:
        """From the outputs of `get_outputs` to the targets' unit."""
        if not self.has_classes:
            outputs = outputs * self._compute_scales(snapshots)[:, None]
            outputs[:, 0] += snapshots[:, history.LAST]
        return outputs

    def fit_scale(self, targets: np.ndarray) -> None:
        if not self.has_classes and targets.any():
            self.typical_target = float(np.median(np.abs(targets[targets != 0])))

    def _compute_scales(self, snapshots: np.ndarray) -> np.ndarray:
        return np.abs(snapshots[:, history.LAST]) + SCALE_OFFSET * self.typical_target
