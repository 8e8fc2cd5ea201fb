"""Detecting the header and the delimiter from the first lines of a text file."""

import re
from collections.abc import Iterable, Iterator
from statistics import median_low, mode
from typing import NamedTuple

from caml.errors import InputError
from caml.io.tables.records import Record, count_filled_cells
from caml.io.tables.spelling import compute_name_key

_NUMERIC = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d.,:/ TeE+-]*[%)Z]?")


class Header(NamedTuple):
    score: tuple[int, ...]
    last_line: int
    names: list[str]
    width: int  # cells in a row, with trailing empty ones


def find_headers(
    records: Iterable[Record], expected_keys: set[str], line: int | None
) -> Iterator[Header]:
    """Yield the records that may be the header, or only the one that starts on `line`."""
    records = [record for record in records if count_filled_cells(record[2])]
    rows, is_past_data = [record[2] for record in records], False
    for index, (first, last, cells, _) in enumerate(records):
        if is_past_data and not line and any(re.match(r"\s*-?\d", cell) for cell in cells):
            continue
        names = [cell.strip() for cell in cells[: count_filled_cells(cells)]]
        below = rows[index + 1 :] or [cells]
        row_width, filled_width = mode(map(len, below)), median_low(map(count_filled_cells, below))
        is_full = len(names) >= filled_width and names.count("") <= len(names) / 2
        is_row, width = is_full and row_width >= len(names) > 1, max(len(names), row_width)
        if not line or line == first:
            match_count = len(expected_keys & set(map(compute_name_key, names)))
            yield Header((match_count, is_row, is_full, -first, width), last, names, width)
        is_past_data |= is_row


def has_index_header(title: str, lines: list[str], expected_keys: set[str]) -> bool:
    """Whether the first line is the header that pandas writes for columns without names."""
    first, *rows = (re.split(r"[,;\t|]", line.strip()) for line in lines or [""])
    cells = first[not first[0] :]
    is_sorted = all(map(str.isdecimal, cells)) and cells == sorted(set(cells), key=int)
    if not (is_sorted and len(cells) > 1 and expected_keys <= set(cells)):
        return False
    # It is not a row of data if some column has no other integer.
    if all(any(map(str.isdecimal, column)) for column in zip(*rows, strict=False)):
        advice = "Set dataset.header_line=1 or dataset.header_line=0"
        raise InputError(f"{title}, line 1 may be a header or a row. {advice}")
    return True


def is_data_row(names: list[str], records: Iterable[Record], label: str) -> bool:
    """Whether the header's cell for `label` recurs as a value, and no other cell is a name."""
    rows = [[cell.strip() for cell in record[2]] for record in records]
    rows = [row for row in rows if len(row) >= len(names) and row[: len(names)] != names]
    if not rows or (len(names) > 2 and names == list(map(str, range(len(names))))):
        return False
    # Numbers that name columns, such as years or wavelengths, ascend.
    is_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)
    is_data = is_numbers and names != sorted(set(names), key=float)
    for name, values in zip(names, zip(*rows, strict=True), strict=False):
        if name and not _NUMERIC.fullmatch(name) and all(map(_NUMERIC.fullmatch, values)):
            return False
        is_data |= compute_name_key(name) == compute_name_key(label) and name in values
    return is_data
