import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import chisquare

from caml.batch import to_device
from caml.replay.sampler import TensorSampler, TreeSampler

CPU = torch.device("cpu")
both_samplers = pytest.mark.parametrize("device", [None, CPU])


def make_sampler(priorities, temperature, device):
    sampler = (TensorSampler if device else TreeSampler)(
        temperature, 0, 0.0, to_device(np.zeros(1), device)
    )
    for slot, priority in enumerate(priorities):
        sampler.add_entry(slot, priority)
    return sampler


@both_samplers
@pytest.mark.parametrize("offset", [0, 50_000, -1e9])
def test_draws_follow_the_softmax_however_large_the_priorities(offset, device):
    priorities = np.array([0.0, 1.0, 2.5, -1.0, 0.3])
    slots = np.empty(50_000, np.int64)
    make_sampler(priorities + offset, 0.88, device).draw_slots(
        to_device(slots, device), np.random.default_rng(0)
    )
    assert chisquare(np.bincount(slots), len(slots) * softmax(priorities / 0.88)).pvalue > 0.01


@both_samplers
@given(
    st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=70),
    st.lists(st.tuples(st.integers(0, 69), st.floats(-1e4, 1e4)), max_size=20),
    st.sampled_from([1e-3, 1.0, 3e3]),
)
def test_draws_invert_the_cumulative_distribution(device, priorities, rewrites, temperature):
    sampler = make_sampler(priorities, temperature, device)
    for slot, priority in rewrites:
        priorities[slot % len(priorities)] = priority
        sampler.set_priorities(to_device(np.array([slot % len(priorities)]), device), priority)
    slots = np.empty(50, np.int64)
    sampler.draw_slots(to_device(slots, device), np.random.default_rng(0))
    cumulative = np.cumsum(softmax(np.array(priorities) / temperature))
    assert (
        slots.tolist() == np.searchsorted(cumulative, np.random.default_rng(0).random(50)).tolist()
    )


def test_distinct_draws_follow_the_softmax_of_what_is_left():
    sampler, rng = make_sampler(2 * np.log([0.5, 0.3, 0.2]), 2, CPU), np.random.default_rng(0)
    slots, left_out = np.empty(2, np.int64), np.zeros(3)
    for _ in range(4000):
        sampler.draw_distinct_slots(torch.from_numpy(slots), rng)
        left_out[3 - slots.sum()] += 1
    chances = [0.06 / 0.7 + 0.06 / 0.8, 0.1 / 0.5 + 0.1 / 0.8, 0.15 / 0.5 + 0.15 / 0.7]
    assert chisquare(left_out, 4000 * np.array(chances)).pvalue > 0.001
