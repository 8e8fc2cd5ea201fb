"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from caml.backends.optimizers import MakeOptimizer
from caml.batch import Batch
from caml.errors import checked
from caml.learners.base import StreamLearner
from caml.learners.state import WeightStatistics
from caml.objectives import Objective
from caml.replay.buffer import ReplayBuffer


class EWC(StreamLearner):
    """A task ends when another's example arrives; its last `fisher_examples` give its Fisher F.

    The penalties (strength / 2) F (θ - θ*)² of all tasks add up to one quadratic, so only
    ΣF and ΣFθ* are kept.

    Parameters
    ----------
    model, seed, batch, optimizer, objective
        As for `StreamLearner`.
    lr : float, default=0.001
    strength : float, default=100.0
    fisher_examples : int, default=10
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.001,
        strength: NonNegativeFloat = 100.0,
        fisher_examples: PositiveInt = 10,
        seed: int = 0,
        batch: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
        objective: Objective | None = None,
    ) -> None:
        super().__init__(model, seed=seed, batch=batch, optimizer=optimizer, objective=objective)
        self.lr, self.strength = lr, strength
        self.recent, self.task = ReplayBuffer(fisher_examples), 0
        self.fisher, self.anchor = (WeightStatistics(self.autograd.weights, 0) for _ in range(2))

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        return self.recent.prepare_chunk(examples, self.autograd.device)

    def learn_batch(self, batch: Batch, task: int) -> None:
        backend, recent = self.autograd, self.recent
        if task != self.task:
            self._accumulate_fisher()
            self.task = task
        if gradients := self.compute_loss_gradients(batch):
            with torch.no_grad():
                penalty = torch._foreach_mul(list(self.fisher), backend.weights)
                torch._foreach_sub_(penalty, list(self.anchor))
                torch._foreach_add_(gradients, penalty, alpha=self.strength)
        backend.apply_gradients(gradients, self.lr)

        recent.stage_examples(batch, [0] * len(batch.targets))
        recent.stage_columns(ages=np.array(recent.get_incoming_positions(self.example_count)))
        for row in recent.incoming_rows:
            oldest = int(recent["ages"][: recent.size].argmin())
            recent.store_row(row, oldest if len(recent) == recent.size else len(recent))

    def on_weights_changed(self) -> None:
        for statistics in (self.fisher, self.anchor):
            statistics.track_weights(self.autograd.weights)

    def _accumulate_fisher(self) -> None:
        count = len(self.recent)
        for row in range(count):
            example = self.recent.get_examples(slice(row, row + 1))
            gradients = self.compute_loss_gradients(example, training=False)
            parts = zip(self.fisher, self.anchor, self.autograd.weights, gradients, strict=True)
            for fisher, anchor, weight, gradient in parts:
                fisher += gradient**2 / count
                anchor += gradient**2 / count * weight.detach()
        self.recent.clear()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"recent": self.recent.get_state(), "task": self.task}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.recent.set_state(state["recent"])
        self.task = state["task"]
