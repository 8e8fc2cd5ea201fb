"""Choosing a back end."""

from torch import nn

from caml.backends.agreement import is_kernel_correct
from caml.backends.autograd import AutogradSGD
from caml.backends.fused import FusedSGD, get_linear_layers
from caml.backends.interface import Backend, BackendName
from caml.errors import InputError, PerformanceWarning, emit_warning
from caml.objectives import Classification, Objective, Regression

_UNSOUND = "the fused kernel, as compiled for this CPU, disagrees with autograd"


def select_backend(
    model: nn.Module, name: BackendName, objective: Objective | None = None
) -> Backend:
    has_kernel_loss = objective is None or type(objective) in (Classification, Regression)
    if name != "autograd" and has_kernel_loss and get_linear_layers(model):
        if is_kernel_correct():
            return FusedSGD(model, objective)
        if name == "fused":
            raise InputError(f"backend=fused: {_UNSOUND}; use backend=auto or autograd")
        emit_warning(f"{_UNSOUND}; using autograd, which is slower", PerformanceWarning)
    elif name == "fused":
        raise InputError(
            "backend=fused serves only float32 ReLU MLPs on the CPU with a built-in objective; "
            "use backend=auto or autograd"
        )
    return AutogradSGD(model, objective)
