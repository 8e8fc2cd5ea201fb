"""What a stream learner asks of a back end."""

from typing import Literal, Protocol

import torch
from torch import Tensor, nn

from caml.backends.cost import Cost
from caml.backends.structure import Structure
from caml.batch import Array, Batch

BackendName = Literal["auto", "autograd", "fused"]


class Backend(Protocol):
    """Takes and returns its own `Array` type: tensors on `device`, or NumPy's if that is None."""

    name: str
    model: nn.Module
    cost: Cost
    device: torch.device | None
    structure: Structure
    weights: list[Tensor]  # all that a step changes, in the back end's own layout

    def apply_steps(
        self, batch: Batch, lr: float, fraction: float = 1.0, rows: Array = None
    ) -> Array:
        """Take SGD steps through the `rows` (default: all), then keep `fraction` of the change.

        With `batch.distil`, the incoming examples must come first among the rows. Returns each
        row's loss just before its step.
        """

    def evaluate_losses(self, batch: Batch, rows: Array = None) -> Array:
        """Each row's loss in evaluation mode, with nothing learned."""

    def compute_outputs(self, inputs: Array) -> Array:
        """The model's outputs in evaluation mode, in float32."""
