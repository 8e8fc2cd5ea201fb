"""The MNIST benchmarks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from caml.data import Mnist
from caml.data.datasets import mnist


@given(st.floats(0, 180))
def test_rotation_map_matches_pillow(angle):
    image = np.random.default_rng(0).integers(1, 256, (28, 28), np.uint8)
    source = mnist.compute_rotation_map(angle)
    actual = np.where(source < 0, 0, image.ravel()[source]).reshape(28, 28)
    assert np.array_equal(actual, Image.fromarray(image).rotate(angle))


def test_sample_has_400_training_and_100_test_images_per_class():
    task = Mnist(sample=True, tasks=1, samples_per_task=4000).stream(0).tasks[0]
    assert np.bincount(task.train.labels).tolist() == [400] * 10
    assert np.bincount(task.test.labels).tolist() == [100] * 10
    assert len({*task.train.rows, *task.test.rows}) == 5000
    assert (task.test.inputs().min(), task.test.inputs().max()) == (0, 1)


def test_seed_selects_the_images_but_not_the_angles():
    first, again, second = (Mnist(sample=True).stream(seed).tasks for seed in (0, 0, 1))
    assert [task.name for task in first] == [task.name for task in second]
    assert all(9 * t <= int(task.name[:-1]) <= 9 * t + 9 for t, task in enumerate(first))
    assert np.array_equal(first[3].train.inputs(), again[3].train.inputs())
    assert not np.array_equal(first[3].train.rows, second[3].train.rows)


def test_validation_images_are_neither_trained_on_nor_test_images():
    task = Mnist(sample=True, split="validation", samples_per_task=3000).stream(0).tasks[0]
    test = Mnist(sample=True).stream(0).tasks[0].test
    assert len({*task.train.rows, *task.test.rows, *test.rows}) == 5000


def test_permutations_and_class_splits():
    permuted = Mnist("permutation", sample=True).stream(0)
    first, second = (task.test[:1].inputs().ravel() for task in permuted.tasks[:2])
    assert sorted(first) == sorted(second) and not np.array_equal(first, second)
    assert not permuted.spec.spatial
    for t, task in enumerate(Mnist("class", sample=True, tasks=5).stream(0).tasks):
        assert {*task.train.labels, *task.test.labels} == {2 * t, 2 * t + 1}


@given(st.integers(0, 29), st.integers(1, 12))
def test_chunks_cover_the_rest_of_the_stream_once(position, chunk_length):
    stream = Mnist(sample=True, tasks=3).stream(0)
    stream.position, stream.chunk_length = position, chunk_length
    chunks = list(stream.train_dataloader())
    labels = np.concatenate([task.train.labels for task in stream.tasks])
    assert np.concatenate([s.labels for s in chunks]).tolist() == labels[position:].tolist()
    assert [s.task for s in chunks if s.ends_task] == list(range(position // 10, 3))
