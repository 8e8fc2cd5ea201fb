"""`objective=regression` through the commands and `caml.run`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import caml
from caml.errors import InputError

REGRESSION = "objective=regression"


def write_table(name="rows.csv", count=400, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "amount": 500 + 40 * x[:, 0] - 20 * x[:, 1]})
    frame.to_csv(name, index=False)
    return frame, ("dataset=table", f"dataset.path={name}", "dataset.label=amount")


def test_caml_retains_earlier_sine_functions_and_online_does_not():
    online, replaying = (
        caml.run(REGRESSION, "dataset=sines", *learner.split())
        for learner in ("learner=online learner.lr=0.01", "learner=caml buffer=512")
    )
    assert online.metrics["mae"] > 2 * online.metrics["learned_mae"]
    assert replaying.accuracy[-1, :-1].mean() < online.accuracy[-1, :-1].mean() / 3


@pytest.mark.parametrize("learner", ["caml", "ridge"])
def test_prequential_errors_are_those_of_a_naive_loop(learner):
    frame, data = write_table(count=60)
    result = caml.run(REGRESSION, f"learner={learner}", *data)
    shorter = caml.run(REGRESSION, f"learner={learner}", *data, "dataset.samples_per_task=59")
    last_error = 59 * result.metrics["mae"] - 58 * shorter.metrics["mae"]
    assert last_error == pytest.approx(
        abs(shorter.trained.predict(frame[59:])[0] - frame.amount[59]), abs=1.5
    )
    expected = np.abs(np.diff(frame.amount)).mean()
    assert result.metrics["repeat_last_mae"] == pytest.approx(expected)


@pytest.mark.parametrize("order", ["given dataset.delay=5", "shuffled"])
def test_a_table_is_regressed_predicted_evaluated_and_continued(cli, order):
    order = f"dataset.order={order}".split()
    first = cli.train(REGRESSION, *write_table()[1], *order)
    later, data = write_table("later.csv", 100, seed=1)
    for _ in range(2):  # the second call replaces its own output
        cli.succeed("predict", f"run={first.path}", "inputs=later.csv", "output=out.csv")
        cli.succeed("evaluate", f"run={first.path}", "inputs=later.csv", "output=out.json")
    errors = pd.read_csv("out.csv").prediction - later.amount
    scores = json.loads(Path("out.json").read_text())
    assert (scores["mae"], scores["rmse"]) == pytest.approx(
        (errors.abs().mean(), np.sqrt(np.mean(errors**2)))
    )
    assert scores["mae"] < 5
    second = cli.train(f"from_run={first.path}", *data, *order)
    assert second.results["metrics"]["mae"] < 5
    assert "cannot change" in cli.refuse(
        f"from_run={first.path}", *data, "objective=classification"
    )
    run = caml.load_run(second.path)
    for _ in range(3):
        run.observe(later, later.amount + 100)
    assert np.mean(run.predict(later) - later.amount) > 30
    with pytest.raises(InputError, match="no probabilities"):
        run.probabilities(later)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dataset=sines", "add objective=regression"),
        (f"dataset=sines {REGRESSION} learner=two_speed", "only classifies"),
        (f"dataset=sines {REGRESSION} learner=er_ace", "masking needs classes"),
        (f"dataset=sines {REGRESSION} priority=balanced", "needs classes"),
        (f"dataset=arrays dataset.path=words.npz {REGRESSION}", "must be numbers"),
    ],
)
def test_settings_that_cannot_regress_are_refused(cli, overrides, message):
    np.savez("words.npz", x=np.eye(10), y=["a", "b"] * 5)
    assert message in cli.refuse(*overrides.split())


@pytest.mark.parametrize("settings", ["dataset.delay=7", "batch=4"])
def test_prequential_errors_do_not_depend_on_the_targets_offset(settings):
    frame, data = write_table(count=120)
    plain = caml.run(REGRESSION, "learner=er", *data, settings)
    frame.assign(amount=frame.amount + 1e6).to_csv("rows.csv", index=False)
    shifted = caml.run(REGRESSION, "learner=er", *data, settings)
    assert shifted.metrics == pytest.approx(plain.metrics, rel=1e-3)
    assert [point[0] for point in plain.results["prequential_curve"]] == [50, 100, 120]


def test_a_table_whose_targets_never_arrive_has_no_error():
    result = caml.run(REGRESSION, *write_table(count=20)[1], "dataset.delay=30", folder="run")
    assert np.isnan(list(result.metrics.values())).all()


def test_the_seeds_of_sines_are_reported_as_one_group(cli):
    settings = (REGRESSION, "dataset=sines", "learner=online", "dataset.tasks=2", "seed=0,1")
    finished = cli.succeed("train", "-m", "hydra/launcher=basic", *settings)
    assert finished.out.count("sines, test split") == 1 and "±" in finished.out
