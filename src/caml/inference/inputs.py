"""The inputs that a caller hands to a trained run, in any of their forms."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from caml.data.arrays import CHANNEL_COUNTS, as_inputs, as_rows, load_arrays
from caml.data.datasets.image_directory import MAX_SIZE
from caml.data.datasets.table import open_table
from caml.data.datasets.text import read_text_table
from caml.data.examples import Examples, wrap_unlabelled
from caml.data.scaling import InputSpec
from caml.errors import InputError
from caml.io.images.decoding import convert_image_to_array, decode_images
from caml.io.tables.reading import to_strings
from caml.io.tables.rows import Chunk, Column, create_number_columns
from caml.io.tables.spelling import compute_name_key
from caml.io.tables.typed import is_frame, list_column_names
from caml.preprocessing.labels import to_array
from caml.preprocessing.raw_tables import select_table_preprocessor
from caml.preprocessing.robust_scaling import STATISTICS_SAMPLE
from caml.preprocessing.tables import TablePreprocessor

# An array, a tensor, a sparse matrix, or one or a list of images: files, Pillow images or arrays.
# For a run on text: one or a list of strings, or a frame. For a run on a table:
# a pandas, Polars or Arrow frame, or a file.
Inputs = Any

MIN_SCALING_EXAMPLES = 30  # examples
# The settings of `dataset` that apply to each table which is given from Python.
CELL_SETTINGS = ("missing", "categories", "decimal", "date_format")
FILE_SETTINGS = ("delimiter", "encoding", "header_line", "multiline")
ROLES = ("time", "task", "label_time", "weight")  # of the columns beside the label and the inputs
TABLE_SETTINGS = ("label", *ROLES, "ignore", *CELL_SETTINGS, *FILE_SETTINGS)


def as_examples(inputs: Inputs, spec: InputSpec, rows: TablePreprocessor | None) -> Examples:
    """Raw values for a stored run. Nothing is learned from them."""
    if isinstance(inputs, Examples):
        return inputs
    if is_empty(inputs):
        return wrap_unlabelled(np.zeros((0, *spec.shape), np.float32), spec)
    if spec.text is not None:
        return wrap_unlabelled(_list_texts(inputs, spec.text), spec)
    if rows:
        encoded = [rows.transform(c, learn=False) for c in read_chunks(inputs, spec, rows, True)[0]]
        return wrap_unlabelled(np.concatenate([np.zeros((0, rows.width), "f"), *encoded]), spec)
    if (images := _list_images(inputs)) is not None:
        return wrap_unlabelled(_read_images(images, spec), spec)
    return wrap_unlabelled(
        as_inputs("the input", _add_batch_axis(to_array(inputs), spec), spec), spec
    )


def read_chunks(
    inputs: Inputs, spec: InputSpec, rows: TablePreprocessor, is_query: bool
) -> tuple[list[Chunk], list[Column] | None]:
    """A table's rows and columns, from a file, a frame, or features that have no names.

    Rows to learn are sorted by the time column, and get their tasks, if the table has those.
    """
    if isinstance(inputs, Chunk):
        return [inputs], None
    is_table = isinstance(inputs, str | Path) or is_frame(inputs)
    if spec.reading and not is_table and spec.reading.get("takes_arrays"):
        inputs, is_table = pd.DataFrame(_require_batch(to_array(inputs))), True
    if not (spec.reading and is_table):
        return [as_rows("the input", _require_batch(to_array(inputs)), spec)], None
    settings = {key: spec.reading.get(key) for key in (*CELL_SETTINGS, *FILE_SETTINGS)}
    if is_frame(inputs) and not is_query:
        for role in ROLES:
            settings[role] = next(iter(select_present_names(inputs, spec.reading.get(role))), None)
    table = open_table(inputs, rows, settings | {"is_query": is_query})
    return list(table.read_chunks()), table.columns


def fit_table_spec(inputs: Inputs, dataset: Mapping[str, Any], is_raw: bool) -> InputSpec | None:
    """The input of a `TablePreprocessor`: for tables, the given order, or a few first rows."""
    reading = {key: dataset.get(key) for key in TABLE_SETTINGS}
    create_preprocessor = select_table_preprocessor(is_raw)
    if not is_frame(inputs):
        if _list_images(inputs) is not None or (values := to_array(inputs)).ndim != 2:
            return None
        if all(reading[key] is None for key in (*ROLES, "ignore", *CELL_SETTINGS)):
            is_running = (
                is_raw or dataset.get("order") == "given" or len(values) < MIN_SCALING_EXAMPLES
            )
            is_running |= values.dtype.kind == "f" and bool(np.isnan(values).any())
            encoder = create_preprocessor(create_number_columns(values.shape[1]))
            return InputSpec.from_table(encoder, {}) if is_running else None
        inputs, reading["takes_arrays"] = pd.DataFrame(values), True
    # The labels come separately, but the frame may still hold their column.
    label_keys = set(map(compute_name_key, to_strings(reading["label"])))
    settings = {key: reading[key] for key in (*ROLES, *CELL_SETTINGS)}
    settings["categories"] = [
        n for n in to_strings(reading["categories"]) if compute_name_key(n) not in label_keys
    ]
    settings["ignore"] = [
        *select_present_names(inputs, reading["label"]),
        *to_strings(reading["ignore"]),
    ]
    table = open_table(inputs, None, settings)
    table.get_profile()  # settles each column's spelling and unit
    return InputSpec.from_table(create_preprocessor(table.columns), reading)


def fit_text_spec(inputs: Inputs, spec: InputSpec, columns: dict[str, Any]) -> InputSpec:
    """A first frame settles which of its columns hold the text."""
    reading = (spec.text or {}) | columns
    if is_frame(inputs) and not reading.get("text"):
        has_labels = bool(select_present_names(inputs, reading.get("label")))
        reading["text"] = read_text_table(inputs, reading, has_labels, is_query=True).columns
    return replace(spec, text=reading)


def fit_array_spec(
    inputs: Inputs, dataset: Mapping[str, Any], stored: InputSpec | None
) -> tuple[np.ndarray, InputSpec]:
    """The first examples' raw values, and their scaling unless an encoder has a `stored` one."""
    images = _list_images(inputs)
    arrays = [_to_channels_first(i) for i in (images or ())[:STATISTICS_SAMPLE] if _is_in_memory(i)]
    if images is None:
        values = _require_batch(to_array(inputs))
    elif all(map(_is_in_memory, images)) and len({array.shape for array in arrays}) == 1:
        values = np.stack(arrays)
    else:
        side = dataset.get("max_size") or MAX_SIZE
        shape = stored.get_image_shape() if stored else (3, side, side)
        values = _read_images(
            images[:STATISTICS_SAMPLE], InputSpec(shape, windows=()), strict=False
        )
    raw, spec = load_arrays("the input", {"x": values}, np.arange(len(values)), stored)
    is_small = not stored and len(values) < MIN_SCALING_EXAMPLES
    return raw, spec.apply_min_spread() if is_small else spec


