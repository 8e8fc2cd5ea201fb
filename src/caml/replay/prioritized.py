"""A priority scheme applied to a buffer's entries."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caml.batch import Array, collect_learned_attributes, get_device, to_device
from caml.replay.priorities import Priority, Uniform
from caml.replay.sampler import Sampler, TensorSampler, TreeSampler


class PrioritizedDraws:
    """Slots and losses are arrays of the back end on `device`."""

    def __init__(self, scheme: Priority | None) -> None:
        # A copy, because a scheme may learn, and one object may be given to two learners.
        self.scheme = deepcopy(scheme) if scheme else Uniform()
        self.revises_priorities = type(self.scheme).revised is not Priority.revised
        self._settings = dict(vars(self.scheme))
        self.sampler: Sampler = TreeSampler(self.scheme.temperature)

    def move_to(self, device: torch.device | None) -> None:
        sampler, scheme = self.sampler, self.scheme
        if get_device(sampler.relative) != device:
            self._create_sampler(
                sampler.entry_count, sampler.drift, to_device(sampler.relative, device)
            )
            for name in scheme.tensor_attributes if scheme.accepts_tensors else ():
                setattr(scheme, name, to_device(getattr(scheme, name), device))

    def draw_slots(self, out: Array, rng: np.random.Generator, batch_size: int = 1) -> None:
        if batch_size > 1 and self.scheme.is_a_time and isinstance(self.sampler, TensorSampler):
            self.sampler.draw_distinct_slots(out, rng)
        else:
            self.sampler.draw_slots(out, rng)

    def update_replayed(self, slots: Array, losses: Array, example_count: int) -> None:
        if len(slots):
            if type(slots) is np.ndarray:
                priorities = self.scheme.replayed(slots, losses, example_count)
            else:
                priorities = self.scheme.replayed(
                    self._convert(slots), self._convert(losses), example_count
                )
            if priorities is not None:
                self.sampler.set_priorities(slots, priorities)
            self.sampler.drift += self.scheme.gain

    def add_entry(self, slot: Any, loss: Any, position: int) -> None:
        """The stream's `position`-th example has taken `slot`. On a device, `loss` is 0-d."""
        if not self.scheme.accepts_tensors:
            slot, loss = int(slot), float(loss)
        elif isinstance(loss, Tensor):
            loss = self._convert(loss[None])
        self.sampler.add_entry(slot, self.scheme.entering(slot, loss, position))

    def revise_priorities(self, targets: Array, incoming_classes: list[int], draws: float) -> None:
        """`targets` are the entries' class indices."""
        priorities = self.scheme.revised(self._convert(targets), incoming_classes, draws)
        if priorities is not None:
            self.sampler.set_priorities(None, priorities)

    def get_state(self) -> dict[str, Any]:
        sampler = self.sampler
        state = {"held": sampler.entry_count, "drift": sampler.drift, "relative": sampler.relative}
        return state | {"scheme": collect_learned_attributes(self.scheme, self._settings)}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self.scheme).update(state["scheme"])
        self._create_sampler(state["held"], state["drift"], state["relative"])

    def _create_sampler(self, entry_count: int, drift: float, relative: Array) -> None:
        kind = TensorSampler if isinstance(relative, Tensor) else TreeSampler
        self.sampler = kind(self.scheme.temperature, entry_count, drift, relative)

    def _convert(self, values: Array) -> Array:
        """As the scheme takes them: in the priorities' precision, and in NumPy if it needs that."""
        if not isinstance(values, Tensor):
            return values
        values = values.to(self.sampler.relative.dtype) if values.is_floating_point() else values
        return values if self.scheme.accepts_tensors else values.numpy(force=True)
