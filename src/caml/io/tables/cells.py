"""Conversion of Arrow cells to values. A cell that cannot be parsed becomes null."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as replace_pattern

from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import Kind
from caml.io.tables.spelling import BOOLEAN_SYNONYMS
from caml.io.tables.units import remove_units

# A label such as "none" or "-" is a class, so only the first list is missing there.
NO_LABEL = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "?")
NO_VALUE = (
    *NO_LABEL,
    *("none", "nil", "nat", "missing", "n.a.", "(null)", "-", "--", "–", "—", ".", "..", "#nv"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y")
SAMPLE_SIZE = 1000  # the first values of a column, which decide its kind and format
# A column that mixes text with typed values. Each typed cell also has its text.
MIXED = pa.struct({"text": pa.string(), "number": pa.float64(), "seconds": pa.float64()})

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_TIMESTAMP = (
    r"(?i)^(?P<day>.*?)[t_, ]*(?:(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<micro>\d{1,6})\d*)?)? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_COMPACT = (
    r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])[T_ -]?([01]\d|2[0-3])"
    r"(?:([0-5]\d)(?:([0-5]\d)(?:\.?(\d{3}|\d{6}|0))?)?)?(Z|[+-]\d\d:?\d\d)?$"
)
MAX_UNIX_SECONDS = 4_102_444_800  # the start of 2100
_EPOCH = datetime(1970, 1, 1)
_OTHER_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%b %Y", "%Y %m")


def get_typed_kind(data_type: pa.DataType) -> Kind | None:
    """Return the kind of cells that have this type, or None if they are read as text."""
    if pa.types.is_temporal(data_type):
        return "time" if pa.types.is_time(data_type) else "date"
    if pa.types.is_boolean(data_type):
        return "boolean"
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return "number" if any(check(data_type) for check in checks) else None


def convert_to_floats(cells: pa.Array) -> pa.Array:
    """Cast typed cells: dates to seconds since 1970 in UTC, and times to seconds since 0:00."""
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # a direct cast is not correctly rounded
    elif pa.types.is_temporal(cells.type):
        unit = pa.time64("us") if pa.types.is_time(cells.type) else pa.timestamp("us")
        return _to_seconds(cells.cast(unit, safe=False).cast(pa.int64()))
    return cells.cast(pa.float64(), safe=False)


def get_text(cells: pa.Array) -> pa.Array:
    if cells.type == MIXED:
        return pc.struct_field(cells, "text")
    if cells.type == pa.float64():
        with suppress(pa.ArrowInvalid):  # integers that a missing cell has made floats
            cells = cells.cast(pa.int64())
    return cells.cast(pa.string())


def cast_text(cells: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Like `cells.cast`, but raises early, because failing on every cell is slow."""
    cells[:64].cast(data_type)
    return cells.cast(data_type)


def mask_missing(cells: pa.Array, reading: ReadOptions | None = None) -> pa.Array:
    """Trim text and make empty cells null; with `reading`, also the markers of missing cells."""
    cells = pc.utf8_trim_whitespace(cells)
    markers = (*NO_VALUE, *(reading.missing or ())) if reading else ()
    words = pa.array(["", *map(str.lower, markers)])
    return pc.if_else(pc.is_in(pc.utf8_lower(cells) if markers else cells, words), None, cells)


def normalise_cell(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    if text.lower() in ("true", "false"):
        return text.title()
    # 007, 1e5 and 1,000 are left as they are: they may be codes.
    if re.fullmatch(r"[+-]?(0|[1-9]\d*)(\.\d*|,(?!000$)\d+)?([eE][+-]\d\d?)?", text, re.ASCII):
        value = Decimal(text.replace(",", "."))
        return str(int(value)) if value == int(value) else text.replace(",", ".")
    return text


def parse_numbers(cells: pa.Array, decimal: str, unit: str = "") -> pa.Array:
    if decimal == ",":  # from here on, the decimal mark is a point
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    cells = remove_units(cells) if unit else replace_pattern(cells, r"\p{Zs}", " ")
    cells = replace_pattern(cells, r"^[−–-] ?(.*)$|^\((.*)\)$|^(.*\d)-$", r"-\1\2\3")
    grouped = pc.match_substring_regex(cells, r"^[+-]?[1-9]\d{0,2}((,\d\d)*[,'’ ]\d{3})+(\.\d*)?$")
    cells = pc.if_else(grouped, replace_pattern(cells, "[,'’ ]", ""), cells)
    if unit == "%":
        cells = replace_pattern(cells, r"(\d)$", r"\1e-2")
    return pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())


