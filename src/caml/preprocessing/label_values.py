"""Class labels in the types that the user gave them in, and their form in a checkpoint."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from caml.errors import StoredRunWarning, emit_warning

# By type, the function that reads its `str`. A subclass comes before its base.
_PARSERS: dict[type, Callable[[str], Any]] = {
    bool: "True".__eq__,
    int: int,
    float: float,
    pd.Timestamp: pd.Timestamp,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}
# How names are read where the data had no types, if all of them fit one pattern.
_INFERRED_TYPES: dict[str, type] = {
    "True|False": bool,
    r"0|-?[1-9]\d*": int,
    r"-?(0|[1-9]\d*)(\.\d+)?": float,
}


def build_label_array(classes: Sequence[str], label_values: Mapping[str, Any]) -> np.ndarray:
    """Return the typed value of each class. One that is not in `label_values` is inferred."""
    parse: Callable[[str], Any] = str
    if not any(isinstance(value, str) for value in label_values.values()):
        for pattern, value_type in _INFERRED_TYPES.items():
            if all(re.fullmatch(pattern, name) for name in classes):
                # 1.1 and 1.10 are two classes, and would be one number.
                is_distinct = len(set(map(_PARSERS[value_type], classes))) == len(classes)
                parse = _PARSERS[value_type] if is_distinct else str
                break
    values = [label_values[name] if name in label_values else parse(name) for name in classes]
    array = np.array(values)
    kinds = {np.asarray(value).dtype.kind for value in values}
    # NumPy would make text or floats of mixed values, and cut short an enumeration's text.
    is_exact = kinds == {array.dtype.kind} and not any(isinstance(v, Enum) for v in values)
    return array if is_exact else np.fromiter(values, object)


def encode_label_values(label_values: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Encode each value as a type name and a string, for `torch.load(weights_only=True)`."""
    return {name: _encode_value(name, value) for name, value in label_values.items()}


def decode_label_values(encoded: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    parsers = {value_type.__name__: parser for value_type, parser in _PARSERS.items()}
    parsers |= {"str": str, "bytes": bytes.fromhex}
    return {
        name: parsers[tag](text) if tag in parsers else np.frombuffer(bytes.fromhex(text), tag)[0]
        for name, (tag, text) in encoded.items()
    }


def _encode_value(name: str, value: Any) -> tuple[str, str]:
    if isinstance(value, str):
        return "str", "".join(value)  # a plain string, also for a subclass
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, np.generic):
        return value.dtype.str, value.tobytes().hex()
    if isinstance(value, Enum) and isinstance(value, int):
        return "int", str(value.value)
    for value_type in _PARSERS:
        if isinstance(value, value_type):
            return value_type.__name__, str(value)
    problem = f"labels of type {type(value).__name__} cannot be stored"
    emit_warning(f"{problem}, so the saved run predicts their text", StoredRunWarning)
    return "str", name
