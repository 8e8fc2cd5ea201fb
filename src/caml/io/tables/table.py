"""A file or a frame as a stream of parsed chunks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from caml.errors import DataWarning, InputError, emit_warning
from caml.io.tables.cells import get_text
from caml.io.tables.delimited import DelimitedFile
from caml.io.tables.formats import open_source
from caml.io.tables.parsing import ColumnParser
from caml.io.tables.profiling import (
    MAX_CLASSES,
    TableProfile,
    check_classes,
    check_not_quantity,
    profile_table,
)
from caml.io.tables.reading import ReadOptions, to_strings
from caml.io.tables.rows import Chunk, CodedCells, Column, compute_width
from caml.io.tables.schema import infer_inputs, match_inputs
from caml.io.tables.source import POSITION, TableRequest, get_cells
from caml.io.tables.spelling import VariantIndex

MAX_SORTED_BYTES = 3 << 30  # sorting holds the cells twice
MAX_CHUNK_INPUTS = 1 << 22  # bounds a chunk once it is encoded


class _OutOfOrderError(Exception):
    """The rows are not sorted by the time column."""


class Table:
    """Reads a table in chunks, with its columns found by name.

    Parameters
    ----------
    source : path or frame
        A file that `open_source` reads, or a pandas, Polars or Arrow frame.
    reading : Reading, default=Reading()
        Settings that resolve what the source leaves ambiguous.
    columns : sequence of Column, default=None
        The inputs of an earlier table. None infers them from this one.
    label, time, task, label_time, weight : str, default=None
        The columns with these roles. Rows are sorted by `time`.
    ignore : sequence of str, default=()
        Columns that are not inputs.
    keep : sequence of str, default=()
        Columns whose text is copied into `Chunk.kept`.
    is_query : bool, default=False
        Whether the rows are predicted and not learned. A query keeps its order and its empty
        rows, may have no rows or no time column, and never extends the `columns`.
    has_classes : bool, default=True
        False reads the label as a quantity, whose names are its distinct values.
    """

    def __init__(
        self,
        source: Path | Any,
        reading: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
        columns: Sequence[Column] | None = None,
        label: str | None = None,
        time: str | None = None,
        task: str | None = None,
        ignore: Sequence[str] = (),
        keep: Sequence[str] = (),
        is_query: bool = False,
        has_classes: bool = True,
        label_time: str | None = None,
        weight: str | None = None,
    ):
        self._has_classes = has_classes
        names = {
            "label": label,
            "time": time,
            "task": task,
            "label_time": label_time,
            "weight": weight,
        }
        roles = {role: str(name) for role, name in names.items() if name is not None}
        ignore, keep = to_strings(ignore), to_strings(keep)
        self._request = TableRequest(reading, columns or (), roles, ignore, keep, is_query)
        self._source = source = open_source(source, self._request)
        self.title, self.names = source.title, source.list_named_columns()
        role_indices = source.roles  # first, because a missing label is the likeliest error
        self._kept = dict(zip(keep, source.find_columns(keep, "keep"), strict=True))
        inputs, trained = (infer_inputs(source), {}) if columns is None else match_inputs(source)
        parsers = {index: ColumnParser(source, index, trained.get(index)) for index in source.kinds}
        self._inputs = [(None if i is None else parsers[i], column) for i, column in inputs]
        role_parsers = {role: parsers[index] for role, index in role_indices.items()}
        self._label, self._time, self._task, self._label_time, self._weight = map(
            role_parsers.get, names
        )
        self._sorted: pa.Table | None = None
        self._profile: TableProfile | None = None

    @property
    def columns(self) -> list[Column]:
        """The inputs. Their dialects and units are complete once the rows have been read."""
        return [parser.update_column(c) if parser else c for parser, c in self._inputs]

    def read_chunks(self) -> Iterator[Chunk]:
        """Yield rows in time order. Labels and tasks are coded in order of first appearance."""
        if self._time:
            self.get_profile()  # sorts the rows if necessary
        step = max(1, MAX_CHUNK_INPUTS // compute_width(self.columns))
        for chunk in self._parse_chunks():
            yield from (chunk[start : start + step] for start in range(0, len(chunk), step))

    def get_profile(self) -> TableProfile:
        """Validate every row, in one pass whose result is cached."""
        if self._profile is None:
            try:
                self._profile = profile_table(self._parse_chunks(), self.columns, self.title)
            except _OutOfOrderError:
                self._sort_by_time()
                self._profile = profile_table(self._parse_chunks(), self.columns, self.title)
        if self._label and self._profile.rows and self._has_classes:
            labels = self._profile.labels
            self._check_classes(self._label, list(labels), labels)
        return self._profile

    def describe_columns(self) -> list[str]:
        """Describe how the table and each column were read. The lines hold unescaped user text."""
        profile = self.get_profile()
        details: list[list[str]] = [[] for _ in self._source.names]
        for parser, column in self._inputs:
            if parser:
                details[parser.index] = parser.list_details(column, profile)
        if self._time:
            order = "in its order" if self._sorted is None else "sorted by it"
            details[self._time.index].append(f"the rows are {order}")
        if self._label:
            role = (
                f"the label, {len(profile.labels):,} classes" if self._has_classes else "the target"
            )
            details[self._label.index] = [role]
        roles = (
            (self._task, "the task"),
            (self._label_time, "the label's time"),
            (self._weight, "the weight"),
        )
        for parser, role in roles:
            if parser:
                details[parser.index].append(role)
        lines = [f"{self.title}: {profile.rows:,} rows{self._source.format_description}"]
        for name, phrases in zip(self._source.names, details, strict=True):
            lines.append(f"{name!r}: {', '.join(phrases) or 'not used'}")
        return lines

    def get_label_type(self) -> type | None:
        """Return `str` or `float` if a typed source stores its labels so."""
        if not self._label or isinstance(self._source, DelimitedFile):
            return None
        data_type = get_cells(next(self._source.read_batches()), self._label.index).type
        if pa.types.is_floating(data_type):
            return float
        return str if data_type == pa.string() else None

    def emit_warnings(self) -> None:
        """Warn of rows without a label, and of columns that should not be inputs."""
        profile = self.get_profile()
        if profile.unlabelled:
            emit_warning(
                f"{profile.unlabelled:,} of the rows have no label; the first is "
                f"{self._source.position_name} {profile.first_unlabelled}. If a word such as NA "
                "is a class, set dataset.missing=[]",
                DataWarning,
            )
        for message, category in profile.warnings:
            emit_warning(message, category)

    def _sort_by_time(self) -> None:
        assert self._time
        used = [*map(str, {*self._source.kinds, *self._kept.values()}), POSITION]
        batches, byte_count = [], 0
        for batch in self._source.read_batches():
            times = self._time.parse_values(batch, is_required=True)
            batches.append(batch.select(used).append_column("time", [times]))
            if (byte_count := byte_count + batches[-1].nbytes + 8 * len(batch)) > MAX_SORTED_BYTES:
                raise InputError(
                    f"{self.title} is not in order of time, and at over {MAX_SORTED_BYTES >> 30} "
                    "GiB it is too large to sort in memory. Sort the file first"
                )
        self._sorted = pa.concat_tables(batches).sort_by("time")  # a stable sort

    def _parse_chunks(self) -> Iterator[Chunk]:
        batches, last_time = self._source.read_batches(), -np.inf
        if (rows := self._sorted) is not None:
            step = 1 + MAX_CHUNK_INPUTS // 8 // len(self._source.kinds)
            batches = (rows[start : start + step] for start in range(0, len(rows), step))
        labels: dict[str, int] = {}
        tasks: dict[str, int] = {}
        is_sorted = not self._request.is_query
        for batch in batches:
            times = self._time.parse_values(batch, is_required=is_sorted) if self._time else None
            if times is not None and is_sorted:
                if (np.diff(times, prepend=last_time) < 0).any():
                    raise _OutOfOrderError
                last_time = times[-1]
            numbers: list[Any] = []
            categories = []
            for parser, column in self._inputs:
                if column.kind == "category":
                    missing = CodedCells(np.full(len(batch), -1), ())
                    categories.append(parser.parse_categories(batch) if parser else missing)
                elif parser is None:
                    numbers.append(np.full(len(batch), np.nan))
                else:
                    numbers.append(times if parser is self._time else parser.parse_values(batch))
            targets = self._encode_targets(self._label, batch, labels) if self._label else None
            is_labelled = targets.codes >= 0 if targets else np.ones(len(batch), bool)
            yield Chunk(
                np.stack(numbers, axis=1) if numbers else np.empty((len(batch), 0)),
                categories,
                batch[POSITION].to_numpy(),
                targets,
                self._encode_targets(self._task, batch, tasks) if self._task else None,
                {name: _copy_text(batch, index) for name, index in self._kept.items()},
                times,
                _parse_bounded(self._label_time, batch, times, is_labelled, "the row's own time"),
                _parse_bounded(self._weight, batch, 0, is_labelled, "0"),
            )

    def _encode_targets(
        self, parser: ColumnParser, batch: pa.Table, known: dict[str, int]
    ) -> CodedCells:
        """Parse labels or tasks, and add new ones to `known`, which maps names to codes."""
        if parser is self._label and not self._has_classes:
            return parser.parse_quantities(batch).map_names(str, known)
        cells = parser.parse_targets(batch)
        if parser is self._label:  # first, because many distinct labels are slow to match
            self._check_classes(parser, cells.names)
        variants, context = VariantIndex(known), set(cells.names)
        cells = cells.map_names(lambda name: variants.resolve_name(name, context), known)
        if parser is self._label:
            self._check_classes(parser, cells.names)
        elif len(known) > MAX_CLASSES:
            problem = f"{self.title} has {len(known):,} tasks, and the limit is {MAX_CLASSES:,}"
            raise InputError(f"{problem}. Name another dataset.task")
        elif cells.codes.min() < 0:
            raise InputError(f"{parser.describe_cell(batch, cells.codes.argmin())} names no task")
        return cells

    def _check_classes(
        self, label: ColumnParser, classes: Sequence[str], counts: dict[str, int] | None = None
    ) -> None:
        is_declared = label.index in self._source.match_names(self._request.reading.categories)
        # A later file may well be a few rows with a class each.
        counts = None if self._request.trained_columns else counts
        subject = f"{self.title}: the label {label.name!r}"
        check_classes(
            subject, classes, None if counts is None else sum(counts.values()), is_declared
        )
        if counts and not is_declared and label.index not in self._source.categorical:
            check_not_quantity(subject, counts)


def _parse_bounded(
    parser: ColumnParser | None, batch: pa.Table, minimum: Any, is_required: np.ndarray, title: str
) -> np.ndarray | None:
    """A row that `is_required` must have at least the `minimum`, which has that `title`."""
    if parser is None:
        return None
    values = parser.parse_values(batch)
    for row in np.flatnonzero(is_required & ~(values >= minimum)):
        raise InputError(
            f"{parser.describe_cell(batch, row)} is missing, or is less than {title}, in a row "
            "that has a label"
        )
    return values


def _copy_text(batch: pa.Table, index: int) -> np.ndarray:
    return get_text(get_cells(batch, index)).fill_null("").to_numpy(zero_copy_only=False)
