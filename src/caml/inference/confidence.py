"""How far to trust a prediction. Both measures come from a sample of the training examples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from caml.inference.calibration import Calibration
from caml.learners import StreamLearner
from caml.models.layers import UNSEEN_LOGIT
from caml.preprocessing.robust_scaling import sample_rows
from caml.training.sample import ExampleSample

MAX_PREDICTIONS = 1000
NOVELTY_THRESHOLD = 0.95
ROUNDING = 2e-3
# The measures are fitted again once the examples learned have grown by this factor.
REFIT_FACTOR = 1.1


class Confidence:
    """Calibration and novelty. Without a sample, the first stays as it is and the second is NaN."""

    def __init__(self) -> None:
        self.available = True
        self._sample: ExampleSample | None = None
        self._pending_examples: list[tuple[np.ndarray, np.ndarray]] = []
        self._calibration = Calibration()
        self._calibrated_for = 0, 0  # the examples and the classes
        self._novelty: Novelty | None = None
        self._predictions = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)

    def add_sample(self, sample: ExampleSample) -> None:
        if self.available:
            earlier = self.sample
            # A twin would pass for the nearest other example.
            self._sample = earlier.remove_examples([sample.inputs]) + sample if earlier else sample
            self._calibrated_for, self._novelty = (0, 0), None
            self._predictions = self._predictions[0][:0], self._predictions[1][:0]

    def record_examples(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Examples that were learned. They join the sample in bulk, which is quicker."""
        if self.available:
            self._pending_examples.append((inputs, labels))
            if len(self._pending_examples) > 100 or len(labels) > 100:
                self._merge_pending_examples()

    def record_predictions(self, logits: list[np.ndarray], labels: np.ndarray) -> None:
        """Predictions made before their labels were known. In a stream that drifts, the latest of
        these say more than examples that were learned."""
        if not self.available:
            return
        parts = [self._predictions[0], *logits]
        width = max(part.shape[1] for part in parts)
        padded = [
            np.pad(p, ((0, 0), (0, width - p.shape[1])), constant_values=UNSEEN_LOGIT)
            for p in parts
        ]
        labels = np.concatenate([self._predictions[1], labels])
        self._predictions = np.concatenate(padded)[-MAX_PREDICTIONS:], labels[-MAX_PREDICTIONS:]
        self._calibrated_for = 0, 0

    def transform_sample(self, transform: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace the sample's inputs, which `transform` gets in float32."""
        if sample := self.sample:
            inputs = transform(sample.inputs.astype(np.float32))
            self._sample, self._novelty = replace(sample, inputs=inputs), None

    @property
    def sample(self) -> ExampleSample | None:
        self._merge_pending_examples()
        return self._sample

    def get_calibration(self, learner: StreamLearner, classes: int) -> Calibration:
        count, earlier_classes = self._calibrated_for
        outdated = learner.example_count > REFIT_FACTOR * count or classes != earlier_classes
        if outdated and not learner.needs_task_to_predict and (sample := self.sample):
            logits, labels = self._predictions
            if len(labels):
                known = labels < logits.shape[1]
                self._calibration = Calibration.fit(
                    logits[known], labels[known], np.ones(known.sum())
                )
            else:
                logits = learner.compute_out_of_fold_logits(
                    sample.inputs.astype(np.float32), sample.labels
                )
                self._calibration = Calibration.fit(logits, sample.labels, sample.weights)
            self._calibrated_for = learner.example_count, classes
        return self._calibration

    def compute_novelty(self, inputs: np.ndarray) -> np.ndarray:
        if (sample := self.sample) and len(sample) > 1:
            self._novelty = self._novelty or Novelty(sample.inputs, sample.weights)
        return self._novelty(inputs) if self._novelty else np.full(len(inputs), np.nan)

    def use_reference(self, rows: np.ndarray) -> None:
        """Without a sample, measure novelty against these `rows`."""
        known = rows[sample_rows(np.arange(len(rows)))]
        if len(known) > 1 and not (self._novelty and np.array_equal(known, self._novelty.known)):
            self._novelty = Novelty(known, np.ones(len(known)))

    def get_state(self) -> dict[str, Any]:
        """Without the sample, which is stored apart."""
        logits, labels = map(torch.tensor, self._predictions)
        return {
            "calibration": tuple(self._calibration),
            "calibrated_for": self._calibrated_for,
            "answers": {"logits": logits, "labels": labels},
        }

    @classmethod
    def from_state(
        cls, state: dict[str, Any] | None, sample: ExampleSample | None, example_count: int
    ) -> Self:
        """A run that has learned `example_count` examples and has no `sample` starts no new one."""
        confidence = cls()
        confidence.available, confidence._sample = sample is not None or not example_count, sample
        if state:
            confidence._calibration = Calibration(*state["calibration"])
            confidence._calibrated_for = state["calibrated_for"]
            answers = state["answers"]
            confidence._predictions = answers["logits"].numpy(), answers["labels"].numpy()
        return confidence

    def _merge_pending_examples(self) -> None:
        if self._pending_examples:
            inputs, labels = map(np.concatenate, zip(*self._pending_examples, strict=True))
            earlier = int(self._sample.totals.sum()) if self._sample else 0
            new = ExampleSample.draw_from(inputs.__getitem__, labels, inputs.shape[1:], earlier)
            self._sample = self._sample + new if self._sample else new
            self._pending_examples, self._novelty = [], None


class Novelty:
    """The share of the sample that lies nearer to another of its examples than an input does."""

    def __init__(self, inputs: np.ndarray, weights: np.ndarray) -> None:
        self.known = torch.from_numpy(inputs).flatten(1).float()
        distances = torch.cdist(self.known, self.known).fill_diagonal_(torch.inf).amin(1).numpy()
        order, weights = distances.argsort(), weights / weights.mean()
        self.distances, self.shares = distances[order], weights[order].cumsum() / (len(order) + 1)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(inputs).flatten(1)
        # Less what the sample's rounding may add, since rows of categories repeat exactly.
        distances = (torch.cdist(x, self.known).amin(1) - ROUNDING * x.norm(dim=1)).double().numpy()
        within = np.append(0, self.shares)[self.distances.searchsorted(distances)]
        # Past the farthest known example it goes on rising, so that inputs can still be ranked.
        beyond = 1 - (1 - self.shares[-1]) * (self.distances[-1] / distances.clip(1e-9)) ** 8
        return np.where(distances > self.distances[-1], beyond, within)
