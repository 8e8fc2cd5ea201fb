"""Images or feature vectors in a NumPy .npz file."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from caml.data.examples import Examples, compute_example_keys, compute_fingerprint
from caml.data.holdout import Part
from caml.data.ordered_stream import CHUNK_LENGTH, OrderedStream, Piece
from caml.data.scaling import InputSpec
from caml.data.scenario import Labelled, Scenario
from caml.errors import InputError, check_size
from caml.io.images.decoding import resize_array
from caml.io.images.pixels import (
    compute_value_range,
    convert_batch_to_levels,
    fit_windows,
    get_storage_type,
)
from caml.io.tables.row_keys import compute_feature_keys
from caml.io.tables.rows import Chunk, CodedCells, create_number_columns
from caml.preprocessing.labels import (
    check_discrete,
    encode_labels,
    encode_labels_by_arrival,
    map_names_to_values,
)
from caml.preprocessing.raw_tables import select_table_preprocessor
from caml.preprocessing.robust_scaling import FEATURE_BOUND, sample_rows

KEYS = ("x", "y", "task", "x_test", "y_test", "task_test")
CHANNEL_COUNTS = (1, 3, 4)
_UNREADABLE = (OSError, BadZipFile, EOFError, ValueError, MemoryError, zlib.error)


class Arrays(Scenario):
    def read(self) -> Labelled:
        self._arrays = arrays = read_npz(self.path, KEYS)
        suffixes = ["", "_test"] if any(key.endswith("_test") for key in arrays) else [""]
        columns = ["y", "task"] if {"task", "task_test"} & arrays.keys() else ["y"]
        if "task" in arrays and "x_test" in arrays and "task_test" not in arrays:
            names, codes = encode_labels(arrays["task"], f"{self.path}: task")
            no_tasks = np.full(len(arrays["x_test"]), "")
            arrays = arrays | {"task": np.array(names)[codes], "task_test": no_tasks}
        for suffix in suffixes:
            x = f"x{suffix}"
            for key in (x, *(column + suffix for column in columns)):
                if key not in arrays:
                    raise InputError(f"{self.path} has no array named {key!r}")
                if len(arrays[key]) != len(arrays[x]):
                    raise InputError(
                        f"{self.path}: {key} has {len(arrays[key]):,} entries, "
                        f"but {x} has {len(arrays[x]):,}"
                    )
        labels, *tasks = (
            self._concatenate_labels({c + s: arrays[c + s] for s in suffixes}) for c in columns
        )
        parts = np.where(np.arange(len(labels)) < len(arrays["x"]), Part.TRAIN, Part.TEST)
        inputs = {f"x{s}": arrays[f"x{s}"] for s in suffixes}
        load = partial(load_arrays, self.path, inputs)
        for key in (f"y{suffix}" for suffix in reversed(suffixes) if self.has_classes):
            self.label_values = {**self.label_values, **map_names_to_values(arrays[key])}
        check_discrete(self.label_values, len(labels), f"{self.path}: y")

        def compute_keys() -> np.ndarray:
            names, codes = encode_labels(labels)
            return compute_feature_keys(
                np.concatenate(list(inputs.values())), CodedCells(codes, names)
            )

        key_function = compute_keys if arrays["x"].ndim == 2 else None
        return Labelled(labels, tasks[0] if tasks else None, parts, load, key_function)

    def create_ordered_stream(self, stored: InputSpec | None) -> OrderedStream:
        data, x = self.read(), self._arrays["x"]
        length, encoder = self.compute_ordered_length(len(x)), None
        if stored.table if stored else x.ndim == 2:
            rows = as_rows(f"{self.path}: x", x, stored)
            kind, columns = (
                select_table_preprocessor(self.gives_raw_tables),
                create_number_columns(x.shape[1]),
            )
            encoder = stored.create_table_preprocessor() if stored else kind(columns)
            assert encoder
            parts = [self._arrays[key] for key in ("x", "x_test") if key in self._arrays]
            raw, spec = np.concatenate(parts), InputSpec.from_table(encoder, {})
        else:
            raw, spec = data.load(np.arange(len(x)), stored)
            if not stored:  # only the first image is known to all that follow it
                first = InputSpec.fit(raw, np.arange(1), True, spec.windows or ())
                spec = first.apply_min_spread()
        classes, labels = encode_labels_by_arrival(data.labels)
        names, tasks = ([], None) if data.tasks is None else encode_labels_by_arrival(data.tasks)
        examples = Examples(raw, labels, np.arange(len(labels)), spec)

        def read(is_read: np.ndarray) -> Iterator[Piece]:
            indices = np.flatnonzero(is_read)
            for part in np.split(indices, range(CHUNK_LENGTH, len(indices), CHUNK_LENGTH)):
                inputs = encoder.transform(rows[part], True) if encoder else examples[part].inputs()
                scalings = encoder.row_scalings if encoder else None
                yield Piece(
                    inputs,
                    labels[part],
                    None if tasks is None else tasks[part],
                    scalings,
                    {"rows": part},
                )

        keys = data.compute_keys() if data.compute_keys else compute_example_keys(examples, classes)
        identity = compute_fingerprint(
            raw, labels, np.array([*classes, *names]), np.array(tasks if names else 0)
        )
        test = examples[len(x) :] if self.split == "test" else None
        notes = [spec.describe()]
        return OrderedStream(
            read, length, keys[: len(x)], np.ones(len(x), bool), classes, names, spec, identity,
            notes, self.delay, encoder, test, keys[len(x) :],
        )  # fmt: skip

    def _concatenate_labels(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """The labels of all parts by name, since each part may store them in another type."""
        named = (encode_labels(values, f"{self.path}: {key}") for key, values in columns.items())
        return np.concatenate([np.array(distinct)[indices] for distinct, indices in named])


def read_npz(path: Path, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    key = None
    try:
        with ZipFile(path) as archive:
            size = sum(e.file_size for e in archive.infolist() if Path(e.filename).stem in keys)
        check_size(size, path)
        arrays = {}
        with np.load(path) as file:
            for key in keys:
                if key in file:
                    arrays[key] = np.atleast_1d(file[key])
        return arrays
    except InputError:
        raise
    except _UNREADABLE as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path}: {key} is a pickled array of objects, which is unsafe to load; "
                "save it as numbers, or as text with .astype(str)"
            ) from error
        raise InputError(f"{path} is not a readable .npz file: {error}") from error


def load_arrays(
    source: object, arrays: dict[str, np.ndarray], training: np.ndarray, stored: InputSpec | None
) -> tuple[np.ndarray, InputSpec]:
    """The arrays end to end, and their scaling. The `training` rows lie in the first."""
    parts = {f"{source}: {key}": x for key, x in arrays.items()}
    parts = {name: _move_channels_first(name, x) for name, x in parts.items()}
    first, *others = parts.values()
    if any(x.shape[1:] != first.shape[1:] for x in others):
        raise InputError(f"{source}: the examples in x and x_test differ in shape")
    spec = stored or InputSpec(
        first.shape[1:], pixels=first.ndim == 4, bound=FEATURE_BOUND, windows=()
    )
    if spec.pixels and spec.windows is not None and first.ndim == 4:
        sample = first[sample_rows(training)]
        if sample.dtype == np.uint8:
            ranges = [(sample.min(), sample.max())]
        else:
            ranges = [compute_value_range(image) for image in sample if np.isfinite(image).any()]
        windows = fit_windows(
            {get_storage_type(first): ranges} if ranges else {}, spec.windows, source
        )
        spec = replace(spec, windows=windows)
    if spec.any_size and first.ndim == 4 and first.shape[1] == 1:
        spec = replace(spec, grey_arrays=True)
    values = [_as_raw(name, x, spec, strict=spec.windows is None) for name, x in parts.items()]
    raw = np.concatenate(values) if others else values[0]
    return raw, spec if stored else InputSpec.fit(raw, training, spec.pixels, spec.windows or ())


def as_inputs(name: str, x: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Raw values for a stored run."""
    return _as_raw(name, _move_channels_first(name, x), spec, strict=True)


