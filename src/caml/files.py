"""Writing a file atomically, so that neither a reader nor a crash sees a partial file."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from caml.errors import InputError


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Replace `path`, or a link's target, and keep its permissions. Write into a pipe or device.

    Without `durable`, the file is not synced, and may not survive a power failure.
    """
    with convert_write_errors(path):
        if (descriptor := _find_descriptor(path)) is not None:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
        elif path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with _replace_file(Path(os.path.realpath(path)), durable) as file:
                yield file


def write_text(path: Path, text: str, encoding: str = "utf-8", durable: bool = True) -> None:
    with write_atomically(path, durable) as file:
        file.write(text.encode(encoding, errors="backslashreplace"))


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Add `path` to an OSError, because that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _find_descriptor(path: Path) -> int | None:
    """Return the descriptor that `path` names, such as 1 for /dev/stdout.

    Replacing the file behind a descriptor would undo the shell's `>>`.
    """
    with suppress(FileNotFoundError):
        path.stat()  # raises for links that form a loop
    while not (path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


@contextmanager
def _replace_file(path: Path, durable: bool) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            # Some file systems have no permissions to set.
            with suppress(OSError):
                shutil.copymode(path, partial)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
