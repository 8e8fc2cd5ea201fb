from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from caml.backends.kernels.functions import BatchNorm


def apply_batch_norm(norm, images):
    running = norm.running_mean, norm.running_var
    return BatchNorm.apply(images, norm.weight, norm.bias, running, norm.momentum, norm.eps)


def test_two_values_become_minus_one_and_one():
    norm = nn.BatchNorm2d(1, eps=1e-12)
    output = apply_batch_norm(norm, torch.tensor([3.0, 7.0]).view(2, 1, 1, 1))
    assert output.flatten().tolist() == pytest.approx([-1, 1])
    assert norm.running_mean.item() == pytest.approx(0.1 * 5)
    assert norm.running_var.item() == pytest.approx(0.9 + 0.1 * 8)


@pytest.mark.parametrize(
    ("offset", "dtype", "rounding"),
    [(0, torch.float32, 2e-6), (1000, torch.float32, 1e-4), (3, torch.bfloat16, 2**-7)],
)
@pytest.mark.parametrize("seed", range(8))
def test_any_shape_gives_what_torch_does_in_float64(seed, offset, dtype, rounding, threads):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    count, channels, height, width = map(int, rng.integers(2, [9, 40 if seed else 600, 30, 30]))
    norm = nn.BatchNorm2d(channels)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    exact = deepcopy(norm).double()
    images = (offset + torch.randn(count, channels, height, width)).to(dtype).requires_grad_()
    gradient = torch.randn_like(images)

    def collect_outputs(layer, output):
        gradients = torch.autograd.grad(output, (images, layer.weight, layer.bias), gradient)
        return output, *gradients, layer.running_mean, layer.running_var

    found = collect_outputs(norm, apply_batch_norm(norm, images))
    for value, right in zip(found, collect_outputs(exact, exact(images.double())), strict=True):
        assert (value - right).abs().max() < rounding * right.abs().max()
