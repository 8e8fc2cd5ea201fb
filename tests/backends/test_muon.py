import pytest
import torch
from torch import nn

from caml.backends.muon import Muon, compute_orthogonal_factor


@pytest.fixture(params=[False, True], ids=["float32", "bfloat16"])
def rounding(request, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: request.param)
    torch.manual_seed(0)
    return 0.05 if request.param else 1e-4


def compute_by_svd(matrix):
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values @ right).float(), values


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_the_singular_vectors_stay_and_the_values_come_near_one(shape, rounding):
    matrix = 100 * torch.randn(shape)
    right, values = compute_by_svd(matrix)
    assert values.min() > 0.6 and values.max() < 1.25
    assert (compute_orthogonal_factor(matrix) - right).abs().max() < rounding


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_filters_take_orthogonal_steps_and_the_rest_takes_adams(layout, rounding):
    filters = nn.Parameter(torch.randn(5, 4, 3, 3).contiguous(memory_format=layout))
    rest = [nn.Parameter(torch.randn(5)), nn.Parameter(torch.randn(3, 5))]
    copies = [nn.Parameter(weight.detach().clone()) for weight in rest]
    ours = Muon([filters, *rest], lr=0.5, momentum=0.8, weight_decay=0.1)
    adam = torch.optim.Adam(copies, lr=0.1, betas=(0.8, 0.999))
    expected, mean = filters.detach().clone(), 0
    for _ in range(3):
        filters.grad = torch.randn_like(filters)
        for weight, copy in zip(rest, copies, strict=True):
            weight.grad = copy.grad = torch.randn_like(weight)
        mean = 0.8 * mean + 0.2 * filters.grad
        direction, _ = compute_by_svd((0.8 * mean + 0.2 * filters.grad).flatten(1))
        expected = 0.95 * expected - 0.5 * direction.view(5, 4, 3, 3)
        ours.step(), adam.step()
    assert (filters - expected).abs().max() < rounding
    torch.testing.assert_close(rest, copies)
