"""A memory of each class's latest examples, drawn from with a lean to the newest."""

from typing import Any

import numpy as np

from caml.compiling import compile_with_cache
from caml.replay.buffer import require_capacity


class RecentMemory:
    """When it is full, the largest class gives up its oldest entry, so no class is ever lost."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.inputs = np.zeros((0, 0), np.float32)
        self.labels = np.zeros(size, np.int64)
        # A ring for each class, with its entries' slots from the oldest on.
        self.rings = np.zeros((0, size), np.int32)
        self.starts, self.counts = np.zeros((2, 0), np.int64)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def ensure_capacity(self, shape: tuple[int, ...], classes: int) -> None:
        if not len(self.inputs):
            self.inputs = np.zeros((self.size, *shape), np.float32)
        if (added := classes - len(self.counts)) > 0:
            self.rings = np.pad(self.rings, ((0, added), (0, 0)))
            self.starts, self.counts = (np.pad(a, (0, added)) for a in (self.starts, self.counts))

    def get_state(self) -> dict[str, Any]:
        """The entries class by class, each from its oldest."""
        rings = zip(self.rings, self.starts, self.counts, strict=True)
        slots = [ring[(start + np.arange(count)) % self.size] for ring, start, count in rings]
        rows = np.concatenate([np.zeros(0, int), *slots])
        return {"inputs": self.inputs[rows], "labels": self.labels[rows]}

    def set_state(self, state: dict[str, Any]) -> None:
        inputs, labels = state["inputs"], state["labels"]
        require_capacity(self.size, len(labels))
        vars(self).update(vars(RecentMemory(self.size)))
        if len(labels):
            self.ensure_capacity(inputs.shape[1:], labels.max() + 1)
            self.inputs[: len(labels)], self.labels[: len(labels)] = inputs, labels
            self.counts += np.bincount(labels)
            for label, ring in enumerate(self.rings):
                ring[: self.counts[label]] = np.flatnonzero(labels == label)

    def schedule(self, labels: np.ndarray, uniform: np.ndarray, recency: float) -> np.ndarray:
        """For each arriving example, the slots to replay and then the slot that it takes.

        `uniform` has two numbers for each draw. The caller copies each example into its slot
        when its turn comes.
        """
        return _schedule_slots(self.rings, self.starts, self.counts, labels, uniform, recency)


@compile_with_cache()
def _schedule_slots(
    rings: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    labels: np.ndarray,
    uniform: np.ndarray,
    recency: float,
) -> np.ndarray:
    size, entry_count, draws = rings.shape[1], counts.sum(), uniform.shape[1]
    slots, present = np.empty((len(labels), draws + 1), np.int64), np.flatnonzero(counts)
    for row, label in enumerate(labels):
        slot, changed = entry_count, counts[label] == 0
        if entry_count == size:
            evicted_class = label if counts[label] == counts.max() else counts.argmax()
            slot = rings[evicted_class, starts[evicted_class]]
            starts[evicted_class] = (starts[evicted_class] + 1) % size
            counts[evicted_class] -= 1
            changed |= counts[evicted_class] == 0
        entry_count = min(size, entry_count + 1)
        rings[label, (starts[label] + counts[label]) % size] = slots[row, draws] = slot
        counts[label] += 1
        if changed:
            present = np.flatnonzero(counts)
        for draw in range(draws):
            drawn = present[int(uniform[row, draw, 0] * len(present))]
            index = counts[drawn] - 1 - int(counts[drawn] * uniform[row, draw, 1] ** recency)
            slots[row, draw] = rings[drawn, (starts[drawn] + index) % size]
    return slots
