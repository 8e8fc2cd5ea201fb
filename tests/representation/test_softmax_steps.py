import pytest
import torch

from caml.representation.softmax_steps import SoftmaxSteps


def make_problem(seed, dtype=torch.float64):
    rng = torch.Generator().manual_seed(seed)
    steps, classes = torch.randint(1, 9, (2,), generator=rng).tolist()
    logits, influence = (torch.randn(steps, n, generator=rng).to(dtype) for n in (classes, steps))
    targets = torch.eye(classes, dtype=dtype)[torch.randint(classes, (steps,), generator=rng)]
    return logits.requires_grad_(), influence.requires_grad_(), targets


def run_naive_steps(logits, influence, targets):
    rows = []
    for j, row in enumerate(logits):
        rows.append(
            (row + sum(influence[i, j] * (rows[i] - targets[i]) for i in range(j))).softmax(0)
        )
    return torch.stack(rows)


@pytest.mark.parametrize("seed", range(10))
def test_it_matches_a_plain_loop_and_finite_differences(seed):
    inputs = make_problem(seed)
    torch.testing.assert_close(SoftmaxSteps.apply(*inputs), run_naive_steps(*inputs))
    assert torch.autograd.gradcheck(SoftmaxSteps.apply, inputs)


def test_bfloat16_inputs_are_computed_in_float32():
    logits, influence, targets = make_problem(3, torch.bfloat16)
    rounded = SoftmaxSteps.apply(logits, influence, targets.float())
    exact = run_naive_steps(logits.float(), influence.float(), targets.float())
    torch.testing.assert_close(rounded, exact)
    gradients = (
        torch.autograd.grad(p.square().sum(), [logits, influence]) for p in (rounded, exact)
    )
    torch.testing.assert_close(*gradients)


def test_large_logits_are_safe_and_a_divergence_shows():
    logits = torch.tensor([[1e4, 0], [torch.inf, 0], [0, 0]])
    probabilities = SoftmaxSteps.apply(logits, torch.ones(3, 3), torch.eye(3, 2))
    assert probabilities[0].tolist() == [1, 0] and probabilities[1:].isnan().all()
