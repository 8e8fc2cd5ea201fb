"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn
from torch.nn.functional import mse_loss

from caml.backends.autograd import AutogradSGD
from caml.errors import checked
from caml.learners.replay import ReplayLearner


class DERPlusPlus(ReplayLearner):
    """Replay of one draw against its labels, and of another against its stored outputs.

    Parameters
    ----------
    model : nn.Module
    lr : float, default=0.03
    distil, beta : float, default=0.3 and 1.0
        The weights of the stored outputs' loss (the paper's α) and of the labels' loss.
    replay_batch_size : int, default=32
        Entries in each of the two draws.
    batches_per_example : int, default=1
    **settings
        Those of `ReplayLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.03,
        distil: NonNegativeFloat = 0.3,
        beta: NonNegativeFloat = 1.0,
        replay_batch_size: PositiveInt = 32,
        batches_per_example: PositiveInt = 1,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.lr, self.distil, self.beta = lr, distil, beta
        self.replay_batch_size, self.batches_per_example = replay_batch_size, batches_per_example

    def update_weights(self, backend: AutogradSGD) -> None:
        for _ in self.iterate_passes(self.batches_per_example):
            labelled, dark = (self.sample_batch(self.replay_batch_size) for _ in range(2))
            first_entry, count = labelled.incoming_count, len(labelled.targets)
            outputs = backend.forward(torch.cat([labelled.inputs, dark.inputs[first_entry:]]))
            losses = backend.compute_losses(outputs[:count], labelled)
            loss = losses[:first_entry].mean()
            loss = loss + backend.compute_distillation_loss(outputs[:count], labelled)
            if len(self.buffer):
                stored = dark.stored_outputs[first_entry:].to(outputs)
                loss = loss + self.beta * losses[first_entry:].mean()
                loss = loss + self.distil * mse_loss(outputs[count:], stored)
            self.require_finite(loss)
            backend.apply_gradients(backend.compute_gradients(loss), self.lr)
        self.buffer.stage_columns(logits=outputs[: first_entry // self.views].detach().float())
        self.buffer.offer_incoming(self.example_count, self.rng)
