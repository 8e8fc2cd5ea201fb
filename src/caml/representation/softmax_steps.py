"""A linear head's steps in dual form, compiled: autograd's overhead would be most of their cost.

Step j's probabilities are pⱼ = softmax(zⱼ + Σᵢ influence[i, j] (pᵢ - targetᵢ)), over all i < j.
The matrices are small, so they are computed on the CPU regardless of their device.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from caml.compiling import compile_with_cache


class SoftmaxSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, influence: Tensor, targets: Tensor) -> Tensor:
        ctx.dtype = torch.promote_types(logits.dtype, torch.float32)
        z, ctx.influence, t = (_to_array(part, ctx.dtype) for part in (logits, influence, targets))
        ctx.probabilities = _compute_probabilities(z, ctx.influence, t)
        ctx.deltas = torch.from_numpy(ctx.probabilities - t)
        return torch.tensor(ctx.probabilities).to(targets)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        rows = _compute_gradients(_to_array(gradient, ctx.dtype), ctx.influence, ctx.probabilities)
        by_logits = torch.from_numpy(rows)
        return by_logits.to(gradient), (ctx.deltas @ by_logits.T).triu(1).to(gradient), None


def _to_array(values: Tensor, dtype: torch.dtype) -> NDArray:
    return values.to(dtype).contiguous().numpy(force=True)


@compile_with_cache(error_model="numpy", fastmath={"contract"})
def _compute_probabilities(logits: NDArray, influence: NDArray, targets: NDArray) -> NDArray:
    rows = logits.copy()
    for step, row in enumerate(rows):
        peak = row.max()
        for c in range(len(row)):
            row[c] = np.exp(row[c] - peak)
        row /= row.sum()
        delta = row - targets[step]
        for later in range(step + 1, len(rows)):
            _add_scaled(rows[later], influence[step, later], delta)
    return rows


@compile_with_cache(error_model="numpy", fastmath={"contract"})
def _compute_gradients(gradient: NDArray, influence: NDArray, probabilities: NDArray) -> NDArray:
    """Backpropagate the `gradient` of each step's probabilities to its logits, last step first."""
    rows = gradient.copy()
    for step in range(len(rows) - 1, -1, -1):
        row = rows[step]
        for later in range(step + 1, len(rows)):
            _add_scaled(row, influence[step, later], rows[later])
        row -= (row * probabilities[step]).sum()
        row *= probabilities[step]
    return rows


@compile_with_cache(fastmath={"contract"})
def _add_scaled(total: NDArray, factor: float, values: NDArray) -> None:
    for c in range(len(total)):
        total[c] += factor * values[c]
