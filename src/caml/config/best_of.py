"""`best_of=`: the settings that won a search, moved to the test split."""

from collections.abc import Collection, Sequence
from pathlib import Path

from caml.config.overrides import get_override_key
from caml.errors import InputError, SettingWarning, emit_warning
from caml.reporting.search import load_finished_searches
from caml.storage.directory import Config, RunDirectory
from caml.storage.outcomes import find_interrupted_sweeps

WINNER = "_winner"  # how a sweep tells a job which run's settings to take
# These say how the search was carried out, not what it found.
NOT_TAKEN = ("seed", "threads", "checkpoint_seconds", "full_run")
SHORTENING = "dataset.samples_per_task"


def find_winners(sweep: Path, overrides: Sequence[str], learners: Sequence[str]) -> dict[Path, str]:
    """A run of each learner's best group, and the values that it won with."""
    for key in {"experiment", "row", "resume"} & set(map(get_override_key, overrides)):
        raise InputError(f"best_of= brings all its settings; leave {key}= out")
    searches = load_finished_searches(sweep.expanduser().resolve(), learners)
    for stopped in find_interrupted_sweeps(sweep.expanduser()):
        raise InputError(f"best_of={sweep}: the sweep in {stopped} has not ended; run it again")
    for search in searches:
        for edge in search.describe_edge_values():
            emit_warning(edge.removesuffix("."), SettingWarning)
        config = search.ranked[0].first["config"]
        is_declared = SHORTENING in {*config.get("full_run", ()), *map(get_override_key, overrides)}
        sample_count = config["dataset"].get("samples_per_task")
        is_optional = config["dataset"].get("_target_") != "caml.data.Mnist"
        if sample_count and is_optional and not is_declared:
            emit_warning(
                f"the winners keep the search's {SHORTENING}={sample_count}; "
                f"for the whole stream, add {SHORTENING}=null",
                SettingWarning,
            )
    return {
        next(iter(s.ranked[0].directories.values())).path: s.describe_winner() for s in searches
    }


def load_winning_settings(config: Config, overrides: Sequence[str]) -> Config:
    typed = [get_override_key(override) for override in overrides]
    if not (directory := config.get(WINNER)):
        learners = [config["learner"]["name"]] * ("learner" in typed)
        directory, *others = find_winners(Path(config["best_of"]), overrides, learners)
        if others:
            raise InputError(
                f"best_of={config['best_of']} has {1 + len(others)} winners; run them all with "
                "-m, or choose one with learner="
            )
    winner = RunDirectory(Path(directory)).read_results()["config"]
    for name, value in winner.get("full_run", {}).items():
        *sections, key = name.split(".")
        owner = winner.get(sections[0], {}) if sections else winner
        if key in owner:
            owner[key] = value
    return winner


def move_to_test_split(winner: Config, config: Config, typed: set[str]) -> Config:
    """The winner's settings, under those of `config` that the user typed."""
    taken = {key: value for key, value in winner.items() if key not in NOT_TAKEN}
    best = merge_typed_settings(taken, config, typed - {"learner"})
    if "dataset.split" not in typed:
        best["dataset"] = best["dataset"] | {"split": "test"}
    return best


def merge_typed_settings(stored: Config, config: Config, typed: Collection[str]) -> Config:
    """`stored` over `config`, except for the settings that the user `typed`."""
    merged = config | stored
    for key in sorted(typed):
        section, _, name = key.partition(".")
        if name and section in config:
            name = name.partition(".")[0]
            typed_values = {k: v for k, v in config[section].items() if k == name}
            merged[section] = merged[section] | typed_values
        elif key in config:
            merged[key] = config[key]
    return merged
