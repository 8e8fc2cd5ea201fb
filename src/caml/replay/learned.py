"""A priority that is learned while the stream runs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from caml.batch import Array, get_namespace
from caml.compiling import compile_with_cache
from caml.errors import Fraction, checked
from caml.replay.buffer import ensure_slot
from caml.replay.priorities import Priority
from caml.replay.sampler import assign_last

# An entry's features; the losses are taken as log(1 + loss).
_BIAS, _LOSS, _MEAN_LOSS, _INTERFERENCE, _NOVELTY = range(5)
_MOMENTUM = 0.2  # of the two moving averages


class Learned(Priority):
    """Predicts an entry's interference: the rise in its loss until its next replay.

    Each replay reveals that rise, and trains one linear model by normalised least mean squares.

    Parameters
    ----------
    temperature : float, default=0.1
    lr : float, default=0.01
        The rate of the linear model, from 0 to 1.
    """

    accepts_tensors, tensor_attributes = True, ("weights", "features")

    @checked
    def __init__(self, temperature: float = 0.1, lr: Fraction = 0.01) -> None:
        super().__init__(temperature=temperature)
        self.lr = lr
        self.weights: Array = np.zeros(5)
        self.features: Array = np.zeros((1, 5))

    def entering(self, slot: Any, loss: Any, age: int) -> Array:
        self.features = ensure_slot(self.features, slot)
        log_loss = get_namespace(loss).log1p(loss)
        self.features[slot] = 1
        self.features[slot, _LOSS:_INTERFERENCE], self.features[slot, _INTERFERENCE] = log_loss, 0
        return self.features[slot] @ self.weights

    def replayed(self, slots: Array, losses: Array, age: int) -> Array:
        update = _update_predictor if type(slots) is np.ndarray else _update_predictor_on_device
        return update(self.weights, self.features, slots, losses, self.lr)


def _update_predictor_on_device(
    weights: Tensor, features: Tensor, slots: Tensor, losses: Tensor, lr: float
) -> Tensor:
    """`_update_predictor` without a loop: its steps' errors solve a triangular system."""
    stored, losses = features[slots], losses.log1p()
    is_same = (slots[:, None] == slots).tril().to(losses)
    counts = is_same.sum(1)  # of each slot's draws, up to and including this one
    gaps, is_first = counts[:, None] - counts, counts == 1
    previous = is_same * (gaps == 1)
    interference = (losses - (previous @ losses + is_first * stored[:, _LOSS])).clamp(min=0)
    decay = is_same * _MOMENTUM * (1 - _MOMENTUM) ** gaps.clamp(min=0)
    averages = decay @ torch.stack([losses, interference], 1)
    averages += (1 - _MOMENTUM) ** counts[:, None] * stored[:, _MEAN_LOSS:_NOVELTY]
    novelty = stored[:, _NOVELTY] / (1 + counts * stored[:, _NOVELTY])
    after = torch.column_stack([stored[:, _BIAS], losses, averages, novelty])
    before = previous @ after + is_first[:, None] * stored
    directions = lr * before / before.square().sum(1, keepdim=True)
    residuals = (interference - before @ weights)[:, None]
    errors = torch.linalg.solve_triangular(
        before @ directions.T, residuals, upper=False, unitriangular=True
    )
    trajectory = weights + (errors * directions).cumsum(0)
    weights.copy_(trajectory[-1])
    assign_last(features, slots, after)
    return (after * trajectory).sum(1)


@compile_with_cache()
def _update_predictor(
    weights: np.ndarray, features: np.ndarray, slots: np.ndarray, losses: np.ndarray, lr: float
) -> np.ndarray:
    predictions = np.empty(len(slots))
    for i, slot in enumerate(slots):
        entry, loss = features[slot], np.log1p(losses[i])
        interference = max(0.0, loss - entry[_LOSS])
        step = lr * (interference - _compute_dot(entry, weights)) / _compute_dot(entry, entry)
        for j in range(len(weights)):
            weights[j] += step * entry[j]
        entry[_LOSS] = loss
        entry[_MEAN_LOSS] += _MOMENTUM * (loss - entry[_MEAN_LOSS])
        entry[_INTERFERENCE] += _MOMENTUM * (interference - entry[_INTERFERENCE])
        entry[_NOVELTY] /= 1 + entry[_NOVELTY]  # 1 / (1 + replays)
        predictions[i] = _compute_dot(entry, weights)
    return predictions


@compile_with_cache()
def _compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    """On five numbers, a loop beats the call into BLAS."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
