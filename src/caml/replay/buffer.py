"""A bounded memory of past examples, on the device of the model that replays them."""

from collections import Counter
from math import prod
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from caml.batch import Array, Batch, fill_weights, to_device
from caml.errors import InputError
from caml.replay.quantizer import Uint8Quantizer

Eviction = Literal["reservoir", "class_balance", "priority"]
# Bookkeeping, which stays on the host unless the device decides which entry is evicted.
HOST_COLUMNS = ("tasks", "ages")
# A column that would be larger starts at this size and doubles, since a buffer may never fill.
MAX_PREALLOCATED_BYTES = 2**30
UNLIMITED = 2**62  # the size of a buffer that keeps every example, and preallocates nothing


def ensure_capacity(array: Array, row_count: int, max_rows: int | None = None) -> Array:
    """The array, padded with zeros by doubling until it has at least `row_count` rows."""
    if len(array) >= row_count:
        return array
    shape = (max(row_count, min(2 * len(array), max_rows or 2 * len(array))), *array.shape[1:])
    grown = array.new_zeros(shape) if isinstance(array, Tensor) else np.zeros(shape, array.dtype)
    grown[: len(array)] = array
    return grown


def ensure_slot(array: Array, slot: int | Tensor) -> Array:
    """The array with a row for `slot`. A slot that the device chose has one already."""
    return array if isinstance(slot, Tensor) else ensure_capacity(array, slot + 1)


def require_capacity(size: int, entry_count: int) -> None:
    if entry_count > size:
        raise InputError(f"buffer={size} cannot hold the {entry_count} stored examples")


