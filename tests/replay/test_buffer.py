import numpy as np
import pytest

from caml.learners import CAML, Batch
from caml.models import MLP
from caml.replay.buffer import ReplayBuffer


def list_entries(labels, size, rng, eviction="reservoir"):
    buffer = ReplayBuffer(size, eviction)
    for age, label in enumerate(labels, 1):
        buffer.stage_examples(Batch(np.zeros(1), np.array([label])), [label])
        buffer.offer_row(len(buffer), age, rng, buffer["labels"])
    return buffer.get_state()["labels"]


@pytest.mark.parametrize(("size", "examples"), [(1, 2), (3, 10)])
def test_the_reservoir_keeps_every_example_with_equal_probability(size, examples):
    rng = np.random.default_rng(0)
    counts = np.bincount(
        np.concatenate([list_entries(range(examples), size, rng) for _ in range(6000)])
    )
    np.testing.assert_allclose(counts / 6000, size / examples, atol=0.02)


def test_class_balance_evens_out_the_classes():
    labels = list_entries(np.arange(4).repeat(400), 40, np.random.default_rng(0), "class_balance")
    assert np.bincount(labels).tolist() == [10] * 4


def test_a_batch_is_offered_as_its_examples_would_be():
    buffer, rng = ReplayBuffer(7), np.random.default_rng(0)
    for batch in np.arange(60).reshape(-1, 5):
        buffer.stage_examples(Batch(batch, batch), batch.tolist())
        buffer.offer_incoming(batch[-1] + 1, rng)
    assert (
        buffer.get_state()["labels"].tolist()
        == list_entries(range(60), 7, np.random.default_rng(0)).tolist()
    )


@pytest.mark.parametrize(
    ("sizes", "shares"), [([10_000, 100], [64, 64]), ([900, 8, 300], [60, 8, 60])]
)
def test_class_balance_gives_a_late_rare_class_its_share(sizes, shares):
    learner = CAML(MLP((1,), 3), batches_per_example=1, eviction="class_balance")
    labels = np.arange(len(sizes)).repeat(sizes)
    learner.observe(np.arange(len(labels))[:, None] / len(labels), labels)
    entries = learner.buffer.get_state()
    assert np.bincount(entries["labels"]).tolist() == shares
    # Within a class, early and late examples are kept alike.
    first_class = entries["inputs"][entries["labels"] == 0] * len(labels) / sizes[0]
    assert first_class.mean() == pytest.approx(0.5, abs=0.12)


def test_class_balance_gives_each_of_too_many_classes_the_same_chance():
    rng, labels = np.random.default_rng(0), np.arange(6).repeat([30, 1, 9, 1, 2, 30])
    counts = np.bincount(
        np.concatenate([list_entries(labels, 3, rng, "class_balance") for _ in range(999)])
    )
    np.testing.assert_allclose(counts / 999, 0.5, atol=0.05)


def test_eviction_by_priority_keeps_more_of_the_high_ones():
    rng = np.random.default_rng(0)
    priorities = rng.integers(100, size=100_000)
    # The lower of two entries leaves as fast as such values arrive: 1 - (1 - F(x))² = x.
    assert list_entries(priorities, 1000, rng, "priority").mean() == pytest.approx(
        100 * 2 / 3, abs=3
    )
