"""Listing the image files below a directory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from natsort import natsort_keygen

from caml.errors import InputError
from caml.io.names import normalise_name

_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|p[bgp]m|png|tiff?|webp)$", re.I)
_natural_key = natsort_keygen()


def list_directory(
    directory: Path, suffix: re.Pattern[str] = _IMAGE_SUFFIX
) -> tuple[list[Path], list[Path]]:
    """Return the visible subdirectories and image files, with `task2` before `task10`.

    A dangling link may have pointed to images, so it is listed as one, and fails to be read.
    """
    try:
        entries = [e for e in os.scandir(directory) if e.name[0] != "." and e.name != "__MACOSX"]
    except OSError as error:
        raise InputError(f"cannot read the folder {directory}: {error.strerror}") from error
    entries.sort(key=lambda entry: (_natural_key(normalise_name(entry.name)), entry.name))
    subdirectories, images = [], []
    for entry in entries:
        path = directory / entry.name
        is_dangling = entry.is_symlink() and not path.exists()
        if not is_dangling and entry.is_dir():
            subdirectories.append(path)
        elif is_dangling or suffix.search(entry.name):
            images.append(path)
    return subdirectories, images


def walk_directory(
    directory: Path, ancestors: tuple[Path, ...] = (), suffix: re.Pattern[str] = _IMAGE_SUFFIX
) -> dict[Path, list[Path]]:
    """Map each directory that holds images, or is empty, to its files with that `suffix`."""
    target = directory.resolve()
    if target in ancestors:
        raise InputError(f"{directory} is a link to a directory that contains it")
    subdirectories, images = list_directory(directory, suffix)
    found = {directory: images} if images or not subdirectories else {}
    for subdirectory in subdirectories:
        # Runs started inside the data directory write to ./outputs, which is not a class.
        if subdirectory.name != "outputs" or target != Path.cwd():
            found |= walk_directory(subdirectory, (*ancestors, target), suffix)
    return found


def check_link(path: Path) -> None:
    if not path.exists() and path.is_symlink():
        raise InputError(f"{path} is a link to {path.readlink()}, which does not exist")


def compute_directory_signature(paths: Sequence[Path]) -> str:
    """Return text that changes whenever a file is added, removed, renamed or rewritten."""
    lines = []
    for path in paths:
        try:
            stat = path.stat()
        except OSError:
            check_link(path)
            raise
        lines.append(f"{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}")
    return "\n".join(lines)
