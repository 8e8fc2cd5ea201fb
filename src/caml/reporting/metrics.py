"""The metrics in a run's results, with their titles and definitions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

Results = dict[str, Any]  # the content of results.json

_BUILT_IN = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
KNOWN_TITLES: dict[str, str] = _BUILT_IN["titles"]
FRACTION_METRICS = frozenset(_BUILT_IN["definitions"]) - {"log_loss"}  # unless it is a regression
COST_KEYS = ("train_flops", "train_example_count", "memory_bytes")


def get_measured_metrics(results: Results) -> dict[str, float]:
    return {name: value for name, value in results["metrics"].items() if value is not None}


def get_missing_metrics(results: Results) -> dict[str, str]:
    """Return the reason for each metric that applies to the run but has no value."""
    reasons = results.get("missing_metrics", {})
    missing = (name for name, value in results["metrics"].items() if value is None)
    return {name: reasons.get(name, "it was not a finite number") for name in missing}


def get_metric_titles(runs: Sequence[Results]) -> dict[str, str]:
    """Return the title of every metric that one of the `runs` has, the known metrics first."""
    names = _merge_entries(runs, "metrics")
    titles = KNOWN_TITLES | _merge_entries(runs, "metric_titles")
    return {name: titles.get(name, name) for name in KNOWN_TITLES | names if name in names}


def get_metric_definitions(runs: Sequence[Results]) -> list[tuple[str, str]]:
    """Return each metric's title and definition. A plug-in's definition is its docstring."""
    definitions = _BUILT_IN["definitions"] | _merge_entries(runs, "metric_definitions")
    titles = get_metric_titles(runs).items()
    return [(title, definitions.get(name, "A plug-in's metric.")) for name, title in titles]


def _merge_entries(runs: Sequence[Results], key: str) -> dict[str, Any]:
    return {name: value for results in runs for name, value in results.get(key, {}).items()}
