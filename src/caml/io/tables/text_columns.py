"""Reading the free text of a table, with its labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caml.errors import InputError
from caml.io.tables.cells import SAMPLE_SIZE, get_text
from caml.io.tables.formats import open_source
from caml.io.tables.parsing import ColumnParser
from caml.io.tables.profiling import is_free_text
from caml.io.tables.reading import ReadOptions
from caml.io.tables.source import TableRequest, TableSource, get_cells
from caml.io.tables.spelling import VariantIndex


class TextRows(NamedTuple):
    texts: list[str]  # a row's cells of text, a line each
    labels: list[str | None]  # None where a label is missing, or was not requested
    kept: list[list[str]]  # for each of the `keep` columns
    columns: list[str]  # those of the text
    unused_columns: list[str]


def read_text_rows(
    table: Any,
    reading: ReadOptions,
    columns: Sequence[str],
    label: str | None = None,
    keep: Sequence[str] = (),
    is_query: bool = False,
) -> TextRows:
    """From a file or a frame. Without `columns`, those that hold free text are taken."""
    roles = {} if label is None else {"label": label}
    source = open_source(table, TableRequest(reading, (), roles, (), (*columns, *keep), is_query))
    label_index = source.roles.get("label")
    indices = source.find_columns(columns, "dataset.text") or _find_text(source, label_index)
    kept_indices, rows = source.find_columns(keep, "keep"), TextRows([], [], [], [], [])
    rows.kept.extend([] for _ in keep)
    if label_index is not None:
        source.kinds[label_index] = "category"
        parser, variants = ColumnParser(source, label_index, None), VariantIndex()
    for batch in source.read_batches():
        cells = zip(*(_list_cells(batch, index) for index in indices), strict=True)
        rows.texts.extend("\n".join(filter(None, map(str.strip, row))) for row in cells)
        for values, index in zip(rows.kept, kept_indices, strict=True):
            values.extend(_list_cells(batch, index))
        if label_index is None:
            rows.labels.extend([None] * len(batch))
        else:
            coded = parser.parse_targets(batch)
            context = set(coded.names)
            names = [*(variants.resolve_name(name, context) for name in coded.names), None]
            rows.labels.extend(np.array(names, object)[coded.codes])
    rows.columns.extend(source.names[index] for index in indices)
    used = {*rows.columns, *([] if label_index is None else [source.names[label_index]])}
    rows.unused_columns.extend(name for name in source.list_named_columns() if name not in used)
    return rows


def _find_text(source: TableSource, label_index: int | None) -> list[int]:
    """The only other column, or else those whose first cells are free text."""
    names = source.list_named_columns()
    indices = [index for index in source.find_columns(names) if index != label_index]
    if len(indices) > 1:
        batch = next(source.read_batches())[:SAMPLE_SIZE]
        indices = [
            i for i in indices if is_free_text(set(_list_cells(batch, i)) - {""}, len(batch))
        ]
    if not indices:
        raise InputError(
            f"{source.title} has no column of free text. Set dataset.text= to one or more of "
            f"{', '.join(map(repr, names[:50]))}"
        )
    return indices


def _list_cells(batch: pa.Table, index: int) -> list[str]:
    return pc.fill_null(get_text(get_cells(batch, index)), "").to_pylist()
