"""Meta-training episodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional

from caml.data.pools import ClassPool
from caml.errors import checked
from caml.seeds import Purpose, create_generator


class Episode(NamedTuple):
    """The first `support` examples are the support set, sorted by class. The rest are queries."""

    inputs: Tensor
    labels: Tensor  # numbered within the episode, in order of arrival
    classes: Tensor  # each label's class in the pool
    support: int
    ways: int  # the number of classes in the support set
    starts_pass: bool = False


class Episodes(LightningDataModule):
    """An episode depends only on the seed and its step, so a resumed run sees the same ones.

    Parameters
    ----------
    pool : ClassPool
        The classes to sample from.
    steps : int
        The number of episodes.
    ways : int, default=128
        Classes per episode, at most all of the pool's.
    shots, queries : int, default=1
        Support and query examples per class.
    others : int, default=0
        Further classes that each add one query example to the meta-loss.
    jitter : float, default=0.1
        The largest random change to each entry of an image's affine matrix.
    seed : int, default=0
        The run's seed.
    in_passes : bool, default=False
        Whether the classes arrive in shuffled passes, with `others` drawn from those that the pass
        has had so far. A run takes it from its learner.
    """

    @checked
    def __init__(
        self,
        pool: ClassPool,
        steps: NonNegativeInt,
        ways: PositiveInt = 128,
        shots: PositiveInt = 1,
        queries: PositiveInt = 1,
        others: NonNegativeInt = 0,
        jitter: NonNegativeFloat = 0.1,
        seed: NonNegativeInt = 0,
        in_passes: bool = False,
    ) -> None:
        super().__init__()
        self.pool, self.length, self.seed = pool, steps, seed
        self.ways = min(ways, len(pool))
        self.others = min(others, len(pool) - self.ways)
        self.shots, self.queries = shots, queries
        self.jitter = jitter if pool.examples.spec.spatial else 0.0
        self.in_passes, self.position = in_passes, 0

    def train_dataloader(self) -> Iterator[Episode]:
        return map(self.episode, range(self.position, self.length))

    def episode(self, step: int) -> Episode:
        rng = create_generator(self.seed, Purpose.DATA, step)
        pass_index, index = divmod(step, len(self.pool) // self.ways)
        if self.in_passes:
            order = create_generator(self.seed, Purpose.DATA, pass_index, 0).permutation(
                len(self.pool)
            )
            seen = order[: (index + 1) * self.ways]
            classes = np.concatenate([seen[-self.ways :], rng.choice(seen, self.others)])
        else:
            classes = rng.choice(len(self.pool), self.ways + self.others, replace=False)
        # A class with too few examples repeats them.
        columns = np.arange(self.shots + self.queries)
        shuffled = (rng.permutation(self.pool.get_members(label)) for label in classes)
        sampled = np.array([members.take(columns, mode="wrap") for members in shuffled])
        support, queries = np.hsplit(sampled[: self.ways], [self.shots])
        indices = np.concatenate([support, queries, sampled[self.ways :, 0]], axis=None)
        ways, others = np.split(np.arange(len(classes)), [self.ways])
        labels = np.concatenate([ways.repeat(self.shots), ways.repeat(self.queries), others])
        inputs = torch.from_numpy(self.pool.inputs(classes[labels], indices))
        if self.jitter:
            noise = rng.uniform(-self.jitter, self.jitter, (len(inputs), 2, 3))
            affine = torch.eye(2, 3) + torch.from_numpy(noise).float()
            grid = functional.affine_grid(affine, list(inputs.shape), align_corners=False)
            inputs = functional.grid_sample(inputs, grid, align_corners=False)
        starts_pass = self.in_passes and not index
        labels_and_classes = torch.tensor(labels), torch.tensor(classes)
        return Episode(inputs, *labels_and_classes, support.size, self.ways, starts_pass)
