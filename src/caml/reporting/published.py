"""Look-up of the published results in published.yaml."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from caml.storage.migrations import ADDED_SETTINGS


@cache
def _load_publications() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def find_published(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the entry, with `metrics` and `source`, that was published for a group's `settings`.

    Every setting must have the publication's value, or be null if the publication lacks it.
    If no entry matches, the result is empty.
    """
    data = _load_publications()
    equivalent, keys = data["equivalent"], settings.keys() - data["ignored"]
    neutral_values = {key: value for key, (_, value) in ADDED_SETTINGS.items()}
    for entry in data["results"]:
        expected = neutral_values | entry
        if all(settings[key] in equivalent.get(key, [expected.get(key)]) for key in keys):
            return entry
    return {}
