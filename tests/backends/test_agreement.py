import contextlib
import warnings

import numpy as np
import pytest
import torch

from caml.backends import agreement
from caml.backends import mlp_kernel as kernel
from caml.backends.select import select_backend
from caml.learners import Online
from caml.models import MLP

STEPS, LOGITS = kernel.apply_steps, kernel.compute_outputs


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """A plain function in the kernel's place has no record of having passed."""
    monkeypatch.setattr(kernel, "apply_steps", lambda *arguments: STEPS(*arguments))
    agreement.is_kernel_correct.cache_clear()
    yield
    agreement.is_kernel_correct.cache_clear()


def skip_an_input(weights, spare, layout, inputs, *rest):
    inputs = inputs.copy()
    inputs[:, 17] = 0
    return STEPS(weights, spare, layout, inputs, *rest)


def skip_interpolation(*arguments):
    return STEPS(*arguments[:-1], 1.0)


@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("apply_steps", skip_an_input),
        ("apply_steps", skip_interpolation),
        ("apply_steps", lambda *arguments: STEPS(*arguments) * np.nan),
        ("compute_outputs", lambda *arguments: LOGITS(*arguments) * 1.01),
    ],
)
def test_a_faulty_kernel_gives_way_to_autograd(monkeypatch, name, faulty):
    monkeypatch.setattr(kernel, name, faulty)
    x, y, logits = np.random.default_rng(0).random((6, 20), "f"), np.arange(6) % 3, []
    with pytest.warns(RuntimeWarning, match="disagrees with autograd; using autograd"):
        for backend in ("auto", "autograd"):
            torch.manual_seed(0)
            learner = Online(MLP((20,), 3), backend=backend)
            learner.observe(x, y)
            logits.append(learner.compute_outputs(x))
    np.testing.assert_array_equal(*logits)


def test_asking_for_a_faulty_kernel_gets_one_message(monkeypatch, cli):
    monkeypatch.setattr(kernel, "apply_steps", skip_an_input)
    assert "disagrees with autograd" in cli.refuse("backend=fused")


@pytest.mark.parametrize(
    "mode",
    [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
)
def test_a_sound_kernel_passes_in_any_mode_and_draws_nothing(mode):
    model = MLP()
    state = torch.get_rng_state()
    with mode(), warnings.catch_warnings(action="error"):
        assert select_backend(model, "auto").name == "fused"
    assert torch.equal(torch.get_rng_state(), state)
