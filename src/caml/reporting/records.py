"""Reading run directories: the results of a run, or the reason that it has none."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from caml.errors import InputError
from caml.files import compute_file_digest
from caml.storage.directory import OUTDATED, ForeignFileError, RunDirectory, find_changed_sources

State = Literal["finished", "failed", "unfinished", "damaged"]


class Record(NamedTuple):
    directory: RunDirectory
    state: State
    content: dict[str, Any]  # the results, or else the status
    reason: str = ""  # why there are no results
    changed_sources: tuple[str, ...] = ()  # files that the run read and that have changed since

    @property
    def seed(self) -> Any:
        return self.content["config"]["seed"]


def find_runs(root: Path) -> list[RunDirectory]:
    names = ("results.json", "status.json", "config.yaml")
    paths = sorted({path.parent for path in root.rglob("*") if path.name in names})
    return [RunDirectory(path) for path in paths if OUTDATED not in path.relative_to(root).parts]


def read_records(directories: Iterable[RunDirectory]) -> tuple[list[Record], list[str]]:
    """Return a record for each run, and a warning for each unreadable file of an unknown run."""
    records, warnings, compute_digest = [], [], cache(compute_file_digest)
    for directory in dict.fromkeys(directories):
        try:
            record = Record(directory, "finished", directory.read_results())
        except (InputError, OSError) as error:
            if not (status := _read_status(directory)):
                if not isinstance(error, FileNotFoundError | ForeignFileError):
                    warnings.append(f"{error}; it is left out")
                continue
            if isinstance(error, FileNotFoundError):
                reason = status.get("failure", f"interrupted or running in {directory.path}")
                state: State = "failed" if "failure" in status else "unfinished"
                record = Record(directory, state, status, reason)
            else:
                record = Record(directory, "damaged", status, str(error))
        changed_sources = find_changed_sources(record.content, compute_digest)
        records.append(record._replace(changed_sources=tuple(changed_sources)))
    return records, warnings


def _read_status(directory: RunDirectory) -> dict[str, Any] | None:
    with suppress(InputError, OSError):
        # Runs of format 1 have only their settings.
        no_data = {"data": {"fingerprint": None}}
        return directory.read_status() or {"config": directory.read_config(), **no_data}
    return None
