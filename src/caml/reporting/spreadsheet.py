"""Writing CSV files whose text a spreadsheet cannot run as a formula."""

import codecs
import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from caml.files import write_atomically

# How a formula can start. A plain negative number is not one.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
    """Write the `rows` one at a time, and return their number."""
    row_count = 0
    with write_atomically(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(map(_format_cell, header))
        for row in rows:
            writer.writerow(map(_format_cell, row))
            row_count += 1
    return row_count


def _format_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
