"""Format variants of a table parse to the same rows, or raise an error that names the cause."""

import csv
import gzip
import io
import unicodedata
from dataclasses import asdict
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from caml.errors import DataWarning, InputError
from caml.io.tables import delimited, profiling, table
from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import Column
from caml.io.tables.table import Table

HEADER = ["amount", "city", "member", "when", "label"]
ROWS = [
    (1234.5, "Zürich", True, datetime(2024, 1, 2, 8, 30), "café"),
    (-0.25, "Oslo", False, datetime(2024, 1, 31, 0, 5), "tea"),
    (None, None, None, None, "tea"),
    (1000000.0, "Zürich", True, datetime(2024, 9, 3, 12, 0), "café"),
]
SECONDS = [1704184200, 1706659500, np.nan, 1725364800]


def format_table(number=str, date=str, boolean=str, missing="", header=HEADER, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n", **dialect})
    writer.writerow(header)
    for row in ROWS:
        formatters = zip((number, str, boolean, date, str), row, strict=True)
        writer.writerow(
            missing if cell is None else format_cell(cell) for format_cell, cell in formatters
        )
    return out.getvalue()


def format_dated_table(form):
    return format_table(date=lambda timestamp: timestamp.strftime(form))


def format_german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def to_india_time(timestamp):
    return timestamp.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5.5)))


