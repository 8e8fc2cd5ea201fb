"""A cache of features, keyed by a digest of each example's content."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from caml.data.cache import get_cache_directory
from caml.data.examples import Examples, compute_content_digest
from caml.errors import InputError


def compute_keys(settings: tuple[object, ...], examples: Examples) -> list[bytes]:
    """`settings` has whatever changes an example's features, other than the encoder's weights."""
    prefix, raw = repr(settings).encode(), examples.raw
    return [hashlib.sha256(prefix + compute_content_digest(raw[r])).digest() for r in examples.rows]


def load_cached_features(
    encoder: str,
    digests: Sequence[bytes],
    width: int,
    trailing_width: int,
    encode: Callable[[list[int]], np.ndarray],
    batch: int,
    store: bool,
    noun: str = "images",
) -> np.ndarray:
    """Return a row of features for each digest. `encode` gets the indices of the uncached ones.

    The features are the `width` values before a row's last `trailing_width`, so a long row
    also serves a smaller `width`. With `store`, every `batch` rows are committed at once, so an
    interrupted encoding resumes from there. Without it, no file is written.
    """
    features = np.empty((len(digests), width), np.float32)
    required = slice(-width - trailing_width, -trailing_width or None)
    indices: dict[bytes, list[int]] = {}
    for index, digest in enumerate(digests):
        indices.setdefault(digest, []).append(index)
    with _open_database(encoder, store) as database:
        missing = []
        for digest, rows in indices.items():
            found = database.execute("SELECT row FROM features WHERE digest = ?", [digest])
            row = np.frombuffer(stored[0] if (stored := found.fetchone()) else b"", np.float32)
            if len(row) >= width + trailing_width:
                features[rows] = row[required]
            else:
                missing.append(digest)
        batches = [missing[start : start + batch] for start in range(0, len(missing), batch)]
        title = f"Encoding {len(missing):,} of {len(indices):,} {noun}"
        for part in track(batches, title, console=Console(stderr=True), disable=len(batches) < 2):
            encoded = dict(zip(part, encode([indices[digest][0] for digest in part]), strict=True))
            for digest, row in encoded.items():
                features[indices[digest]] = row[required]
            if store:
                with database:
                    records = ((digest, row.tobytes()) for digest, row in encoded.items())
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", records)
    return features


def delete_cached_features(keys: Sequence[bytes]) -> None:
    """From the cache of every encoder. A file is rewritten, since its free space keeps copies."""
    for path in (get_cache_directory() / "features").glob("*.sqlite") if any(keys) else ():
        with _open_database(path.stem, create=False) as database:
            with database:
                database.executemany("DELETE FROM features WHERE digest = ?", zip(keys))
            if database.total_changes:
                database.execute("VACUUM")


@contextmanager
def _open_database(encoder: str, create: bool) -> Iterator[sqlite3.Connection]:
    """Hold a lock while the cache is open, so that the jobs of a sweep encode each image once."""
    path = get_cache_directory() / "features" / f"{encoder}.sqlite"
    with ExitStack() as stack:
        database = stack.enter_context(closing(sqlite3.connect(":memory:")))
        with suppress(OSError, sqlite3.OperationalError):  # the cache is not writable
            if create or path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path.with_suffix(".lock")))
                database = stack.enter_context(closing(sqlite3.connect(path)))
        try:
            database.execute("CREATE TABLE IF NOT EXISTS features (digest PRIMARY KEY, row)")
            yield database
        except sqlite3.Error as error:
            message = f"cannot use the cache {path}: {error}; it is safe to delete"
            raise InputError(message) from error
