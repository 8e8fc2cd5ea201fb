"""Downloading data sets, and caching decoded arrays on disk."""

import hashlib
import io
import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from caml.data.scaling import InputSpec
from caml.errors import InputError
from caml.files import write_atomically
from caml.io.images.decoding import decode_images

DOWNLOAD_TIMEOUT_SECONDS = 60


def get_data_directory(data_dir: str | Path | None) -> Path:
    return Path(data_dir or os.environ.get("CAML_DATA_DIR") or user_cache_path("caml")).expanduser()


def get_cache_directory() -> Path:
    return Path(os.environ.get("CAML_CACHE_DIR") or user_cache_path("caml"))


def load_cached_array(name: str, signature: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `compute()`, cached on disk under `name` while `signature` is unchanged."""
    directory = get_cache_directory() / "decoded"
    stem, version = (hashlib.sha256(os.fsencode(s)).hexdigest()[:24] for s in (name, signature))
    path = directory / f"{stem}-{version}.npy"
    with ExitStack() as locked:
        # Without a writable cache directory, the array is computed each time.
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            locked.enter_context(FileLock(directory / f"{stem}.lock"))
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path, mmap_mode="r"))
        array = compute()
        with suppress(OSError, InputError):
            for outdated in directory.glob(f"{stem}-*.npy"):
                outdated.unlink()
            with write_atomically(path) as file:
                np.save(file, array)
        return array


def download_missing(
    root: Path, entries: list[str], download: Callable[[str], object], title: str
) -> None:
    """Download into a temporary directory, and move only complete `entries` below `root`."""

    def list_missing() -> list[str]:
        return [entry for entry in entries if not (root / entry).exists()]

    if not list_missing():
        return
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"), tempfile.TemporaryDirectory(dir=root) as scratch:
            if list_missing():
                print(f"Downloading {title} to {root}")
                with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                    download(scratch)
            for entry in list_missing():
                (root / entry).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, entry).rename(root / entry)
    except (OSError, RuntimeError, HTTPException, BadZipFile, EOFError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(
            f"could not download {title} ({cause}). "
            f"Unpack it yourself, so that {root} holds {', '.join(entries)}, or set data_dir"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)


def build_damage_error(path: Path) -> InputError:
    return InputError(f"{path} is truncated or damaged; delete it to download it again")


def load_cached_images(
    root: Path, paths: Sequence[Path], signature: str, spec: InputSpec
) -> np.ndarray:
    shape = tuple(spec.get_image_shape())
    decode = partial(decode_images, paths, shape, spec.windows)
    return load_cached_array(f"{root.resolve()} {shape}", f"{signature} {spec.windows}", decode)
