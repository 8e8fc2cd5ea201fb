"""Arrow data sets, and pandas, Polars and Arrow frames, as batches of typed cells."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import Dataset

from caml.errors import InputError
from caml.io.tables.cells import MIXED, convert_to_floats, get_typed_kind
from caml.io.tables.source import TableRequest, TableSource, build_batch, drop_rows
from caml.io.tables.spelling import compute_name_key

BATCH_CELL_COUNT = 1 << 18
_READ_AHEAD = {"batch_readahead": 0, "fragment_readahead": 0}  # memory stays flat
_DATE_DTYPES = ("datetime", "period")


def is_frame(value: object) -> bool:
    """Whether `value` is a table in memory with named columns."""
    return isinstance(value, pd.DataFrame) or hasattr(type(value), "columns")


def list_column_names(frame: Any) -> list[str]:
    """Return the names of the columns, and of a pandas index."""
    if isinstance(frame, pd.DataFrame):
        return [str(name) for name in (*frame.columns, *frame.index.names) if name is not None]
    return list(getattr(frame, "column_names", None) or frame.columns)


class TypedTable(TableSource):
    """A list column of numbers becomes the columns `name[0]`, `name[1]` and so on.

    One that has a role, or that a run was trained on as a whole, becomes text. A pandas index is a
    column only if the `request` names it, or if it holds dates.
    """

    def __init__(self, data: Any, request: TableRequest, title: str = "the DataFrame"):
        super().__init__(title, request)
        trained = [c.name for c in request.trained_columns if c.has_values or c.name.endswith("]")]
        requested = [*request.expected_names, *request.ignore, *request.keep]
        self._trained_keys = set(map(compute_name_key, [*request.roles.values(), *trained]))
        self._requested_keys = set(map(compute_name_key, requested))
        # These two are by the index of a field in `data`.
        self._pandas_dtypes: dict[int, str] = {}  # of periods and intervals, which Arrow lacks
        self._list_lengths: dict[int, int] = {}  # 0 for a field that is one column
        self._data = data
        if isinstance(data, pd.DataFrame):
            self._add_frame(data)
        elif isinstance(data, Dataset):
            self._add_schema(data.schema)
        elif hasattr(data, "__arrow_c_stream__"):
            self._data = pa.table(data).combine_chunks()
            self._add_schema(self._data.schema)
        else:
            raise InputError(f"a {type(data).__name__} is not a table in memory; collect it first")

    def _read_batches(self) -> Iterator[pa.Table]:
        """Empty rows are kept unless the table has labels to learn."""
        keeps_rows, start = self.request.is_query or "label" not in self.request.roles, 1
        for fields in self._read_fields(max(1024, BATCH_CELL_COUNT // max(1, len(self.names)))):
            columns = []
            for index, length in self._list_lengths.items():
                cells = fields.column(index)
                if index in self._pandas_dtypes:
                    dtype = pd.api.types.pandas_dtype(self._pandas_dtypes[index])
                    cells = _convert_series(pd.Series(dtype.__from_arrow__(cells)))
                columns += _split_lists(cells, length) if length else [_normalise_type(cells)]
            batch = build_batch(columns, start + np.arange(len(fields)))
            yield batch if keeps_rows else drop_rows(batch)
            start += len(fields)

    def _read_fields(self, row_count: int, name: str | None = None) -> Iterator[pa.RecordBatch]:
        """Of a file, `name` selects one field to read."""
        if isinstance(self._data, Dataset):
            yield from self._data.to_batches(
                columns=name and [name], batch_size=row_count, use_threads=False, **_READ_AHEAD
            )
        else:
            yield from self._data.to_batches(row_count)

    def _is_index_used(self, name: object, dtype: str) -> bool:
        is_requested = compute_name_key(str(name)) in self._requested_keys
        return name is not None and (is_requested or dtype.startswith(_DATE_DTYPES))

    def _add_frame(self, frame: pd.DataFrame) -> None:
        names = enumerate(frame.index.names)
        candidates = [i for i, name in names if name is not None and name not in frame.columns]
        levels = [pd.Series(frame.index.get_level_values(level)) for level in candidates]
        series = [level for level in levels if self._is_index_used(level.name, level.dtype.name)]
        series += [column for _, column in frame.items()]
        self._data = pa.table({str(i): _convert_series(column) for i, column in enumerate(series)})
        for index, column in enumerate(series):
            data_type = self._data.field(index).type
            self._add_field(index, str(column.name), data_type, column.dtype == "category")

    def _add_schema(self, schema: pa.Schema) -> None:
        """Restore the types and the index that pandas recorded in the metadata."""
        metadata = schema.pandas_metadata or {}
        descriptions = {column["field_name"]: column for column in metadata.get("columns", ())}
        for index, field in enumerate(schema):
            description = descriptions.get(field.name, {})
            dtype, data_type = description.get("numpy_type") or "", field.type
            if dtype.startswith(("period", "interval")):
                self._pandas_dtypes[index], data_type = dtype, MIXED
            is_categorical = description.get("pandas_type") == "categorical"
            is_index = field.name in metadata.get("index_columns", ())
            if not is_index or self._is_index_used(description.get("name"), dtype):
                is_categorical |= pa.types.is_dictionary(data_type)
                self._add_field(index, field.name, data_type, is_categorical)

    def _add_field(self, index: int, field_name: str, data_type: Any, is_categorical: bool) -> None:
        name, key, trained_length = field_name.strip(), compute_name_key(field_name), 0
        while f"{key}[{trained_length}]" in self._trained_keys:
            trained_length += 1
        length = trained_length if pa.types.is_null(data_type) else 0
        if pa.types.is_nested(data_type) and data_type != MIXED and key not in self._trained_keys:
            lengths = self._find_list_lengths(index, field_name, data_type)
            extremes = " and ".join(map(str, sorted({*lengths[:1], *lengths[-1:]})))
            content = f"lists of {extremes} numbers" if lengths else data_type
            if trained_length and set(lengths) - {trained_length}:
                raise InputError(
                    f"{self.title}: column {name!r} holds {content}, but the run was trained on "
                    f"lists of {trained_length}"
                )
            length = trained_length or (lengths[0] if len(lengths) == 1 else 0)
            if not length:
                problem = f"holds {content}, not lists of numbers of one length"
                self.unusable[len(self.names)] = problem
        if is_categorical:
            self.categorical.add(len(self.names))
        if length:
            self.list_elements[key] = [f"{name}[{element}]" for element in range(length)]
        self._list_lengths[index] = length
        self.names += self.list_elements[key] if length else [name]

    def _find_list_lengths(self, index: int, name: str, data_type: pa.DataType) -> list[int]:
        """Return the sorted distinct lengths, or none unless the elements are numbers."""
        lengths = set()
        if get_typed_kind(getattr(data_type, "value_type", pa.string())) in ("number", "boolean"):
            for fields in self._read_fields(1024, name):
                cells = fields.column(name if isinstance(self._data, Dataset) else index)
                lengths.update(pc.list_value_length(cells).drop_null().unique().to_pylist())
        return sorted(lengths)


def _convert_series(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = _convert_series(pd.Series(series.cat.categories))
        return categories.take(pa.array(series.cat.codes.to_numpy(), mask=series.isna().to_numpy()))
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if not isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            cells = pa.array(series, from_pandas=True)
            # Arrow would also take numbers among dates for dates, and dates with times for days.
            is_coerced = series.dtype == object and pa.types.is_temporal(cells.type)
            if not (is_coerced and series.dropna().map(type).nunique() > 1):
                return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return pa.array(map(_convert_mixed_cell, series), MIXED, size=len(series))


def _convert_mixed_cell(cell: object) -> tuple[str, float | None, float | None] | None:
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
        return str(cell), float(cell), None
    start = cell.start_time if isinstance(cell, pd.Period) else cell
    is_date = isinstance(start, date | np.datetime64)
    return str(cell), None, pd.Timestamp(start).timestamp() if is_date else None


def _split_lists(cells: pa.Array, length: int) -> list[pa.Array]:
    values = np.full((length, len(cells)), np.nan)
    if cells.null_count < len(cells):
        elements = convert_to_floats(pc.list_flatten(cells)).to_numpy(zero_copy_only=False)
        values[:, np.asarray(cells.is_valid())] = elements.reshape(-1, length).T
    return [pa.array(row, from_pandas=True) for row in values]


def _normalise_type(cells: pa.Array) -> pa.Array:
    """Numbers, booleans, dates and times keep their types. Other cells become strings."""
    if pa.types.is_dictionary(cells.type):
        cells = _normalise_type(cells.dictionary).take(cells.indices)
    if pa.types.is_duration(cells.type):
        seconds = cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return pa.array(seconds, from_pandas=True)
    if pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("us"), safe=False)
    if get_typed_kind(cells.type) or cells.type == MIXED:
        return cells
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):  # for lists, bytes and the like
        return cells.cast(pa.string())
    return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], "utf8")
