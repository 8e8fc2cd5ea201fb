"""Calibration, novelty, and the samples that a run keeps for them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from glyphs import write_classes

import caml
from caml.training import sample
from caml.training.sample import ExampleSample

CENTRES = np.random.default_rng(0).normal(size=(12, 30))


def make_blobs(classes, each, seed, spread=2.2):
    y = np.repeat(classes, each)
    return CENTRES[y] + np.random.default_rng(seed).normal(0, spread, (len(y), 30)), y


def write_arrays(name, x, y, **more):
    np.savez(name, x=x, y=y, **more)
    return "dataset=arrays", f"dataset.path={name}.npz", "evaluation.cells=metrics"


@pytest.mark.parametrize(
    ("learner", "each"), [("ridge", 12), ("ridge", 300), ("class_means", 12), ("caml", 100)]
)
def test_confidence_is_the_chance_of_being_right(learner, each):
    data = write_arrays("data", *make_blobs(range(12), each, 1))
    run = caml.run(f"learner={learner}", *data, "dataset.test_fraction=0").trained
    x, y = make_blobs(range(12), 200, 2)
    probabilities, novelty = run.assess(x)
    accuracy = np.mean(probabilities.argmax(1) == y)
    assert 0.4 < accuracy < 0.9
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.06)
    assert 0.01 < np.mean(novelty > 0.95) < 0.11
    assert np.mean(run.novelty(3 * x) > 0.95) > 0.95


def test_the_test_part_has_no_say_in_confidence_or_novelty():
    (x, y), answers = make_blobs(range(3), 30, 1), []
    for seed in (2, 3):
        x_test, y_test = make_blobs(range(3), 30, seed)
        run = caml.run(
            "learner=ridge", *write_arrays("data", x, y, x_test=x_test, y_test=y_test)
        ).trained
        answers.append(run.assess(x))
    np.testing.assert_array_equal(answers[0][0], answers[1][0])
    np.testing.assert_array_equal(answers[0][1], answers[1][1])


def test_a_class_learned_from_python_stops_being_novel():
    run = caml.run(
        "learner=ridge", *write_arrays("data", *make_blobs(range(3), 30, 1, 0.2))
    ).trained
    x, y = make_blobs([7], 40, 2, 0.2)
    assert run.novelty(x).min() > 0.95
    run.observe(x[:20], y[:20])
    assert np.median(run.novelty(x[20:])) < 0.9


def test_a_sample_is_bounded_divides_its_capacity_and_stands_for_everything(monkeypatch):
    monkeypatch.setattr(sample, "MAX_EXAMPLES", 120)

    def drawn(labels, value):
        return ExampleSample.draw_from(
            lambda rows: np.full((len(rows), 1), value), labels, (1,), 3010 * int(value)
        )

    both = drawn(np.repeat([0, 1], [3000, 10]), 0.0) + drawn(np.repeat([0, 2], [1000, 500]), 1.0)
    assert np.bincount(both.labels).tolist() == [55, 10, 55]
    assert np.bincount(both.labels, both.weights) == pytest.approx([4000, 10, 500])
    assert both.inputs[both.labels == 0].mean() == pytest.approx(0.25, abs=0.15)


def test_after_from_run_old_new_and_all_classes_are_scored_without_the_old_data(cli):
    (x, y), (x_test, y_test) = make_blobs(range(6), 30, 1), make_blobs(range(6), 25, 2)
    path = None
    for classes in ([0, 1, 2], [3], [4, 5]):
        train, test = np.isin(y, classes), np.isin(y_test, classes)
        data = write_arrays("part", x[train], y[train], x_test=x_test[test], y_test=y_test[test])
        finished = cli.train(f"from_run={path}" if path else "learner=ridge", *data)
        path = finished.path
    right = np.array(caml.load_run(path).predict(x_test), int) == y_test
    metrics = [finished.results["metrics"][f"{name}_accuracy"] for name in ("old", "new", "all")]
    assert metrics == pytest.approx([right[:100].mean(), right[100:].mean(), right.mean()])
    assert "old classes" in finished.out


def test_an_old_example_that_is_now_trained_on_no_longer_counts_as_test_split(cli):
    data = write_arrays("data", *make_blobs(range(3), 30, 1))
    first = cli.train("learner=ridge", *data)
    again = cli.train(f"from_run={first.path}", *data, "dataset.test_fraction=0")
    assert "old_accuracy" not in again.results["metrics"]


def test_a_format_1_run_has_no_novelty(cli):
    stored = Path(__file__).parents[1] / "fixtures" / "format1"
    Path("out.csv").write_text("file,label,confidence\n")
    cli.succeed(
        "predict", f"run={stored}/stream", f"inputs={stored}/expected.npz", "output=out.csv"
    )
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["novelty"] for row in rows] == [""] * 3


def test_evaluate_counts_by_class_and_lists_the_surest_mistakes(cli):
    run = cli.train("learner=ridge", *write_arrays("data", *make_blobs(range(3), 30, 1, 0.2)))
    x, _ = make_blobs([0, 0, 0, 1, 2], 1, 2, 0.2)
    np.savez("labelled.npz", x=x[:1], y=[2], x_test=x, y_test=["0", "0", "1", "1", "=new"])
    out = cli.succeed("evaluate", f"run={run.path}", "inputs=labelled.npz", "output=s.json").out
    scores = json.loads(Path("s.json").read_text())
    assert (scores["accuracy"], scores["balanced_accuracy"]) == (0.6, 0.5)
    assert scores["confusion"] == [[2, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]]
    assert scores["per_class"]["0"] == {"examples": 2, "accuracy": 1, "precision": 2 / 3}
    assert {m["input"] for m in scores["mistakes"]} == {"labelled.npz[2]", "labelled.npz[4]"}
    assert scores["calibration_error"] == pytest.approx(0.4, abs=0.03)
    assert "Never taught" in out and Path("s.confusion.png").exists()
    refusal = cli.refuse(
        f"run={run.path}", "inputs=labelled.npz", "output=data.npz", command="evaluate"
    )
    assert "holds something else" in refusal


def test_evaluate_scores_a_directories_test_part_and_draws_its_mistakes(cli):
    write_classes(Path("data/train"), {"a": 0, "b": 1})
    write_classes(Path("data/test"), {"a": 0, "b": 0}, range(20, 23))
    run = cli.train("learner=ridge", "dataset=image_folder", "dataset.path=data")
    Path("data/test/a/broken.png").write_text("not a picture")
    finished = cli.call("evaluate", f"run={run.path}", "inputs=data")
    assert "broken.png" in finished.code
    assert json.loads(Path("evaluation.json").read_text())["confusion"] == [[3, 0], [3, 0]]
    assert Path("evaluation.mistakes.png").exists()
