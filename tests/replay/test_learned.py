import numpy as np
import torch

from caml.replay import Learned


def test_the_learned_priority_finds_the_entries_that_keep_being_forgotten():
    scheme, slots = Learned(lr=0.05), np.arange(10)
    for slot in slots:
        scheme.entering(slot, 0.5, 1)
    scores = [
        scheme.replayed(slots, np.where(slots < 3, 0.5 + 2.0 * (turn % 2), 0.5), 1)
        for turn in range(300)
    ]
    recent = np.mean(scores[-20:], axis=0)
    assert recent[:3].min() > recent[3:].max() + 0.2


def test_tensors_give_the_sequential_updates_also_for_repeated_slots():
    rng, sequential, batched = np.random.default_rng(0), Learned(lr=0.3), Learned(lr=0.3)
    batched.weights, batched.features = torch.zeros(5).double(), torch.zeros(1, 5).double()
    for slot, loss in enumerate(rng.random(4)):
        sequential.entering(slot, loss, 1)
        batched.entering(slot, torch.tensor([loss]), 1)
    for _ in range(5):
        slots, losses = rng.integers(4, size=9), 3 * rng.random(9)
        priorities = batched.replayed(torch.tensor(slots), torch.tensor(losses), 1)
        np.testing.assert_allclose(priorities, sequential.replayed(slots, losses, 1), atol=1e-12)
    np.testing.assert_allclose(batched.features, sequential.features, atol=1e-12)
