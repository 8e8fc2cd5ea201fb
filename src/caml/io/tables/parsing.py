"""Parsing one column's cells: inferring their format and unit, and reporting invalid ones."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caml.errors import DataWarning, InputError, emit_warning
from caml.io.tables import cells as text
from caml.io.tables import units
from caml.io.tables.profiling import TableProfile
from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import DEDICATED_SLOTS, CodedCells, Column
from caml.io.tables.source import POSITION, TableSource, get_cells
from caml.io.tables.spelling import VariantIndex, find_literal_markers

MIN_VALUE_COUNT = 10  # to compare a column with what the run was trained on
_MISSING_WORDS = frozenset(map(str.lower, text.NO_VALUE))
# For each kind that has two possible formats: the setting that selects one, and the formats.
_FORMATS: dict[str, tuple[str, tuple[str, ...]]] = {
    "number": ("decimal", (".", ",")),
    "date": ("date_format", text.DATE_FORMATS),
}


class ColumnParser:
    """Parses column `index` of each batch of `source`. `trained` is the stored run's column."""

    def __init__(self, source: TableSource, index: int, trained: Column | None):
        self.source, self.reading, self.index = source, source.reading, index
        self.name, self.kind = source.names[index], source.kinds[index]
        self._is_trained = trained is not None
        self._trained = trained or Column(self.name, self.kind, categories=())
        self._dialect, self._magnitude = dict(source.dialect), 0.0
        self._setting, self._formats = _FORMATS.get(self.kind, ("", ()))
        self._target_names: set[str] = set()
        self._literal_markers: set[str] = set()

    def update_column(self, column: Column) -> Column:
        """Return `column` with this file's dialect, and its unit and magnitude if it has none."""
        if not column.magnitude:
            column = replace(column, unit=self._get_unit(), magnitude=self._magnitude)
        return replace(column, spelling=dict(self._dialect))

    def list_details(self, column: Column, profile: TableProfile) -> list[str]:
        """Return phrases that describe how the input `column` was read."""
        details = {
            column.kind: True,
            f"in {self._get_unit()}": self._get_unit(),
            "with a decimal comma": self._dialect.get("decimal") == ",",
            f"read as {self._dialect.get('date_format')}": "date_format" in self._dialect,
            "used only for its cycles": column.cycles_only,
            f"{profile.categories.get(column.name, 0):,} values": column.kind == "category",
            f"{profile.missing[column.name]:,} missing": profile.missing[column.name],
        }
        return [detail for detail, applies in details.items() if applies]

    def describe_cell(self, batch: pa.Table, row: int | np.integer) -> str:
        cell = text.get_text(get_cells(batch, self.index))[row].as_py() or ""
        location = f"{self.source.title}, {self.source.position_name} {batch[POSITION][row]}"
        return f"{location}: {cell[:60]!r} in column {self.name!r}"

    def parse_categories(self, batch: pa.Table) -> CodedCells:
        cells = self._encode_names(batch)
        if self.reading.missing is None:
            markers = {name for name in cells.names if name.lower() in _MISSING_WORDS}
            cells = cells.mask_names(markers - self._find_literal_markers(cells, markers))
        self._warn_of_unknown_categories(cells)
        return cells

    def parse_targets(self, batch: pa.Table) -> CodedCells:
        """Parse labels or tasks, among which fewer words mark a missing cell."""
        cells = self._encode_names(batch)
        if self.reading.missing is not None:
            return cells
        self._target_names.update(cells.names)
        values = self._target_names.difference(text.NO_LABEL)
        if find_literal_markers(self._target_names & {"NA"}, values, has_empty_cells=False):
            raise InputError(
                f"{self.source.title}: 'NA' in column {self.name!r} may be a value or a missing "
                "cell. Set dataset.missing=[] if it is a value, or else dataset.missing=[NA]"
            )
        if self.kind in ("number", "boolean"):
            return cells.mask_names({n for n in cells.names if n.lower() in _MISSING_WORDS})
        return cells.mask_names(text.NO_LABEL)

    def parse_quantities(self, batch: pa.Table) -> CodedCells:
        """Parse regression targets as any number is parsed, and name each by its value."""
        if self.kind not in ("number", "boolean"):
            raise InputError(
                f"{self.source.title}: the targets in column {self.name!r} must be numbers"
            )
        values = self.parse_values(batch)
        distinct = np.unique(values[np.isfinite(values)])
        codes = np.where(np.isfinite(values), distinct.searchsorted(values), -1)
        # Whole numbers are named as labels are, so that a row has one key from any source.
        return CodedCells(codes, [str(value).removesuffix(".0") for value in distinct.tolist()])

    def parse_values(self, batch: pa.Table, is_required: bool = False) -> np.ndarray:
        """Return float64 values. A missing cell is NaN, or an error if `is_required`."""
        cells = get_cells(batch, self.index)
        typed_kind = text.get_typed_kind(cells.type)
        if cells.type == text.MIXED:
            typed = pc.struct_field(cells, "seconds" if self.kind == "date" else "number")
            untyped = pc.if_else(typed.is_valid(), None, text.get_text(cells))
            parsed = pc.coalesce(typed, self._parse_text(untyped, batch))
        elif typed_kind == self.kind or (typed_kind, self.kind) == ("boolean", "number"):
            parsed = text.convert_to_floats(cells)
        else:
            parsed = self._parse_text(text.get_text(cells), batch)
        values = parsed.to_numpy(zero_copy_only=False)
        parse_markers = _parse_missing_dates if self.kind == "date" else parse_missing_numbers
        is_present = np.isfinite(values) & ~np.isin(values, parse_markers(self.reading))
        values = np.where(is_present, values + 0.0, np.nan)
        if self.kind == "number" and not self._magnitude:
            self._check_magnitude(values)
        if is_required and not is_present.all():
            cell = self.describe_cell(batch, is_present.argmin())
            raise InputError(f"{cell} gives no time to sort the row by (dataset.time)")
        return values

    def _get_unit(self) -> str:
        return self.source.units.get(self.index, "")

    def _encode_names(self, batch: pa.Table) -> CodedCells:
        coded = text.mask_missing(text.get_text(get_cells(batch, self.index))).dictionary_encode()
        cells = CodedCells(coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
        missing = set(map(text.normalise_cell, self.reading.missing or ()))
        return cells.map_names(text.normalise_cell).mask_names(missing)

    def _find_literal_markers(self, cells: CodedCells, markers: set[str]) -> set[str]:
        """A stored run's categories decide, so that no row to predict affects another."""
        if not markers or (known := self._trained.categories) is None:
            return set()
        if known:
            values = [name for name in known if name.lower() not in _MISSING_WORDS]
            return markers & set(known) | find_literal_markers(markers, values, False)
        if self.index in self.source.categorical:
            return markers  # the user has declared them as categories
        values = [name for name in cells.names if name not in markers]
        self._literal_markers |= find_literal_markers(markers, values, cells.codes.min() < 0)
        return self._literal_markers

    def _warn_of_unknown_categories(self, cells: CodedCells) -> None:
        known, codes = self._trained.categories, cells.codes[cells.codes >= 0]
        if not known or len(known) >= DEDICATED_SLOTS or len(codes) < MIN_VALUE_COUNT:
            return
        variants = VariantIndex(known)
        is_unknown = np.array([variants.find_name(name) is None for name in cells.names])[codes]
        if is_unknown.mean() > 0.5:
            emit_warning(
                f"most cells of column {self.name!r} in {self.source.title} are new categories, "
                f"such as {cells.names[codes[is_unknown][0]]!r}; the run was trained on others, "
                f"such as {known[0]!r}",
                DataWarning,
            )

    def _parse_text(self, cells: pa.Array, batch: pa.Table) -> pa.Array:
        is_number, has_decimal_point = self.kind == "number", self._dialect.get("decimal") == "."
        if is_number and (has_decimal_point or b"." not in bytes(cells.buffers()[2] or b"")):
            with suppress(pa.ArrowInvalid):  # the fast path, for text that needs no cleaning
                return text.cast_text(cells, pa.float64())
        cells = text.mask_missing(cells, self.reading)
        if is_number:
            self._check_units(cells, batch)
        values = self._parse_as(self.index, cells, self._resolve_format(cells, batch))
        if is_number and values.null_count == len(values):
            values = text.parse_booleans(cells)  # true and false, where the run had 1 and 0
        if values.null_count > cells.null_count:
            row = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
            settings = f"dataset.{self._setting}=, " if self._setting else ""
            settings += "" if self._is_trained else "dataset.categories=, "
            raise InputError(
                f"{self.describe_cell(batch, row)} is not a {self.kind}. Correct the cell, or set "
                f"{settings}dataset.missing= or dataset.ignore="
            )
        return values.cast(pa.float64(), safe=False)

    def _check_units(self, cells: pa.Array, batch: pa.Table) -> None:
        """Every cell with a unit must have that of the stored run, or else that of the column."""
        trained_unit = self._trained.unit
        if self.index not in self.source.units and cells.null_count < len(cells):
            counts = units.count_units(sample := cells.drop_null()[: text.SAMPLE_SIZE])
            has_unit = counts and (trained_unit or 2 * counts.total() > len(sample))
            self.source.units[self.index] = counts.most_common(1)[0][0] if has_unit else ""
        if not self._get_unit():
            return
        expected_unit = trained_unit or self._get_unit()
        origin = "the run was trained on" if trained_unit else "the column's other cells have"
        cell_units = units.extract_units(cells)
        for unit in cell_units.unique().drop_null().to_pylist():
            if not units.is_same_unit(unit, expected_unit):
                raise InputError(
                    f"{self.describe_cell(batch, pc.index(cell_units, unit).as_py())} has the unit "
                    f"{unit!r}, but {origin} {expected_unit!r}. Convert the column to one unit; "
                    "or, if these are not amounts, train with it in dataset.categories="
                )

    def _check_magnitude(self, values: np.ndarray) -> None:
        """If only one of two files writes a unit, their values must have a similar magnitude."""
        if not len(magnitudes := np.abs(values[np.abs(values) > 0][: text.SAMPLE_SIZE])):
            return
        self._magnitude = float(np.median(magnitudes))
        trained, unit = self._trained, self._get_unit()
        if not trained.magnitude or bool(unit) == bool(trained.unit):
            return
        ratio, written_unit = self._magnitude / trained.magnitude, unit or trained.unit
        is_mismatch = max(ratio, 1 / ratio) > (20 if len(magnitudes) >= MIN_VALUE_COUNT else 300)
        if written_unit == "%":  # 45% is read as 0.45, and may have been written as 45
            is_mismatch = (1 / ratio if unit else ratio) > 10
        if is_mismatch:
            raise InputError(
                f"{self.source.title}: column {trained.name!r} has values near {self._magnitude:g},"
                f" but the run was trained on values near {trained.magnitude:g}, and only one of "
                f"the two has the unit {written_unit!r}. Write the column as in training"
            )

    def _parse_as(self, index: int, cells: pa.Array, form: str | None) -> pa.Array:
        """Parse the `cells` of any column of this kind."""
        if self.kind == "number":
            return text.parse_numbers(cells, form or ".", self.source.units.get(index, ""))
        if self.kind == "boolean":
            return text.parse_booleans(cells)
        return text.parse_timestamps(cells, form)

    def _resolve_format(self, cells: pa.Array, batch: pa.Table) -> str | None:
        """The first cells that depend on the format fix it for the whole file."""
        if not self._setting:
            return None
        form = self._dialect.get(self._setting) or getattr(self.reading, self._setting)
        trained_form = self._trained.spelling.get(self._setting)
        if not form and trained_form and trained_form not in self._formats:
            # A format such as %d%m%Y cannot be inferred, so the stored run's is tried first.
            null_count = self._parse_as(self.index, cells, trained_form).null_count
            form = trained_form if null_count == cells.null_count < len(cells) else None
        if not form:
            form, ambiguous_row = self._infer_format(self.index, cells)
            if not form and ambiguous_row < 0:
                return self._formats[0]
            form = form or self._resolve_ambiguity(cells, batch, ambiguous_row)
        self._dialect[self._setting] = form
        return form

    def _infer_format(self, index: int, cells: pa.Array) -> tuple[str | None, int]:
        """Return the format that parses more cells, or else the first row where the two differ."""
        for part in (cells[: text.SAMPLE_SIZE], cells):
            one, other = (self._parse_as(index, part, form) for form in self._formats)
            if one.null_count != other.null_count:
                return self._formats[one.null_count > other.null_count], -1
        return None, pc.index(pc.and_(pc.not_equal(one, other), pc.is_finite(one)), True).as_py()

    def _resolve_ambiguity(self, cells: pa.Array, batch: pa.Table, row: int) -> str:
        """Decide by the rest of the file, then by the stored run's file, then by convention."""
        cell, setting, trained = cells[row].as_py(), self._setting, self._trained.spelling
        if self.kind == "date":
            is_conventional = bool(re.match(r"\d\d?\.", cell))
            problem, options = "its day or its month first", self._formats
        else:  # 1.234 may be a thousand only where decimal commas are usual, or beside 987
            delimiter = self.source.dialect.get("delimiter")
            has_points = pc.all(pc.match_substring(cells, ".")).as_py() and delimiter != ";"
            is_conventional = "." in cell and (delimiter in (",", None) or has_points)
            trained = trained if trained.get("delimiter") == delimiter else {}
            problem, options = "a decimal mark or a thousands separator", ("point", "comma")
        peers = [index for index, kind in self.source.kinds.items() if kind == self.kind]
        for other_batch in islice(self.source.read_batches(), 1 if is_conventional else None):
            for index in dict.fromkeys([self.index, *peers]):
                if (others := get_cells(other_batch, index)).type != pa.string():
                    continue
                if form := self._infer_format(index, text.mask_missing(others, self.reading))[0]:
                    return form
        if setting in trained or is_conventional:
            return trained.get(setting, self._formats[0])
        raise InputError(
            f"{self.describe_cell(batch, row)} may have {problem}, and nothing in the table says "
            f"which. Set dataset.{setting}={options[0]} or dataset.{setting}={options[1]}"
        )


@lru_cache(8)
def parse_missing_numbers(reading: ReadOptions) -> np.ndarray:
    """Return the numbers among `dataset.missing`, each also rounded to float32."""
    markers = pa.array(reading.missing or (), pa.string())
    parsed = pc.coalesce(text.parse_numbers(markers, "."), text.parse_numbers(markers, ","))
    numbers = parsed.drop_null().to_numpy()
    with np.errstate(over="ignore"):
        return np.union1d(numbers, numbers.astype(np.float32))


@lru_cache(8)
def _parse_missing_dates(reading: ReadOptions) -> np.ndarray:
    markers = pa.array(reading.missing or (), pa.string())
    return text.parse_timestamps(markers, "%Y-%m-%d").drop_null().to_numpy()
