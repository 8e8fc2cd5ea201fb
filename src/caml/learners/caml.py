"""CAML (Gosakti et al.). With a uniform priority it is MER (Riemer et al., 2019)."""

from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from caml.backends import reptile
from caml.backends.interface import Backend, BackendName
from caml.batch import Array, Batch, to_device
from caml.errors import InputError, checked
from caml.learners.replay import ReplayLearner
from caml.replay import Priority
from caml.replay.prioritized import PrioritizedDraws

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class CAML(ReplayLearner):
    """Reptile over replay batches that are drawn by priority.

    Parameters
    ----------
    model : nn.Module
    priority : Priority, default=None
        None is uniform, which makes it MER.
    lr, beta : float, default=None
        The SGD rate, and the fraction of a replay batch's change that is kept. The defaults are
        the paper's 0.1 and 0.03 for single examples, and 0.01 and 0.3 for batches.
    gamma : float, default=1.0
        The fraction of the change over all of an example's replay batches that is kept.
    replay_batch_size : int, default=None
        Entries in a replay batch: by default, five for each incoming example.
    batches_per_example : int, default=5
    distil : float, default=0.0
        The weight of an entry's distance from the outputs that it was stored with.
    backend : {"auto", "autograd", "fused"}, default="auto"
    minibatch : int, default=None
        About this many examples share a step: by default, `batch`.
    **settings
        Those of `ReplayLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        priority: Priority | None = None,
        lr: PositiveFloat | None = None,
        beta: PositiveFloat | None = None,
        gamma: PositiveFloat = 1.0,
        replay_batch_size: NonNegativeInt | None = None,
        batches_per_example: PositiveInt = 5,
        distil: NonNegativeFloat = 0.0,
        backend: BackendName = "auto",
        minibatch: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.draws, self.backend_name = PrioritizedDraws(priority), backend
        if self.draws.revises_priorities and not self.objective.has_classes:
            raise InputError(
                f"priority={type(priority).__name__.lower()} needs classes; regression has none"
            )
        defaults = self.get_batch_defaults(self.batch_size)
        self.lr, self.beta = lr or defaults["lr"], beta or defaults["beta"]
        self.gamma, self.distil, self.minibatch = gamma, distil, minibatch
        if replay_batch_size is None:
            replay_batch_size = defaults["replay_batch_size"]
        self.replay_batch_size, self.batches_per_example = replay_batch_size, batches_per_example

    @classmethod
    def get_batch_defaults(cls, batch_size: int) -> dict[str, Any]:
        """The paper's rate suits its small network. Larger ones, which take batches, diverge."""
        lr, beta = (0.1, 0.03) if batch_size == 1 else (0.01, 0.3)
        return {"lr": lr, "beta": beta, "replay_batch_size": 5 * batch_size}

    @property
    def takes_plain_steps(self) -> bool:
        return super().takes_plain_steps and self.minibatch in (None, 1)

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        self.draws.move_to(self.get_backend(self.model).device)
        return super().prepare_chunk(examples, task)

    def update_weights(self, backend: Backend) -> None:
        buffer, draws = self.buffer, self.draws
        initial_weights = reptile.copy_initial_weights(backend.weights, self.gamma)
        draw_count = min(self.replay_batch_size, len(buffer))
        rows = to_device(self.list_batch_rows([0] * draw_count), backend.device)
        first_draw = len(rows) - draw_count
        incoming, drawn = rows[: len(buffer.incoming_rows)], rows[first_draw:]

        stored = None
        if backend.device is None:  # the kernel reads the buffer in place
            get = buffer.columns.get
            stored = Batch(get("inputs"), get("labels"), get("weights"), get("logits"), self.distil)

        # Within each batch: SGD on the incoming examples and the drawn ones, then Reptile by β.
        for _ in self.iterate_passes(self.batches_per_example):
            draws.draw_slots(drawn, self.rng, self.batch_size)
            if stored and not self.augment:
                losses = backend.apply_steps(stored, self.lr, self.beta, rows)
            else:
                batch = self.build_batch(rows, self.distil, self.minibatch)
                losses = backend.apply_steps(batch, self.lr, self.beta)
            draws.update_replayed(drawn, losses[first_draw:], self.example_count)

        # Across the batches: Reptile by γ.
        reptile.interpolate_weights(self.gamma, backend.weights, initial_weights)
        if stored:
            self._offer_incoming(backend, backend.evaluate_losses(stored, incoming))
        else:
            self._offer_incoming(backend, backend.evaluate_losses(buffer.get_examples(incoming)))

    def _offer_incoming(self, backend: Backend, losses: Array) -> None:
        """Those that the buffer keeps get their first priority from their loss after the update."""
        buffer, draws = self.buffer, self.draws
        if self.distil:
            inputs = buffer.get_examples(slice(len(buffer), buffer.incoming_rows.stop)).inputs
            buffer.stage_columns(logits=backend.compute_outputs(inputs))
        positions = buffer.get_incoming_positions(self.example_count)
        self.require_finite(losses if backend.device else losses.item())
        for index, position in enumerate(positions):
            row = buffer.incoming_rows[index]
            slot = buffer.offer_row(row, position, self.rng, draws.sampler.relative)
            if slot is not None:
                draws.add_entry(slot, losses[index], position)
        self.require_finite(draws.sampler.get_checksum(), "a priority")
        if draws.revises_priorities:
            draws_per_example = self.replay_batch_size / (self.views * self.batch_size)
            if self.masking and draws_per_example:
                draws_per_example = np.inf  # only the draws set a new class against the old ones
            labels = buffer["labels"][: len(buffer)]
            draws.revise_priorities(labels, self.incoming_targets.tolist(), draws_per_example)

    def get_diagnostics(self, task_count: int) -> dict[str, list[Any]]:
        quantiles = np.quantile(self.draws.sampler.priorities, QUANTILES)
        return super().get_diagnostics(task_count) | {"priority_quantiles": quantiles.tolist()}

    def get_histograms(self) -> dict[str, np.ndarray]:
        return {"priorities": self.draws.sampler.priorities}

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"draws": self.draws.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        if not self.distil:
            state["buffer"].pop("logits", None)
        elif state["age"] and "logits" not in state["buffer"]:
            raise InputError("learner.distil needs stored logits, and the earlier run kept none")
        super().set_state(state)
        self.draws.set_state(state["draws"])
