"""The result of reading a table: typed columns, and chunks of rows."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Kind = Literal["number", "category", "boolean", "date", "time"]
Selection = slice | np.ndarray

DEDICATED_SLOTS = 48  # one-hot inputs for the first categories of a column, one each
HASHED_SLOTS = 16  # for later categories, by their hash
SLOTS = DEDICATED_SLOTS + HASHED_SLOTS + 1  # the last is for a missing cell
_DAY = 86_400.0
PERIODS = {"time": (_DAY,), "date": (_DAY, 7 * _DAY, 365.2425 * _DAY)}  # in seconds


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    cycles_only: bool = False  # for the column that orders the rows, whose value only ever grows
    # The dialect of its file. This only resolves what a later file leaves ambiguous.
    spelling: dict[str, str] = field(default_factory=dict, compare=False)
    unit: str | None = field(default=None, compare=False)  # "" for none; None if it is unknown
    magnitude: float = field(default=0.0, compare=False)  # median of its first non-zero |values|
    # A column counts as numbers until it has a value. If that value is a category, a date or a
    # time, a second column of the same name is appended, and the first stays missing.
    appended: bool = False
    # What the encoder has seen of it. These two are not stored with the column.
    has_values: bool = field(default=True, compare=False)
    categories: tuple[str, ...] | None = field(default=None, compare=False)


def create_number_columns(count: int) -> list[Column]:
    return [Column(f"x{index}", "number") for index in range(count)]


def compute_stable_hash(name: str) -> int:
    """Return a hash that is equal in every process, and exact as a float64."""
    return int.from_bytes(hashlib.blake2s(name.encode(), digest_size=6).digest())


@dataclass(frozen=True)
class CodedCells:
    """Dictionary-encoded text: `codes` index `names`, and are -1 for a missing cell."""

    codes: np.ndarray
    names: Sequence[str]

    def __getitem__(self, rows: Selection) -> "CodedCells":
        return CodedCells(self.codes[rows], self.names)

    def map_names(
        self, convert: Callable[[str], str | None], known: dict[str, int] | None = None
    ) -> "CodedCells":
        """Convert each name, or mask it if the result is None. New codes are added to `known`."""
        known = {} if known is None else known
        names = map(convert, self.names)
        codes = [-1 if name is None else known.setdefault(name, len(known)) for name in names]
        return CodedCells(np.array([*codes, -1])[self.codes], list(known))

    def mask_names(self, missing: Collection[str]) -> "CodedCells":
        return self.map_names(lambda name: None if name in missing else name) if missing else self

    def compute_hashes(self) -> np.ndarray:
        """Return the hash of each cell's text, or -1 for a missing cell."""
        return np.array([*map(compute_stable_hash, self.names), -1])[self.codes]


@dataclass(frozen=True)
class Chunk:
    numbers: np.ndarray  # float64, for the inputs that are not categories: seconds for dates
    categories: Sequence[CodedCells]
    positions: np.ndarray  # each row's line in a text file, or else its position, counted from 1
    labels: CodedCells | None = None
    tasks: CodedCells | None = None
    kept: dict[str, np.ndarray] = field(default_factory=dict)
    times: np.ndarray | None = None  # the values of the time column, if there is one
    label_times: np.ndarray | None = None  # likewise; NaN only for a row without a label
    weights: np.ndarray | None = None

    @classmethod
    def from_numbers(cls, features: np.ndarray) -> "Chunk":
        """Wrap an (n, d) array as rows of `create_number_columns(d)`. NaN is a missing value."""
        return cls(np.asarray(features, np.float64), (), np.arange(1, len(features) + 1))

    def __len__(self) -> int:
        return len(self.positions)

    def get_details(self) -> dict[str, np.ndarray]:
        """The times, label times and weights, of those that the table has."""
        details = {"times": self.times, "label_times": self.label_times, "weights": self.weights}
        return {name: values for name, values in details.items() if values is not None}

    def __getitem__(self, rows: Selection) -> "Chunk":
        return Chunk(
            self.numbers[rows],
            [cells[rows] for cells in self.categories],
            self.positions[rows],
            self.labels and self.labels[rows],
            self.tasks and self.tasks[rows],
            {name: cells[rows] for name, cells in self.kept.items()},
            *(None if v is None else v[rows] for v in (self.times, self.label_times, self.weights)),
        )


def compute_width(columns: Sequence[Column]) -> int:
    return sum(count_inputs(column) - column.appended for column in columns)


def count_inputs(column: Column) -> int:
    return SLOTS if column.kind == "category" else 2 + 2 * len(PERIODS.get(column.kind, ()))
