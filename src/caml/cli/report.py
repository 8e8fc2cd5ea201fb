"""`caml-report`."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from caml.cli.launch import launch_command
from caml.errors import InputError, StoredRunWarning, emit_warning


def main() -> None:
    launch_command("report", report_runs)


def report_runs(config: DictConfig) -> None:
    if OmegaConf.is_missing(config, "runs"):
        raise InputError("runs= is required: the directory that holds the runs")
    from caml.reporting.presentation import Presentation
    from caml.reporting.report import write_report

    runs = Path(config.runs)
    output = Path(config.output) if config.output else runs / "report"
    lists = (config.columns, config.methods, config.names)
    columns, methods, names = (
        [v] if isinstance(v, str) else list(map(str, v or [])) for v in lists
    )
    presentation = Presentation(columns, methods, names, config.percent, config.spread)
    tables, warnings = write_report(runs, output, config.baseline, presentation)
    for table in tables:
        print(f"{table}\n")
    for warning in warnings:
        emit_warning(warning, StoredRunWarning)
    print(f"Report: {(output / 'index.html').resolve()}")
