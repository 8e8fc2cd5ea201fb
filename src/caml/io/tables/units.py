"""Currency signs and units of measurement in a column's text."""

import re
import unicodedata
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

_CURRENCIES = "USD|EUR|GBP|JPY|INR|CHF|CAD|AUD|CNY|SEK|NOK|DKK|PLN|BRL"
_UNIT = (
    rf"(?P<unit>(?:^[A-Z]{{1,2}})?[$€£¥₹%]|^(?:{_CURRENCIES}) |°[CF]?$"
    r"| (?:sq |cu |fl )?[\pL/]+[\d²³]?$)"
)
# Only these may follow a digit without a space. Other letters there indicate a code, such as 5G.
_SYMBOLS = (
    r"[mµμ]?g|[kcm]?m[²³]?|m?s|h|m?l|mL|[km]?V|[kM]?W|[kMG]?Hz"
    r"|(?i:kg|lbs?|oz|km|cm|mi|ft|min|[kmgt]b|kwh|km/h|mph)"
)
_UNIT_WORDS = (
    r"(?i:(kilo|milli|centi)?(gram|met(er|re)|lit(er|re))"
    r"|second|minute|hour|day|week|month|year|mile|pound|tonne)s?"
)
_KNOWN_UNIT = re.compile(
    rf"{_SYMBOLS}|{_UNIT_WORDS}|{_CURRENCIES}|[A-Z]*[$€£¥₹%]|°[CF]?|(sq|cu|fl) .*|ft[²³]"
)
_CURRENCY_SIGNS = {"usd": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}


def extract_units(cells: pa.Array) -> pa.Array:
    """Return each cell's unit, or null."""
    units = pc.struct_field(pc.extract_regex(_insert_unit_spaces(cells), _UNIT), "unit")
    return pc.utf8_trim_whitespace(units)


def count_units(cells: pa.Array) -> Counter[str]:
    """Count the cells with each unit, under the first notation of that unit."""
    counts: Counter[str] = Counter()
    for unit, count in Counter(extract_units(cells).drop_null().to_pylist()).items():
        counts[next((known for known in counts if is_same_unit(known, unit)), unit)] += count
    return counts


def remove_units(cells: pa.Array) -> pa.Array:
    stripped = pc.replace_substring_regex(_insert_unit_spaces(cells), _UNIT, "", max_replacements=1)
    return pc.utf8_trim_whitespace(stripped)


def is_known_unit(unit: str) -> bool:
    """False for other words after a number, such as a street's name."""
    return bool(_KNOWN_UNIT.fullmatch(unit))


def is_same_unit(one: str, other: str) -> bool:
    return _normalise_unit(one) == _normalise_unit(other)


def _normalise_unit(unit: str) -> str:
    """Letter case is ignored, except where it tells milli from mega, or bits from bytes."""
    if len(unit) <= 3 and (unit[:1] in ("m", "M") or unit.lower() in ("b", "kb", "gb", "tb")):
        return unit.lower() if unit.lower() in ("min", "mph", "ml") else unit
    unit = unicodedata.normalize("NFKC", unit).lower()
    return _CURRENCY_SIGNS.get(unit, re.sub(r"(?<=..)((?<=ch)e)?s$", "", unit))


def _insert_unit_spaces(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
    return pc.replace_substring_regex(cells, rf"(\d)({_SYMBOLS})$", r"\1 \2")
