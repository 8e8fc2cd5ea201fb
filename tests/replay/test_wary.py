import numpy as np
from scipy.special import softmax

from caml.learners import CAML
from caml.models import MLP
from caml.replay import Wary


def test_trust_divides_a_crowds_draws_and_takes_a_strays_away():
    wary, entries = Wary(), np.array([0, 0, 1])
    half_trust = 0.85 * np.log(2)
    for slot, loss in enumerate([half_trust, 50, half_trust]):
        wary.entering(slot, loss, slot)
    wary.arrivals = np.array([0.5, 0])
    parts = wary.compute_entry_fractions(entries, np.bincount(entries))
    np.testing.assert_allclose(parts, [0.51 / 0.52, 0.01 / 0.52, 0.51])


def test_wrong_labels_get_few_of_the_draws():
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=3000)
    labels = np.where(rng.random(3000) < 0.2, (truth + rng.integers(1, 10, 3000)) % 10, truth)
    learner = CAML(MLP((10,), 10), Wary(), buffer=500, batches_per_example=1, beta=0.3)
    learner.observe(3 * np.eye(10)[truth], labels)
    entries = learner.buffer.get_state()
    wrong = entries["inputs"].argmax(1) != entries["labels"]
    assert wrong.mean() > 0.15 and softmax(learner.draws.sampler.priorities)[wrong].sum() < 0.05