CLEAN = format_table()
LINES = CLEAN.splitlines()
VARIANTS = {
    "clean": CLEAN,
    "tabs": format_table(delimiter="\t"),
    "decimal commas": format_table(lambda value: str(value).replace(".", ","), delimiter=";"),
    "thousands points": format_table(format_german, delimiter=";"),
    "quoted decimal commas": format_table(format_german),
    "thousands commas": format_table("{:,}".format),
    "thousands spaces": format_table(
        lambda value: format_german(value).replace(".", "\xa0"), delimiter=";"
    ),
    "accounting": format_table(lambda value: f"${value:,}" if value > 0 else f"(${-value})"),
    "units": format_table("{} kg".format),
    "percentages": format_table(lambda value: f"{value * 100}%"),
    "exponents": format_table("{:E}".format),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": format_table(lineterminator="\r\n").encode("cp1252"),
    "utf-16": format_table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "old mac": format_table(lineterminator="\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales;;;;\nlabel;drink;;;\n;;;;\n" + format_table(delimiter=";"),
    "groups above the header": "order,,,time,\n" + CLEAN,
    "sep line": "sep=;\n" + format_table(delimiter=";"),
    "empty rows": "\n".join([*LINES[:2], "", "  ", ",,,,", *LINES[2:], ",,,,", ""]),
    "joined files": "\n".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "header spaces and case": format_table(header=[f" {name.upper()} " for name in HEADER]),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",",
    "index": "\n".join(f"{index or ''},{line}" for index, line in enumerate(LINES)),
    "all quoted": format_table(quoting=csv.QUOTE_ALL),
    "spaces before quotes": format_table(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "upper-case booleans": format_table(boolean=lambda boolean: str(boolean).upper()),
    "day first": format_dated_table("%d/%m/%Y %H:%M"),
    "month first": format_dated_table("%m/%d/%y %I:%M:%S %p"),
    "dots": format_dated_table("%d.%m.%Y %H:%M:%S"),
    "year first": format_dated_table("%Y/%m/%d %H:%M"),
    "month names": format_dated_table("%A, %B %d, %Y %H:%M"),
    "short month names": format_dated_table("%d-%b-%y %H:%M"),
    "zulu": format_dated_table("%Y-%m-%dT%H:%M:%S.000Z"),
    "offsets": format_table(date=to_india_time),
    "offsets, day first": format_table(
        date=lambda timestamp: f"{to_india_time(timestamp):%d/%m/%Y %H:%M %z}"
    ),
    **{
        word: format_table(missing=word) for word in ("NA", "n/a", "NULL", "None", "?", "-", "#N/A")
    },
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def decode_cells(cells):
    return [cells.names[code] if code >= 0 else None for code in cells.codes]


def read_numbers(reader):
    return np.concatenate([chunk.numbers for chunk in reader.read_chunks()])


def assert_equals_reference(source, write_file):
    reader = Table(source, label="label")
    (chunk,) = reader.read_chunks()
    assert [column.kind for column in reader.columns] == ["number", "category", "boolean", "date"]
    expected = [[1234.5, -0.25, np.nan, 1e6], [1, 0, np.nan, 1], SECONDS]
    np.testing.assert_array_equal(chunk.numbers.T, expected)
    assert decode_cells(chunk.categories[0]) == ["Zürich", "Oslo", None, "Zürich"]
    assert decode_cells(chunk.labels) == ["café", "tea", "tea", "café"]
    assert reader.get_profile().fingerprint == (
        Table(write_file(CLEAN, "clean.csv"), label="label").get_profile().fingerprint
    )


@pytest.mark.parametrize("form", VARIANTS)
def test_file_variant_parses_to_the_reference_rows(form, write_file):
    assert_equals_reference(write_file(VARIANTS[form]), write_file)


def test_compressed_and_typed_sources_parse_to_the_reference_rows(write_file, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=[7, 3, 9, 4])
    frame.to_parquet(tmp_path / "table.parquet")
    zoned = frame.assign(when=frame.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    for source in (
        write_file(gzip.compress(CLEAN.encode()), "table.csv.gz"),
        tmp_path / "table.parquet",
        frame,
        frame.convert_dtypes().astype({"city": "category"}),
        frame.astype(object),
        zoned.set_index("when"),
        pd.read_csv(write_file(VARIANTS["index"])),
    ):
        assert_equals_reference(source, write_file)


@pytest.mark.parametrize("block", [1, 9, 40, 1 << 20])
def test_block_size_does_not_change_cells_or_line_numbers(block, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block)
    path = write_file('id,x,y\n007,1,a\n" two\n\n""lines"", ",2,b\n\n5" disk,"3,5",a\n=1+1,4,b\n')
    reader = Table(path, label="y", ignore="ID", keep=["id"])
    kept = [cell for chunk in reader.read_chunks() for cell in chunk.kept["id"]]
    assert kept == ["007", ' two\n\n"lines", ', '5" disk', "=1+1"]
    assert [line for chunk in reader.read_chunks() for line in chunk.positions] == [2, 3, 7, 8]
    assert read_numbers(reader)[:, 0].tolist() == [1, 2, 3.5, 4]
    monkeypatch.undo()
    assert reader.get_profile() == Table(path, label="y", ignore="id").get_profile()


@pytest.mark.parametrize(
    ("content", "settings", "value"),
    [
        ("x,y\n01/02/2024,a\n", {"date_format": "%d/%m/%Y"}, 1706745600),
        ("x,y\n01/02/2024,a\n", {"date_format": "%m/%d/%Y"}, 1704153600),
        ('x,y\n"1,234",a\n', {"decimal": "point"}, 1234),
        ("x;y\n1,234;a\n", {"decimal": "comma"}, 1.234),
        ("x;y\n1.234;a\n", {"decimal": "comma"}, 1234),
        ("x,y\n5,кошка\n".encode("cp1251"), {"encoding": "cp1251"}, 5),
    ],
)
def test_ambiguity_error_names_the_setting_that_resolves_it(content, settings, value, write_file):
    with pytest.raises(InputError, match=f"dataset.{next(iter(settings))}="):
        Table(write_file(content), label="y").get_profile()
    first = Table(write_file(content), ReadOptions(**settings), label="y")
    assert read_numbers(first).tolist() == [[value]]
    stored = [Column(**asdict(column)) for column in first.columns]
    assert read_numbers(Table(write_file(content), columns=stored)).tolist() == [[value]]


def test_later_row_or_other_column_resolves_an_ambiguity(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 16)
    path = write_file("d;u;v;y\n" + "01/02/2024;1,234;5,678;a\n" * 9 + "01/13/2024;1,5;5,678;b\n")
    assert read_numbers(Table(path, label="y"))[0].tolist() == [1704153600, 1.234, 5.678]


def test_decoding_error_during_look_ahead_raises_input_error(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 16)
    path = write_file(("d,y\n" + "01/02/2024,tea\n" * 2000 + "01/02/2024,café\n").encode("cp1252"))
    with pytest.raises(InputError, match="is not text in utf-8"):
        Table(path, ReadOptions(encoding="utf-8"), label="y").get_profile()


def test_late_non_ascii_byte_determines_the_encoding(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 16)
    path = write_file(("x,y\n" + "1,tea\n" * 200 + "2,café").encode("cp1252"))
    assert Table(path, label="y").get_profile().labels == {"tea": 200, "café": 1}


def test_later_file_keeps_the_kinds_and_has_its_own_dialect(write_file):
    first = Table(write_file(VARIANTS["day first"]), label="label")
    first.get_profile()
    path = write_file("WHEN;extra; City ;member;amount\n1/31/2024 0:05;q;7;no;2,5\n", "today.csv")
    (chunk,) = Table(path, columns=first.columns).read_chunks()
    assert chunk.numbers.tolist() == [[2.5, 0, SECONDS[1]]]
    assert decode_cells(chunk.categories[0]) == ["7"]
    with pytest.raises(InputError, match="no column 'member', 'when'"):
        Table(write_file("amount,city\n1,a\n"), columns=first.columns)
    lacking = Table(
        write_file("amount,city\n1,a\n"), columns=first.columns, ignore=["member", "when"]
    )
    np.testing.assert_array_equal(read_numbers(lacking), [[1, np.nan, np.nan]])


LONG_TABLE = "x,y\n" + "".join(f"{row}.5,{'ab'[row % 2]}\n" for row in range(1500))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nu;v;w\n1,5;2,5;a\n3,5;4,5;b\n", "no column 'y'.*columns are 'u', 'v', 'w'"),
        (
            LONG_TABLE + "\n1,2,a\n",
            "line 1503: the header on line 1 has 2 cells, and this row has 3",
        ),
        (LONG_TABLE + "1\n", "line 1502: .* this row has 1"),
        ("x,y,\n1,a,\n1,5,b,\n2,a,\n", "line 3: .* this row has 4"),
        (LONG_TABLE + "oops,a\n", "line 1502: 'oops' in column 'x' is not a number"),
        ("x,y\n1,a\noops,b\n3,a\n", "line 3: 'oops' in column 'x' is not a number"),
        ("x,y\n2024-02-28,a\n2024-02-30,b\n2024-03-01,a\n", "line 3: '2024-02-30' .* not a date"),
        ('x,y\n1,a\n2,"b\n3,a\n', "line 3: a quote is never closed"),
        (LONG_TABLE.replace("x,y", "y,x"), "'y' holds continuous values"),
        ("x,y\n" + "".join(f"1,{row * 37}\n" for row in range(60)), "continuous values"),
        ("x,y\n" + "".join(f"1,c{row}\n" for row in range(1001)), "more than 1,000 classes"),
        ("y," + ",".join(f"c{i}" for i in range(2001)) + "\n1" + ",1" * 2001, "limit is 2,000"),
        ("y," + ",".join(f"c{i}" for i in range(201)) + "\n1" + ",a" * 201, "limit is 200"),
        ("x,x,y\n1,2,a\n", "2 columns 'x'"),
        ("x,y\n1,\n", "missing in every row"),
        ("y\na\n", "no input column"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        (b"PK\3\4...", "workbook"),
        (b"PAR1 cut short", "cannot read"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_invalid_file_raises_input_error(content, message, write_file):
    with pytest.raises(InputError, match=message):
        Table(write_file(content), label="y").get_profile()


def test_category_and_sort_limits_are_enforced(write_file, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_CATEGORIES", 1000)
    monkeypatch.setattr(table, "MAX_SORTED_BYTES", 100)
    with pytest.raises(InputError, match="'x' has more than 1,000 categories"):
        Table(write_file(LONG_TABLE), ReadOptions(categories="x"), label="y").get_profile()
    with pytest.raises(InputError, match="too large to sort"):
        Table(write_file("t,x,y\n" + "2,1,a\n1,1,b\n" * 9), label="y", time="t").get_profile()


def test_labels_are_normalised_and_missing_ones_are_masked(write_file):
    cells = ["1", "1.0", " 1", "1.0e+00", "TRUE", "True", "", "none", "NA", "-", "007", "e\u0301"]
    path = write_file("x,y\n" + "".join(f"0,{cell}\n" for cell in cells))
    reader = Table(path, label="y")
    assert reader.get_profile().labels == {"1": 4, "True": 2, "none": 1, "-": 1, "007": 1, "é": 1}
    assert next(reader.read_chunks()).labels.codes.tolist() == [
        0,
        0,
        0,
        0,
        1,
        1,
        -1,
        2,
        -1,
        3,
        4,
        5,
    ]
    with pytest.warns(DataWarning, match="2 of the rows have no label; the first is line 8"):
        reader.emit_warnings()
    assert "NA" in Table(path, ReadOptions(missing=[]), label="y").get_profile().labels
    frame = pd.DataFrame({"x": 0, "y": [1.0, None, 1e15]})
    assert list(Table(frame, label="y").get_profile().labels) == ["1", "1000000000000000"]


def test_column_kinds_are_inferred(write_file):
    path = write_file(
        "a,b,c,d,e,y\n"
        + "".join(f"{doors},8:30 PM,yes,-9999,1.2.3,a\n" for doors in ["2", "4", "5more"] * 9)
    )
    reader = Table(path, ReadOptions(missing=[-9999]), label="y")
    assert [c.kind for c in reader.columns] == [
        "category",
        "time",
        "category",
        "number",
        "category",
    ]
    np.testing.assert_array_equal(read_numbers(reader)[0], [20.5 * 3600, np.nan])


@pytest.mark.parametrize(
    "format_cell", [lambda day: f"{day}.1.2024", lambda day: 1704067200 + day, str]
)
def test_rows_are_sorted_stably_by_time(format_cell, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 8)
    monkeypatch.setattr(table, "MAX_CHUNK_INPUTS", 16)
    rows = [(10, "b", "q"), (9, "a", "p"), (10, "c", "q"), (9, "a", "p"), (11, "a", "p")]
    lines = [f"{format_cell(day)},{x},{y},{task}\n" for x, (day, y, task) in enumerate(rows)]
    reader = Table(write_file("t,x,y,k\n" + "".join(lines)), label="y", time="t", task="k")
    assert read_numbers(reader)[:, -1].tolist() == [1, 3, 0, 2, 4]
    assert list(reader.get_profile().labels.items()) == [("a", 3), ("b", 1), ("c", 1)]
    assert reader.get_profile().task_runs == [("p", 2), ("q", 2), ("p", 1)]
    assert [c.cycles_only for c in reader.columns] == (
        [False] if format_cell is str else [True, False]
    )
    with pytest.raises(InputError, match=r"line 7: .* no time"):
        Table(
            write_file("t,x,y,k\n" + "".join(lines) + ",1,a,p"), label="y", time="t"
        ).get_profile()


@pytest.mark.parametrize("rows", [40, 5000])
def test_id_columns_and_target_leakage_emit_warnings(rows):
    random = np.random.default_rng(0)
    score = random.normal(size=rows)
    frame = pd.DataFrame(
        {
            "row": np.arange(rows),
            "ticket": [f"T{number}" for number in random.permutation(rows)],
            "score": score,
            "outcome": np.where(score > 0, "won", "lost"),
            "hint": score + random.normal(size=rows),
            "count": random.integers(10**9, size=rows),
            "y": score > 0,
        }
    )
    warnings = Table(frame, label="y").get_profile().warnings
    found = {line.split("'")[1]: "row id" in line for line, _ in warnings}
    assert found == {"row": True, "ticket": True, "score": False, "outcome": False}


def test_fingerprint_depends_on_every_value(write_file):
    changes = [
        ("", ""),
        ("1234.5", "1234.6"),
        ("Oslo", "Rome"),
        (",,tea", ",,café"),
        (":05", ":06"),
    ]
    tables = (Table(write_file(CLEAN.replace(*change)), label="label") for change in changes)
    assert len({reader.get_profile().fingerprint for reader in tables}) == len(changes)


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [
        ("20240102", None),
        ("1704153600", None),
        ("1704153600000", None),
        ("1.7041536e18", None),
        ("02012024", "%d%m%Y"),
        ("2024010200", "%Y%m%d%H"),
    ],
)
def test_time_column_of_digits_is_parsed_as_dates(cell, date_format, write_file):
    reader = Table(
        write_file(f"t,y\n{cell},a\n"), ReadOptions(date_format=date_format), label="y", time="t"
    )
    assert read_numbers(reader).tolist() == [[1704153600]]
