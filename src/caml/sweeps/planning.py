"""Planning a sweep before its first job."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, flag_override

from caml.config.overrides import get_override_key, join_quoted


def plan_sweep(config: DictConfig) -> None:
    """Add a job for each winner of `best_of=`, and tell the jobs which settings vary."""
    hydra = config.hydra
    with flag_override(hydra, ["readonly", "struct"], False):
        if searches := _parse_sweep_values(list(hydra.overrides.task)).get("best_of"):
            _add_winner_jobs(hydra, searches)
        in_preset = [f"{k}={v}" for k, v in (hydra.sweeper.get("params") or {}).items()]
        values = _parse_sweep_values([*in_preset, *hydra.overrides.task])
        swept = [key for key in values if len(values[key]) > 1]
        hydra.overrides.hydra.append(f"hydra.callbacks.summary.swept=[{join_quoted(swept)}]")
    BasicSweeper.validate_batch_is_legal = _compose_each_override_once  # type: ignore[method-assign,assignment]


def _parse_sweep_values(overrides: list[str]) -> dict[str, list[str]]:
    """Return each key's values. A glob counts as two, since only Hydra's loader can expand it."""
    by_key, values = {}, list[Any]()
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_discrete_sweep():
            is_glob = override.value_type and override.value_type.name == "GLOB_CHOICE_SWEEP"
            values = ["", ""] if is_glob else list(override.sweep_iterator())
        else:
            values = [] if override.value() is None else [override.value()]
        by_key[override.key_or_group] = [str(getattr(value, "text", value)) for value in values]
    return by_key


def _add_winner_jobs(hydra: DictConfig, sweeps: list[str]) -> None:
    from caml.config.best_of import WINNER, find_winners

    overrides, directories = list(hydra.overrides.task), []
    learners = _parse_sweep_values(overrides).get("learner", [])
    for sweep in sweeps:
        for directory, description in find_winners(Path(sweep), overrides, learners).items():
            print(f"Winner: {description}", file=sys.stderr)
            directories.append(str(directory))
    added = [f"+{WINNER}={join_quoted(directories)}", f"best_of={join_quoted(sweeps[:1])}"]
    kept = [o for o in overrides if get_override_key(o) not in ("learner", "best_of")]
    hydra.overrides.task = added + kept


def _compose_each_override_once(sweeper: Sweeper, batch: Sequence[Sequence[str]]) -> None:
    """Validate only the jobs with a new override. Hydra would compose every job, in series."""
    checked, examples = set[str](), []
    for job in batch:
        # One seed represents all.
        kinds = {o.rstrip("0123456789") if get_override_key(o) == "seed" else o for o in job}
        if not kinds <= checked:
            checked |= kinds
            examples.append(job)
    Sweeper.validate_batch_is_legal(sweeper, examples)
