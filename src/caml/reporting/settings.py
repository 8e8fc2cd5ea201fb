"""Flattened settings: which of them vary between groups, and labels that name the differences."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

Settings = dict[str, Any]

# Digests of what a run read, and the revision of the algorithms. A rejected job has no digests.
CONTENT_KEYS = ("fingerprint", "sources", "revision")


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def serialise_value(value: Any) -> str:
    return json.dumps(_normalise_numbers(value), sort_keys=True)


def _normalise_numbers(value: Any) -> Any:
    """Convert whole floats to int, so that 1 and 1.0 are the same setting."""
    if isinstance(value, dict):
        return {key: _normalise_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_normalise_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def find_varying_keys(all_settings: Sequence[Settings]) -> list[str]:
    """Return the keys with more than one value, among the settings that have the key."""
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [k for k in keys if len({serialise_value(s[k]) for s in all_settings if k in s}) > 1]


def find_swept_keys(all_settings: Sequence[Settings]) -> list[str]:
    """Return the varying keys, except those that another one, such as a part's name, determines."""
    swept: list[str] = []
    for key in sorted(find_varying_keys(all_settings), key=lambda key: not key.endswith(".name")):
        if not (key in CONTENT_KEYS or any(is_determined_by(all_settings, key, k) for k in swept)):
            swept.append(key)
    return swept


def is_determined_by(all_settings: Sequence[Settings], key: str, other_key: str) -> bool:
    pairs = {(serialise_value(s.get(other_key)), serialise_value(s.get(key))) for s in all_settings}
    return len(dict(pairs)) == len(pairs)


def build_labels(all_settings: Sequence[Settings]) -> list[str]:
    """Return the learner's name for each item, with enough settings to make the label unique."""
    # These are named wherever they vary; other settings only where two labels would be equal.
    varying = find_varying_keys(all_settings)
    headline = ["priority.name", *(key for key in ("buffer", "model.name") if key in varying)]
    labels = [
        str(s["learner.name"]) + "".join(_format_setting(k, s[k]) for k in headline if k in s)
        for s in all_settings
    ]
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    for key in sorted(keys, key=lambda key: not key.endswith(".name")):
        for indices in group_by(range(len(labels)), labels.__getitem__):
            values = {i: serialise_value(all_settings[i].get(key)) for i in indices}
            having_key = [i for i in indices if key in all_settings[i]]
            mode, count = Counter(values.values()).most_common(1)[0]
            # Where most agree, as in an ablation, only the exceptions are named.
            omitted = mode if having_key == indices and count > len(indices) / 2 else None
            for i in having_key:
                if values[i] != omitted:
                    labels[i] += _format_setting(key, all_settings[i][key])
    return labels


def _format_setting(key: str, value: Any) -> str:
    name = key.removesuffix(".name").removeprefix("learner.")
    return f" ({value})" if key == "priority.name" else f" {name}={value}"
