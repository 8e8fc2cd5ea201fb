import multiprocessing
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from caml.backends.autograd import AutogradSGD
from caml.backends.kernels import functions
from caml.backends.kernels.functions import SUBSTITUTES
from caml.backends.kernels.substitution import SubstitutionMode
from caml.models import ResNet18


def make_images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def list_graph_nodes(output):
    """The names of the operations that made it."""
    names, waiting = set(), [output.grad_fn]
    seen = set(waiting)
    while waiting:
        step = waiting.pop()
        names.add(step.name())
        earlier = {before for before, _ in step.next_functions if before} - seen
        seen |= earlier
        waiting += earlier
    return names


OURS = {"ConvolutionBackward", "BatchNormBackward"}


@pytest.fixture(autouse=True)
def enable_small_batch_norms(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(functions, "MIN_VALUES", 100)


def make_smooth_network():
    layers = [nn.Conv2d(16, 20, 3, padding=1), nn.Tanh(), nn.BatchNorm2d(20), nn.Conv2d(20, 16, 3)]
    return nn.Sequential(*layers)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("frozen", [0, 2])
def test_derivatives_of_either_order_are_torchs(order, frozen, threads):
    model, x = make_smooth_network(), make_images(4, 16, 9, 9)
    for weight in list(model.parameters())[:frozen]:
        weight.requires_grad_(False)
    exact = deepcopy(model).double()

    def compute_gradients(network, output):
        weights, loss = [w for w in network.parameters() if w.requires_grad], output.sin().sum()
        if order == 2:
            first = torch.autograd.grad(loss, weights, create_graph=True)
            loss = sum(gradient.square().sum() for gradient in first)
        return torch.autograd.grad(loss, weights)

    with SubstitutionMode(SUBSTITUTES):
        output = model(x)
    assert list_graph_nodes(output) >= OURS
    for found, right in zip(
        compute_gradients(model, output), compute_gradients(exact, exact(x.double())), strict=True
    ):
        assert (found - right).abs().max() < 1e-4 * right.abs().max()
    for found, right in zip(model.buffers(), exact.buffers(), strict=True):
        assert found.numpy() == pytest.approx(right.numpy(), abs=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(16, 16, 3, stride=2),
        nn.Conv2d(16, 16, 3, dilation=2),
        nn.Conv2d(16, 16, 3, padding=2),
        nn.Conv2d(16, 16, 3, padding=(0, 1)),
        nn.Conv2d(16, 16, 3, groups=2),
        nn.Conv2d(16, 16, 5),
        nn.Conv2d(16, 18, 3),
        nn.Conv2d(16, 16, 3).double(),
        nn.BatchNorm2d(16, affine=False),
        nn.BatchNorm2d(16).eval(),
    ],
    ids=str,
)
def test_unsupported_layers_fall_back_to_torch(layer):
    x = make_images(4, 16, 12, 12).to(next(layer.parameters(), torch.empty(0)))
    with SubstitutionMode(SUBSTITUTES):
        output = layer(x)
    assert torch.equal(output, layer(x))


def test_a_global_mean_and_its_derivative_keep_the_layout():
    x = make_images(2, 8, 3, 5).requires_grad_()
    with SubstitutionMode(SUBSTITUTES):
        mean = nn.AdaptiveAvgPool2d(1)(x)
    (gradient,) = torch.autograd.grad(mean, x, torch.ones_like(mean))
    torch.testing.assert_close(mean, x.sum((2, 3), keepdim=True) / 15)
    assert gradient.is_contiguous(memory_format=torch.channels_last) and (gradient == 1 / 15).all()


def test_a_wrong_shape_still_gets_torchs_error():
    with SubstitutionMode(SUBSTITUTES), pytest.raises(RuntimeError, match="to have 20 channels"):
        nn.Conv2d(20, 20, 3)(make_images(4, 16, 12, 12))
    with (
        SubstitutionMode(SUBSTITUTES),
        pytest.raises(RuntimeError, match="should contain 16 elements"),
    ):
        nn.BatchNorm2d(20)(make_images(4, 16, 12, 12))


@pytest.mark.parametrize("matrix_units", [False, True])
def test_autocast_gives_bfloat16_and_leaves_convolutions_to_matrix_units(matrix_units, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: matrix_units)
    model, x = make_smooth_network(), make_images(4, 16, 12, 12)
    with SubstitutionMode(SUBSTITUTES), torch.autocast("cpu", torch.bfloat16):
        first, output = model[0](x), model(x)
    assert first.dtype == output.dtype == torch.bfloat16
    assert list_graph_nodes(output) & OURS == ({"BatchNormBackward"} if matrix_units else OURS)
    assert torch.allclose(output.float(), model(x), atol=0.03)


def test_vmap_falls_back_to_torch():
    layer, x = nn.Conv2d(16, 16, 3), make_images(4, 16, 12, 12)
    with SubstitutionMode(SUBSTITUTES):
        mapped = torch.vmap(layer)(x[None])
    assert torch.allclose(mapped[0], layer(x), atol=1e-5)


def test_a_checkpointed_network_has_the_same_derivatives():
    model, x = make_smooth_network(), make_images(4, 16, 9, 9)
    with SubstitutionMode(SUBSTITUTES):
        output = checkpoint(model, x, use_reentrant=False)
    found, right = (torch.autograd.grad(y.sin().sum(), model[0].weight) for y in (output, model(x)))
    assert torch.equal(*found, *right)


@pytest.mark.slow
def test_a_network_can_be_compiled():
    model, x = make_smooth_network(), make_images(4, 16, 9, 9)
    with SubstitutionMode(SUBSTITUTES):
        output = torch.compile(model, backend="eager", fullgraph=True)(x)
    assert torch.allclose(output, model(x), atol=1e-4)


@pytest.mark.parametrize(("cpu", "used"), [("AVX2", True), ("AVX512", True), ("SVE256", False)])
def test_a_learners_backend_uses_the_kernels_on_x86(cpu, used, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
    monkeypatch.setattr(functions, "is_thread_pool_shared", lambda: True)
    model, x = ResNet18(), torch.randn(4, 3, 16, 16)
    logits = AutogradSGD(model, channels_last=True).forward(x)
    assert list_graph_nodes(logits) & OURS == (OURS if used else set())
    assert torch.allclose(logits, model(x), atol=1e-4)


def convolve_on_one_thread():
    torch.set_num_threads(1)
    with SubstitutionMode(SUBSTITUTES):
        make_smooth_network()(make_images(4, 16, 9, 9)).sum().backward()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("threads", [2], indirect=True)
def test_a_forked_process_runs_on_one_thread(threads):
    with SubstitutionMode(SUBSTITUTES):
        make_smooth_network()(make_images(4, 16, 9, 9))
    child = multiprocessing.get_context("fork").Process(target=convolve_on_one_thread)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
