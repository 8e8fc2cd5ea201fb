"""For streams that drift: a slow network with replay, under offsets that follow the moment."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.backends.interface import BackendName
from caml.batch import Batch, to_device
from caml.compiling import compile_with_cache
from caml.errors import checked
from caml.learners.base import StreamLearner
from caml.models.layers import extract_logits
from caml.models.placement import get_input_template
from caml.replay.buffer import mask_buffered_examples
from caml.replay.recent import RecentMemory

# A row for each set of offsets: its rate, and the share of it that fades with each example.
SPEEDS = np.array([[0, 0], [0.03, 0.002], [0.3, 0.02], [1, 0.05], [3, 0.1]])
SLOW_SET_COUNT = 2  # the other sets fade within dozens of examples
SCORE_MEMORY = 0.998  # the sets are judged on about the last 500 examples


class TwoSpeed(StreamLearner):
    """Each example brings a step on each of `replay_batch_size` entries, and then its own.

    An entry is drawn from a random class, at an age that is a uniform share of that class's
    entries to the power `recency`. Several sets of offsets to the logits learn at their own
    speeds, one of them not at all, and the set that has lately predicted best answers the
    next row. `predict` may be asked about any later row, so it chooses among the slow sets.

    Parameters
    ----------
    model, backend, seed
        As for `StreamLearner`.
    buffer : int, default=5000
    lr : float, default=0.02
    replay_batch_size : int, default=3
    recency : float, default=3.0
    """

    accepts_sample_weights = False

    @checked
    def __init__(
        self,
        model: nn.Module,
        buffer: PositiveInt = 5000,
        lr: PositiveFloat = 0.02,
        replay_batch_size: NonNegativeInt = 3,
        recency: PositiveFloat = 3.0,
        backend: BackendName = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(model, backend=backend, seed=seed, batch=1)
        self.lr, self.replay_batch_size, self.recency = lr, replay_batch_size, recency
        self.memory = RecentMemory(buffer)
        # The offsets after each of the last `delay` + 1 examples, in a ring by age.
        self.offsets = np.zeros((1, len(SPEEDS), 0))
        self.scores = np.zeros(len(SPEEDS))

    def learn_chunk(self, examples: Batch, task: int) -> None:
        self.learn_prequentially(examples.inputs, examples, task)

    def learn_prequentially(self, queries: np.ndarray, examples: Batch, task: int) -> np.ndarray:
        backend, memory, classes = self.get_backend(self.model), self.memory, self._output_count
        inputs, labels, device = examples.inputs, examples.targets, backend.device
        memory.ensure_capacity(inputs.shape[1:], classes)
        uniform = self.rng.random((len(labels), self.replay_batch_size, 2))
        slots = memory.schedule(labels, uniform, self.recency)
        batch = Batch(memory.inputs, memory.labels)
        # The row to predict and, if labels are delayed, the row to learn.
        pairs = queries[:, None] if queries is inputs else np.stack([queries, inputs], 1)
        logits = np.empty((*pairs.shape[:2], classes), np.float32)
        for row, (slot, steps) in enumerate(zip(slots[:, -1].tolist(), slots, strict=True)):
            logits[row] = to_device(backend.compute_outputs(pairs[row]), None)
            batch.inputs[slot], batch.targets[slot] = inputs[row], labels[row]
            if device:
                backend.apply_steps(batch.select_examples(steps).to(device), self.lr)
            else:
                backend.apply_steps(batch, self.lr, 1.0, steps)
        self.cost.forward_count -= (pairs.shape[1] - 1) * len(labels)  # those only predict
        finite = np.isfinite(logits).all((1, 2))
        if not finite.all():
            self.example_count += int(finite.argmin())
            self.require_finite(np.nan)
        offsets = _update_logit_offsets(
            logits[:, -1], labels, self._resize_offsets(classes), self.scores, self.example_count
        )
        self.example_count += len(labels)
        return logits[:, 0] + offsets

    def get_max_stored_class(self) -> int:
        return int(self.memory.labels.max())

    def get_network(self, task: int = 0) -> nn.Module:
        return (
            _Offset(self.model, self._get_current_offsets()) if self.example_count else self.model
        )

    def _compute_outputs(self, inputs: np.ndarray, task: int) -> np.ndarray:
        logits = to_device(self.get_backend(self.model).compute_outputs(inputs), None)
        self._resize_offsets(logits.shape[1])
        return logits + self._get_current_offsets()

    def compute_next_outputs(self, inputs: np.ndarray, task: int = 0) -> np.ndarray:
        logits = self.compute_outputs(inputs, task)
        return logits - self._get_current_offsets() + self._get_current_offsets(len(SPEEDS))

    def _get_current_offsets(self, set_count: int = SLOW_SET_COUNT) -> np.ndarray:
        best = self.scores[:set_count].argmin()
        return self.offsets[self.example_count % len(self.offsets), best].astype(np.float32)

    def _resize_offsets(self, classes: int) -> np.ndarray:
        """With room for the classes and the delay that there are now."""
        if len(self.offsets) != self.label_delay + 1:
            latest = self.offsets[self.example_count % len(self.offsets)]
            self.offsets = np.repeat(latest[None], self.label_delay + 1, 0)
        if self.offsets.shape[2] != classes:
            added = max(0, classes - self.offsets.shape[2])
            self.offsets = np.pad(self.offsets[..., :classes], ((0, 0), (0, 0), (0, added)))
        return self.offsets

    def compute_out_of_fold_logits(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return mask_buffered_examples(
            self.memory.get_state()["inputs"],
            inputs,
            super().compute_out_of_fold_logits(inputs, labels),
        )

    def get_state(self) -> dict[str, Any]:
        fast = {"offsets": self.offsets, "scores": self.scores, "delay": self.label_delay}
        return super().get_state() | fast | {"memory": self.memory.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.offsets, self.scores, self.label_delay = (
            state["offsets"],
            state["scores"],
            state["delay"],
        )
        self.memory.set_state(state["memory"])


class _Offset(nn.Module):
    def __init__(self, model: nn.Module, offsets: np.ndarray) -> None:
        super().__init__()
        self.model = model
        self.offsets = nn.Buffer(torch.from_numpy(offsets).to(get_input_template(model)))

    def forward(self, inputs: Tensor) -> Tensor:
        return extract_logits(self.model(inputs)) + self.offsets


@compile_with_cache()
def _update_logit_offsets(
    logits: np.ndarray, labels: np.ndarray, offsets: np.ndarray, scores: np.ndarray, age: int
) -> np.ndarray:
    """Train every set of offsets on each row in turn. Returns those in use before each row."""
    used, error = np.empty_like(logits), np.empty(logits.shape[1])
    for row, label in enumerate(labels):
        now, oldest = offsets[(age + row) % len(offsets)], offsets[(age + row + 1) % len(offsets)]
        used[row] = now[scores.argmin()]
        for speed in range(len(scores)):
            # A set is judged as it was when this row was asked about.
            square = _compute_brier_score(logits[row], oldest[speed], label, error)
            scores[speed] = SCORE_MEMORY * scores[speed] + square
            if len(offsets) > 1:
                _compute_brier_score(logits[row], now[speed], label, error)
            rate, fading = SPEEDS[speed]
            for c in range(len(error)):
                oldest[speed, c] = (1 - fading) * now[speed, c] - rate * error[c]
    return used


@compile_with_cache()
def _compute_brier_score(
    logits: np.ndarray, offsets: np.ndarray, label: int, error: np.ndarray
) -> float:
    """Writes the probabilities less the truth, and returns their squared length (Brier's score)."""
    peak, total, square = -np.inf, 0.0, 0.0
    for c in range(len(error)):
        peak = max(peak, logits[c] + offsets[c])
    for c in range(len(error)):
        error[c] = np.exp(logits[c] + offsets[c] - peak)
        total += error[c]
    for c in range(len(error)):
        error[c] = error[c] / total - (c == label)
        square += error[c] ** 2
    return square
