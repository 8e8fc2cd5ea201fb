import numpy as np
from scipy.special import softmax

from caml.learners import CAML
from caml.models import MLP
from caml.replay import Balanced


def test_draws_and_arrivals_together_give_each_class_an_equal_share():
    """Class 2 alone arrives. With five draws for each, a third of the six steps is two."""
    learner = CAML(MLP((2,), 3), Balanced(), buffer=1400, batches_per_example=1)
    labels = np.repeat([0, 1, 2], [180, 20, 1200])
    learner.observe(np.zeros((len(labels), 2)), labels)
    chances = softmax(learner.draws.sampler.priorities)
    draws = 5 * np.bincount(learner.buffer.get_state()["labels"], chances)
    np.testing.assert_allclose(draws, [2, 2, 1], atol=0.03)


def test_masked_arrivals_take_nothing_from_their_classes_draws():
    """They are never set against the old classes, so a class that lost its draws would not be."""
    learner = CAML(MLP((2,), 3), Balanced(), 0.01, buffer=400, batch=10, masking=True)
    labels = np.repeat([0, 1, 2], [80, 20, 300])
    learner.observe(np.zeros((len(labels), 2)), labels)
    chances = softmax(learner.draws.sampler.priorities)
    np.testing.assert_allclose(np.bincount(learner.buffer.get_state()["labels"], chances), 1 / 3)
