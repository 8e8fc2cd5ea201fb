"""No example that a run has learned is scored, and rows that only repeat by chance are kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from glyphs import write_classes
from parcels import make_parcels, train_from_run, train_table, write_csv

import caml
from caml.errors import InputError, OverlapWarning

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 400)).astype("f"), RNG.integers(2, size=300)
MEMORISING = "learner=ridge", "learner.penalty=0.01"


def write_arrays(name, **arrays):
    np.savez(f"{name}.npz", **arrays)
    return "dataset=arrays", f"dataset.path={name}.npz"


def read_scores():
    return json.loads(Path("evaluation.json").read_text())


def make_answers(row_count, seed, column_count=3):
    """Rows of few distinct values, which repeat often."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.choice(list("abc"), (row_count, column_count))).add_prefix("q")
    return frame.assign(y=np.where(frame.q0 == "a", "yes", "no"))


@pytest.mark.parametrize("source", ["command", "classifier", "epochs"])
@pytest.mark.parametrize("shape", [(400,), (1, 20, 20)])
def test_random_labels_stay_at_chance_when_rows_are_added(source, shape):
    x = X.reshape(-1, *shape)
    if source == "command":
        caml.run(*MEMORISING, *write_arrays("first", x=x[:250], y=Y[:250]), folder="run")
    else:
        classifier = caml.Classifier(MEMORISING)
        for _ in range(3 if source == "epochs" else 1):
            classifier.partial_fit(x[:250], Y[:250])
        classifier.run_.save("run")
    order = np.random.default_rng(1).permutation(300)
    data = write_arrays("second", x=x[order].astype(float), y=Y[order])
    with pytest.warns(OverlapWarning):
        result = caml.run("from_run=run", *data, "dataset.test_fraction=0.5")
    assert result.metrics["final_accuracy"] < 0.72
    learned_count = 200 if source == "command" else 250
    assert sum(result.results["data"]["overlap"].values()) == learned_count


@pytest.mark.parametrize("make_rows", [make_parcels, make_answers])
@pytest.mark.parametrize("has_time", [False, True])
def test_cumulative_table_equals_one_pass(make_rows, has_time):
    frame = make_rows(400, seed=0).assign(**{"t": range(400)} if has_time else {})
    settings = ["dataset.time=t", "dataset.delay=3"] * has_time
    expected = train_table(frame, *settings).trained
    train_table(frame[:300], *settings, output_directory="run")
    for start in (0, 200):
        with pytest.warns(OverlapWarning, match=f"already learned {300 - start} "):
            actual = train_from_run(frame[start:]).trained
        np.testing.assert_array_equal(actual.probabilities(frame), expected.probabilities(frame))
    with pytest.raises(InputError, match="already learned all 300"):
        train_from_run(frame[:300])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column_count", [1, 3, 6, 9])
