"""Regression and sample weights, against loops written from their definitions."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as ReferenceRidge
from torch import nn
from torch.nn.utils import parameters_to_vector

from caml import learners, replay
from caml.errors import InputError
from caml.models import MLP
from caml.objectives import Objective, Regression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)).astype("f")
Y = X @ [1.0, -2.0, 0.5, 0.0] + 0.1 * RNG.normal(size=300)
LABELS, WEIGHTS = (Y > 0).astype(int), RNG.uniform(0, 2, 300)
REGRESSORS = {
    "online": lambda **settings: learners.Online(make_model(1), lr=0.02, **settings),
    "er": lambda **settings: learners.ER(make_model(1), **settings),
    "mer": lambda **settings: learners.CAML(make_model(1), **settings),
    "caml": lambda **settings: learners.CAML(make_model(1), replay.Dynamic(), **settings),
    "ridge": lambda **settings: learners.Ridge((4,), 1, **settings),
}


def make_model(output_count):
    torch.manual_seed(0)
    return MLP((4,), output_count, width=16)


def flatten_weights(model):
    return parameters_to_vector(weight.contiguous() for weight in model.parameters()).detach()


@pytest.mark.parametrize("backend", ["fused", "autograd"])
def test_online_regression_is_weighted_sgd_on_hubers_loss_in_running_deviations(backend):
    learner, model = REGRESSORS["online"](objective=Regression(), backend=backend), make_model(1)
    learner.observe(X[:30], Y[:30], sample_weight=WEIGHTS[:30])
    optimizer = torch.optim.SGD(model.parameters(), 0.02)
    for row in range(30):
        target = (Y[row] - Y[: row + 1].mean()) / (Y[: row + 1].std() or 1)
        error = (model(torch.tensor(X[[row]]))[0, 0] - target).abs()
        optimizer.zero_grad()
        (WEIGHTS[row] * (error**2 / 2 if error < 1 else error - 0.5)).backward()
        optimizer.step()
    assert learner.get_training_backend().name == backend
    expected = model(torch.tensor(X))[:, 0].detach() * Y[:30].std() + Y[:30].mean()
    np.testing.assert_allclose(learner.predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("is_regression", [False, True])
def test_both_back_ends_replay_weighted_examples_alike(is_regression):
    outcomes = []
    for backend in ("fused", "autograd"):
        objective, y = (Regression(), Y) if is_regression else (None, LABELS)
        learner = learners.CAML(
            make_model(2 - is_regression),
            replay.Loss(),
            distil=0.1,
            buffer=9,
            backend=backend,
            objective=objective,
        )
        learner.observe(X[:5], y[:5])
        learner.observe(X[5:20], y[5:20], sample_weight=WEIGHTS[5:20])
        outcomes.append(np.append(flatten_weights(learner.model), learner.draws.sampler.priorities))
    np.testing.assert_allclose(*outcomes, atol=1e-4)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 100), (0, 1e-6)])
@pytest.mark.parametrize("name", REGRESSORS)
def test_regression_works_in_any_unit_and_after_loading(name, offset, unit):
    learner, loaded = (REGRESSORS[name](objective=Regression()) for _ in range(2))
    learner.observe(X[:200], offset + unit * Y[:200])
    loaded.load_state_dict(learner.state_dict())
    np.testing.assert_array_equal(loaded.predict(X), learner.predict(X))
    errors = (learner.predict(X[200:]) - offset) / unit - Y[200:]
    assert np.abs(errors).mean() < 0.35 * np.abs(Y - Y.mean()).mean()


def test_one_outlier_does_not_flatten_the_other_targets():
    learner = REGRESSORS["mer"](objective=Regression())
    learner.observe(X[:200], np.where(np.arange(200) == 50, 1e12, Y[:200]))
    assert np.abs(learner.predict(X[200:]) - Y[200:]).mean() < 0.6


@pytest.mark.parametrize("name", ["online", "caml"])
@pytest.mark.parametrize("first", [1000 + Y, 1000.0 + LABELS])
def test_targets_that_fall_to_a_constant_level_are_followed(name, first):
    kind = learners.Online if name == "online" else learners.CAML
    learner = kind(make_model(1), objective=Regression())
    learner.observe(X, first)
    learner.observe(X, np.zeros(300))
    assert np.abs(learner.predict(X)).mean() < 700
    assert learner.objective.scaling[1, 0] > 300


@pytest.mark.parametrize("name", REGRESSORS)
def test_targets_of_weight_zero_have_no_say(name):
    learner, is_kept = REGRESSORS[name](objective=Regression()), np.arange(300) % 3 < 2
    learner.observe(X, np.where(is_kept, Y, 1e4 * Y), sample_weight=is_kept)
    assert np.abs(learner.predict(X) - Y).mean() < 0.6


@pytest.mark.parametrize("is_regression", [False, True])
def test_ridge_depends_only_on_the_ratios_of_the_weights(is_regression):
    outputs = []
    for factor in (1, 1e-3):
        learner = (
            REGRESSORS["ridge"](objective=Regression())
            if is_regression
            else learners.Ridge((4,), 2)
        )
        learner.observe(X, 1.7e9 + Y if is_regression else LABELS, sample_weight=factor * WEIGHTS)
        outputs.append(learner.compute_outputs(X))
    np.testing.assert_allclose(*outputs, atol=1e-3)
    assert not is_regression or np.abs(learner.predict(X) - 1.7e9 - Y).mean() < 0.1


def test_an_objectives_numbers_are_checkpointed_and_ridge_refuses_its_loss():
    class Counting(Regression):
        count = 0

        def update_statistics(self, targets):
            self.count += len(targets)

    learner, loaded = (REGRESSORS["online"](objective=Counting()) for _ in range(2))
    learner.observe(X[:7], Y[:7])
    loaded.load_state_dict(learner.state_dict())
    assert loaded.objective.count == 7
    with pytest.raises(InputError, match="least squares"):
        REGRESSORS["ridge"](objective=Counting())


def test_ridge_regression_equals_scikit_learns():
    learner = learners.Ridge((4,), 1, penalty=30.0, objective=Regression())
    for rows in np.split(np.arange(300), [7, 100]):
        learner.observe(X[rows], Y[rows], sample_weight=WEIGHTS[rows])
    expected = ReferenceRidge(30.0).fit(X, Y, WEIGHTS).predict(X)
    np.testing.assert_allclose(learner.predict(X), expected, atol=1e-4)


def test_a_weight_of_two_counts_as_two_copies_in_ridge():
    weighted, repeated = (learners.Ridge((4,), 2, penalty=1.0, balance=False) for _ in range(2))
    counts = RNG.integers(3, size=300)
    weighted.observe(X, LABELS, sample_weight=counts)
    repeated.observe(X.repeat(counts, 0), LABELS.repeat(counts))
    np.testing.assert_allclose(weighted.compute_outputs(X), repeated.compute_outputs(X), atol=1e-4)


@pytest.mark.parametrize(
    "kind", [learners.Online, learners.ER, learners.CAML, learners.LaMAML, learners.EWC]
)
def test_examples_of_weight_zero_change_no_weight_even_when_replayed(kind):
    learner = kind(make_model(2))
    learner.observe(X[:13], LABELS[:13], sample_weight=np.zeros(13))
    learner.flush()
    torch.testing.assert_close(flatten_weights(learner.model), flatten_weights(make_model(2)))


def test_a_plug_in_objective_takes_autograd_and_its_own_loss():
    class UpperQuantile(Objective):
        def compute_losses(self, outputs, targets):
            errors = targets - outputs[:, 0]
            return torch.maximum(0.9 * errors, -0.1 * errors)

        def predict_targets(self, outputs):
            return outputs[:, 0]

    learner = learners.Online(nn.Sequential(nn.Linear(1, 1)), 0.02, objective=UpperQuantile())
    learner.observe(np.zeros((600, 1)), RNG.random(600))
    assert learner.predict([0.0]) == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1.0, np.nan], None, r"y\[1\] is nan"),
        (["a", "b"], None, "must hold numbers"),
        (np.ones((2, 2)), None, "one number an example"),
        ([1.0, 2.0], [1, -1], "sample_weight"),
        ([1.0, 2.0], [1], "sample_weight"),
    ],
)
def test_bad_targets_and_weights_are_refused(y, weights, message):
    learner = REGRESSORS["mer"](objective=Regression())
    with pytest.raises(InputError, match=message):
        learner.observe(X[:2], y, sample_weight=weights)
    assert learner.example_count == 0
