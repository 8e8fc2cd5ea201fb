"""`caml-train`. The learners are imported only once there is a job, so that --help is quick."""

import sys
from contextlib import suppress
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from caml.cli.importing import freeze_imports
from caml.cli.launch import import_from_config_dirs, launch_command, report_errors
from caml.cli.sweep_summary import get_parent_lock_path
from caml.config.overrides import compose_run
from caml.sweeps.launchers import prepare_worker
from caml.training.signals import InterruptedRunError


def main() -> None:
    arguments = sys.argv[1:]
    for flag in (["--cfg", "job"], ["-c", "job"], ["--cfg=job"]):
        for at in range(len(arguments)):
            if arguments[at : at + len(flag)] == flag:
                rest = [*arguments[:at], *arguments[at + len(flag) :]]
                # Hydra prints a part of the config, or a sweep's, as it was composed.
                if not {"-p", "--package", "-m", "--multirun"} & set(rest):
                    return _print_settings([a for a in rest if a != "--resolve"])
    return launch_command("train", run_training)


def run_training(composed: DictConfig) -> None:
    hydra = HydraConfig.get()
    import_from_config_dirs(hydra.runtime.config_sources)  # type: ignore[arg-type]
    output, overrides = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
    if hydra.mode == RunMode.MULTIRUN:
        launch_id, swept = hydra.callbacks["summary"].launch, hydra.callbacks["summary"].swept
        prepare_worker(hydra, get_parent_lock_path(output, launch_id))  # type: ignore[arg-type]
        with freeze_imports():
            from caml.sweeps.job import run_job

        run_job(composed, overrides, output, launch_id, hydra.job.num, list(swept))
        return
    try:
        _train_once(composed, overrides, output)
    finally:
        # Hydra made the folder; a resumed or refused run leaves it empty.
        with suppress(OSError):
            output.rmdir()


def _train_once(composed: DictConfig, overrides: list[str], output: Path) -> None:
    with freeze_imports():
        from caml.cli.terminal import Terminal
        from caml.experiment.single import run_composed

    terminal = Terminal()
    try:
        result = run_composed(composed, overrides, output, terminal)
    except InterruptedRunError as stop:
        directory = Path(composed.resume or output).resolve()
        print(f"Interrupted. Continue with resume={directory}", file=sys.stderr)
        sys.exit(stop.exit_code)
    terminal.print_summary(result)


def _print_settings(arguments: list[str]) -> None:
    """With the defaults, which only the parts' classes know."""
    with freeze_imports():
        from caml.config.resolution import resolve_config

    with report_errors():
        config = resolve_config(*compose_run(arguments), sweeping=False)
    print(yaml.safe_dump(config.to_dict(), sort_keys=False, allow_unicode=True), end="")
