"""Omniglot's class split, episodes and stream."""

import numpy as np
import pytest

from caml.data import Omniglot
from caml.data.episodes import Episodes
from caml.errors import InputError


def list_alphabets(pool):
    return {name.split("/")[0] for name in pool.names}


def test_no_alphabet_is_in_two_parts():
    split = Omniglot().class_split()
    assert list_alphabets(split.validation) == {"alphabet3"}
    assert list_alphabets(split.train) == {f"alphabet{i}" for i in (0, 1, 2, 4, 5, 6, 7)}
    assert list_alphabets(split.test) == {"alphabet8", "alphabet9", "alphabet10"}
    assert list_alphabets(Omniglot(split="validation").class_split().test) == {"alphabet3"}


def test_episode_is_sorted_by_class_with_disjoint_queries():
    pool = Omniglot().class_split().train
    episodes = Episodes(pool, steps=5, ways=3, shots=2, queries=3, others=2, jitter=0)
    episode = episodes.episode(4)
    assert episode.labels.tolist() == [0, 0, 1, 1, 2, 2, *[0] * 3, *[1] * 3, *[2] * 3, 3, 4]
    assert len(episode.inputs.flatten(1).unique(dim=0)) == 17
    for image, label in zip(episode.inputs, episode.classes[episode.labels].tolist(), strict=True):
        symmetry, upright = divmod(label, 42)
        examples = pool.examples[pool.members[upright]].inputs()
        rotated = np.rot90(examples[..., ::-1] if symmetry > 3 else examples, symmetry, (2, 3))
        assert any(np.array_equal(image, example) for example in rotated)
    assert not np.array_equal(episode.classes, episodes.episode(3).classes)


def test_stream_splits_each_class_into_training_and_test_examples():
    stream = Omniglot(tasks=3, classes_per_task=2).stream(0)
    assert stream.tasks[1].train.labels.tolist() == [2] * 5 + [3] * 5
    assert stream.tasks[1].test.labels.tolist() == [2] * 3 + [3] * 3
    assert np.median(stream.tasks[0].train.inputs()) == 0, "paper is zero"
    with pytest.raises(InputError, match="only 18 classes"):
        Omniglot().stream(0)
