"""Stored examples, which are scaled as they are read."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from caml.data.scaling import InputSpec
from caml.files import compute_file_digest
from caml.io.tables.row_keys import compute_feature_keys
from caml.io.tables.rows import CodedCells
from caml.preprocessing.images import ImagePreprocessor


def compute_fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(
            b"".join(map(compute_content_digest, array))
            if array.dtype == object
            else np.ascontiguousarray(array).data
        )
    return digest.hexdigest()[:16]


def compute_content_digest(example: Path | np.ndarray | str) -> bytes:
    if isinstance(example, str):
        return hashlib.sha256(example.encode(errors="replace")).digest()
    if isinstance(example, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(example).data).digest()
    with suppress(OSError):
        stat = example.stat()
        return _compute_cached_file_digest(example, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return os.fsencode(example)  # decoding it will say what is wrong


@lru_cache(maxsize=2**18)
def _compute_cached_file_digest(path: Path, _stamp: tuple[int, ...]) -> bytes:
    return compute_file_digest(path).encode()


@dataclass(frozen=True)
class Examples:
    """Rows of a shared array, transformed only when they are read."""

    # (n, *shape), uint8 or float32; bounded features may be float64; or files' paths; or strings
    raw: np.ndarray
    raw_labels: np.ndarray
    rows: np.ndarray
    spec: InputSpec
    pixel_map: np.ndarray | None = None  # where each pixel comes from; -1 is background

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[selection])

    @property
    def labels(self) -> np.ndarray:
        return self.raw_labels[self.rows]

    def inputs(self) -> np.ndarray:
        preprocessor = self.spec.preprocessor
        if isinstance(preprocessor, ImagePreprocessor):
            return preprocessor.transform(self.raw, self.rows, self.pixel_map)
        return preprocessor.transform(self.raw[self.rows])


def compute_example_keys(examples: Examples, classes: Sequence[str]) -> np.ndarray:
    """A 64-bit key for each example with its label, whose name is among `classes`."""
    if not examples.spec.has_distinct_examples:
        return compute_feature_keys(
            examples.raw[examples.rows], CodedCells(examples.labels, classes)
        )
    digests = (compute_content_digest(examples.raw[row]) for row in examples.rows)
    return compute_labelled_keys(digests, examples.labels, classes)


def compute_labelled_keys(
    digests: Iterable[bytes], labels: np.ndarray, classes: Sequence[str]
) -> np.ndarray:
    """`compute_example_keys` for images or texts, from the `digests` of their contents."""
    names = [name.encode(errors="replace") for name in classes]
    contents = (digest + names[label] for digest, label in zip(digests, labels, strict=True))
    keys = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(keys, np.int64)


def wrap_unlabelled(raw: np.ndarray, spec: InputSpec) -> Examples:
    return Examples(raw, np.zeros(len(raw), np.int64), np.arange(len(raw)), spec)
