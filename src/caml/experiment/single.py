"""One run, new or resumed."""

from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from caml.config.messages import convert_hydra_errors
from caml.config.overrides import compose_run, get_override_key
from caml.config.resolution import resolve_config
from caml.config.schema import RunConfig
from caml.config.unused import find_unused_settings
from caml.errors import InputError, SettingWarning, StoredRunWarning, emit_warning
from caml.experiment.execute import execute_run
from caml.experiment.result import Result
from caml.storage.directory import RunDirectory, find_changed_sources
from caml.training.progress import Progress


def run(*overrides: str, folder: str | Path | None = None) -> Result:
    """Do what `caml-train` does.

    Parameters
    ----------
    *overrides : str
        As on the command line, such as "learner=mer".
    folder : str or Path, default=None
        The run directory. Without one, nothing is written.

    Returns
    -------
    Result
        With `metrics`, `accuracy`, `trained` and all `results`.
    """
    with convert_hydra_errors():
        if {"-m", "--multirun"} & set(overrides):
            raise InputError("caml.run takes one run; call it in a loop, or sweep with caml-train")
        composed, for_the_run = compose_run(overrides)
        if composed.hydra.mode == RunMode.MULTIRUN:
            raise InputError("this preset is a sweep; run it with caml-train -m")
        if folder is None and "hydra.run.dir" in map(get_override_key, overrides):
            folder = composed.hydra.run.dir
        path = None if folder is None else Path(folder).expanduser().resolve()
        return run_composed(composed, for_the_run, path, Progress())


def run_composed(
    composed: DictConfig, overrides: list[str], output: Path | None, progress: Progress
) -> Result:
    if not composed.resume:
        config = resolve_config(composed, overrides, sweeping=False)
        for setting in find_unused_settings(composed, config, overrides):
            emit_warning(f"{setting} has no effect on this run", SettingWarning)
        return execute_run(config, RunDirectory(output) if output else None, progress, fresh=True)
    directory = RunDirectory(Path(composed.resume).resolve())
    changes = {"data_dir": composed.data_dir} if composed.data_dir else {}
    config = RunConfig.from_dict(directory.read_config() | changes)
    for override in overrides:
        if get_override_key(override) not in ("resume", "data_dir"):
            emit_warning(f"{override} has no effect on a resumed run", SettingWarning)
    with directory.lock_exclusively():
        results = directory.read_intact_results()
    if not results:
        return execute_run(config, directory, progress)
    for path in find_changed_sources(results):
        emit_warning(f"{path} has changed since this run", StoredRunWarning)
    return Result(results, directory.path, finished_earlier=True)
