"""Drawing entries from softmax(priority / temperature) (CAML, equation 8).

Both samplers invert the cumulative distribution at the same uniform numbers, so a seed gives the
same draws on every back end and device, but for rounding.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from caml.batch import Array, to_device
from caml.compiling import compile_with_cache
from caml.replay.buffer import ensure_slot

_PEAK, _MASS, _LEFT_SHARE = range(3)
_EMPTY = -1e300


def assign_last(target: Tensor, slots: Tensor, values: Tensor) -> None:
    """`target[slots] = values`, where the last of equal slots wins. CUDA would choose any."""
    indices = torch.arange(len(slots), device=slots.device)
    target[slots] = values[((slots[:, None] == slots) * indices).amax(1)]


class Sampler:
    """`relative` has a length that is a power of two, and holds each priority less `drift`."""

    def __init__(
        self, temperature: float, entry_count: int = 0, drift: float = 0.0, relative: Array = None
    ) -> None:
        self.temperature, self.entry_count, self.drift = temperature, entry_count, drift
        self.relative: Any = np.zeros(1) if relative is None else relative

    @property
    def priorities(self) -> np.ndarray:
        return to_device(self.relative[: self.entry_count], None) + self.drift

    def add_entry(self, slot: Any, priority: Array) -> None:
        """Set the priority of an entry that has just taken `slot`."""
        raise NotImplementedError

    def set_priorities(self, slots: Array, priorities: Array) -> None:
        """`slots=None` stands for all entries."""
        raise NotImplementedError

    def draw_slots(self, out: Array, rng: np.random.Generator) -> None:
        """Fill `out` with independent draws."""
        raise NotImplementedError

    def get_checksum(self) -> Any:
        """A number that is finite unless a priority is NaN or infinitely high."""
        raise NotImplementedError


class TensorSampler(Sampler):
    """Scans the priorities on their device."""

    @property
    def device(self) -> torch.device:
        return self.relative.device

    def add_entry(self, slot: Any, priority: Array) -> None:
        if not isinstance(slot, Tensor):
            self.relative, self.entry_count = (
                ensure_slot(self.relative, slot),
                max(self.entry_count, slot + 1),
            )
            slot = slice(slot, slot + 1)
        self.relative[slot] = to_device(priority, self.device).to(self.relative.dtype) - self.drift

    def set_priorities(self, slots: Array, priorities: Array) -> None:
        values = to_device(priorities, self.device).to(self.relative.dtype) - self.drift
        if slots is None:
            self.relative[: self.entry_count] = values
        else:
            assign_last(self.relative, slots, values.expand(len(slots)))

    def draw_slots(self, out: Array, rng: np.random.Generator) -> None:
        cumulative = (self.relative[: self.entry_count] / self.temperature).softmax(0).cumsum(0)
        uniform = to_device(rng.random(len(out)), self.device)
        out[:] = torch.searchsorted(cumulative, uniform, right=True).clamp(max=self.entry_count - 1)

    def draw_distinct_slots(self, out: Tensor, rng: np.random.Generator) -> None:
        """Without replacement, by the Gumbel trick."""
        noise = to_device(rng.gumbel(size=self.entry_count), self.device)
        out[:] = (self.relative[: self.entry_count] / self.temperature + noise).topk(len(out))[1]

    def get_checksum(self) -> Tensor:
        return self.relative.max().clamp(min=0)


class TreeSampler(Sampler):
    """Draws and updates in logarithmic time, on NumPy arrays.

    Each node of a binary tree holds the highest priority below it and its softmax mass relative
    to that peak, so no priority overflows.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._build_tree()

    def add_entry(self, slot: Any, priority: Array) -> None:
        if slot == len(self.relative):
            self.relative = ensure_slot(self.relative, slot)
            self._build_tree()
        self.entry_count = max(self.entry_count, slot + 1)
        self.set_priorities(np.array([slot]), priority)

    def set_priorities(self, slots: Array, priorities: Array) -> None:
        slots = np.arange(self.entry_count) if slots is None else slots
        self.relative[slots] = priorities - self.drift if self.drift else priorities
        _update_tree(self._tree, self.relative, slots, self.temperature)

    def draw_slots(self, out: Array, rng: np.random.Generator) -> None:
        _search_tree(self._tree, rng.random(len(out)), out, self.entry_count)

    def get_checksum(self) -> float:
        return max(self._tree.item(1, _PEAK), 0) + self._tree.item(1, _MASS)

    def _build_tree(self) -> None:
        self._tree = np.tile([_EMPTY, 0.0, 1.0], (2 * len(self.relative), 1))
        _update_tree(self._tree, self.relative, np.arange(self.entry_count), self.temperature)


@compile_with_cache(error_model="numpy")
def _update_tree(
    tree: np.ndarray, priorities: np.ndarray, slots: np.ndarray, temperature: float
) -> None:
    changed, count = np.empty(len(slots), np.uint64), 0
    for slot in slots:
        leaf = len(priorities) + slot
        if tree[leaf, _PEAK] != priorities[slot]:
            tree[leaf, _PEAK], tree[leaf, _MASS] = priorities[slot], 1.0
            changed[count] = leaf
            count += 1
    one = np.uint64(1)
    # Level by level, so that the paths' exponentials overlap in the processor.
    while count and changed[0] > one:
        for i in range(count):
            changed[i] = node = changed[i] >> one
            left, right = node << one, node << one | one
            lead = (tree[left, _PEAK] - tree[right, _PEAK]) / temperature
            discount = 0.0 if abs(lead) > 100 else np.exp(-abs(lead))
            left_mass = tree[left, _MASS] * (1.0 if lead >= 0 else discount)
            right_mass = tree[right, _MASS] * (discount if lead >= 0 else 1.0)
            tree[node, _PEAK] = max(tree[left, _PEAK], tree[right, _PEAK])
            tree[node, _MASS] = left_mass + right_mass
            tree[node, _LEFT_SHARE] = left_mass / (left_mass + right_mass)


@compile_with_cache(error_model="numpy")
def _search_tree(
    tree: np.ndarray, uniform: np.ndarray, slots: np.ndarray, entry_count: int
) -> None:
    """Invert the cumulative distribution at each uniform number."""
    leaves = len(tree) // 2
    slots[:] = 1
    while len(slots) and slots[0] < leaves:
        for i in range(len(slots)):
            share = tree[slots[i], _LEFT_SHARE]
            right = uniform[i] >= share
            uniform[i] = (uniform[i] - right * share) / abs(right - share)
            slots[i] = 2 * slots[i] + right
    for i in range(len(slots)):
        slots[i] = min(slots[i] - leaves, entry_count - 1)