@pytest.mark.parametrize("run_length", [1, 20])
def test_new_rows_that_repeat_by_chance_are_all_learned(seed, column_count, run_length):
    first, second = (
        make_answers(600 // run_length, 2 * seed + day, column_count) for day in range(2)
    )
    first, second = (frame.loc[frame.index.repeat(run_length)] for frame in (first, second))
    train_table(first, output_directory="run")
    assert train_from_run(second).trained.learner.example_count == 1200


def test_shuffled_copy_of_a_table_with_duplicates_is_recognised():
    frame = make_answers(600, seed=0, column_count=7)
    train_table(frame, output_directory="run")
    with pytest.raises(InputError, match="already learned all 600"):
        train_from_run(frame.sample(frac=1, random_state=0).iloc[:, ::-1])


def test_copies_within_one_data_set_are_not_scored():
    data = write_arrays("twice", x=np.tile(X, (2, 1)), y=np.tile(Y, 2))
    with pytest.warns(OverlapWarning, match="held-out examples equal learned ones"):
        assert caml.run(*MEMORISING, *data).metrics["final_accuracy"] < 0.75
    data = write_arrays("marked", x=X[:200], y=Y[:200], x_test=X[150:], y_test=Y[150:])
    for order in ("classes", "given"):
        with pytest.warns(OverlapWarning, match=" 50 of the held-out"):
            caml.run("learner=online", *data, f"dataset.order={order}")


def test_evaluate_scores_only_the_photos_that_were_test_split(cli):
    write_classes(Path("photos"), {"a": 0, "b": 1})
    cli.succeed(
        "train", "learner=ridge", "dataset=image_folder", "dataset.path=photos", "hydra.run.dir=run"
    )
    shutil.copytree("photos", "moved")
    assert (
        "16 of these examples were learned"
        in cli.succeed("evaluate", "run=run", "inputs=moved").err
    )
    assert (read_scores()["examples"], read_scores()["learned_examples"]) == (4, 16)


def test_evaluate_scores_only_new_rows(cli):
    caml.run(
        *MEMORISING,
        *write_arrays("first", x=X[:200], y=Y[:200]),
        "dataset.test_fraction=0",
        folder="arrays",
    )
    write_arrays("all", x=X, y=Y)
    cli.succeed("evaluate", "run=arrays", "inputs=[all.npz,all.npz]")
    assert (read_scores()["examples"], read_scores()["learned_examples"]) == (100, 200)
    frame = make_parcels()
    classifier = caml.Classifier("experiment=tables dataset.label=y").fit(
        frame[:300], frame.y[:300]
    )
    classifier.run_.save("table")
    cli.succeed("evaluate", "run=table", f"inputs={write_csv(frame, sep=';', decimal=',')}")
    assert (read_scores()["examples"], read_scores()["learned_examples"]) == (100, 300)
    message = cli.refuse("run=table", f"inputs={write_csv(frame[:300])}", command="evaluate")
    assert "learned all 300" in message


def test_test_split_example_that_observe_has_learned_leaves_the_old_accuracy():
    run = caml.run(*MEMORISING, *write_arrays("first", x=X[:200], y=Y[:200])).trained
    run.observe(X[:200], Y[:200])
    run.save("run")
    later = caml.run("from_run=run", *write_arrays("second", x=X[200:], y=Y[200:]))
    assert "old_accuracy" not in later.metrics


def make_sales(day):
    """The same shops and products every day, with a rare label that is drawn anew."""
    frame = pd.DataFrame(np.ndindex(20, 10), columns=["shop", "product"])
    return frame.assign(day=day, y=(np.random.default_rng(day).random(200) < 0.1) * 1)


@pytest.mark.parametrize("setting", ["dataset.time=day", "dataset.ignore=day"])
def test_entities_that_are_observed_again_are_new_examples(cli, setting):
    train_table(make_sales(1), setting, output_directory="run")
    cli.succeed("evaluate", "run=run", f"inputs={write_csv(make_sales(2))}")
    assert read_scores()["examples"] == 200
    assert (
        train_from_run(make_sales(2), output_directory="second").trained.learner.example_count
        == 400
    )
    all_days = pd.concat(map(make_sales, (1, 2, 3)))
    assert train_from_run(all_days, run="second").trained.learner.example_count == 600


def test_periodic_rows_are_told_apart_by_their_time():
    frame = pd.DataFrame({"t": range(700)}).eval("hour = t % 24").eval("day = t // 24 % 7")
    frame["y"] = frame.hour > 8
    train_table(frame[:168], "dataset.time=t", output_directory="run")
    assert train_from_run(frame).trained.learner.example_count == 700


def test_distinctive_rows_are_not_scored_even_in_data_with_duplicates(cli):
    rows = np.r_[:200, :40]
    data = write_arrays("first", x=X[rows], y=Y[rows])
    caml.run(*MEMORISING, *data, "dataset.test_fraction=0", folder="run")
    rows = np.random.default_rng(0).permutation(np.r_[180:300])
    write_arrays("later", x=X[rows], y=Y[rows])
    cli.succeed("evaluate", "run=run", "inputs=later.npz")
    assert read_scores()["learned_examples"] == 20


def test_table_that_is_joined_to_itself_is_learned_once():
    features = pd.DataFrame(X[:, :8]).add_prefix("x").assign(y=Y)
    for frame, repeated_count in ((make_parcels(300), 300), (features, 300), (features, 70)):
        with pytest.warns(OverlapWarning, match=f"already learned {repeated_count} "):
            result = train_table(pd.concat([frame, frame[:repeated_count]]))
        assert result.metrics == train_table(frame).metrics
