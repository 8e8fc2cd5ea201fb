"""A sweep's job has a folder that is named for people, and marked with a digest of its settings."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from caml.files import convert_write_errors
from caml.storage.directory import JOB_MARK, Config, RunDirectory
from caml.storage.migrations import to_earliest_config

LONGEST_NAME = 120


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def allocate_job_directory(sweep: Path, config: Config, named: dict[str, Any]) -> RunDirectory:
    """The name holds the `named` settings, with the seed last so that a group sorts together.

    Where another job has that name, a digest of the group's settings tells the two apart.
    """
    decisive = _select_identity_settings(config)
    job, seed = compute_digest(decisive), [f"seed={config['seed']}"] * ("seed" in named)
    words = [f"{k.rpartition('.')[2]}={Path(str(v)).name}" for k, v in named.items() if k != "seed"]
    start = ",".join(words) or ("" if seed else str(config["learner"]["name"]))
    start = re.sub(r"[^\w=,.+-]", "", start, flags=re.ASCII).lstrip(".")[:LONGEST_NAME]
    group = compute_digest(decisive | {"seed": None})[:6]
    with convert_write_errors(sweep), FileLock(sweep / ".naming"):
        marked = (mark.parent for mark in sweep.glob(f"*/{JOB_MARK}{job}"))
        if directory := next(marked, None) or next(sweep.glob(f"*-{job}"), None):
            return RunDirectory(directory)
        names = (",".join(filter(None, [start, more, *seed])) for more in ("", group))
        free = (sweep / name for name in names if name and not (sweep / name).exists())
        directory = next(free, sweep / f"{start}-{job}")
        directory.mkdir()
        (directory / f"{JOB_MARK}{job}").touch()
    return RunDirectory(directory)


def _select_identity_settings(config: Config) -> Config:
    """A setting that changes nothing leaves a job the one it was before that setting existed."""
    incidental = ("data_dir", "checkpoint_seconds", "full_run")
    return to_earliest_config(
        {key: value for key, value in config.items() if key not in incidental}
    )
