"""Maximally interfered retrieval, MIR (Aljundi et al., 2019)."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from caml.backends import reptile
from caml.batch import Batch, to_device
from caml.errors import checked
from caml.learners.er import ER
from caml.models.placement import override_module_attribute


class MIR(ER):
    """ER on those candidates whose loss rises most after a virtual step on the incoming examples.

    Parameters
    ----------
    model : nn.Module
    candidate_count : int, default=50
        Entries that are drawn uniformly and scored, for each step.
    **settings
        Those of `ER` and `ReplayLearner`.
    """

    @checked
    def __init__(
        self, model: nn.Module, candidate_count: PositiveInt = 50, **settings: Any
    ) -> None:
        super().__init__(model, **settings)
        self.candidate_count = candidate_count

    def sample_batch(self, entry_count: int) -> Batch:
        buffer = self.buffer
        drawn = buffer.sample_rows(max(self.candidate_count, entry_count), self.rng)
        rows = to_device(drawn, buffer.device)
        if 0 < entry_count < len(rows):
            rows = rows[self.measure_interference(buffer.get_examples(rows)).topk(entry_count)[1]]
        incoming_rows = to_device(self.list_batch_rows([]), buffer.device)
        return self.build_batch(torch.cat([incoming_rows, rows[:entry_count]]))

    def measure_interference(self, candidates: Batch) -> Tensor:
        """The rise of each one's loss after a virtual SGD step on the incoming examples."""
        backend, rows = self.autograd, self.buffer.incoming_rows
        incoming = self.buffer.get_examples(slice(rows.start, rows.stop))
        incoming = incoming._replace(incoming_count=len(rows), masking=self.masking)
        with override_module_attribute(backend.norms, "track_running_stats"):
            gradients = self.compute_loss_gradients(incoming)
        losses_before = backend.evaluate_losses(candidates)
        if not gradients:
            return losses_before
        with torch.no_grad():
            initial_weights = reptile.copy_initial_weights(backend.weights, 0)
            torch._foreach_add_(backend.weights, gradients, alpha=-self.lr)
            losses_after = backend.evaluate_losses(candidates)
            torch._foreach_copy_(backend.weights, initial_weights)
        return losses_after - losses_before
