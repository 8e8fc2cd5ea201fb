import numpy as np
import pytest
import torch

from caml.backends.kernels.functions import Convolution


def run_naive_convolution(images, weight, padding):
    """In float64, one of the nine taps at a time."""
    padded = torch.nn.functional.pad(images.double(), [padding] * 4)
    height, width = (side - 2 for side in padded.shape[2:])
    return sum(
        torch.einsum("nihw,oi->nohw", padded[..., i : i + height, j : j + width], tap.double())
        for i, row in enumerate(weight.unbind(2))
        for j, tap in enumerate(row.unbind(2))
    )


def assert_matches_naive(count, inputs, outputs, height, width, padding, dtype=torch.float32):
    images = torch.randn(count, inputs, height, width, dtype=dtype, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    actual, reference = (
        Convolution.apply(images, weight, padding),
        run_naive_convolution(images, weight, padding),
    )
    gradient = torch.randn(reference.shape, dtype=dtype)
    found, right = (
        (y, *torch.autograd.grad(y, (images, weight), gradient)) for y in (actual, reference)
    )
    for value, expected in zip(found, right, strict=True):
        assert value.shape == expected.shape
        # The weight's derivative is float32 either way. The images' is rounded up to four times.
        rounding = 2e-5 if value.dtype == torch.float32 else 2**-6
        assert (value - expected).abs().max() < rounding * expected.abs().max()
    assert [value.dtype for value in found] == [dtype, dtype, torch.float32]


def test_a_filter_of_ones_counts_each_pixels_neighbours():
    output = Convolution.apply(torch.ones(1, 4, 3, 3), torch.ones(4, 4, 3, 3), 1)
    assert output[0, 0].numpy() == pytest.approx(4 * np.outer([2, 3, 2], [2, 3, 2]), rel=1e-5)


def test_bfloat16_is_rounded_to_the_nearest():
    weight = torch.zeros(4, 4, 3, 3)
    weight[:, 0, 1, 1] = torch.tensor(
        [1 + 0.4 / 128, 1 + 0.6 / 128, -1 - 0.4 / 128, -1 - 0.6 / 128]
    )
    output = Convolution.apply(torch.ones(1, 4, 3, 3, dtype=torch.bfloat16), weight, 0)
    assert output.flatten().tolist() == [1, 1 + 1 / 128, -1, -1 - 1 / 128]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(30))
def test_any_shape_gives_the_naive_output_and_derivatives(seed, dtype, threads):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    count, padding = rng.integers(1, 8), rng.integers(2)
    channels, sides = 4 * rng.integers(1, 28, 2), rng.integers(3, 20, 2)
    assert_matches_naive(*map(int, (count, *channels, *sides, padding)), dtype)


@pytest.mark.parametrize(
    "shape",
    [(1, 4, 4, 3, 3, 0), (2, 160, 4, 4, 4, 1), (2, 4, 160, 4, 4, 1), (1, 20, 20, 70, 33, 1)],
    ids=["one pixel", "few outputs", "few inputs", "one image"],
)
def test_threads_may_have_empty_work_ranges(shape, threads):
    torch.manual_seed(0)
    assert_matches_naive(*shape)
