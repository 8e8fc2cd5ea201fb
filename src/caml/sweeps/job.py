"""One job of a multirun. It records its outcome and returns, so that the others go on."""

import shutil
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from caml.config.best_of import WINNER
from caml.config.messages import describe_error
from caml.config.overrides import get_override_key
from caml.config.resolution import resolve_config
from caml.config.unused import find_unused_settings
from caml.errors import InputError, redirect_warnings
from caml.experiment.execute import execute_run
from caml.reporting.settings import Settings
from caml.storage.directory import ALGORITHM_REVISION, Config, RunDirectory, flatten_config
from caml.storage.outcomes import JobOutcome
from caml.sweeps.job_directories import allocate_job_directory, compute_digest
from caml.training.progress import Progress

REFUSED = ".refused"


def run_job(
    composed: DictConfig,
    overrides: list[str],
    sweep: Path,
    launch: str,
    number: int,
    swept: Sequence[str],
) -> None:
    outcome = JobOutcome(" ".join(overrides))
    # A job that is refused has no run folder, and still has to show in reports.
    refusal = RunDirectory(sweep / REFUSED / compute_digest(sorted(overrides)))
    shutil.rmtree(refusal.path, ignore_errors=True)
    config = directory = None
    try:
        if composed.resume:
            raise InputError(
                "resume= takes one run; to continue a sweep, repeat its hydra.sweep.dir"
            )
        resolved = resolve_config(composed, overrides, sweeping=True)
        if resolved.full_run:  # a setting that the search varies is among those that it chooses
            full_run = {key: value for key, value in resolved.full_run.items() if key not in swept}
            resolved = resolved.replace(full_run=full_run)
        config, outcome.unused = (
            resolved.to_dict(),
            find_unused_settings(composed, resolved, overrides),
        )
        values = _get_swept_values(swept, config, [o for o in overrides if o not in outcome.unused])
        if composed.best_of:
            outcome.job = " ".join(f"{key}={value}" for key, value in values.items())
        directory = allocate_job_directory(sweep, config, values)
        progress = Progress({"learner": config["learner"]["name"]} | values)
        # The sweep shows each warning once at its end, because a worker's output may go anywhere.
        with redirect_warnings(lambda w: outcome.warnings.append((type(w).__name__, str(w)))):
            outcome.skipped = execute_run(resolved, directory, progress).finished_earlier
    except Exception as error:
        outcome.failure = describe_error(error) or traceback.format_exc()
        reason = describe_error(error) or repr(error)
        if not directory or (directory.read_status() or {}).get("failure") != reason:
            directory, config = refusal, config or _build_fallback_config(composed, overrides)
            status = {"config": config, "data": {"fingerprint": None}, "failure": reason}
            refusal.write_status(status | {"revision": ALGORITHM_REVISION})
    outcome.folder = str(directory.path.relative_to(sweep))
    outcome.record(sweep, launch, number)


def _build_fallback_config(composed: DictConfig, overrides: list[str]) -> Config:
    """Enough to list a job whose settings make no sense."""
    words = [override for override in overrides if get_override_key(override) != "seed"]
    config: Config = {"seed": None, "learner": {"name": " ".join(words) or "default"}}
    config["dataset"] = {"name": "unknown"}
    with suppress(OmegaConfBaseException, ValueError):
        config["seed"] = composed.seed
        config["dataset"] |= OmegaConf.to_container(composed.dataset, resolve=True)
    return config


def _get_swept_values(swept: Sequence[str], config: Config, overrides: list[str]) -> Settings:
    """This job's seed and swept settings: a part's or a preset's name as typed, or the value."""
    typed = {get_override_key(override): override.partition("=")[2] for override in overrides}
    flat, values = flatten_config(config), Settings()
    for key in (key for key in (*swept, WINNER, "seed") if key in typed):
        if key == WINNER:
            values["learner"] = config["learner"]["name"]
        else:
            values[key] = flat.get(key, typed[key])
    return values
