"""Metrics and costs against values that are computed by hand."""

import numpy as np
import pytest
import torch

import caml
from caml import learners
from caml.backends.cost import measure_example_flops
from caml.models import MLP

DATA = ("dataset=arrays", "dataset.path=data.npz")


def test_incremental_and_task_accuracy_by_hand():
    """The classes' means are 0, 10, 20 and 30. One test example of class 1 lies at 19."""
    y_test = [0, 1, 1, 1, 2, 3]
    test = {"x_test": np.c_[[1.0, 9, 11, 19, 21, 24]], "y_test": y_test}
    np.savez("data.npz", x=np.c_[[0.0, 10, 20, 30]], y=range(4), **test)
    metrics = caml.run("learner=class_means", *DATA, "dataset.classes_per_task=2").metrics
    assert metrics["average_incremental_accuracy"] == pytest.approx((4 / 4 + 4 / 6) / 2)
    assert metrics["anytime"] == pytest.approx((1 + (3 / 4 + 1 / 2) / 2) / 2)
    assert metrics["task_accuracy"] == pytest.approx((1 + 1 / 2) / 2)


def test_forward_transfer_by_hand():
    """Untrained, it answers class 0: right on one of the second task's four test examples."""
    train = {"x": np.c_[[0.0, 10, 1, 11]], "y": [0, 1, 0, 1], "task": [0, 0, 1, 1]}
    test = {"x_test": np.c_[[2.0, 3, 4, 8, 9]], "y_test": [0, 0, 1, 1, 1]}
    np.savez("data.npz", **train, **test, task_test=[0, 1, 1, 1, 1])
    metrics = caml.run("learner=class_means", *DATA).metrics
    assert metrics["forward_transfer"] == pytest.approx(3 / 4 - 1 / 4)
    assert "task_accuracy" not in metrics


def test_example_flops_by_hand():
    """The first layer needs no gradient for its inputs, and a frozen one none at all."""
    model = MLP((6,), 3, width=5, depth=1)
    assert measure_example_flops(model, (6,)) == (2 * (30 + 15), 2 * (30 + 2 * 15))
    model[1].requires_grad_(False)
    assert measure_example_flops(model, (6,)) == (2 * (30 + 15), 2 * 15)


@pytest.mark.parametrize("backend", ["fused", "autograd"])
def test_cost_counts_replayed_examples_but_no_prediction(backend):
    settings = {"replay_batch_size": 2, "batches_per_example": 3, "backend": backend, "buffer": 4}
    learner, x = learners.CAML(MLP((6,), 3, width=5, depth=1), **settings), torch.rand(10, 6)
    for row in x:
        learner.observe(row, 0)
        learner.predict(x)
    trained_count, cost = 3 * (1 + 2 + 8 * 3), learner.measure_cost()
    assert cost["train_example_count"] == trained_count
    assert cost["train_flops"] == trained_count * (90 + 120) + 10 * 90
    assert 0 <= cost["memory_bytes"] - 4 * (53 + 4 * 6) < 200 + 5056 * (backend == "autograd")


def test_teachers_passes_count_and_a_later_run_counts_only_its_own():
    np.savez("data.npz", x=np.random.default_rng(0).random((50, 6)), y=np.arange(50) % 2)
    shared = ("learner=er", "learner.averaging=0.1", "model.width=5", "model.depth=1", *DATA)
    plain = caml.run(*shared, folder="first").results
    distilled = caml.run(*shared, "learner.self_distil=0.1").results
    assert distilled["train_flops"] - plain["train_flops"] == 80 * plain["train_example_count"]
    assert caml.run("from_run=first", *DATA).results["train_example_count"] == 40 * 11


def test_predictions_in_time_order_cost_nothing():
    np.savez("data.npz", x=np.random.default_rng(0).random((50, 6)), y=np.arange(50) % 2)
    result = caml.run("learner=online", "dataset.order=given", *DATA)
    assert result.trained.learner.cost.forward_count == 50
