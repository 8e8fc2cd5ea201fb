"""The base of learners that only store examples, and train on them before they predict."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from caml.backends.autograd import AutogradSGD
from caml.backends.optimizers import MakeOptimizer
from caml.backends.schedules import compute_lr_factor
from caml.batch import to_device
from caml.errors import checked
from caml.learners.replay import ReplayLearner
from caml.learners.state import TorchRandomness
from caml.objectives import Objective
from caml.replay import Augmentation
from caml.seeds import Purpose, create_generator

WARM_UP_FRACTION = 0.05


class RetrainingLearner(ReplayLearner):
    """Trains from the initial weights on the whole buffer, with a warm-up and a cosine decay.

    Parameters
    ----------
    model, augment, seed, batch, optimizer, objective
        As for `ReplayLearner`. `batch` only sets how many examples are stored together.
    lr : float, default=0.05
        The peak rate.
    epochs : int, default=30
    minibatch : int, default=32
        About this many examples share a step.
    """

    predicts_between_examples = False

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.05,
        epochs: PositiveInt = 30,
        minibatch: PositiveInt = 32,
        augment: Augmentation | None = None,
        seed: int = 0,
        batch: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
        objective: Objective | None = None,
    ) -> None:
        super().__init__(
            model, augment=augment, seed=seed, batch=batch, optimizer=optimizer, objective=objective
        )
        self.lr, self.epochs, self.minibatch, self.seed = lr, epochs, minibatch, seed
        self.initial = deepcopy(model)
        self._trained_count = 0  # `example_count` at the last training

    def update_weights(self, backend: AutogradSGD) -> None:
        self.buffer.offer_incoming(self.example_count, self.rng)
        if self.example_count == self.stream_start + self.stream_length:
            self.prepare_evaluation()  # now, so that a run counts it as training time

    def prepare_chunk(self, examples: Any, task: int) -> Any:
        if not self.example_count:  # weights may have been loaded since the copy was made
            self.initial.load_state_dict(self.model.state_dict())
        return super().prepare_chunk(examples, task)

    def prepare_evaluation(self) -> None:
        """The result depends only on the buffer, and not on any earlier training."""
        if self._trained_count == self.example_count:
            return
        self._restore_initial_weights()
        rng = create_generator(self.seed, Purpose.LEARNER, 1, self.example_count)
        backend, step_count = self.autograd, max(1, round(len(self.buffer) / self.minibatch))
        self.cost.set_counts({})
        randomness = TorchRandomness(int(rng.integers(2**63)))
        with self.cost.set_counting(True), self._isolate_training(backend, randomness):
            for epoch in range(self.epochs):
                minibatches = np.array_split(rng.permutation(len(self.buffer)), step_count)
                for step, rows in enumerate(minibatches):
                    batch = self.buffer.get_examples(to_device(rows, backend.device))
                    if self.augment:
                        self.applied_settings.add("augment")
                        batch = batch._replace(inputs=self.augment(batch.inputs, rng, 0))
                    progress = (epoch + (step + 0.5) / step_count) / self.epochs
                    lr = self.lr * compute_lr_factor("cosine", progress, WARM_UP_FRACTION)
                    backend.apply_gradients(self.compute_loss_gradients(batch), lr)
                self.check_divergence()
        self._trained_count = self.example_count

    def list_unapplied_settings(self) -> list[str]:
        is_scheduled = bool(self._optimizer and self._optimizer.options.is_scheduled)
        return super().list_unapplied_settings() + ["optimizer.schedule"] * is_scheduled

    def measure_cost(self, earlier_counts: dict[str, int] | None = None) -> dict[str, int]:
        return super().measure_cost()  # only the last training is counted

    @property
    def takes_plain_steps(self) -> bool:
        return False

    def on_weights_changed(self) -> None:
        """Layers that are new, or now frozen, start from their present weights."""
        earlier, self.initial = self.initial.state_dict(), deepcopy(self.model)
        frozen = {name for name, w in self.model.named_parameters() if not w.requires_grad}
        frozen_layers = {name.rpartition(".")[0] for name in frozen}
        for name, values in self.initial.state_dict().items():
            is_kept = name in earlier and earlier[name].shape == values.shape
            if is_kept and name.rpartition(".")[0] not in frozen_layers:
                values.copy_(earlier[name])
        self._trained_count = 0

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"trained_count": self._trained_count}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._trained_count = state["trained_count"]

    @torch.no_grad()
    def _restore_initial_weights(self) -> None:
        self.model.load_state_dict(self.initial.state_dict())
        if self._optimizer:
            self._optimizer.set_state({}, {})
            self._optimizer.progress = None  # `prepare_evaluation` has its own schedule
        self._backends.clear()  # a new one warms the batch norms up again
