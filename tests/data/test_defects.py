"""Label noise and class imbalance."""

import numpy as np
import pytest

from caml.data import Arrays, Mnist, Omniglot


def get_training_examples(stream):
    parts = [task.train for task in stream.tasks]
    return [np.concatenate([getattr(part, key) for part in parts]) for key in ("rows", "labels")]


def make_blobs(sizes, **settings):
    labels = np.arange(len(sizes)).repeat(sizes)
    np.savez("blobs.npz", x=np.random.default_rng(0).normal(size=(len(labels), 3)), y=labels)
    return Arrays("blobs.npz", **settings)


SOURCES = {
    "arrays": lambda **settings: make_blobs([50] * 4, **settings),
    "digits": lambda **settings: Mnist(
        "class", sample=True, tasks=5, samples_per_task=40, **settings
    ),
    "glyphs": lambda **settings: Omniglot(tasks=2, classes_per_task=5, **settings),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_label_noise_changes_exactly_that_fraction_of_training_labels(source):
    clean, noisy, again = (source(label_noise=fraction).stream(3) for fraction in (0, 0.2, 0.2))
    (rows, labels), (noisy_rows, noisy_labels) = (
        get_training_examples(clean),
        get_training_examples(noisy),
    )
    assert np.array_equal(rows, noisy_rows) and np.mean(labels != noisy_labels) == 0.2
    assert np.array_equal(get_training_examples(again)[1], noisy_labels)
    for clean_task, noisy_task in zip(clean.tasks, noisy.tasks, strict=True):
        assert np.array_equal(clean_task.test.labels, noisy_task.test.labels)


@pytest.mark.parametrize(
    ("sizes", "expected_sizes"),
    [([100] * 4, [10, 20, 40, 80]), ([500, 5, 100, 100], [4, 8, 16, 32])],
)
def test_class_sizes_decay_geometrically_to_the_ratio(sizes, expected_sizes):
    clean, stream = (make_blobs(sizes, imbalance=ratio).stream(0) for ratio in (1, 8))
    rows, labels = get_training_examples(stream)
    assert sorted(np.bincount(labels)) == expected_sizes
    assert [row for row in get_training_examples(clean)[0] if row in rows] == rows.tolist()
    assert [len(task.test) for task in stream.tasks] == [len(task.test) for task in clean.tasks]


def test_seed_selects_the_rare_classes():
    source = make_blobs([50] * 4, imbalance=5)
    assert (
        len({np.bincount(get_training_examples(source.stream(s))[1]).argmin() for s in range(6)})
        > 1
    )


def test_invalid_defect_settings_are_rejected(cli):
    make_blobs([10] * 4)
    data = ("dataset=arrays", "dataset.path=blobs.npz")
    assert "has only 8" in cli.refuse(*data, "dataset.imbalance=100")
    assert "dataset.imbalance=0.5" in cli.refuse(*data, "dataset.imbalance=0.5")
    assert "dataset.label_noise=1" in cli.refuse("dataset.label_noise=1")
    assert "order=given" in cli.refuse(*data, "dataset.label_noise=0.1", "dataset.order=given")
    assert "representation" in cli.refuse("learner=mrcl", "dataset.label_noise=0.1")
