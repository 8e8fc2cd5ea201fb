"""A batch of examples, in the array type of the back end that learns from it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# A NumPy array on the fused back end, and otherwise a tensor on the model's device.
type Array = Any
DEVICES_WITHOUT_FLOAT64 = ("mps",)
# Values of `Batch.delays` for a row that is older than one which is already learned. An unscored
# one also comes from a batch that is no fair sample of the stream.
OUT_OF_ORDER, UNSCORED = -1, -2
INTERVAL_COVERAGE = 0.9  # of the prediction intervals that a run scores


def to_device(values: Any, device: torch.device | None) -> Array:
    """A tensor on `device`, or a NumPy array if `device` is None. An upload does not block."""
    if values is None or (device is None and type(values) is np.ndarray):
        return values
    if device is None:
        return values.numpy(force=True) if isinstance(values, Tensor) else values
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))
    if device.type in DEVICES_WITHOUT_FLOAT64 and tensor.dtype == torch.float64:
        tensor = tensor.float()
    return tensor.to(device, non_blocking=device.type == "cuda")


def get_namespace(values: Array) -> Any:
    """The module whose functions take these values, for code that serves both types."""
    return torch if isinstance(values, Tensor) else np


def get_device(values: Array) -> torch.device | None:
    """None for a NumPy array."""
    return values.device if isinstance(values, Tensor) else None


class Batch(NamedTuple):
    """Examples, and the options of their loss. Incoming examples precede replayed entries.

    Attributes
    ----------
    inputs : Array of shape (n, *input_shape)
    targets : Array of shape (n,)
        Class indices, or the values to regress.
    weights : Array of shape (n,), default=None
        Sample weights, which multiply the examples' losses.
    stored_outputs : Array of shape (n, outputs), default=None
        The outputs that the entries had when they were stored.
    distil : float, default=0.0
        The weight of an entry's mean squared distance from its `stored_outputs`.
    incoming_count : int, default=1
        The number of leading rows that are incoming examples.
    step_size : int, default=1
        About this many rows share a step of `Backend.apply_steps`.
    masking : bool, default=False
        Whether the incoming examples choose only among their own classes.
    teacher_outputs : Tensor of shape (n, outputs), default=None
        The outputs of the averaged weights.
    self_distil : float, default=0.0
        The weight of the mean squared distance from `teacher_outputs`.
    delays : ndarray of shape (n,), default=None
        For a table: the labels that arrived between each row's prediction and its own label.
    """

    inputs: Array
    targets: Array
    weights: Array = None
    stored_outputs: Array = None
    distil: float = 0.0
    incoming_count: int = 1
    step_size: int = 1
    masking: bool = False
    teacher_outputs: Array = None
    self_distil: float = 0.0
    delays: Array = None

    def select_examples(self, rows: Any) -> "Batch":
        """The inputs, targets, weights and delays of these rows, with the default options."""
        weights = None if self.weights is None else self.weights[rows]
        if self.delays is not None:
            return Batch(self.inputs[rows], self.targets[rows], weights, delays=self.delays[rows])
        return Batch(self.inputs[rows], self.targets[rows], weights)

    def to(self, device: torch.device | None) -> "Batch":
        """The inputs, targets and weights on `device`, with the default options."""
        inputs, targets = to_device(self.inputs, device), to_device(self.targets, device)
        return Batch(inputs, targets, to_device(self.weights, device))


def concatenate_batches(first: Batch, second: Batch) -> Batch:
    """The examples of both. If only one has sample weights, the other's are 1."""
    join: Any = torch.cat if isinstance(first.targets, Tensor) else np.concatenate
    weights = None
    if first.weights is not None or second.weights is not None:
        weights = join([fill_weights(first), fill_weights(second)])
    inputs, targets = join([first.inputs, second.inputs]), join([first.targets, second.targets])
    return Batch(inputs, targets, weights)


def fill_weights(batch: Batch) -> Array:
    """The sample weights, or ones if there are none."""
    if batch.weights is not None:
        return batch.weights
    return to_device(np.ones(len(batch.targets), np.float32), get_device(batch.targets))


def collect_learned_attributes(part: object, initial: dict[str, Any]) -> dict[str, Any]:
    """Its arrays, and its numbers that differ from the `initial` ones.

    Settings are left out, so that a run which builds on this one can change them.
    """
    return {
        name: value
        for name, value in vars(part).items()
        if isinstance(value, np.ndarray | Tensor)
        or (isinstance(value, np.number | int | float) and value != initial.get(name))
    }
