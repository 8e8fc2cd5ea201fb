"""Features are learned whatever their units, and however wild a few of them are."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from caml.data import Arrays, Mnist
from caml.inference.trained import load_run
from caml.learners import Online
from caml.models import MLP

RNG = np.random.default_rng(0)
Y = np.arange(1000) % 5
MEANS = 2 * RNG.normal(size=(5, 20))[Y]
X = MEANS + RNG.normal(size=MEANS.shape)


def write_npz(**arrays):
    np.savez("data.npz", **arrays)
    return "dataset=arrays", "dataset.path=data.npz", "evaluation.cells=metrics"


def load_only_task(x, y=Y):
    write_npz(x=x, y=y, task=0 * y)
    return Arrays(Path("data.npz")).stream(0).tasks[0]


def compute_accuracy(x):
    task = load_only_task(x)
    torch.manual_seed(0)
    learner = Online(MLP(input_shape=x.shape[1:], classes=5), lr=0.03)
    learner.observe(task.train.inputs(), task.train.labels)
    return np.mean(np.asarray(learner.predict(task.test.inputs())) == task.test.labels)


def add_late_flags(count):
    before, after = (np.c_[X / 1000, np.full((len(X), count), flag)] for flag in (0, 1))
    return {"x": before[:750], "y": Y[:750], "x_test": after[750:], "y_test": Y[750:]}


def add_price_spikes():
    """On neighbouring rows, of which a sample by stride misses some."""
    prices = RNG.normal(0.05, 0.001, (5000, 4))
    prices[range(2000, 2004), range(4)] = 30
    x, y = np.c_[np.tile(X[:, :8], (5, 1)), prices], np.tile(Y, 5)
    return {"x": x, "y": y, "x_test": x[:500] + 1e-5, "y_test": y[:500]}


AWKWARD = {
    "sentinel row": {"x": np.where(np.arange(1000)[:, None] == 3, -9999, X), "y": Y},
    "sentinel cells": {"x": np.where(RNG.random(X.shape) < 0.02, -9999, X), "y": Y},
    "late flag": add_late_flags(1),
    "late flags": add_late_flags(4),
    "unix time": {"x": np.c_[X, 1.7e9 + RNG.integers(3600, size=1000)], "y": Y},
    "cauchy noise": {"x": 2 * MEANS + RNG.standard_cauchy(X.shape), "y": Y},
    "price spikes": add_price_spikes(),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_default_settings_learn_awkward_columns(cli, case):
    assert cli.train(*write_npz(**AWKWARD[case])).results["metrics"]["ra"] > 0.9


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_columns_unit_and_offset_change_no_input(seed):
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-60, 60, 20)
    offset = unit * rng.choice([-1, 1], 20) * 10 ** rng.uniform(0, 10, 20)
    changed = X * unit + offset
    np.testing.assert_allclose(
        load_only_task(changed).test.inputs(), load_only_task(X).test.inputs(), atol=1e-3
    )
    assert compute_accuracy(changed) > 0.98


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 8), st.floats(2, 300), st.booleans())
@example(seed=248, count=5, exponent=2.0, flags=False)
def test_accuracy_survives_a_few_outlying_rows(seed, count, exponent, flags):
    rng = np.random.default_rng(seed)
    x = np.eye(5)[Y].repeat(2, axis=1) if flags else X.copy()
    outlier = rng.choice(len(x), count, replace=False)
    x[outlier] = 10**exponent * rng.choice([-2, -1, 1, 3], x[outlier].shape)
    assert compute_accuracy(x) > 0.95


def test_whole_seconds_stay_apart_in_a_run_that_is_stored(cli):
    y = np.arange(400) % 2
    x = (1_700_000_000 + 3 * y)[:, None]
    run = load_run(cli.train("learner=class_means", *write_npz(x=x, y=y)).path)
    assert run.predict(x[:2]) == run.predict(x[:2].astype(float)) == ["0", "1"]


def test_classes_learned_one_by_one_score_as_in_one_run(cli):
    task = Mnist("class", sample=True, tasks=1, samples_per_task=1500).stream(0).tasks[0]
    (x, y), (x_test, y_test) = (
        (part.inputs().reshape(len(part), -1), part.labels) for part in (task.train, task.test)
    )

    def train_run(rows, start):
        return cli.train(start, *write_npz(x=x[rows], y=y[rows]), "dataset.test_fraction=0").path

    def score(path):
        return np.mean(np.array(load_run(path).predict(x_test), int) == y_test)

    path = train_run(y < 2, "learner=class_means")
    for rows in (y == 2, y == 3, y > 3):
        path = train_run(rows, f"from_run={path}")
    assert score(path) > max(0.75, score(train_run(y >= 0, "learner=class_means")) - 0.02)


@pytest.mark.parametrize(
    "x",
    [
        np.full((1000, 6), 3.5),
        np.where(np.arange(1000)[:, None] == 3, 7, np.zeros((1000, 6))),
        RNG.integers(254, 256, (1000, 8, 8), "B"),
        np.tile(RNG.integers(0, 256, (8, 8), "B"), (1000, 1, 1)),
    ],
    ids=["constant", "one odd row", "two grey levels", "one picture"],
)
def test_a_run_on_all_but_identical_inputs_stops(cli, x):
    assert "all but identical" in cli.refuse(*write_npz(x=x, y=Y))


def test_a_few_outlying_images_and_a_channel_in_other_units_do_no_harm(cli):
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    easy = (rng.random((3, 8, 8))[y] + rng.normal(0, 0.1, (300, 8, 8))).clip(0, 1)
    dim = (15 * easy).astype("B")
    dim[[7, 150, 299]] = rng.integers(256, size=(3, 8, 8))
    for x in (dim, np.stack([easy, easy, rng.normal(50, 10, easy.shape)], 1)):
        assert cli.train("learner=mer", *write_npz(x=x, y=y)).results["metrics"]["ra"] > 0.9
