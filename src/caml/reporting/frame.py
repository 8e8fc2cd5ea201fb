"""Runs as a DataFrame."""

import math
from pathlib import Path

import pandas as pd

from caml.errors import InputError, StoredRunWarning, emit_warning
from caml.reporting.metrics import COST_KEYS, get_measured_metrics
from caml.reporting.records import find_runs, read_records
from caml.storage.directory import flatten_config


def read_results(folder: str | Path) -> pd.DataFrame:
    """Read all the runs below a directory into a DataFrame.

    Parameters
    ----------
    folder : str or pathlib.Path
        A run directory, a sweep directory or any directory above them. `~` is expanded.

    Returns
    -------
    pandas.DataFrame
        A row for each run. The columns are `learner`, `dataset`, `seed`, `state` ("finished",
        "failed", "unfinished" or "damaged"), the metrics, `train_seconds`, the costs, the
        settings under
        their dotted names, `outdated`, `reason` and `folder`. A run without results has NaN for
        its metrics, and a `reason`.

    Raises
    ------
    InputError
        If there is no run below `folder`.
    """
    records, warnings = read_records(find_runs(Path(folder).expanduser()))
    for warning in warnings:
        emit_warning(warning, StoredRunWarning)
    if not records:
        raise InputError(f"there is no run below {folder}")
    rows = []
    for directory, state, results, reason, changed_sources in records:
        config = flatten_config(results["config"])
        settings = {key.removesuffix(".name"): value for key, value in config.items()}
        row = {key: settings[key] for key in ("learner", "dataset", "seed")} | {"state": state}
        if state == "finished":
            row |= dict.fromkeys(results["metrics"], math.nan) | get_measured_metrics(results)
            row["train_seconds"] = results["train_seconds"]
            row |= {key: results[key] for key in COST_KEYS if key in results}
        row |= settings | {"outdated": bool(changed_sources), "reason": reason}
        rows.append(row | {"folder": str(directory.path)})
    return pd.DataFrame(rows)
