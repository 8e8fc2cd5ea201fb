"""A stream in its given order, read piece by piece, so that its length costs no memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pytorch_lightning import LightningDataModule

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.data.stream import StreamChunk
from caml.preprocessing.tables import TablePreprocessor

CHUNK_LENGTH = 2000


class Piece(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray  # indices into the stream's classes
    tasks: np.ndarray | None
    scalings: np.ndarray | None
    # "rows" has their indices in the source. The others are those of `Chunk.get_details`.
    details: dict[str, np.ndarray]


@dataclass(eq=False)
class OrderedStream(LightningDataModule):
    """Its classes are in order of first appearance. A label arrives `delay` rows after its row."""

    # It takes a mask of the source's rows to read, and is called once: reading trains `table`.
    read: Callable[[np.ndarray], Iterator[Piece]]
    length: int
    example_keys: np.ndarray  # of all the source's rows
    is_labelled: np.ndarray
    classes: list[str]
    tasks: list[str]  # none if the data names none
    spec: InputSpec
    fingerprint: str
    notes: Sequence[str]
    delay: int | None = None  # None: as in the earlier run, or else 0
    table: TablePreprocessor | None = None
    test: Examples | None = None  # a part that the data marks
    test_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    details: Sequence[str] = ()  # the keys of `Chunk.get_details`
    position: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        super().__init__()
        # A shortened stream ends before the first labelled row that it leaves out.
        self.row_count = int(np.cumsum(self.is_labelled).searchsorted(self.length, "right"))
        self._is_read = np.arange(len(self.is_labelled)) < self.row_count
        self._pieces = self.read(self._is_read)

    def skip_rows(self, is_skipped: np.ndarray) -> None:
        """Leave these rows of the source out. Call it before reading starts."""
        self._is_read &= ~is_skipped
        self.length = int(np.sum(self._is_read & self.is_labelled))

    def train_dataloader(self) -> Iterator[StreamChunk]:
        skipped, offset = self.position, 0
        for inputs, labels, tasks, scalings, details in self._pieces:
            changes = np.flatnonzero(np.diff([0] if tasks is None else tasks)) + 1
            cuts = np.union1d(changes, [*range(0, len(labels), CHUNK_LENGTH), len(labels)]).astype(
                int
            )
            cuts = np.unique(cuts.clip(min(skipped - offset, len(labels))))
            for start, stop in pairwise(cuts.tolist()):
                task = 0 if tasks is None else int(tasks[start])
                rows = slice(start, stop)
                row_scalings = None if scalings is None else scalings[rows]
                yield StreamChunk(
                    inputs[rows],
                    labels[rows],
                    task,
                    False,
                    offset + stop,
                    row_scalings,
                    {name: values[rows] for name, values in details.items()},
                )
            offset += len(labels)

    def read_remaining_rows(self) -> None:
        """Rows that were skipped, or have no label, still count for the scaling."""
        for _ in self._pieces:
            pass

    def describe(self, has_classes: bool = True) -> str:
        targets = f"of {len(self.classes):,} classes" if has_classes else "with a numeric target"
        late = f", each label {self.delay:,} rows late" if self.delay else ""
        late += ", each label at its own time" * ("label_times" in self.details)
        return "\n  ".join(
            [
                f"{self.length:,} examples {targets}",
                *self.notes,
                f"Order: as given, each example predicted before it is learned{late} "
                "(dataset.order=given)",
            ]
        )
