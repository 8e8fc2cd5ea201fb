"""The start and the end of a sweep, in the process that launches it."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from caml import errors
from caml.cli.launch import report_errors
from caml.errors import CamlWarning, SettingWarning, emit_warning
from caml.files import write_text
from caml.storage.outcomes import OUTCOMES, UNENDED, JobOutcome
from caml.sweeps.launchers import configure_launcher, lock_parent_file
from caml.sweeps.planning import plan_sweep


def get_parent_lock_path(sweep: Path, launch: str) -> Path:
    return (sweep / OUTCOMES / launch / "running").resolve()


class SweepSummary(Callback):
    """Hydra turns a callback's exception into a warning, so errors are reported by exiting."""

    def __init__(self, launch: str, swept: Sequence[str]) -> None:
        self.launch = launch  # `swept` is for the jobs, which read it from their config

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        sweep = Path(config.hydra.sweep.dir).resolve()
        print(f"Sweep folder: {sweep}", file=sys.stderr)
        with report_errors():
            plan_sweep(config)
            configure_launcher(config)
            lock_parent_file(get_parent_lock_path(sweep, self.launch))
            write_text(sweep / OUTCOMES / self.launch / UNENDED, "", durable=False)

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        if sys.exception():  # Hydra also calls this while an error or an interrupt propagates
            return
        with report_errors():
            if summarise_sweep(Path(config.hydra.sweep.dir).resolve(), self.launch):
                sys.exit(1)


def summarise_sweep(sweep: Path, launch: str) -> int:
    """Print the comparison table, and return the number of failed jobs."""
    from caml.reporting.comparison import compare_groups
    from caml.reporting.groups import group_runs
    from caml.reporting.records import read_records
    from caml.reporting.tables import build_tables
    from caml.storage.directory import RunDirectory

    (sweep / OUTCOMES / launch / UNENDED).unlink(missing_ok=True)
    files = sorted((sweep / OUTCOMES / launch).glob("*.json"))
    outcomes = [JobOutcome(**json.loads(path.read_bytes())) for path in files]
    job_counts = Counter(o for outcome in outcomes for o in dict.fromkeys(outcome.unused))
    for override, count in job_counts.items():
        emit_warning(f"{override} had no effect on {count} of the jobs", SettingWarning)
    for category, message in dict.fromkeys(tuple(w) for o in outcomes for w in o.warnings):
        emit_warning(message, getattr(errors, category, CamlWarning))
    directories = [RunDirectory(sweep / outcome.folder) for outcome in outcomes if outcome.folder]
    groups = group_runs(read_records(directories)[0])
    compare_groups(groups)
    for table in build_tables(groups):
        print(f"\n{table}")
    failed = [outcome for outcome in outcomes if outcome.failure]
    finished = f"{len(outcomes) - len(failed)} of {len(outcomes)} jobs finished"
    skipped_count = sum(outcome.skipped for outcome in outcomes)
    print(f"\n{finished} ({skipped_count} earlier), {len(failed)} failed: {sweep}")
    for outcome in failed:
        first = next(other for other in failed if other.failure == outcome.failure)
        repeated = first is not outcome and "\n" in str(outcome.failure).strip()
        reason = f"the same traceback as {first.job}" if repeated else outcome.failure
        print(f"Failed: {outcome.job}: {reason}", file=sys.stderr)
    return len(failed)
