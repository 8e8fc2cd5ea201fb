"""Experience replay (Riemer et al., 2019)."""

from functools import partial
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.errors import checked
from caml.learners.replay import ReplayLearner


class ER(ReplayLearner):
    """Each step is on the mean loss of the incoming examples and a draw from the buffer.

    With `masking` it is ER-ACE, which adds the mean of the one to the mean of the other.

    Parameters
    ----------
    model : nn.Module
    lr : float, default=0.1
    replay_batch_size : int, default=10
        Entries in a step.
    batches_per_example : int, default=1
        Steps for each incoming batch.
    **settings
        Those of `ReplayLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.1,
        replay_batch_size: NonNegativeInt = 10,
        batches_per_example: PositiveInt = 1,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.lr, self.replay_batch_size = lr, replay_batch_size
        self.batches_per_example = batches_per_example

    def update_weights(self, backend: AutogradSGD) -> None:
        for _ in self.iterate_passes(self.batches_per_example):
            batch = self.sample_batch(self.replay_batch_size)
            reduce = partial(self._reduce_losses, batch.incoming_count)
            backend.apply_gradients(self.compute_loss_gradients(batch, reduce=reduce), self.lr)
        self.buffer.offer_incoming(self.example_count, self.rng)

    def _reduce_losses(self, incoming_count: int, losses: Tensor) -> Tensor:
        if self.masking and len(losses) > incoming_count:
            return losses[:incoming_count].mean() + losses[incoming_count:].mean()
        return losses.mean()
