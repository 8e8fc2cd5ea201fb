"""Converting labels of any type to class names and indices."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import torch
from natsort import natsorted, ns
from scipy import sparse

from caml.errors import DataWarning, InputError, check_size, emit_warning
from caml.io.names import normalise_name
from caml.io.tables.spelling import BOOLEAN_SYNONYMS, VariantIndex, compute_variant_key

_TRUTH_VALUES = {"False": "0", "True": "1"}
_CONTAINERS = torch.Tensor | np.ndarray | list | tuple
MAX_FRACTIONAL_CLASSES = 20


def to_array(values: Any) -> np.ndarray:
    """Convert a tensor, a list of tensors, a sparse matrix, or anything that NumPy accepts."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if sparse.issparse(values):
        size = values.dtype.itemsize * math.prod(values.shape)
        check_size(size, f"a sparse matrix of shape {values.shape}, as a dense one,")
        return values.toarray()
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [to_array(value) for value in values]
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError("the entries of a list differ in shape") from error


def to_integer_labels(values: Any, what: str = "y") -> np.ndarray:
    """Convert to int64. One label stays 0-d, and a column is flattened. `what` is for errors."""
    if isinstance(values, int | np.integer):
        return np.array(values, np.int64)
    labels = to_array(values)
    if labels.ndim > 1 and labels.size != len(labels):
        raise InputError(f"{what} must hold one whole-number label an example, not {labels.shape}")
    labels = labels.ravel() if labels.ndim > 1 else labels
    if labels.dtype.kind == "O":
        labels = to_array(labels.tolist())
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold whole-number labels, not values of type {labels.dtype}")
    with np.errstate(invalid="ignore"):
        integers = labels.astype(np.int64, copy=False)
    if labels.dtype.kind == "f":
        for row in np.flatnonzero(integers != labels):
            raise InputError(f"{what}[{row}] is {labels.flat[row]}, not a whole-number label")
    return integers


def encode_labels(values: Any, what: str = "y") -> tuple[list[str], np.ndarray]:
    """Return the class names in natural order, and each label's index among them."""
    labels = _to_label_array(values, what)
    if labels.dtype.kind == "O":
        labels = np.array([_format_label(v, f"{what}[{row}]") for row, v in enumerate(labels)], str)
    _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    names = [_format_label(labels[row], f"{what}[{row}]") for row in first_rows]
    are_integers = all(re.fullmatch(r"-?\d+", name) for name in names)
    ordered = natsorted(dict.fromkeys(names), alg=ns.SIGNED if are_integers else ns.DEFAULT)
    indices = {name: index for index, name in enumerate(ordered)}
    return ordered, np.array([indices[name] for name in names], np.int64)[inverse]


def encode_labels_by_arrival(values: Any, what: str = "y") -> tuple[list[str], np.ndarray]:
    """Like `encode_labels`, with the names in order of first appearance."""
    names, indices = encode_labels(values, what)
    arrival = np.argsort(np.unique(indices, return_index=True)[1])
    return [names[index] for index in arrival], np.argsort(arrival)[indices]


def map_names_to_values(values: Any, what: str = "y") -> dict[str, Any]:
    """Map each class name to its first label in the original type, in order of appearance."""
    labels = _to_label_array(values, what)
    names, indices = encode_labels_by_arrival(labels, what)
    first_labels = labels[np.unique(indices, return_index=True)[1]]
    scalars = (to_array(v).item() if isinstance(v, _CONTAINERS) else v for v in first_labels)
    return dict(zip(names, scalars, strict=True))


def check_discrete(labels: Mapping[str, Any], example_count: int, what: str = "y") -> None:
    """Raise an error if fractional labels have many values or seldom repeat."""
    fractions = [name for name, v in labels.items() if isinstance(v, float | np.floating) and v % 1]
    if fractions and len(labels) > min(MAX_FRACTIONAL_CLASSES, max(example_count / 2, 3)):
        raise InputError(
            f"{what} holds continuous values ({len(labels):,} different numbers, such as "
            f"{fractions[0]}). Use objective=regression, or group them into ranges; or, if "
            "they are classes, give them as text or list them in partial_fit's classes="
        )


def extend_classes(
    known: Sequence[str], names: Sequence[str], from_file: bool = False, warns: bool = True
) -> tuple[list[str], np.ndarray]:
    """Return the `known` classes followed by the new `names`, and each name's index in that list.

    With `from_file`, a name also matches a variant among the `known`, such as `Yes` for `yes`.
    """
    classes = list(known)
    indices = {normalise_name(name): index for index, name in enumerate(known)}
    for word, digit in _TRUTH_VALUES.items():
        if (word in indices) != (digit in indices) and not {word, digit} <= set(names):
            indices[word] = indices[digit] = indices.get(word, indices.get(digit, 0))
    if unknown_names := [name for name in names if name not in indices]:
        variants, given_names = VariantIndex(map(normalise_name, known)), set(names)
        for name in unknown_names:
            match = variants.find_name(name)
            if match and match not in given_names and _is_same_class(name, match, from_file, known):
                indices[name] = indices[match]
    for name in names:
        if indices.setdefault(name, len(classes)) == len(classes):
            classes.append(name)
    if warns and len(classes) > len(known):
        warn_of_similar_names(classes, len(known))
    return classes, np.array([indices[name] for name in names], np.int64)


def _is_same_class(name: str, match: str, from_file: bool, known: Sequence[str]) -> bool:
    """Among more than two classes, `A` may well be a new class beside `a`."""
    key = compute_variant_key(name)
    if not from_file:
        return bool(re.fullmatch(r"-?\d+\.\d*[1-9]0+", match))  # a file's 1.50 is Python's 1.5
    is_code = name.isalpha() and len(name) <= 2 and not (len(key) == 2 and key in BOOLEAN_SYNONYMS)
    return len(known) == 2 or not is_code


def warn_of_similar_names(classes: Sequence[str], first_new: int = 0) -> None:
    names_by_key = defaultdict(list)
    for name in classes:
        names_by_key[" ".join(name.casefold().split()).removesuffix(".0").lstrip("0")].append(name)
    new = set(classes[first_new:])
    if groups := [g for g in names_by_key.values() if len(g) > 1 and new.intersection(g)]:
        named = "; ".join(", ".join(map(repr, group)) for group in groups)
        emit_warning(f"these look alike, but are separate classes: {named}", DataWarning)


def _to_label_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, Iterable) and not hasattr(values, "__array__"):
        # One by one, because NumPy would turn the 1.0 of [1.0, "cat"] into text.
        values = np.fromiter([values] if isinstance(values, str | bytes) else values, object)
    labels = np.atleast_1d(to_array(values))
    if labels.size != len(labels):
        raise InputError(f"{what} must hold one label an example, not shape {labels.shape}")
    return labels.ravel()


def _format_label(label: Any, location: str) -> str:
    if isinstance(label, _CONTAINERS):
        if (values := to_array(label)).size != 1:
            raise InputError(f"{location} holds {values.size} values, not one label an example")
        label = values.item()
    if isinstance(label, Enum) and isinstance(label, str):
        label = label.value
    if isinstance(label, bytes):
        label = label.decode("utf-8", "backslashreplace")
    elif label is None or str(label == label) != "True":  # NaN, or pandas' NA
        raise InputError(f"{location} is {label}: the label is missing")
    elif isinstance(label, Real) and not isinstance(label, bool | np.timedelta64):
        if not math.isfinite(label):
            raise InputError(f"{location} is {label}, which cannot be a class")
        label = int(label) if float(label).is_integer() else label  # type: ignore[call-overload]
    return normalise_name(str(label))
