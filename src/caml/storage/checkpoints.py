"""Writing and reading `checkpoints/last.ckpt`, and the samples beside it."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import nn

from caml.errors import InputError, is_out_of_memory
from caml.files import write_atomically
from caml.learners.state import copy_to_cpu
from caml.storage.directory import FORMAT, RunDirectory, check_format
from caml.storage.migrations import migrate_checkpoint

Checkpoint = dict[str, Any]
SAMPLES_FILE = "samples.ckpt"

_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def copy_state_dict(module: nn.Module, excluded: Collection[str] = ()) -> dict[str, Any]:
    return {
        name: copy_to_cpu(value) if isinstance(value, torch.Tensor) else value
        for name, value in module.state_dict().items()
        if name not in excluded
    }


def write_frozen_weights(
    path: Path, position: int, weights: dict[str, Any], encoder: dict[str, Any] | None
) -> str:
    """Beside an unfinished run's checkpoint at `path`, which names it as its "frozen_file"."""
    name = f"frozen-{position}.ckpt"
    _write_file(path.with_name(name), {"learner": weights, "encoder": encoder})
    return name


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Its "samples", which are the user's examples, go into a file of their own beside `path`.

    An unfinished run numbers that file, so that a crash between the two writes leaves a pair.
    """
    checkpoint, current_name = dict(checkpoint), None
    if samples := checkpoint.pop("samples", None):
        is_finished = checkpoint["position"] == checkpoint["length"]
        current_name = SAMPLES_FILE if is_finished else f"samples-{checkpoint['position']}.ckpt"
        _write_file(path.with_name(current_name), samples | {"owner": _get_identity(checkpoint)})
        checkpoint["samples_file"] = current_name
    _write_file(path, checkpoint)
    for outdated in (*path.parent.glob("samples-*.ckpt"), *path.parent.glob("frozen-*.ckpt")):
        if outdated.name not in (current_name, checkpoint.get("frozen_file")):
            outdated.unlink()


def read_checkpoint(path: Path) -> Checkpoint:
    checkpoint = _read_file(path)
    if name := checkpoint.pop("frozen_file", None):
        frozen = _read_file(path.with_name(Path(name).name))
        checkpoint["learner"] |= frozen["learner"]
        checkpoint["encoder"] = frozen["encoder"]
    return migrate_checkpoint(checkpoint)


def read_samples(path: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """Those of the `checkpoint` at `path`. Empty if their file has been deleted."""
    if "samples_file" not in checkpoint:
        return checkpoint.get("samples", {})
    samples_path = path.with_name(Path(checkpoint["samples_file"]).name)
    if not samples_path.exists():
        return {}
    try:
        samples = _read_file(samples_path)
        if samples.get("owner") != _get_identity(checkpoint):
            raise InputError(f"{samples_path} belongs to another run")
    except InputError as error:
        raise InputError(f"{error}; restore it, or delete it to predict without novelty") from error
    return samples


def _get_identity(checkpoint: Checkpoint) -> list[Any]:
    return [checkpoint.get(key) for key in ("fingerprint", "position", "classes")]


def _write_file(path: Path, content: dict[str, Any]) -> None:
    # Through memory, because torch's own writer hides which error the disk gave.
    buffer = io.BytesIO()
    torch.save({**content, "format": FORMAT}, buffer)
    with write_atomically(path) as file:
        file.write(buffer.getbuffer())


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            # torch.load would not notice changed bytes in a tensor.
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except _UNREADABLE as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"the checkpoint {path} is damaged or cannot be read") from error
    check_format(content, path)
    return content


def load_finished_checkpoint(run: str | Path) -> Checkpoint:
    directory = RunDirectory(Path(run).expanduser())
    if not directory.checkpoint_file.exists():
        raise InputError(f"{directory.path} is not a finished run: it has no checkpoints/last.ckpt")
    checkpoint = read_checkpoint(directory.checkpoint_file)
    if checkpoint["position"] < checkpoint["length"]:
        raise InputError(f"{directory.path} has not finished training; continue it with resume=")
    return checkpoint