def as_rows(name: str, x: np.ndarray, spec: InputSpec | None) -> Chunk:
    """Features for a `TablePreprocessor`. NaN is a missing value."""
    if spec and spec.reading:
        raise InputError(f"{name}: the run matches columns by name; give a table or a DataFrame")
    if _move_channels_first(name, x).ndim != 2:
        raise InputError(f"{name} holds images, but the stored run takes features")
    return Chunk.from_numbers(x)


def _as_raw(name: str, x: np.ndarray, spec: InputSpec, strict: bool) -> np.ndarray:
    if table := spec.create_table_preprocessor():
        return table.transform(as_rows(name, x, spec), learn=False)
    resizable = spec.pixels and x.ndim == 4 and x.shape[1] <= 4 and spec.shape[0] in (1, 3)
    if x.shape[1:] != spec.shape and not resizable:
        raise InputError(
            f"{name} has examples of shape {x.shape[1:]}, "
            f"but the stored run takes {spec.describe()}"
        )
    if spec.pixels:
        check_size(4 * x.size * (x.dtype != np.uint8), name)
        x = convert_batch_to_levels(x, spec.windows, strict, name)
        if x.shape[1:] != spec.shape and not spec.any_size:
            x = np.stack([resize_array(image, spec.shape) for image in x])
    elif x.dtype != np.uint8:
        dtype = np.float64 if spec.bound and not np.can_cast(x.dtype, np.float32) else np.float32
        check_size(np.dtype(dtype).itemsize * x.size, name)
        with np.errstate(over="ignore"):
            x = x.astype(dtype, copy=False)
        for row in np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(1)):
            raise InputError(f"{name}[{row}] holds a NaN or an infinite value")
    return np.ascontiguousarray(x)


def _move_channels_first(name: str, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "biuf" or x.ndim not in (2, 3, 4) or x.size == 0:
        raise InputError(
            f"{name} must hold one image or feature vector of numbers an example, "
            f"not {x.dtype} of shape {x.shape}"
        )
    if x.ndim == 3:
        return x[:, None]
    if x.ndim == 4 and x.shape[3] in CHANNEL_COUNTS and x.shape[3] < x.shape[1]:
        return np.moveaxis(x, 3, 1)
    return x