def parse_booleans(cells: pa.Array) -> pa.Array:
    return _map_distinct(cells, lambda text: BOOLEAN_SYNONYMS.get(normalise_cell(text).lower()))


def parse_timestamps(cells: pa.Array, day_format: str | None) -> pa.Array:
    """Return seconds since 1970 in UTC, or with `day_format=None` since midnight."""
    for zone in (None, "UTC") if day_format and not re.match("%Y.?%d", day_format) else ():
        with suppress(pa.ArrowInvalid):
            return convert_to_floats(cast_text(cells, pa.timestamp("us", zone)))
    if day_format in DATE_FORMATS:
        cells = _expand_compact_timestamps(cells)
        if (unix := _parse_unix_times(cells)) is not None:
            return unix
    parts = pc.extract_regex(replace_pattern(cells, r"\p{Zs}", " "), _TIMESTAMP)

    def parse_field(name: str, digits: int = 0) -> np.ndarray:
        text = pc.utf8_rpad(pc.utf8_lpad(parts.field(name), 1, "0"), digits, "0")
        return text.cast(pa.int64()).fill_null(0).to_numpy()

    def is_field_equal(name: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.utf8_lower(parts.field(name)), text).fill_null(False))

    hour, is_afternoon = parse_field("hour"), is_field_equal("half", "p")
    hour = np.where(is_field_equal("half", ""), hour, hour % 12 + 12 * is_afternoon)
    offset = parse_field("zone_hour") * 60 + parse_field("zone_minute")
    offset *= np.where(is_field_equal("sign", "-"), -1, 1)
    clock = ((hour * 60 + parse_field("minute") - offset) * 60 + parse_field("second")) * 10**6
    days = pc.struct_field(parts, "day")
    if day_format:
        start = _map_distinct(days, lambda text: _parse_day(text, day_format))
        start = pc.if_else(hour <= 24, start, None)
    else:
        start = pc.if_else(pc.and_(pc.equal(days, ""), ~is_field_equal("hour", "")), 0, None)
    return _to_seconds(pc.add(start, clock + parse_field("micro", 6)))


def _expand_compact_timestamps(cells: pa.Array) -> pa.Array:
    """Rewrite 20190330210000 as 2019-03-30 21:00:00, if most cells have that format.

    Few Unix times of ten digits are also a valid day and hour.
    """
    first_cells = cells[:SAMPLE_SIZE].drop_null()
    if 2 * pc.match_substring_regex(first_cells, _COMPACT).true_count <= len(first_cells):
        return cells
    expanded = replace_pattern(cells, _COMPACT, r"\1-\2-\3 \4:\5:\6.\7\8")
    for empty_field, replacement in (("::", ":00:"), (r":\.", ":00."), (r"\.(\D|$)", r"\1")):
        expanded = replace_pattern(expanded, empty_field, replacement)
    return expanded


def _parse_unix_times(cells: pa.Array) -> pa.Array | None:
    """From 1973 to 2099, the magnitude distinguishes seconds from ms, µs and ns."""
    with suppress(pa.ArrowInvalid):
        counts = np.asarray(cast_text(cells, pa.float64()))
        seconds = counts / 1e3 ** np.digitize(counts, [1e11, 1e14, 1e17])
        if (plausible := (seconds >= 1e8) & (seconds < MAX_UNIX_SECONDS)).any():
            return pa.array(seconds, mask=~plausible)
    return None


@lru_cache(1 << 16)
def _parse_day(text: str, day_format: str) -> int | None:
    """Return microseconds since 1970. Any separators, weekday and year length are accepted."""
    with suppress(ValueError, TypeError, re.error):
        return (datetime.strptime(text, day_format) - _EPOCH) // timedelta(microseconds=1)
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", text)
    text = " ".join(re.findall(r"\d+|(?<![^\W\d])[^\W\d]{1,3}", text))
    given = " ".join(re.findall("%[dmbyY]", day_format.replace("%B", "%b")))
    for form in (given, given.replace("%Y", "%y"), *_OTHER_FORMATS):
        with suppress(ValueError, re.error):
            return (datetime.strptime(text, form) - _EPOCH) // timedelta(microseconds=1)
    return None


def _to_seconds(microseconds: pa.Array) -> pa.Array:
    return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)


def _map_distinct(cells: pa.Array, convert: Callable[[str], Any]) -> pa.Array:
    coded = cells.dictionary_encode()
    return pa.array(map(convert, coded.dictionary.to_pylist()), pa.int64()).take(coded.indices)
