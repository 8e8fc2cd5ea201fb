"""A run's folder. Nothing here imports torch, so that reports start quickly."""

import io
import json
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from caml.errors import InputError
from caml.files import compute_file_digest, write_atomically, write_text
from caml.storage.migrations import migrate_config, migrate_results

FORMAT = 6
# Raise it with every change that alters what a run learns or scores. A repeated sweep then does
# its jobs again, and reports keep the runs of two revisions apart.
ALGORITHM_REVISION = 2
UNIFORM = "caml.replay.Uniform"
OUTDATED = ".outdated"  # beside a sweep's jobs, for the runs that they replaced
JOB_MARK = ".job-"  # with a digest of the settings, it names the job that a folder belongs to

Config = dict[str, Any]


def find_overruled_settings(config: Config) -> list[str]:
    """The settings that a part has, but that another of its choices leaves without effect."""
    found = {
        "priority.temperature": config.get("priority", {}).get("_target_") == UNIFORM,
        "meta_test.rates": config.get("meta_test", {}).get("head") == "class_means",
    }
    return [name for name, is_overruled in found.items() if is_overruled]


class DamagedFileError(InputError):
    """Running the run again can repair it."""


class ForeignFileError(DamagedFileError):
    """A file has the name of one of ours, but another program wrote it."""


class _Part(BaseModel):
    name: str | float


class _Settings(BaseModel):
    seed: Any
    learner: _Part
    dataset: _Part


class _Data(BaseModel):
    fingerprint: str | None


class _Status(BaseModel):
    config: _Settings
    data: _Data
    sources: dict[str, str] = {}


class _Results(_Status):
    metrics: dict[str, float | None]
    train_seconds: float


class _StreamResults(_Results):
    tasks: list[str]
    accuracy: list[list[float | None]]


class _RepresentationResults(_Results):
    classes_seen: list[int]
    curves: dict[str, dict[str, list[float | None]]]


def check_format(stored: object, path: Path) -> None:
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise ForeignFileError(f"{path} is not a file of a CAML run")
    if stored["format"] > FORMAT:
        raise InputError(
            f"{path} has format {stored['format']}, and this release reads up to {FORMAT}; "
            "upgrade caml-continual"
        )


def find_changed_sources(
    results: dict[str, Any], digest: Callable[[Path], str] = compute_file_digest
) -> list[str]:
    """The checkpoints and plug-ins that a run read, where other content has taken their place."""
    changed = []
    for path, recorded in results.get("sources", {}).items():
        with suppress(OSError):  # a file that has moved has not changed
            if digest(Path(path)) != recorded:
                changed.append(path)
    return changed


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def results_file(self) -> Path:
        return self.path / "results.json"

    @property
    def status_file(self) -> Path:
        return self.path / "status.json"

    @property
    def arrays_file(self) -> Path:
        return self.figures / "arrays.npz"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @contextmanager
    def lock_exclusively(self, wait: bool = False) -> Iterator[None]:
        """Only one process works on a run. The system frees the claim of one that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=wait)
        except Timeout as error:
            raise InputError(f"another process is working on {self.path}") from error
        with lock:
            for leftover in self.checkpoint_file.parent.glob(".*.partial"):
                leftover.unlink()
            yield

    def set_aside(self) -> None:
        """Empty a claimed folder into one that reports pass over."""
        aside = self.path.parent / OUTDATED / f"{self.path.name}-{time.time_ns()}"
        aside.mkdir(parents=True)
        # The status goes last, so that a move cut short is noticed and repeated.
        for entry in sorted(self.path.iterdir(), key=lambda entry: entry == self.status_file):
            if not entry.name.startswith((".lock", JOB_MARK)):
                entry.rename(aside / entry.name)

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.yaml")
        try:
            config = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(f"{self.config_file} is damaged: it is not valid YAML") from error
        if not isinstance(config, dict) or "threads" not in config:
            raise InputError(f"{self.config_file} is damaged: settings are missing")
        return migrate_config(_validate_content(config, _Settings, self.config_file))

    def write_results(self, results: dict[str, Any]) -> None:
        write_text(self.results_file, json.dumps({"format": FORMAT, **results}, allow_nan=False))

    def read_results(self) -> dict[str, Any]:
        results = _read_json(self.results_file)
        kind = _RepresentationResults if "curves" in results else _StreamResults
        return migrate_results(_validate_content(results, kind, self.results_file))

    def read_intact_results(self) -> dict[str, Any] | None:
        """None unless the run has finished, and all that a report reads of it is whole."""
        with suppress(FileNotFoundError, DamagedFileError):
            self.read_arrays()
            return self.read_results()
        return None

    def write_status(self, status: dict[str, Any]) -> None:
        """A run's `config`, `data` and `sources` from its start, and its `failure` if it fails."""
        write_text(self.status_file, json.dumps({"format": FORMAT, **status}), durable=False)

    def read_status(self) -> dict[str, Any] | None:
        with suppress(OSError, InputError):
            status = _validate_content(_read_json(self.status_file), _Status, self.status_file)
            return status | {"config": migrate_config(status["config"])}
        return None

    def write_arrays(self, arrays: dict[str, Any]) -> None:
        """The numbers behind figures, for reports to draw again."""
        if arrays:
            with write_atomically(self.arrays_file) as file:
                np.savez_compressed(file, **arrays)

    def read_arrays(self) -> dict[str, np.ndarray]:
        if not self.arrays_file.exists():
            return {}
        try:
            return dict(np.load(io.BytesIO(self.arrays_file.read_bytes())))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise DamagedFileError(f"{self.arrays_file} is damaged") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error
    check_format(stored, path)
    return stored


def _validate_content(stored: dict[str, Any], kind: type[BaseModel], path: Path) -> dict[str, Any]:
    try:
        kind.model_validate(stored)
    except ValidationError as error:
        entry = ".".join(map(str, error.errors()[0]["loc"]))
        raise DamagedFileError(f"{path} is damaged: it has no valid {entry!r}") from error
    return stored


def flatten_config(config: Config, prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten_config(value, f"{prefix}{key}.")
        elif key != "_target_" or "name" not in config:
            flat[prefix + key] = value
    return flat
