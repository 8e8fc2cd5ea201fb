"""Rows as unscaled values, for a learner that scales them itself and takes categories' indices."""

import numpy as np

from caml.batch import Array, get_namespace
from caml.io.tables.profiling import MAX_CATEGORIES
from caml.io.tables.rows import PERIODS, Chunk, CodedCells, Column
from caml.preprocessing.base import to_float32
from caml.preprocessing.running_statistics import COUNT
from caml.preprocessing.tables import TablePreprocessor

MAX_MAGNITUDE = 1e37  # differences of two values stay finite in float32
MISSING_CATEGORY = 0
_LETTER_CASES = str.lower, str.upper, str.title, str.capitalize


class RawTablePreprocessor(TablePreprocessor):
    """The inputs are in the order of the columns, with NaN for a missing value.

    A date or a time is its seconds, then its phase in each period. A category is its index in
    order of first appearance, from 1; all unknown ones get the next index.
    """

    is_raw = True

    def transform(self, chunk: Chunk, learn: bool = False) -> np.ndarray:
        self.check_chunk(chunk)
        is_missing = ~np.isfinite(chunk.numbers)
        if learn:
            self._statistics[:, COUNT] += len(chunk) - is_missing.sum(0)
        numbers = np.where(is_missing, np.nan, chunk.numbers)
        indices = [self._find_indices(i, cells, learn) for i, cells in enumerate(chunk.categories)]
        return self._arrange_inputs(numbers, np.reshape(indices, (len(indices), len(chunk))).T)

    def scale_values(self, raw: Array) -> Array:
        """For the columns that are not categories, followed by the categories' indices."""
        numbers, indices = raw[:, : len(self._statistics)], raw[:, len(self._statistics) :]
        numbers = get_namespace(raw).where(self.find_missing_values(numbers), np.nan, numbers)
        return self._arrange_inputs(numbers, indices)

    def list_category_indices(self) -> list[dict[str, int]]:
        """For each column of categories, the index of each learned one in its usual spellings."""
        return [
            {
                variant: slots[match] + 1
                for name in slots
                for spaced in {name, name.replace("_", " "), name.replace(" ", "_")}
                for variant in {spaced, *(change(spaced) for change in _LETTER_CASES)}
                if (match := variant if variant in slots else spellings.find_name(variant))
            }
            for slots, spellings in zip(self._slots, self._spellings, strict=True)
        ]

    def count_categories(self) -> list[int]:
        return list(map(len, self._slots))

    def _set_layout(self, columns: list[Column]) -> None:
        """An input is a source: a number or a category's index, or its phase in a period."""
        sources, periods, self.input_names, self.category_inputs = list[int](), [], [], []
        numbers, categories = (
            iter(range(len(columns))),
            iter(range(len(self._statistics), len(columns))),
        )
        for column in columns:
            if column.kind == "category":
                self.category_inputs.append(len(sources))
            source = next(categories if column.kind == "category" else numbers)
            for period in (0, *PERIODS.get(column.kind, ()))[column.cycles_only :]:
                sources.append(source)
                periods.append(period)
                self.input_names.append("" if column.kind in PERIODS else column.name)
        self._sources, self._periods, self.width = sources, np.array(periods, float), len(sources)

    def _arrange_inputs(self, numbers: Array, indices: Array) -> Array:
        xp = get_namespace(numbers)
        values = xp.hstack([numbers.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE), indices])[:, self._sources]
        if self._periods.any():
            periods = xp.asarray(np.where(self._periods, self._periods, 1))
            phases = values - xp.floor(values / periods) * periods
            values = xp.where(xp.asarray(self._periods > 0), phases, values)
        inputs = to_float32(values)
        return np.ascontiguousarray(inputs) if xp is np else inputs

    def _find_indices(self, column: int, cells: CodedCells, learn: bool) -> np.ndarray:
        slots, spellings = self._slots[column], self._spellings[column]
        codes, inverse = self._add_categories(column, cells, MAX_CATEGORIES * learn)

        def find_index(name: str) -> int:
            return 1 + slots.get(
                name if name in slots else spellings.find_name(name) or "", len(slots)
            )

        found = [find_index(cells.names[c]) if c >= 0 else MISSING_CATEGORY for c in codes]
        return np.array(found, np.int64)[inverse]


def select_table_preprocessor(is_raw: bool) -> type[TablePreprocessor]:
    return RawTablePreprocessor if is_raw else TablePreprocessor
