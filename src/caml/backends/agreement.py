"""A check of the fused kernel as it was compiled for this CPU: compilers have faults too."""

import copy
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from caml.backends import mlp_kernel
from caml.backends.autograd import AutogradSGD
from caml.backends.fused import FusedSGD
from caml.backends.interface import Backend
from caml.batch import Batch, to_device
from caml.compiling import check_build_once

# The inputs span several tiles, and the rows are shorter and longer than the registers hold.
_SIZES = (200, 100, 140, 10)
# The first row, the end and the fraction kept: one block, two blocks, and plain SGD. A block
# counts as dense if its first row is, and only row 1 is.
_CALLS = ((0, 2, 0.5), (0, 9, 0.5), (1, 9, 0.5), (0, 3, 1.0))
_TOLERANCE = 1e-4  # rounding makes less than 1e-6


@cache
def is_kernel_correct() -> bool:
    return check_build_once(mlp_kernel.apply_steps, _compare_with_autograd)


@torch.inference_mode(False)
@torch.enable_grad()
def _compare_with_autograd() -> bool:
    rng = np.random.default_rng(0)
    shape, classes = (max(_CALLS)[1], _SIZES[0]), _SIZES[-1]
    density = np.where(np.arange(shape[0]) == 1, 1, 0.3)[:, None]
    inputs = (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)
    labels, targets = rng.integers(classes, size=shape[0]), rng.random((shape[0], classes), "f")
    batch, model = Batch(inputs, labels, None, targets, 0.5), _build_network(rng)
    # In float64, which neither autocast nor a lowered matmul precision affects.
    exact = copy.deepcopy(model).double()
    expected = _collect_outputs(AutogradSGD(exact), exact, batch)
    return np.allclose(
        _collect_outputs(FusedSGD(model), model, batch), expected, rtol=0, atol=_TOLERANCE
    )


def _build_network(rng: np.random.Generator) -> nn.Module:
    modules: list[nn.Module] = []
    for fan_in, fan_out in pairwise(_SIZES):
        layer = nn.Linear(fan_in, fan_out, device="meta")  # draws nothing from torch's generator
        values = torch.from_numpy(rng.standard_normal((fan_out, fan_in + 1), "f")) / fan_in**0.5
        layer.weight, layer.bias = nn.Parameter(values[:, :-1]), nn.Parameter(values[:, -1])
        modules += [layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def _collect_outputs(backend: Backend, model: nn.Module, batch: Batch) -> np.ndarray:
    device = backend.device
    batch = Batch(*(to_device(values, device) for values in batch[:4]))._replace(
        distil=batch.distil
    )
    losses = [
        backend.apply_steps(batch, 0.02, fraction, to_device(np.arange(*rows), device))
        for *rows, fraction in _CALLS
    ]
    weights = [parameter.detach().numpy() for parameter in model.parameters()]
    return np.concatenate([*losses, *weights, backend.compute_outputs(batch.inputs)], axis=None)
