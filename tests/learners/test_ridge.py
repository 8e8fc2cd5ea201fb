import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from caml.learners import ClassMeans, Ridge
from caml.learners.sufficient_statistics import SHARPNESS


def make_blobs(sizes, features=12, seed=0, spread=1.0):
    centres, y = np.random.default_rng(1).normal(size=(len(sizes), features)), np.arange(len(sizes))
    noise = np.random.default_rng(seed).normal(0, spread, (sum(sizes), features))
    return (centres[y.repeat(sizes)] + noise + 2).astype("f"), y.repeat(sizes)


def train_ridge(x, y, **settings):
    learner = Ridge(x.shape[1:], int(y.max()) + 1, **settings)
    learner.observe(x, y)
    return learner


@settings(max_examples=12)
@given(
    st.integers(0, 999), st.sampled_from([0, 40, 200]), st.sampled_from([None, 0.3]), st.booleans()
)
def test_it_is_scikit_learns_ridge_in_any_order(seed, random_features, penalty, even):
    (x, y), rng = make_blobs([15, 15, 15] if even else [30, 9, 2]), np.random.default_rng(seed)
    learner = Ridge((12,), 3, random_features, penalty, balance=even)
    for rows in np.split(rng.permutation(len(y)), np.sort(rng.integers(len(y), size=3))):
        learner.observe(x[rows], y[rows])
        learner.predict(x[:1])
    features = np.maximum(0, x @ learner.model.projection.numpy()) if random_features else x
    theirs = linear_model.Ridge(penalty or learner.chosen_penalty)
    scores = theirs.fit(features.astype(float), np.eye(3)[y]).predict(features)
    np.testing.assert_allclose(learner.compute_outputs(x) / SHARPNESS, scores, atol=1e-4)


@pytest.mark.parametrize("each", [3, 10, 100])
def test_the_chosen_penalty_is_nearly_the_best(each):
    (x, y), (x_test, y_test) = (
        make_blobs([n] * 8, 60, seed, 3) for seed, n in enumerate((each, 200))
    )
    scores = [
        np.mean(train_ridge(x, y, penalty=penalty).predict(x_test) == y_test)
        for penalty in (None, *np.logspace(-3, 5, 9))
    ]
    assert scores[0] > max(scores) - 0.03


def test_one_example_a_class_is_enough_and_an_unseen_class_is_never_the_answer():
    (x, y), (x_test, y_test) = make_blobs([1] * 5, 40, spread=0.4), make_blobs([20] * 5, 40, 1, 0.4)
    learner = Ridge((40,), 7)
    learner.observe(x, y)
    assert np.mean(learner.predict(x_test) == y_test) == 1


def test_a_rare_class_is_not_outvoted():
    (x, y), (x_test, y_test) = make_blobs([3000, 300, 8], 20), make_blobs([200] * 3, 20, 1)
    right = [train_ridge(x, y, balance=b).predict(x_test) == y_test for b in (True, False)]
    assert right[0].reshape(3, -1).mean(1).min() > 0.85 and right[1][400:].mean() < 0.2


def test_left_out_logits_are_those_of_a_learner_that_never_saw_the_example():
    x, y = make_blobs([5, 5, 1])
    ridge = train_ridge(x, y, penalty=2.0, balance=False).compute_out_of_fold_logits(x, y)
    means = ClassMeans((12,), 3)
    means.observe(x, y)
    assert np.isnan(ridge[-1]).all() and np.isnan(means.compute_out_of_fold_logits(x, y)[-1]).all()
    for row in (0, 7):
        others = np.delete(x, row, 0), np.delete(y, row)
        expected = train_ridge(*others, penalty=2.0, balance=False).compute_outputs(x[[row]])[0]
        np.testing.assert_allclose(ridge[row], expected, atol=1e-3)
        without = ClassMeans((12,), 3)
        without.observe(*others)
        np.testing.assert_allclose(
            means.compute_out_of_fold_logits(x, y)[row] * float(means.model.compute_variance()),
            without.compute_outputs(x[[row]])[0] * float(without.model.compute_variance()),
            atol=1e-3,
        )


@pytest.mark.parametrize("balance", [False, True])
def test_the_discriminant_is_scikit_learns(balance):
    x, y = make_blobs([40, 25, 10], spread=2)
    ours = train_ridge(x, y, penalty=1e-9, balance=balance, discriminant=True).compute_outputs(x)
    theirs = LinearDiscriminantAnalysis("lsqr").fit(x.astype(float), y)
    scores = theirs.decision_function(x) - balance * np.log(theirs.priors_)
    np.testing.assert_allclose(ours - ours[:, :1], scores - scores[:, :1], atol=1e-3)


@pytest.mark.parametrize("discriminant", [False, True])
def test_wide_features_give_the_same_head_and_left_out_logits(discriminant):
    """Wider than a band of the Gram matrix, and far wider than the examples that are left out."""
    x, y = make_blobs([30, 20, 12], features=600, spread=6)
    settings = {"penalty": 500.0, "balance": False, "discriminant": discriminant}
    learner, rows = train_ridge(x, y, **settings), [0, 35, 61]
    np.testing.assert_allclose(learner.get_state()["gram"], x.T.astype(float) @ x.astype(float))
    for row, logits in zip(rows, learner.compute_out_of_fold_logits(x[rows], y[rows]), strict=True):
        others = train_ridge(np.delete(x, row, 0), np.delete(y, row), **settings)
        np.testing.assert_allclose(
            logits, others.compute_outputs(x[[row]])[0], rtol=1e-3, atol=1e-2
        )


def test_balanced_left_out_logits_of_many_wide_examples_are_near_the_exact_ones():
    """The rare class's weights are raised nearly threefold here, by a factor that is estimated."""
    x, y = make_blobs([400, 300, 12], features=200, spread=6)
    learner, rows = train_ridge(x, y, penalty=500.0), [0, 450, 705]
    for row, logits in zip(rows, learner.compute_out_of_fold_logits(x[rows], y[rows]), strict=True):
        others = train_ridge(np.delete(x, row, 0), np.delete(y, row), penalty=500.0)
        np.testing.assert_allclose(logits, others.compute_outputs(x[[row]])[0], atol=0.05)


def test_a_solve_in_float32_gives_the_same_head(monkeypatch):
    x, y = make_blobs([300, 200, 100], features=40, spread=3)
    exact = train_ridge(x, y, penalty=50.0, discriminant=True).compute_outputs(x)
    monkeypatch.setattr("caml.learners.sufficient_statistics.BAND", 4)
    rounded = train_ridge(x, y, penalty=50.0, discriminant=True).compute_outputs(x)
    assert 0 < np.abs(rounded - exact).max() < 1e-3


def test_rounded_copies_of_the_examples_can_be_taken_out_under_a_tiny_penalty():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 4
    inputs = (10 * rng.normal(size=(4, 30))).astype("f")[labels]
    learner = Ridge((30,), 4, penalty=1e-7)
    learner.observe(inputs, labels)
    logits = learner.compute_out_of_fold_logits(inputs.astype(np.float16).astype("f"), labels)
    assert np.isfinite(logits).all() and (logits.argmax(1) == labels).all()
