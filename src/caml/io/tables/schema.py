"""Selecting a table's input columns, and inferring their kinds."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caml.errors import InputError
from caml.io.tables import cells as text
from caml.io.tables.reading import ReadOptions
from caml.io.tables.rows import Column, Kind
from caml.io.tables.source import TableSource, get_cells
from caml.io.tables.spelling import BOOLEAN_WORDS, compute_name_key
from caml.io.tables.units import count_units, is_known_unit

MAX_COLUMNS = 2000
MAX_CATEGORY_COLUMNS = 200
# Text with several units is an amount if it has more distinct values than this.
MAX_CATEGORY_COUNT = 20
_YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d(\d{4}|\d{6})?$"
_QUANTITIES = ("number", "boolean")

# Each input with its index in the source. Without an index, all its cells are missing.
Inputs = list[tuple[int | None, Column]]


def infer_inputs(source: TableSource) -> Inputs:
    """Select the inputs of a first table."""
    ignored = source.find_columns(source.expand_lists(source.request.ignore), "dataset.ignore")
    # The time column is an input, even if it also gives the labels' times.
    roles = dict(source.roles)
    if roles.get("label_time") == roles.pop("time", None):
        roles.pop("label_time", None)
    excluded = {*roles.values(), *ignored}
    # Sorted by name, so that the order of the columns never changes a result.
    names = sorted(source.list_named_columns(), key=_get_sort_key)
    indices = [index for index in source.find_columns(names) if index not in excluded]
    _check_limit(source.title, len(indices), MAX_COLUMNS, "input columns")
    source.find_columns(source.reading.categories, "dataset.categories")
    kinds, time = _infer_kinds(source, indices), source.roles.get("time")
    category_count = sum(kinds[index] == "category" for index in indices)
    _check_limit(source.title, category_count, MAX_CATEGORY_COLUMNS, "columns of categories")
    indices = [index for index in indices if index != time or kinds[index] != "number"]
    if not indices:
        raise InputError(f"{source.title} has no input column to learn from")
    return [(index, Column(source.names[index], kinds[index], index == time)) for index in indices]


def match_inputs(source: TableSource) -> tuple[Inputs, dict[int, Column]]:
    """Return the inputs of a later table, and by index the trained columns that have values."""
    columns = source.request.trained_columns
    ignored = set(map(compute_name_key, source.expand_lists(source.request.ignore)))
    # An appended column takes the cells from the earlier one of its name.
    used = {c.name: c for c in columns if compute_name_key(c.name) not in ignored}
    # A column that was empty may turn out to hold lists, whose elements are then appended.
    new_elements = [name for name in source.expand_lists(list(used)) if name not in used]
    names = [name for name in used if compute_name_key(name) not in source.list_elements]
    found = source.find_columns(names, "the run was trained on it")
    indices = {used[name]: index for name, index in zip(names, found, strict=True)}
    trained = {index: column for column, index in indices.items() if column.has_values}
    source.kinds.update({index: column.kind for index, column in trained.items()})
    kinds = _infer_kinds(source, found)
    inputs: Inputs = []
    appended: Inputs = []
    for column in columns:
        index = indices.get(column)
        if index is None or kinds[index] == column.kind:
            inputs.append((index, column))
        elif kinds[index] == "boolean":
            inputs.append((index, replace(column, kind="boolean")))
        else:
            inputs.append((None, column))
            appended.append((index, Column(column.name, kinds[index], appended=True)))
    for index in source.find_columns(new_elements):
        kinds[index] = "number"
        appended.append((index, Column(source.names[index], "number", appended=True)))
    return inputs if source.request.is_query else inputs + appended, trained


def _infer_kinds(source: TableSource, inputs: list[int]) -> dict[int, Kind]:
    """Complete and return `source.kinds`, for the `inputs` and the columns with a role."""
    kinds, time, used = source.kinds, source.roles.get("time"), {*inputs, *source.roles.values()}
    label_time = source.roles.get("label_time")
    for index in sorted(source.unusable.keys() & inputs):
        problem = f"column {source.names[index]!r} {source.unusable[index]}"
        raise InputError(f"{source.title}: {problem}. Convert it, or add it to dataset.ignore=")
    declared = used.intersection(source.match_names(source.reading.categories))
    for index in declared | source.categorical.intersection(inputs).difference([time]):
        kinds.setdefault(index, "category")
    for batch in source.read_batches() if used - kinds.keys() else ():
        for index in sorted(used - kinds.keys()):
            if kind := _infer_kind(
                get_cells(batch, index), source.reading, index in (time, label_time)
            ):
                kinds[index] = kind
        if used <= kinds.keys():
            break
    if label_time is not None and time in kinds:  # no label may be known yet
        kinds.setdefault(label_time, kinds[time])
    for index in used:
        kinds.setdefault(index, "category" if index == source.roles.get("label") else "number")
    if time is not None and kinds[time] in ("category", "boolean"):
        if not source.request.is_query:
            raise InputError(
                f"{source.title}: column {source.names[time]!r} (dataset.time) holds neither "
                "numbers nor dates of a known format. If they are dates, set "
                "dataset.date_format=, as in dataset.date_format=%d%m%Y"
            )
        del source.roles["time"]
    if (weight := source.roles.get("weight")) is not None and kinds[weight] not in _QUANTITIES:
        raise InputError(
            f"{source.title}: column {source.names[weight]!r} (dataset.weight) must hold numbers"
        )
    if label_time is not None and (time is None or kinds[label_time] != kinds[time]):
        raise InputError(
            f"{source.title}: column {source.names[label_time]!r} (dataset.label_time) needs a "
            "dataset.time column of the same kind: both dates, or both numbers"
        )
    return kinds


def _infer_kind(cells: pa.Array, reading: ReadOptions, is_time: bool) -> Kind | None:
    """Return None if all `cells` are missing."""
    values = text.mask_missing(text.get_text(cells), reading).drop_null()
    if not len(sample := values[: text.SAMPLE_SIZE]):
        return None
    if (typed_kind := text.get_typed_kind(cells.type)) not in (None, "number"):
        return typed_kind
    is_mixed = cells.type == text.MIXED
    if is_mixed and pc.struct_field(cells, "seconds").null_count == cells.null_count:
        return "date"
    formats = [reading.date_format] if reading.date_format else text.DATE_FORMATS
    if is_time and not text.parse_timestamps(sample, formats[0]).null_count:
        return "date"  # even if it is written in digits alone
    if is_time and pc.all(pc.match_substring_regex(sample, _YEAR_LAST)).as_py():
        return "category"  # as numbers, these dates would sort by their day or month
    if typed_kind or not text.parse_numbers(sample, ".").null_count:
        return "number"
    unit = _infer_unit(sample)
    if _is_mostly_parsed(sample, *(text.parse_numbers(sample, mark, unit) for mark in ".,")):
        return "number"
    booleans = pc.index_in(pc.utf8_lower(sample), pa.array(list(BOOLEAN_WORDS)))
    if _is_mostly_parsed(sample, booleans, max_error_rate=0):
        return "boolean"
    if _is_mostly_parsed(sample, *(text.parse_timestamps(sample, form) for form in formats)):
        return "date"
    return "time" if _is_mostly_parsed(sample, text.parse_timestamps(sample, None)) else "category"


def _infer_unit(sample: pa.Array) -> str:
    """Return the most frequent unit, if most cells have one and they are not a few categories."""
    counts = count_units(sample)
    is_varied = len(sample.unique()) > MAX_CATEGORY_COUNT
    is_amount = len(counts) == 1 or (is_varied and all(map(is_known_unit, counts)))
    return counts.most_common(1)[0][0] if is_amount and 2 * counts.total() > len(sample) else ""


def _is_mostly_parsed(sample: pa.Array, *results: pa.Array, max_error_rate: float = 0.05) -> bool:
    """Whether the cells that are null in all `results` are typos, and not a sign of categories."""
    is_parsed = np.any([np.asarray(values.is_valid()) for values in results], axis=0)
    valid, invalid = sample.filter(is_parsed), sample.filter(~is_parsed)
    is_rare = len(invalid) <= max(1, max_error_rate * len(sample)) and len(valid) > len(invalid)
    return is_rare or len(valid.unique()) >= 10 * len(invalid.unique())


def _get_sort_key(name: str) -> tuple[str, str]:
    """Indices sort by their value, so that an array's or a list's elements keep their order."""
    key = compute_name_key(name)
    return re.sub(r"^\d+$|(?<=\[)\d+(?=\]$)", lambda match: match[0].zfill(9), key), name


def _check_limit(title: str, count: int, limit: int, noun: str) -> None:
    if count > limit:
        problem = f"{title} has {count:,} {noun}, and the limit is {limit:,}"
        raise InputError(f"{problem}. Set dataset.ignore= for some")
