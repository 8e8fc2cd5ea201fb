"""A 64-bit key for each labelled row, by which a run recognises rows that it has learned."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from caml.compiling import compile_with_cache
from caml.io.tables.rows import (
    Chunk,
    CodedCells,
    Column,
    compute_stable_hash,
    create_number_columns,
)
from caml.io.tables.spelling import BOOLEAN_SYNONYMS, compute_name_key, compute_variant_key

CHUNK_CELL_COUNT = 1 << 20
# From its highest bit, a key has the hash of the inputs, the flag below, and the label's hash.
LABEL_BITS = 8
# Set for a row with so many fractions or values that another example hardly equals it by chance.
DISTINCTIVE_FLAG = 1 << LABEL_BITS
MIN_FRACTION_COUNT, MIN_VALUE_COUNT = 4, 32


def compute_row_keys(chunk: Chunk, columns: Sequence[Column], labels: CodedCells) -> np.ndarray:
    """A key depends on the cells that are not missing, by name, and on the time and the label."""
    salts = _compute_salts(tuple(column.name for column in columns))
    is_category = np.array([column.kind == "category" for column in columns], bool)
    keys, numbers = np.zeros(len(chunk), np.uint64), np.require(chunk.numbers, float, ("C", "W"))
    _add_cells(keys, numbers, salts[~is_category])
    if chunk.categories:
        _add_cells(keys, np.column_stack([*map(_hash_names, chunk.categories)]), salts[is_category])
    # A time column of dates is among the inputs, and one of numbers is not.
    if chunk.times is not None and not any(column.cycles_only for column in columns):
        _add_cells(keys, np.array(chunk.times)[:, None], np.zeros(1, np.uint64))
    label_hashes = np.nan_to_num(_hash_names(labels)).astype(np.int64) % DISTINCTIVE_FLAG
    flags = DISTINCTIVE_FLAG * _find_distinctive_rows(numbers)
    return keys.view(np.int64) << (LABEL_BITS + 1) | flags | label_hashes


def compute_feature_keys(features: np.ndarray, labels: CodedCells) -> np.ndarray:
    """Return the keys of an array's rows."""
    width, keys = prod(features.shape[1:]), [np.empty(0, np.int64)]
    features, step = features.reshape(len(features), width), 1 + CHUNK_CELL_COUNT // width
    for rows in (slice(start, start + step) for start in range(0, len(features), step)):
        chunk = Chunk.from_numbers(features[rows])
        keys.append(compute_row_keys(chunk, _get_number_columns(width), labels[rows]))
    return np.concatenate(keys)


_get_number_columns = lru_cache(8)(create_number_columns)


@lru_cache(8)
def _compute_salts(names: tuple[str, ...]) -> np.ndarray:
    return np.array([compute_stable_hash(compute_name_key(name)) for name in names], np.uint64)


def _hash_names(cells: CodedCells) -> np.ndarray:
    keys = map(compute_variant_key, cells.names)
    hashes = (compute_stable_hash(str(BOOLEAN_SYNONYMS.get(key, key))) for key in keys)
    return np.array([*hashes, np.nan])[cells.codes]


@compile_with_cache()
def _add_cells(keys: np.ndarray, values: np.ndarray, salts: np.ndarray) -> None:
    """Fractions are rounded to float32, so that float32 and float64 copies have one key."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            if np.isfinite(value):
                value = value + 0.0 if value == np.floor(value) else np.float64(np.float32(value))
                bits = np.float64(value).view(np.uint64)
                keys[row] += _hash_bits(_hash_bits(bits) + salts[column])


@compile_with_cache()
def _find_distinctive_rows(numbers: np.ndarray) -> np.ndarray:
    """A value counts if it differs from the one before, so that constant runs count once."""
    is_distinctive = np.zeros(len(numbers), np.bool_)
    for row, values in enumerate(numbers):
        fraction_count, value_count, previous = 0, 0, 0.0
        for value in values:
            if np.isfinite(value) and value != previous:
                fraction_count += value != np.floor(value)
                value_count, previous = value_count + 1, value
        is_distinctive[row] = fraction_count >= MIN_FRACTION_COUNT or value_count >= MIN_VALUE_COUNT
    return is_distinctive


@compile_with_cache(inline="always")
def _hash_bits(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
