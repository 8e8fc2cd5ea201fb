"""Rows as inputs to a network. A row's inputs depend on that row and earlier ones alone."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from caml.batch import Array, get_namespace
from caml.compiling import compile_with_cache
from caml.errors import InputError
from caml.io.tables.parsing import parse_missing_numbers
from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import (
    DEDICATED_SLOTS,
    HASHED_SLOTS,
    PERIODS,
    SLOTS,
    Chunk,
    CodedCells,
    Column,
    compute_stable_hash,
    compute_width,
    count_inputs,
)
from caml.io.tables.spelling import VariantIndex, compute_variant_key
from caml.preprocessing.base import (
    SQUARED_LENGTH,
    Preprocessor,
    convert_like,
    to_float32,
)
from caml.preprocessing.rescaling import Rescaling
from caml.preprocessing.robust_scaling import (
    FEATURE_BOUND,
    apply_bounded_asinh,
    fit_centres_and_spreads,
)
from caml.preprocessing.running_statistics import (
    COUNT,
    MAX_DEVIATIONS,
    MEAN,
    SQUARES,
    STATE_SIZE,
    standardise_rows,
    write_scaling,
)


class TablePreprocessor(Preprocessor):
    """A row is its values, a flag for each that is missing, its cycles, and its categories.

    The inputs of appended columns come last, and are all zero for a missing cell. With
    `fixed_scaling`, numbers are scaled as the features of an array are, by statistics that are
    fitted once.
    """

    raw_dtype = torch.float64
    is_raw = False

    def __init__(self, columns: Sequence[Column], fixed_scaling: bool = False):
        self.reading: dict[str, Any] = {}  # the settings that later tables are read with
        self.fixed_scaling = fixed_scaling
        self.hashes_spellings = False  # runs of format 2 hash a category as it is spelled
        self.records_scalings = False
        self.row_scalings: np.ndarray | None = None  # if recorded: those of the last chunk's rows
        self._statistics = np.zeros((0, STATE_SIZE))
        self._slots: list[dict[str, int]] = []
        self._spellings: list[VariantIndex] = []
        self.set_columns(columns)

    def set_columns(self, columns: Sequence[Column]) -> None:
        """Take a later table's `columns`, which start with the current ones."""
        self._columns, self.raw_shape = list(columns), (len(columns),)
        numeric_count = sum(column.kind != "category" for column in columns)
        added = np.zeros((numeric_count - len(self._statistics), STATE_SIZE))
        self._statistics = np.concatenate([self._statistics, added])
        while len(self._slots) < len(columns) - numeric_count:
            self._slots.append({})
            self._spellings.append(VariantIndex())
        self._set_layout(self._columns)

    def _set_layout(self, columns: list[Column]) -> None:
        self.width = compute_width(columns)
        numeric = [column for column in columns if column.kind != "category"]
        self._cycles_only = np.flatnonzero([column.cycles_only for column in numeric])
        self._cycles = [
            (index, period)
            for index, column in enumerate(numeric)
            for period in PERIODS.get(column.kind, ())
        ]
        self._original_count = sum(not column.appended for column in numeric)
        squared_length = sum(
            1 - column.cycles_only + len(PERIODS.get(column.kind, ()))
            for column in columns
            if not column.appended
        )
        self.scale = np.float32(math.sqrt(SQUARED_LENGTH / max(SQUARED_LENGTH, squared_length)))
        self._full_width = sum(map(count_inputs, columns))
        self._order = _compute_input_order(columns) if self._full_width > self.width else None
        names = 2 * ["" if column.kind in PERIODS else column.name for column in numeric]
        names += [""] * 2 * len(self._cycles)
        names += [c.name for c in columns if c.kind == "category" for _ in range(SLOTS)]
        # For each input, the column whose drift it shows; none for dates, which always move.
        self.input_names = names if self._order is None else [names[i] for i in self._order]
        self.category_inputs: list[int] = []  # those that hold a category's index

    @property
    def columns(self) -> list[Column]:
        """With what has been seen of each."""
        counts, slots = iter(self._statistics[:, COUNT].tolist()), iter(self._slots)
        return [
            replace(
                column,
                categories=None
                if self.hashes_spellings
                else tuple(islice(next(slots), DEDICATED_SLOTS)),
            )
            if column.kind == "category"
            else replace(column, has_values=next(counts) > 0 or column.kind != "number")
            for column in self._columns
        ]

    def transform(self, chunk: Chunk, learn: bool = False) -> np.ndarray:
        """Without `learn`, nothing is remembered, and so no row affects another."""
        self.check_chunk(chunk)
        count = len(self._statistics)
        inputs = np.zeros((len(chunk), self._full_width), np.float32)
        numbers = np.require(chunk.numbers, np.float64, ("C", "W"))
        if learn and self.fixed_scaling:
            self.fit_fixed_scaling(numbers)
        if self.fixed_scaling or not learn:
            inputs[:, : 2 * count] = self._scale_numbers(numbers, ~np.isfinite(numbers))
        else:
            scalings = np.empty((len(chunk) * self.records_scalings, 2, count))
            standardise_rows(numbers, self._statistics, learn, inputs, scalings)
            self.row_scalings = scalings if self.records_scalings else None
        inputs[:, self._cycles_only] = 0
        start = 2 * count
        for index, period in self._cycles:
            _encode_cycle(numbers, index, period, inputs, start)
            start += 2
        for index, cells in enumerate(chunk.categories):
            inputs[np.arange(len(chunk)), start + self._find_slots(index, cells, learn)] = 1
            start += SLOTS
        inputs *= self.scale
        return inputs if self._order is None else inputs.take(self._order, 1)

    def check_chunk(self, chunk: Chunk) -> None:
        has_numbers = chunk.numbers.shape[1:] == (len(self._statistics),)
        if not has_numbers or len(chunk.categories) != len(self._slots):
            found = math.prod(chunk.numbers.shape[1:]) + len(chunk.categories)
            raise InputError(
                f"the rows have {found} columns, not the {len(self._columns)} expected"
            )

    def fit_fixed_scaling(self, numbers: np.ndarray) -> None:
        """Fit the columns that have their first values among `numbers`."""
        is_new = (self._statistics[:, COUNT] == 0) & np.isfinite(numbers).any(0)
        if is_new.any():
            centres, spreads = fit_centres_and_spreads(numbers[:, is_new], np.arange(len(numbers)))
            for field, values in ((COUNT, 1), (MEAN, centres), (SQUARES, spreads**2)):
                self._statistics[is_new, field] = values

    def fill_empty_columns(self, other: "TablePreprocessor") -> None:
        """Take from `other` what it has learned of the columns that have had no value here."""
        is_empty = self._statistics[:, COUNT] == 0
        self._statistics[is_empty] = other._statistics[is_empty]
        for index in (index for index, slots in enumerate(self._slots) if not slots):
            self._slots[index], self._spellings[index] = (
                other._slots[index],
                other._spellings[index],
            )

    def get_scaling(self) -> np.ndarray:
        """The numbers' means and deviations. A column with no value has an infinite deviation."""
        scaling = np.empty((2, len(self._statistics)))
        write_scaling(self._statistics, scaling)
        return scaling

    def build_rescaling(self, old: np.ndarray, new: np.ndarray) -> Rescaling:
        """From rows that were encoded under the scaling `old` to rows under `new`."""
        count = self._original_count
        rescaling = Rescaling.between(old[:, :count], new[:, :count], float(self.scale))
        rescaling.factors[self._cycles_only], rescaling.shifts[self._cycles_only] = 1, 0
        return rescaling

    def scale_values(self, raw: Array) -> Array:
        """For a table of numbers, in which `dataset.missing` has not been applied yet."""
        return float(self.scale) * self._scale_numbers(raw, self.find_missing_values(raw))

    def find_missing_values(self, raw: Array) -> Array:
        codes = [
            *parse_missing_numbers(ReadOptions(missing=self.reading.get("missing"))),
            np.inf,
            -np.inf,
        ]
        return (raw != raw) | (raw[..., None] == convert_like(np.array(codes), raw)).any(2)

    def to_module(self) -> nn.Module:
        if not self.is_raw and any(c.kind not in ("number", "boolean") for c in self._columns):
            raise InputError(
                "a table with categories or dates can be exported only from learner=stacking"
            )
        return super().to_module()

    def state_dict(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self._columns]
        for column in columns:
            del column["has_values"], column["categories"]
        return {
            "reading": self.reading,
            "columns": columns,
            "statistics": self._statistics.tolist(),
            "categories": [list(slots) for slots in self._slots],
            "fixed_scaling": self.fixed_scaling,
            "hashes_spellings": self.hashes_spellings,
            "is_raw": self.is_raw,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "TablePreprocessor":
        encoder = cls([Column(**column) for column in state["columns"]], state["fixed_scaling"])
        encoder.reading, encoder.hashes_spellings = state["reading"], state["hashes_spellings"]
        encoder._statistics[:] = np.reshape(state["statistics"], encoder._statistics.shape)
        encoder._slots = [{n: slot for slot, n in enumerate(of)} for of in state["categories"]]
        encoder._spellings = list(map(VariantIndex, state["categories"]))
        return encoder

    def _scale_numbers(self, numbers: Array, is_missing: Array) -> Array:
        """The numbers' standard scores under the current scaling, then their missing flags."""
        xp, (centres, spreads) = get_namespace(numbers), convert_like(self.get_scaling(), numbers)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = xp.where(is_missing, 0, (numbers - centres) / spreads)
        if len(self._cycles_only):
            scores[:, self._cycles_only] = 0
        is_fixed = self.fixed_scaling
        scores = (
            apply_bounded_asinh(scores, FEATURE_BOUND)
            if is_fixed
            else scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        )
        return xp.hstack([to_float32(scores), to_float32(is_missing)])

    def _add_categories(self, index: int, cells: CodedCells, limit: int) -> tuple[list[int], Array]:
        """Up to `limit` in all. Returns the distinct codes, and each cell's index in them."""
        slots, spellings = self._slots[index], self._spellings[index]
        codes, first_rows, inverse = np.unique(cells.codes, return_index=True, return_inverse=True)
        for code in codes[np.argsort(first_rows)] if limit else ():
            if len(slots) >= limit:
                break
            if code >= 0 and cells.names[code] not in slots:
                slots.setdefault(spellings.resolve_name(cells.names[code], cells.names), len(slots))
        return codes.tolist(), inverse

    def _find_slots(self, index: int, cells: CodedCells, learn: bool) -> np.ndarray:
        slots, spellings = self._slots[index], self._spellings[index]
        codes, inverse = self._add_categories(index, cells, DEDICATED_SLOTS * learn)

        def find_slot(name: str) -> int:
            if name in slots:
                return slots[name]
            was_hashed = self.hashes_spellings and len(slots) == DEDICATED_SLOTS
            if not was_hashed and (match := spellings.find_name(name)) is not None:
                return slots[match]
            key = name if self.hashes_spellings else compute_variant_key(name)
            return DEDICATED_SLOTS + compute_stable_hash(key) % HASHED_SLOTS

        found = [find_slot(cells.names[c]) if c >= 0 else SLOTS - 1 for c in codes]
        return np.array(found, np.int64)[inverse]


def _compute_input_order(columns: Sequence[Column]) -> np.ndarray:
    """Indices into the usual layout that put appended columns last, without their flags."""
    ranks = [index + 1 if column.appended else 0 for index, column in enumerate(columns)]
    numeric = [(r, c) for r, c in zip(ranks, columns, strict=True) if c.kind != "category"]
    categories = [r for r, c in zip(ranks, columns, strict=True) if c.kind == "category"]
    dropped = -1
    input_ranks = np.array(
        [rank for rank, _ in numeric]
        + [dropped if rank else 0 for rank, _ in numeric]
        + [rank for rank, column in numeric for _ in range(count_inputs(column) - 2)]
        + [r for rank in categories for r in [rank] * (SLOTS - 1) + [dropped if rank else 0]]
    )
    return np.argsort(input_ranks, kind="stable")[np.sum(input_ranks == dropped) :]


@compile_with_cache()
def _encode_cycle(
    numbers: np.ndarray, column: int, period: float, inputs: np.ndarray, start: int
) -> None:
    """Not NumPy's sine, whose last bit may depend on where a value lies in its array."""
    for row in range(len(numbers)):
        if math.isfinite(numbers[row, column]):
            angle = 2 * math.pi * (numbers[row, column] % period) / period
            inputs[row, start], inputs[row, start + 1] = math.sin(angle), math.cos(angle)
