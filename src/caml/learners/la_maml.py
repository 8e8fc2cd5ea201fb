"""Look-ahead MAML (Gupta et al., 2020), in its first-order form."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.batch import Batch, concatenate_batches
from caml.errors import checked
from caml.learners.replay import DEFAULT_BUFFER_SIZE, ReplayLearner
from caml.learners.state import WeightStatistics
from caml.objectives import Objective
from caml.replay.buffer import ReplayBuffer

MAX_GRADIENT_NORM = 2.0


class LaMAML(ReplayLearner):
    """Every `window` examples, looks ahead along them with a learned rate for each weight.

    The rates start at `inner_lr` and learn at `lr`; a negative one counts as zero. Entries are
    drawn from the buffer as it is now, where the authors' code can hold it at a task's end.

    Parameters
    ----------
    model, buffer, seed, masking, objective
        As for `ReplayLearner`.
    inner_lr, lr : float, default=0.1
    window : int, default=10
    glances : int, default=5
        Look-aheads along each window.
    replay_batch_size : int, default=10
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        buffer: PositiveInt = DEFAULT_BUFFER_SIZE,
        inner_lr: PositiveFloat = 0.1,
        lr: NonNegativeFloat = 0.1,
        window: PositiveInt = 10,
        glances: PositiveInt = 5,
        replay_batch_size: NonNegativeInt = 10,
        seed: int = 0,
        masking: bool = False,
        objective: Objective | None = None,
    ) -> None:
        super().__init__(
            model, buffer=buffer, seed=seed, masking=masking, batch=1, objective=objective
        )
        self.lr, self.glances, self.replay_batch_size = lr, glances, replay_batch_size
        self.window = ReplayBuffer(window)
        self.rates = WeightStatistics(self.autograd.weights, inner_lr)

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        examples = super().prepare_chunk(examples, task)
        self.window.prepare_chunk(examples, self.buffer.device)
        return examples

    def update_weights(self, backend: AutogradSGD) -> None:
        buffer, window, row = self.buffer, self.window, len(self.buffer)
        window.stage_examples(buffer.get_examples(slice(row, row + 1)), [0])
        window.store_row(len(window), len(window))
        if len(window) == window.size:
            self._learn_window(backend)
        buffer.offer_incoming(self.example_count, self.rng)

    def flush(self) -> None:
        with self._use_training_mode(task=0):
            if len(self.window):
                for buffer in (self.buffer, self.window):
                    buffer.move_to(self.autograd.device)
                self._learn_window(self.autograd)

    def _learn_window(self, backend: AutogradSGD) -> None:
        for _ in range(self.glances if backend.weights else 0):
            self._run_look_ahead(backend, self.window.get_examples())
        self.window.clear()

    def on_weights_changed(self) -> None:
        self.rates.track_weights(self.autograd.weights)

    @torch.no_grad()
    def _run_look_ahead(self, backend: AutogradSGD, window: Batch) -> None:
        buffer, rates, count = self.buffer, list(self.rates), len(window.targets)
        compute_gradients = torch.enable_grad()(self.compute_loss_gradients)
        entries = buffer.get_examples(buffer.sample_rows(self.replay_batch_size, self.rng))
        meta_batch = concatenate_batches(window, entries)
        meta_batch = meta_batch._replace(incoming_count=count, masking=self.masking)
        start, positive = [w.clone() for w in backend.weights], [rate.relu() for rate in rates]
        path, meta, rate_gradient = ([torch.zeros_like(w) for w in start] for _ in range(3))
        for row in (slice(index, index + 1) for index in self.rng.permutation(count)):
            if backend.norms:  # batch norm takes its statistics from the whole window
                inner = compute_gradients(window, row)
            else:
                inner = compute_gradients(window.select_examples(row))
            torch._foreach_addcmul_(backend.weights, positive, inner, -1)
            torch._foreach_add_(path, inner)
            # The meta-loss is the mean over the look-ahead's steps; θ_k = θ_0 - rates × path.
            outer = compute_gradients(meta_batch)
            torch._foreach_add_(meta, outer, alpha=1 / count)
            torch._foreach_addcmul_(rate_gradient, outer, path, -1 / count)
        torch._foreach_mul_(rate_gradient, torch._foreach_sign(positive))  # through the ReLU
        torch._foreach_add_(rates, _clip_gradient(rate_gradient), alpha=-self.lr)
        torch._foreach_copy_(backend.weights, start)
        torch._foreach_addcmul_(
            backend.weights, [rate.relu() for rate in rates], _clip_gradient(meta), -1
        )

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"window": self.window.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.window.set_state(state["window"])


def _clip_gradient(gradient: list[Tensor]) -> list[Tensor]:
    scale = (MAX_GRADIENT_NORM / nn.utils.get_total_norm(gradient)).clamp(max=1)
    return [part * scale for part in gradient]
