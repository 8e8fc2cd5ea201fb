"""Tasks of unequal size, class orders, Si-Blurry, and test examples without a task."""

from pathlib import Path

import numpy as np
import pytest
from glyphs import write_classes
from hypothesis import given
from hypothesis import strategies as st

import caml
from caml.data import Arrays, ImageFolder
from caml.data.ordering import apply_class_order, assign_blurry_tasks
from caml.errors import InputError

Y = np.arange(300) % 10
X = 5 * np.eye(10)[Y] + np.random.default_rng(0).normal(0, 0.1, (300, 10))
DATA = ("dataset=arrays", "dataset.path=data.npz")


def make_stream(arrays=(), **settings):
    np.savez("data.npz", **{"x": X, "y": Y, **dict(arrays)})
    return Arrays(Path("data.npz"), **settings).stream(0)


def list_classes(stream):
    return [sorted({stream.classes[c] for c in task.train.labels}) for task in stream.tasks]


def test_last_task_size_repeats_after_the_given_class_order():
    stream = make_stream(classes_per_task=[4, 2], class_order=[9, "7", 5, 3, 8])
    assert ["".join(classes) for classes in list_classes(stream)] == ["3579", "08", "12", "46"]


def test_classes_of_a_task_are_mixed_unless_that_is_switched_off():
    mixed, ordered = (
        make_stream(classes_per_task=5, class_order=[1], shuffle_within_task=flag).tasks[0].train
        for flag in (True, False)
    )
    assert np.count_nonzero(np.diff(mixed.labels)) > 50
    assert ordered.labels.tolist() == np.repeat([1, 0, 2, 3, 4], 24).tolist()


def test_class_order_takes_indices_only_where_no_class_is_a_number():
    assert apply_class_order(np.arange(3), ["a", "b", "c"], [2, "b"]).tolist() == [2, 1, 0]
    with pytest.raises(InputError, match="'0', which is no class"):
        apply_class_order(np.arange(3), ["1", "2", "3"], [0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes_per_task": [8, 3]}, "takes 11 classes, but there are only 10"),
        ({"class_order": [1, 1]}, "twice"),
        ({"class_order": [1], "order": "shuffled"}, "needs dataset.order=classes"),
        ({"blur_fraction": 0.3}, "need dataset.order=blurry"),
        ({"arrays": {"task": Y % 2}, "order": "blurry"}, "has its own"),
    ],
)
def test_contradictory_scenarios_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_stream(**settings)


@given(st.integers(0, 999), st.integers(2, 20))
def test_si_blurry_moves_the_stated_fraction_and_keeps_disjoint_classes_whole(seed, task_count):
    labels = np.arange(20).repeat(200)
    tasks = assign_blurry_tasks(labels, task_count, 0.4, 0.2, np.random.default_rng(seed))
    counts = np.array([np.bincount(tasks[labels == c], minlength=task_count) for c in range(20)])
    assert np.sum(counts.max(1) == 200) == 8
    assert np.sum(200 - counts.max(1)) == 12 * 40
    assert set(counts.argmax(1)) == set(range(task_count))


def test_blurry_stream_is_scored_on_the_classes_that_have_arrived():
    """Class means are right on every class that they have seen, and on no other."""
    stream = make_stream(order="blurry")
    assert len(stream.tasks) == 5 and len(stream.shared_test) == 60
    result = caml.run("learner=class_means", *DATA, "dataset.order=blurry", "evaluation.every=7")
    assert result.metrics == {"final_accuracy": 1, "anytime": 1, "average_incremental_accuracy": 1}
    with pytest.raises(InputError, match="test examples without one"):
        caml.run("learner=independent", *DATA, "dataset.order=blurry")


def test_domain_without_training_examples_is_scored_apart_and_in_the_pool():
    domains = np.array(["day", "night", "fog"])
    x_test = np.where(np.arange(300)[:, None] < 200, X + 0.01, np.roll(X, 1, 1))
    test = {"x_test": x_test, "y_test": Y, "task_test": domains.repeat(100)}
    stream = make_stream({"task": domains[:2].repeat(150), **test})
    assert "never trained on: 'fog'" in stream.describe()
    metrics = caml.run("learner=class_means", *DATA, folder="run").metrics
    assert (metrics["ra"], metrics["no_task_accuracy"]) == (1, 0)
    assert metrics["final_accuracy"] == pytest.approx(2 / 3)


def test_test_examples_need_no_task_in_arrays_or_directories():
    stream = make_stream({"task": Y // 5, "x_test": X[:20] + 0.01, "y_test": Y[:20]})
    assert [task.name for task in stream.tasks] == ["0", "1"] and len(stream.shared_test) == 20
    for path, images in (
        ("train/first", range(3)),
        ("train/second", range(3, 6)),
        ("test", [7, 8]),
    ):
        write_classes(Path("data", path), {"a": 0, "b": 1}, images)
    stream = ImageFolder(Path("data")).stream(0)
    assert [(task.name, len(task.test)) for task in stream.tasks] == [("first", 0), ("second", 0)]
    assert stream.shared_test.labels.tolist() == [0, 0, 1, 1]


class Pairs(Arrays):
    def __init__(self, split_seed=0, classes_per_task=2):
        super().__init__(Path("data.npz"), split_seed=split_seed, classes_per_task=classes_per_task)


def test_run_on_a_plug_in_without_the_new_settings_resumes(cli):
    make_stream()
    overrides = "dataset=arrays", f"dataset._target_={__name__}.Pairs"
    run = cli.train("learner=online", *overrides)
    (run.path / "results.json").unlink()
    assert "final" in cli.succeed("train", f"resume={run.path}").out
