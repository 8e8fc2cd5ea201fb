"""Splitting lines of delimited text into records, in Python."""

import csv
import re
from collections.abc import Iterable, Iterator

Record = tuple[int, int, list[str], bool]  # first line, last line, cells, whether quotes are closed


def read_records(lines: Iterable[str], delimiter: str, multiline: bool | None) -> Iterator[Record]:
    """With `multiline=False`, a quote that does not enclose a whole cell is a literal character."""
    if multiline is False:
        mark = re.escape(delimiter)
        cell = re.compile(rf'(?: *"((?:[^"]|"")*)"|([^{mark}]*)){mark}')
        for number, line in enumerate(lines, 1):
            matches = cell.findall(line.rstrip("\n") + delimiter)
            cells = [quoted.replace('""', '"') or plain for quoted, plain in matches]
            yield number, number, cells, True
        return
    first, quote_count = 1, 0

    def count_quotes(line: str) -> str:
        nonlocal quote_count
        quote_count += line.count('"')
        return line

    reader = csv.reader(map(count_quotes, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield first, reader.line_num, cells, reader.line_num == first or quote_count % 2 == 0
            first, quote_count = reader.line_num + 1, 0
    except csv.Error:
        yield first, reader.line_num, [], False


def count_filled_cells(cells: list[str]) -> int:
    """Count the cells without the empty ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count
