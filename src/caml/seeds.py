"""Separate random streams from one seed, so that comparisons between learners are paired."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

# Held while torch's global generators are in use, so that threads do not draw from each other's.
GLOBAL_GENERATOR_LOCK = threading.RLock()


class Purpose(IntEnum):
    DATA = 0
    WEIGHTS = 1
    LEARNER = 2
    BENCHMARK = 3
    EVALUATION = 4
    DEFECTS = 5


def create_generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))


def generate_torch_seed(seed: int, purpose: Purpose, *key: int) -> int:
    return int(create_generator(seed, purpose, *key).integers(2**63))


@contextmanager
def use_seed(seed: int, purpose: Purpose) -> Iterator[None]:
    """Seed torch's global generator, and give it back to the caller as it was."""
    with GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(generate_torch_seed(seed, purpose))
        yield
