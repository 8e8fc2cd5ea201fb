"""CSV and TSV files as batches of text cells."""

import codecs
import io
import lzma
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from caml.errors import InputError
from caml.io.tables.headers import find_headers, has_index_header, is_data_row
from caml.io.tables.records import count_filled_cells, read_records
from caml.io.tables.source import TableRequest, TableSource, build_batch, drop_rows, find_other_rows
from caml.io.tables.spelling import compute_name_key

BLOCK_SIZE = 1 << 20  # characters read at a time
HEAD_LINE_COUNT = 100
MAX_PROSE_LINES = 9  # in one cell of a narrow table
# Bytes that are unlikely in Western European text: runs of accents, gaps in cp1252, and UTF-8.
_NOT_WESTERN = re.compile(rb"[\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|\xc3[\xa0-\xbf]")


class DelimitedFile(TableSource):
    """Detects the encoding, the delimiter and the header, unless `request.reading` gives them."""

    position_name = "line"
    missing_column_advice = (
        ". If that is not its header, set dataset.delimiter= or dataset.header_line=, which is "
        "dataset.header_line=0 for a file without one"
    )

    def __init__(self, path: Path, request: TableRequest):
        super().__init__(str(path), request)
        trained = next((c.spelling for c in request.trained_columns if c.spelling), {})
        label, line = request.roles.get("label"), self.reading.header_line
        self._path = path
        self._encoding = self.reading.encoding or _detect_encoding(path, trained.get("encoding"))
        with self._open_text() as file:
            head = list(islice(file, HEAD_LINE_COUNT + (line or 0)))
        head[:1] = [first_line.lstrip("\ufeff") for first_line in head[:1]]
        declared = re.fullmatch(r'"?sep=(.)"?\W*', "".join(head[:1]), re.IGNORECASE)
        keys = set(map(compute_name_key, request.expected_names))
        if line is None and "column_count" in trained:
            line = None if has_index_header(self.title, head, keys) else 0
        split = partial(read_records, multiline=self.reading.multiline)
        candidates = [
            (header, delimiter)
            for delimiter in self.reading.delimiter or (declared[1] if declared else ",;\t|")
            for header in find_headers(split(head, delimiter), set() if line == 0 else keys, line)
        ]
        if not candidates:
            location = f"{path}, line {line}," if line else path
            raise InputError(f"{location} is empty: it has no header")
        header, self._delimiter = max(candidates, key=lambda candidate: candidate[0].score)
        _, end, self.names, self._width = header
        self._header_line = self._skipped_count = end
        self._is_spaced = f"{self._delimiter} " in head[end - 1]
        self.dialect = {"delimiter": self._delimiter, "encoding": self._encoding}
        layout = "no header" if line == 0 else f"header on line {end}"
        self.format_description = f", {self._encoding}, delimiter {self._delimiter!r}, {layout}"
        records = split(head[end:], self._delimiter)
        if line == 0:
            self._header_line, self._skipped_count = 0, int(bool(declared))
            self._assign_index_names(trained.get("label", label), trained.get("column_count"))
        elif line is None and label and not trained and is_data_row(self.names, records, label):
            raise InputError(
                f"{path}, line {end}: the header looks like a row of data. If the file has no "
                "header, set dataset.header_line=0, which names the columns 0, 1, 2 and so on; "
                f"otherwise set dataset.header_line={end}"
            )

    def _assign_index_names(self, label: str | None, trained_count: str | None) -> None:
        """Number the columns from 0. A later file may lack the label's column, and no other."""
        count = int(trained_count or self._width)
        self.names = list(map(str, range(count)))
        if self._width == count - 1 and label in self.names:
            self.names.remove(label)
        elif self._width != count:
            raise InputError(
                f"{self.title} has no header and {self._width} columns, but the run was trained on "
                f"{count}. If it has a header, set dataset.header_line="
            )
        self.dialect |= {"column_count": str(count), "label": str(label)}

    def _read_batches(self) -> Iterator[pa.Table]:
        """Drop empty rows, and the repeated headers of concatenated files.

        A query keeps its empty rows, so that rows keep their numbers, except at the end.
        """
        is_numeric = "".join(self.names).isdecimal()  # a row may equal a header of numbers
        has_header = self._header_line and len(self.names) > 1 and not is_numeric
        empty_tail: list[pa.Table] = []
        for batch in self._read_blocks():
            batch = drop_rows(batch, self.names) if has_header else batch
            if not self.request.is_query:
                yield drop_rows(batch)
            elif end := find_other_rows(batch).max(initial=-1) + 1:
                yield from (*empty_tail, batch[:end])
                empty_tail = [batch[end:]]
            else:
                empty_tail.append(batch)

    def _read_blocks(self) -> Iterator[pa.Table]:
        with self._open_text() as file:
            offset = len(list(islice(file, self._skipped_count)))
            while text := file.read(BLOCK_SIZE * (1 + self._width // 200)) + file.readline():
                text = text if offset else text.removeprefix("\ufeff")
                line_count = text.count("\n") + (not text.endswith("\n"))
                if columns := self._parse_with_arrow(text, line_count):
                    batch = build_batch(columns, offset + 1 + np.arange(line_count))
                else:
                    lines = chain(io.StringIO(text), file)
                    batch, line_count = self._parse_row_by_row(lines, offset, line_count)
                offset += line_count
                yield batch

    def _parse_with_arrow(self, text: str, line_count: int) -> list[pa.ChunkedArray] | None:
        """Return the columns if every line is one whole row."""
        if '"' in text and (f'{self._delimiter} "' in text or text.count('"') % 2):
            return None
        if len(self.names) > 1 and (text.startswith("\n") or "\n\n" in text):
            return None  # Arrow would take a blank line for a row of empty cells
        types, data = {str(index): pa.string() for index in range(self._width)}, text.encode()
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data)),
                csv.ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
            )
        except pa.ArrowInvalid:
            return None
        has_extra_cells = any(c.null_count < len(c) for c in table.columns[len(self.names) :])
        is_regular = len(table) == line_count and not has_extra_cells
        return table.columns[: len(self.names)] if is_regular else None

    def _parse_row_by_row(
        self, lines: Iterable[str], offset: int, min_line_count: int
    ) -> tuple[pa.Table, int]:
        """Return a batch and its line count, which is larger if a quoted cell crosses the end."""
        rows, positions, width, last = [], [], len(self.names), 0
        multiline = self.reading.multiline
        for first, last, cells, is_closed in read_records(lines, self._delimiter, multiline):
            location = f"{self.title}, line {offset + first}"
            if not is_closed:
                raise InputError(
                    f"{location}: a quote is never closed, or a cell is far too long. If every "
                    "line is one row, set dataset.multiline=false"
                )
            if last > first and multiline is None and self._contains_whole_rows(cells):
                raise InputError(
                    f"{location}: a quoted cell runs to line {offset + last}, over lines that look "
                    "like rows. Set dataset.multiline=false if the quotes are stray and every line "
                    "is one row, or dataset.multiline=true if it is one cell"
                )
            if not (filled_count := count_filled_cells(cells)) and (len(cells) > 1 or width == 1):
                cells = [""] * width  # an empty row, as opposed to a blank line
            if filled_count <= width <= len(cells):
                rows.append(cells)
                positions.append(offset + first)
            elif filled_count:
                raise InputError(
                    f"{location}: the header on line {self._header_line} has {width} cells, and "
                    f"this row has {len(cells)}. Correct the row; or, if the header was misread, "
                    "set dataset.delimiter= or dataset.header_line="
                )
            if last >= min_line_count:
                break
        columns = [pa.array([row[i] or None for row in rows], pa.string()) for i in range(width)]
        return build_batch(columns, positions), last

    def _contains_whole_rows(self, cells: list[str]) -> bool:
        """Whether most lines of a record have as many delimiters as a row of their own."""
        lines = [line for line in self._delimiter.join(cells).split("\n") if line.strip()]
        # In prose a space follows each comma, which makes up a whole row of a narrow table.
        is_narrow = len(self.names) <= 3 and len(lines) <= MAX_PROSE_LINES
        may_be_prose = is_narrow and self._delimiter in ",;" and not self._is_spaced
        pattern = re.escape(self._delimiter) + "(?! )" * may_be_prose
        row_count = sum(len(re.findall(pattern, line)) >= len(self.names) - 1 for line in lines)
        return len(self.names) > 1 and row_count >= max(2, 0.75 * len(lines))

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(_open_bytes(self._path), self._encoding)


def _open_bytes(path: Path) -> Any:
    """Arrow decompresses by the suffix, but lacks xz."""
    return lzma.open(path) if path.suffix.lower() == ".xz" else pa.input_stream(path)


def _detect_encoding(path: Path, trained_encoding: str | None) -> str:
    with _open_bytes(path) as file:
        block = file.read(BLOCK_SIZE)
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if 0 in block[:2]:
            return "utf-16-le" if block[0] else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while decoder.decode(block, final=not block) or block:
                block = file.read(BLOCK_SIZE)
            return "utf-8"
        except UnicodeDecodeError:
            if trained_encoding and not trained_encoding.startswith(("utf", "cp1252")):
                return trained_encoding
            if _NOT_WESTERN.search(block):
                raise
            return "cp1252"
