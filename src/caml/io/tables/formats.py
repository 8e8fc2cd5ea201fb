"""Choosing the reader for a table. Each format is read by a library."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from natsort import natsorted
from pyarrow import dataset, json
from python_calamine import CalamineError, CalamineWorkbook
from scipy.io import arff

from caml.errors import InputError
from caml.io.tables.delimited import DelimitedFile
from caml.io.tables.headers import find_headers
from caml.io.tables.source import TableRequest, convert_read_errors
from caml.io.tables.spelling import compute_name_key
from caml.io.tables.typed import TypedTable

HEAD_ROW_COUNT = 100  # of a sheet, among which its header lies
_WORKBOOK_SIGNATURES = b"PK\3\4", b"\xd0\xcf\x11\xe0"


def open_source(source: Path | Any, request: TableRequest) -> DelimitedFile | TypedTable:
    """A binary file is known by its first bytes, and a text file by its suffix."""
    if not isinstance(source, str | Path):
        with convert_read_errors("the DataFrame", request.reading):
            return TypedTable(source, request)
    with convert_read_errors(str(source), request.reading):
        if not (path := Path(source).expanduser()).exists():
            raise InputError(f"{path} does not exist")
        data = _open_parquet_directory(path) if path.is_dir() else _read_file(path, request)
        return (
            DelimitedFile(path, request) if data is None else TypedTable(data, request, str(path))
        )


def _read_file(path: Path, request: TableRequest) -> Any:
    """Returns None for delimited text."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file:
        signature = file.read(4)
    if signature in (b"PAR1", b"ARRO"):
        return dataset.dataset(path, format="parquet" if signature == b"PAR1" else "feather")
    if signature in _WORKBOOK_SIGNATURES:
        return _read_workbook(path, request)
    if {".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        return json.read_json(path)
    return _read_arff(path) if path.suffix.lower() == ".arff" else None


def _open_parquet_directory(path: Path) -> dataset.Dataset:
    """Directories such as `month=2` become columns. Files are in natural order: 2 before 10."""
    if not (files := natsorted(dataset.dataset(path, schema=pa.schema([])).files)):
        raise InputError(f"{path} is a directory without Parquet files")
    return dataset.dataset(files, partitioning="hive", partition_base_dir=str(path))


def _read_arff(path: Path) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig") as file:
            records, metadata = arff.loadarff(file)
    except (arff.ArffError, NotImplementedError, StopIteration, ValueError, IndexError) as error:
        raise InputError(f"cannot read {path} as a dense ARFF file: {error}") from error
    frame = pd.DataFrame(records)
    for name in frame:
        if metadata[name][0] == "nominal":
            values = frame[name].str.decode("utf-8")
            frame[name] = values.mask(values == "?").astype("category")
    return frame


def _read_workbook(path: Path, request: TableRequest) -> pd.DataFrame:
    """The one sheet whose header has the most of the expected columns."""
    keys, line = set(map(compute_name_key, request.expected_names)), request.reading.header_line
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{path} is damaged, or is an archive and no workbook: {error}") from error
    headers = {}
    for name, rows in sheets.items():
        head = enumerate(rows[: HEAD_ROW_COUNT + (line or 0)], 1)
        records = [(number, number, list(map(_format_name, row)), True) for number, row in head]
        if candidates := list(find_headers(records, keys, line)):
            headers[name] = max(candidates)
    if not headers:
        raise InputError(f"{path} is empty: it has no header")
    match_count = max(header.score[0] for header in headers.values())
    name, *others = (name for name, header in headers.items() if header.score[0] == match_count)
    if others:
        raise InputError(
            f"{path} has several sheets that may hold the table: "
            f"{', '.join(map(repr, [name, *others]))}. Save one of them as a file of its own"
        )
    _, start, names, _ = headers[name]
    start, names = (0, list(map(str, range(len(names))))) if line == 0 else (start, names)
    cells = [
        [None if cell == "" else cell for cell in row[: len(names)]] for row in sheets[name][start:]
    ]
    return pd.DataFrame(cells, columns=names, dtype=object).infer_objects()


def _format_name(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
