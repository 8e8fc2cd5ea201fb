"""Wording an error in one message."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from caml.errors import CamlError, InputError, is_out_of_memory

USER_ERRORS = (CamlError, HydraException, OmegaConfBaseException, OSError)
# By name, since Ray and Submitit need not be installed.
LOST_WORKER_ERRORS = {"BrokenExecutor", "RayError", "UncompletedJobError"}


def describe_error(error: BaseException) -> str | None:
    """The one message for an error that a user can act on. Any other error is a bug."""
    if LOST_WORKER_ERRORS & {kind.__name__ for kind in type(error).__mro__}:
        return (
            "a worker was killed, for lack of memory or time perhaps. Repeat the command with the "
            "same hydra.sweep.dir to go on; hydra.launcher.n_jobs limits the local workers"
        )
    if is_out_of_memory(error):
        size = re.search(r"allocate ([\d.]+ \w+)", str(error))
        return (
            f"out of memory{f', asking for {size[1]}' if size else ''}; choose a smaller "
            "model, batch, episode or buffer. A checkpoint that was written stays"
        )
    if not isinstance(error, USER_ERRORS):
        return None
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    if options := getattr(error, "options", None):
        missing_file = str(getattr(error, "missing_cfg_file", ""))
        override = "=".join(missing_file.rsplit("/", 1))
        if override.startswith("hydra/launcher=ray"):
            return _describe_missing_launcher(override, "ray")
        if override.startswith("hydra/launcher=submitit"):
            return _describe_missing_launcher(override, "slurm")
        return f"{override} does not exist; choose from {', '.join(options)}"
    text = str(error)
    if isinstance(error, HydraException | OmegaConfBaseException):
        text = text.split("\nTo append")[0].split("\nConfig search path")[0].split("\nSee http")[0]
        text = " ".join(text.split()) or str(error.__cause__)
        if text.startswith("Could not override"):
            return f"{text.split('. ')[0].rstrip('.')}: there is no such setting; see --help"
    return text


def _describe_missing_launcher(override: str, extra: str) -> str:
    if extra == "ray" and sys.version_info >= (3, 15):
        return (
            f"{override} needs Ray, which has no build for Python 3.15. Use Python 3.14 with the "
            "ray extra, as in: make install-dev PYTHON=python3.14"
        )
    return f"{override} is not installed; add it with: pip install -e '.[{extra}]'"


@contextmanager
def convert_hydra_errors() -> Iterator[None]:
    """For callers in Python, who should not have to know Hydra's errors."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(describe_error(error)) from error
