import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.data.stream import Task, TaskStream
from caml.evaluation import gradients
from caml.evaluation.gradients import compute_gradient_alignment, compute_smoothgrad
from caml.evaluation.metrics import STANDARD_METRICS, Outcome, compute_metrics
from caml.evaluation.representations import compute_sparsity
from caml.evaluation.statistics import apply_holm_correction, estimate_mean
from caml.learners import Online
from caml.models import MLP
from caml.objectives import Classification


def test_metrics_of_a_hand_computed_matrix():
    matrix = np.array([[0.6, None, None], [0.9, 0.8, None], [0.3, 0.5, 0.7]], float)
    spec, labels = InputSpec((1,)), np.zeros(70, int)
    tests = [Examples(labels, labels, np.arange(size), spec) for size in (70, 20, 10)]
    stream = TaskStream([Task("", test, test) for test in tests], ["a"], "")
    outcome = Outcome(matrix, np.array([0.6, 0.85, 0.5]), Online(MLP()), stream)
    metrics = {name: STANDARD_METRICS[name] for name in Classification.metric_names}
    assert compute_metrics(metrics, outcome)["metrics"] == pytest.approx(
        {
            "final_accuracy": 0.38,
            "la": 0.7,
            "ra": 0.5,
            "bti": -0.2,
            "anytime": 0.65,
            "forgetting": 0.45,
        }
    )
    matrix[1, 0] = np.nan
    assert "forgetting" not in compute_metrics(metrics, outcome)["metrics"]


def test_an_interval_and_p_value_by_hand():
    # With two degrees of freedom, t at 97.5% is 4.3027 and p = 1 - t / sqrt(t² + 2).
    t = 2 * math.sqrt(3)
    expected = (2, 4.30265 / math.sqrt(3), 1 - t / math.sqrt(t**2 + 2))
    assert estimate_mean([1, 2, 3]) == pytest.approx(expected, rel=1e-5)


def test_one_value_has_no_interval_and_equal_values_no_spread():
    assert math.isnan(estimate_mean([0.4]).half_width)
    assert estimate_mean([0, 0]) == (0, 0, 1)


def test_holm_by_hand():
    adjusted = apply_holm_correction([0.01, 0.04, np.nan, 0.03, 0.6])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.6])


@given(st.lists(st.floats(0, 1), min_size=1))
def test_holm_lies_between_no_correction_and_bonferroni(p):
    assert np.all(apply_holm_correction(p) >= p) and np.all(
        apply_holm_correction(p) <= np.minimum(1, np.multiply(p, len(p)))
    )


def test_smoothgrad_of_a_linear_model_has_its_closed_form():
    # With two classes the gradient is sigmoid(w·x) w. Here w·x = 0, so the mean is |w| / 2.
    model = nn.Linear(3, 2, bias=False)
    model.weight.data = torch.tensor([[0.0, 0, 0], [2, -1, 0.5]])
    x, rng = torch.tensor([1.0, 2, 0]), torch.Generator().manual_seed(0)
    torch.testing.assert_close(
        compute_smoothgrad(model, x, 0, rng, copies=50_000),
        torch.tensor([1, 0.5, 0.25]),
        atol=3e-3,
        rtol=0,
    )
    exact = compute_smoothgrad(model, torch.ones(3), 0, rng)  # no range, so no noise
    torch.testing.assert_close(exact, torch.tensor(1.5).sigmoid() * torch.tensor([2, 1, 0.5]))


def test_alignment_of_agreeing_opposed_and_unrelated_examples():
    model = nn.Linear(2, 2, bias=False)
    nn.init.zeros_(model.weight)
    cases = [([1.0, 0], 0), ([2.0, 0], 0), ([1.0, 0], 1), ([0.0, 1], 0)]
    cosines = compute_gradient_alignment(
        model, [[(torch.tensor([x]), torch.tensor([y]))] for x, y in cases]
    )
    assert cosines[0].tolist() == pytest.approx([1, 1, -1, 0])


def test_a_sketch_of_a_long_gradient_keeps_its_cosines(monkeypatch):
    torch.manual_seed(0)
    model, shared = nn.Linear(20_000, 4), torch.randn(1, 20_000) / 200
    tasks = [[(shared + i * torch.randn(1, 20_000) / 200, torch.tensor([0]))] for i in range(3)]
    exact = compute_gradient_alignment(model, tasks)
    monkeypatch.setattr(gradients, "SKETCH_VALUES", 9000)
    sketched = compute_gradient_alignment(model, tasks)
    assert exact[0, 1] > 0.6 and 0 < (sketched - exact).abs().max() < 0.04


def test_sparsity_by_hand():
    assert compute_sparsity(torch.tensor([[1.0, 0, 0, 2], [3, 0, 0, 0]])) == {
        "active": 3 / 8,
        "dead": 0.5,
    }
