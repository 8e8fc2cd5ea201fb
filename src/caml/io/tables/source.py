"""The base class of text files and typed tables: column lookup, and batches of rows.

A batch is an Arrow table. Its columns are named by their index, and followed by `POSITION`.
"""

import lzma
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caml.errors import InputError
from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import Column, Kind
from caml.io.tables.spelling import compute_name_key

POSITION = "position"  # each row's line or row number, counted from 1
# What pandas and spreadsheets write as the name of an index.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class TableRequest:
    """The arguments of `Table`, normalised."""

    reading: ReadOptions
    trained_columns: Sequence[Column]
    roles: dict[str, str]  # column names by role, as in `Table`
    ignore: Sequence[str]
    keep: Sequence[str]
    is_query: bool

    @property
    def expected_names(self) -> list[str]:
        return [*self.roles.values(), *(column.name for column in self.trained_columns)]


class TableSource:
    """Subclasses fill `names` and implement `_read_batches`. Columns are identified by index."""

    position_name = "row"
    format_description = missing_column_advice = ""  # suffixes for a note and for an error

    def __init__(self, title: str, request: TableRequest) -> None:
        self.title, self.request, self.reading = title, request, request.reading
        self.names: list[str] = []
        self.dialect: dict[str, str] = {}
        self.categorical: set[int] = set()  # columns of a categorical type
        self.list_elements: dict[str, list[str]] = {}  # by a list column's name key
        self.unusable: dict[int, str] = {}  # why a column cannot be an input
        self.kinds: dict[int, Kind] = {}  # of the columns in use, once they are inferred
        self.units: dict[int, str] = {}  # of numbers in text, once they are parsed

    @cached_property
    def roles(self) -> dict[str, int]:
        """The indices of the columns that have a role. A query may lack the time column."""
        names = dict(self.request.roles)
        if self.request.is_query and not self.match_names([names.get("time", "")]):
            names.pop("time", None)
        return {role: self.find_columns([names[role]], f"dataset.{role}")[0] for role in names}

    def list_named_columns(self) -> list[str]:
        return [name for name in self.names if not _UNNAMED.fullmatch(name)]

    def match_names(self, names: Sequence[str]) -> list[int]:
        """Return all columns that have one of the `names`, ignoring letter case and spacing."""
        return [index for name in names for index in self._indices[compute_name_key(name)]]

    def find_columns(self, names: Sequence[str], setting: str = "") -> list[int]:
        """Return the one column of each name, or raise an error that names the `setting`."""
        if absent := [name for name in names if not self.match_names([name])]:
            raise InputError(
                f"{self.title} has no column {_format_names(absent)} ({setting}). Its columns are "
                f"{_format_names(self.list_named_columns())}{self.missing_column_advice}"
            )
        found = []
        for name in names:
            matches = self.match_names([name])
            indices = [index for index in matches if self.names[index] == name] or matches
            if len(indices) > 1:
                raise InputError(f"{self.title} has {len(indices)} columns {name!r}: rename them")
            found += indices
        return found

    def expand_lists(self, names: Sequence[str]) -> list[str]:
        """Replace the name of each list column by those of its elements."""
        return [n for name in names for n in self.list_elements.get(compute_name_key(name), [name])]

    def read_batches(self) -> Iterator[pa.Table]:
        """Yield non-empty batches. Only a query may have no rows at all."""
        has_rows = False
        with convert_read_errors(self.title, self.reading):
            for batch in filter(len, self._read_batches()):
                has_rows = True
                yield batch
        if not (has_rows or self.request.is_query):
            raise InputError(f"{self.title} has a header, but no rows")

    def _read_batches(self) -> Iterator[pa.Table]:
        raise NotImplementedError

    @cached_property
    def _indices(self) -> defaultdict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[compute_name_key(name)].append(index)
        return indices


@contextmanager
def convert_read_errors(title: str, reading: ReadOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{title} is not text in {reading.encoding or 'UTF-8 or Windows-1252'}. Name its "
            "encoding, as in dataset.encoding=cp1251, or save it as UTF-8"
        ) from error
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"cannot read {title}: {error}") from error


def build_batch(columns: Sequence[pa.Array], positions: Sequence[int] | np.ndarray) -> pa.Table:
    names = [*map(str, range(len(columns))), POSITION]
    return pa.table([*columns, np.asarray(positions, np.int64)], names)


def get_cells(batch: pa.Table, column: int | str) -> pa.Array:
    return batch[str(column)].combine_chunks()


def find_other_rows(batch: pa.Table, header: Sequence[str] | None = None) -> np.ndarray:
    """Return the rows that differ from `header`, or by default those that are not empty."""
    rows = np.arange(len(batch))
    for index, column in enumerate(batch.columns[:-1]):
        if not len(rows):
            break
        if column.type == pa.string():
            texts = pc.utf8_trim_whitespace(column.take(rows)).fill_null("")
            rows = rows[np.asarray(pc.equal(texts, header[index] if header else ""))]
        else:
            rows = rows[np.asarray(column.take(rows).is_null())]
    return np.delete(np.arange(len(batch)), rows)


def drop_rows(batch: pa.Table, header: Sequence[str] | None = None) -> pa.Table:
    """Drop the rows that equal `header`, or by default the empty rows."""
    rows = find_other_rows(batch, header)
    return batch if len(rows) == len(batch) else batch.take(rows)


def _format_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 50:,} more" if len(names) > 50 else ""
    return ", ".join(repr(name[:60]) for name in names[:50]) + more