def is_empty(inputs: Inputs) -> bool:
    shape = getattr(inputs, "shape", None)
    return (
        tuple(shape[:1]) == (0,)
        if shape is not None
        else isinstance(inputs, list | tuple) and not inputs
    )


def select_present_names(frame: Any, names: Any) -> list[str]:
    """Those of the `names` that the `frame` has as a column or as an index."""
    keys = set(map(compute_name_key, list_column_names(frame)))
    return [name for name in to_strings(names) if compute_name_key(name) in keys]


def _list_texts(inputs: Inputs, reading: Mapping[str, Any]) -> np.ndarray:
    """A string is a text, and never a file's name."""
    if is_frame(inputs) or isinstance(inputs, Path):
        inputs = read_text_table(inputs, reading, has_labels=False, is_query=True).texts
    texts = (
        [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else list(inputs)
    )
    for row in (row for row, text in enumerate(texts) if not isinstance(text, str)):
        raise InputError(f"the run takes strings, and input {row} is {repr(texts[row])[:60]}")
    return np.array([text.strip() for text in texts], object)


def _require_batch(values: np.ndarray) -> np.ndarray:
    if not values.ndim:
        raise InputError("give a list of images, or an array with an example in each row")
    return values


def _add_batch_axis(values: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Three axes are one image, unless they can only be, or were in training, several grey ones."""
    if not spec.pixels or values.ndim not in (2, 3):
        return _require_batch(values)
    if values.ndim == 3:
        is_grey = spec.shape[0] == 1 or spec.grey_arrays
        if values.shape != spec.shape and not (is_grey and values.shape[1:] == spec.shape[1:]):
            channel_counts = (*CHANNEL_COUNTS, spec.shape[0])
            is_first = not is_grey and len(values) == spec.shape[0]
            return values[None] if is_first or values.shape[2] in channel_counts else values
        return values[None] if values.shape == spec.shape and not is_grey else values
    return values[None]


def _list_images(inputs: Inputs) -> list[Any] | None:
    """None unless `inputs` are files, Pillow images, or arrays that differ in shape."""
    if isinstance(inputs, str | Path | Image.Image):
        return [inputs]
    if (
        isinstance(inputs, np.ndarray | pd.Series)
        and inputs.ndim == 1
        and inputs.dtype.kind in "OUT"
    ):
        inputs = list(inputs)
    if not isinstance(inputs, Sequence) or not len(inputs):
        return None
    has_objects = any(isinstance(item, str | Path | Image.Image) for item in inputs)
    shapes = {getattr(item, "shape", ()) for item in inputs}
    is_ragged = len(shapes) > 1 and min(map(len, shapes)) > 1
    return list(inputs) if has_objects or is_ragged else None


def _is_in_memory(image: Any) -> bool:
    return not isinstance(image, str | Path)


def _to_channels_first(image: Any) -> np.ndarray:
    return convert_image_to_array(image) if isinstance(image, Image.Image) else to_array(image)


def _find_path(image: Any) -> Path | None:
    """A Pillow image that is not yet decoded counts as its file, so that both are read alike."""
    if isinstance(image, str | Path):
        return Path(image)
    is_untouched = getattr(image, "tile", None) and not image.tell() and not image.decoderconfig
    with suppress(OSError):
        if is_untouched and os.path.samestat(
            os.fstat(image.fp.fileno()), Path(image.filename).stat()
        ):
            return Path(image.filename)
    return None


def _read_images(images: list[Any], spec: InputSpec, strict: bool = True) -> np.ndarray:
    shape, paths = spec.get_image_shape(), list(map(_find_path, images))
    files = [path for path in paths if path]
    decoded = files if spec.any_size else decode_images(files, shape, spec.windows, strict)
    if len(files) == len(images):
        return np.array(files, object) if spec.any_size else np.asarray(decoded)
    remaining = iter(decoded)
    raw = [
        next(remaining)
        if path
        else as_inputs("the input", _to_channels_first(image)[None], spec)[0]
        for image, path in zip(images, paths, strict=True)
    ]
    return np.fromiter(raw, object) if spec.any_size else np.stack(raw)
