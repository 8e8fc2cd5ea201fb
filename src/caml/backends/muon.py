"""Muon (Jordan et al., 2024): momentum whose singular values are all set to about one."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.optim.adam import adam

from caml.errors import Share, checked
from caml.models.placement import has_bfloat16

# The authors' odd polynomial, which is steep at zero and keeps [0, 1] below 1.21.
POLYNOMIAL = 3.4445, -4.775, 2.0315
ITERATIONS = 3
ADAM_SHARE = 0.2  # of the rate


class Muon(torch.optim.Optimizer):
    """Vectors and the last matrix, which is taken for the output layer, get Adam's steps.

    Torch's own Muon takes no filters or vectors, and always computes in bfloat16.
    """

    @checked
    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        momentum: Share = 0.9,
        weight_decay: NonNegativeFloat = 0.05,
    ) -> None:
        super().__init__(
            list(params), {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self._apply_gradients()
        return loss

    @torch.no_grad()
    def _apply_gradients(self) -> None:
        for group in self.param_groups:
            lr, momentum = group["lr"], group["momentum"]
            hidden = set([weight for weight in group["params"] if weight.ndim > 1][:-1])
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state, gradient = self.state[weight], weight.grad
                if not state:
                    state |= {"steps": 0, "mean": torch.zeros_like(weight)}
                if weight in hidden:
                    state["mean"].lerp_(gradient, 1 - momentum)
                    direction = _compute_orthogonal_filters(gradient.lerp(state["mean"], momentum))
                    weight.mul_(1 - lr * group["weight_decay"]).add_(direction, alpha=-lr)
                else:
                    _apply_adam(weight, gradient, state, ADAM_SHARE * lr, momentum)


def compute_orthogonal_factor(matrix: Tensor) -> Tensor:
    """Roughly UVᵀ for USVᵀ, by Newton–Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return compute_orthogonal_factor(matrix.T).T
    a, b, c = POLYNOMIAL
    x = matrix / (matrix.norm() + 1e-7)
    x = x.bfloat16() if x.dtype == torch.float32 and has_bfloat16(x.device) else x
    for _ in range(ITERATIONS):
        square = x @ x.T
        x = x.addmm(square.addmm(square, square, beta=b, alpha=c), x, beta=a)
    return x


def _compute_orthogonal_filters(gradient: Tensor) -> Tensor:
    last = gradient.movedim(1, -1)  # `channels_last` filters then flatten with no copy
    rows = compute_orthogonal_factor(last.flatten(1))
    tall = len(rows) / rows.shape[1]
    return (rows * tall**0.5 if tall > 1 else rows).reshape(last.shape).movedim(-1, 1)


def _apply_adam(
    weight: Tensor, gradient: Tensor, state: dict[str, Any], lr: float, momentum: float
) -> None:
    if "square" not in state:
        state["square"] = torch.zeros_like(weight)
    mean, square = state["mean"], state["square"]
    # The fused step pairs values by their addresses. The other reads its count on the host.
    is_fused = all(tensor.is_contiguous() for tensor in (weight, gradient, mean, square))
    steps = torch.full((), float(state["steps"]), device=weight.device if is_fused else "cpu")
    state["steps"] += 1
    adam(
        [weight], [gradient], [mean], [square], [], [steps], amsgrad=False, maximize=False,
        fused=is_fused, beta1=momentum, beta2=0.999, lr=lr, weight_decay=0.0, eps=1e-8,
    )  # fmt: skip