def mask_buffered_examples(
    entries: np.ndarray, inputs: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """The `outputs`, with NaN for the inputs that are `entries`, which replay has overfitted."""
    contents = set(map(np.ndarray.tobytes, entries.astype(np.float16)))
    outputs[[x.tobytes() in contents for x in inputs.astype(np.float16)]] = np.nan
    return outputs


class ReplayBuffer:
    """Columns whose first `len(buffer)` rows are entries. The incoming examples follow them.

    A replay batch is then a list of rows, for which the fused kernel copies nothing.

    Parameters
    ----------
    size : int
        The maximum number of entries.
    eviction : {"reservoir", "class_balance", "priority"}, default="reservoir"
        Which entry an incoming example replaces when the buffer is full.
    """

    def __init__(self, size: int, eviction: Eviction = "reservoir") -> None:
        self.size, self.eviction = size, eviction
        self.device: torch.device | None = None
        self.entry_count = 0
        self.incoming_rows = range(0)
        self.columns: dict[str, Array] = {}
        self.quantizer: Uint8Quantizer | None = None
        self.offered_counts: Counter[int] = Counter()  # by class
        # Copies on the host, so that eviction reads nothing back from the device.
        self._incoming_classes: list[int] = []
        self._entry_classes = np.zeros(0, np.int64)
        self._class_sizes: Counter[int] = Counter()
        self._max_class_size = 0  # 0 if it has to be counted again

    def __len__(self) -> int:
        return self.entry_count

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"columns": self.get_state()}  # without the unused rows

    def get_examples(self, rows: Any = None) -> Batch:
        """The inputs, targets and sample weights in these `rows`; by default, all entries."""
        rows = slice(self.entry_count) if rows is None else rows
        if not isinstance(rows, slice):
            rows = to_device(rows, self.device)
        examples = Batch(self["inputs"], self["labels"], self.columns.get("weights"))
        examples = examples.select_examples(rows)
        if self.quantizer and examples.inputs.itemsize == 1:
            return examples._replace(inputs=self.quantizer.decode(torch.as_tensor(examples.inputs)))
        return examples

    def move_to(self, device: torch.device | None) -> None:
        self.device = device
        self.columns = {name: self._convert(name, values) for name, values in self.columns.items()}

    def prepare_chunk(self, examples: Batch, device: torch.device | None) -> Batch:
        """Move the buffer and the `examples` to `device`, in the form to stage them in.

        Images become bytes if they, and all entries, can be restored from bytes exactly.
        """
        examples = examples.to(device)
        stored = self.columns.get("inputs")
        if self.quantizer and (stored is None or stored.itemsize == 1):
            encoded = self.quantizer.encode(examples.inputs) if device else None
            if encoded is not None:
                examples = examples._replace(inputs=encoded)
            elif stored is not None:
                self.columns["inputs"] = self.quantizer.decode(torch.as_tensor(stored))
        if examples.weights is not None and "weights" not in self.columns:
            self.columns["weights"] = np.ones(self.entry_count, np.float32)
        self.move_to(device)
        if "weights" in self.columns:
            examples = examples._replace(weights=fill_weights(examples))
        return examples

    def stage_examples(self, examples: Batch, classes: list[int], **columns: Array) -> None:
        """Make these the incoming examples. They come from `prepare_chunk`."""
        if examples.weights is not None:
            columns["weights"] = examples.weights
        self._incoming_classes = classes
        self.incoming_rows = range(self.entry_count, self.entry_count + len(classes))
        self.stage_columns(inputs=examples.inputs, labels=examples.targets, **columns)

    def stage_columns(self, **columns: Array) -> None:
        """Write further columns of the incoming examples, such as their `logits`."""
        start, stop = self.incoming_rows.start, self.incoming_rows.stop
        for name, values in columns.items():
            if self.device:
                values = self._convert(name, values)
            column = self.columns.get(name)
            if column is None or len(column) < stop:
                capacity = self.size + len(values)
                limit = MAX_PREALLOCATED_BYTES // (values.itemsize * prod(values.shape[1:]))
                limit *= self.size < UNLIMITED
                column = values[:0] if column is None else column
                column = ensure_capacity(column, max(stop, min(capacity, limit)), capacity)
                self.columns[name] = column
            column[start:stop] = values

    def sample_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` distinct entries, uniformly."""
        return rng.choice(self.entry_count, min(count, self.entry_count), replace=False)

    def get_incoming_positions(self, example_count: int) -> range:
        """Each incoming example's position in the stream, from 1. The last is `example_count`."""
        return range(example_count + 1 - len(self.incoming_rows), example_count + 1)

    def offer_incoming(self, example_count: int, rng: np.random.Generator) -> None:
        """Offer each incoming example in turn to the eviction policy."""
        positions = self.get_incoming_positions(example_count)
        for row, position in zip(self.incoming_rows, positions, strict=True):
            self.offer_row(row, position, rng)

    def offer_row(
        self, row: int, position: int, rng: np.random.Generator, priorities: Array = None
    ) -> Any:
        """Store or reject the stream's `position`-th example. Returns its slot, or None.

        A slot that depends on `priorities` on a device is a tensor of one element.
        """
        if self.eviction == "priority" and priorities is None:
            raise InputError("learner.eviction=priority needs a learner with priorities")
        label = self._incoming_classes[row - self.incoming_rows.start]
        self.offered_counts[label] += 1
        if self.entry_count < self.size:
            return self.store_row(row, self.entry_count)
        if self.eviction == "class_balance":
            chosen = self._select_balancing_slot(label, rng)
            return None if chosen is None else self.store_row(row, chosen)
        slot: Any = int(rng.random() * position)
        if slot >= self.size:
            return None
        if self.eviction == "priority":
            other = int(rng.random() * self.size)
            is_lower = priorities[other] < priorities[slot]
            slot = slot + (other - slot) * (is_lower[None] if self.device else int(is_lower))
        return self.store_row(row, slot)

    def store_row(self, row: int, slot: Any) -> Any:
        """Move an incoming example to the first free slot, or over an entry. Returns `slot`."""
        if is_on_host := isinstance(slot, int):
            if slot == self.entry_count:
                self.entry_count += 1
                self._entry_classes = ensure_slot(self._entry_classes, slot)
            else:
                self._class_sizes[self._entry_classes.item(slot)] -= 1
            self._entry_classes[slot] = self._incoming_classes[row - self.incoming_rows.start]
            self._class_sizes[self._entry_classes.item(slot)] += 1
            self._max_class_size = 0
            if slot == row:
                return slot
        for column in self.columns.values():
            # Torch refuses a source that shares memory with a target which a tensor indexes.
            column[slot] = column[row] if is_on_host else column[row].clone()
        return slot

    def get_entry_classes(self) -> np.ndarray:
        """Each entry's class index, from the host. It is not kept under eviction by priority."""
        return self._entry_classes[: self.entry_count]

    def retain_rows(self, rows: Tensor, classes: np.ndarray) -> None:
        """Make these `rows`, whose class indices are `classes`, the only entries."""
        columns = {
            name: to_device(values, self.device)[rows] for name, values in self.columns.items()
        }
        self.columns, self.entry_count, self._entry_classes = columns, len(classes), classes
        self._class_sizes, self._max_class_size = Counter(classes.tolist()), 0

    def get_state(self) -> dict[str, Array]:
        return {name: column[: self.entry_count] for name, column in self.columns.items()}

    def set_state(self, columns: dict[str, np.ndarray], classes: np.ndarray | None = None) -> None:
        """`classes` has each entry's class index, if eviction needs it."""
        if classes is None:
            classes = np.zeros(len(columns.get("labels", ())), np.int64)
        require_capacity(self.size, len(classes))
        self.entry_count, self.columns, self.device = len(classes), dict(columns), None
        self._entry_classes = classes.copy()
        self._class_sizes, self._max_class_size = Counter(classes.tolist()), 0

    def clear(self) -> None:
        self.entry_count = self._max_class_size = 0
        self._class_sizes.clear()

    def _convert(self, name: str, values: Array) -> Array:
        is_on_host = name in HOST_COLUMNS and self.eviction != "priority" and self.size < UNLIMITED
        return to_device(values, None if is_on_host else self.device)

    def _select_balancing_slot(self, label: int, rng: np.random.Generator) -> int | None:
        """A class below its quota evicts from the largest; after that it is its own reservoir."""
        classes, sizes = self._entry_classes[: self.size], self._class_sizes
        self._max_class_size = max_size = self._max_class_size or max(sizes.values())
        if sizes[label] + 1 < max_size:
            while sizes[classes[slot := int(rng.random() * self.size)]] < max_size:
                pass
            return slot
        if sizes[label]:
            index = int(rng.random() * self.offered_counts[label])
            return int(np.flatnonzero(classes == label)[index]) if index < sizes[label] else None
        # With more classes than slots, each class has the same chance, on its first example.
        slot = int(rng.random() * len(self.offered_counts))
        return slot if slot < self.size and self.offered_counts[label] == 1 else None
