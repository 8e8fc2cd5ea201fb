"""The rank of each group, and its paired differences from a baseline."""

from collections.abc import Sequence
from functools import partial

from caml.errors import InputError
from caml.evaluation.statistics import apply_holm_correction, estimate_mean
from caml.reporting.groups import Group, list_results, split_by_problem
from caml.reporting.metrics import get_metric_titles
from caml.reporting.search import find_searches

DEFAULT_BASELINES = ("mer", "caml (uniform)", "maml", "online")


def compare_groups(groups: Sequence[Group], baseline: str | None = None) -> None:
    """Set each group's `rank`, `baseline` and `differences`.

    `baseline` is a group's label or a learner's name. Paired runs share their data and seed.
    """
    if baseline and not any(baseline in (group.label, group.learner) for group in groups):
        labels = "; ".join(dict.fromkeys(group.label for group in groups))
        raise InputError(f"baseline={baseline} names no learner or group among: {labels}")
    for search in find_searches(groups):
        for rank, group in enumerate(search.ranked, 1):
            group.rank = rank if len(search.groups) > 1 else None
    for peers in split_by_problem(groups):
        candidates = _find_baselines(peers, baseline)
        for group in peers:
            is_same_kind = any(c.uses_task_labels == group.uses_task_labels for c in candidates)
            if candidates and (baseline or is_same_kind) and group not in candidates:
                _set_differences(group, min(candidates, key=partial(_measure_distance, group)))
    for metric in {metric for group in groups for metric in group.differences}:
        family = [group.differences for group in groups if metric in group.differences]
        p_values = apply_holm_correction([differences[metric].p for differences in family])
        for differences, p in zip(family, p_values, strict=True):
            differences[metric] = differences[metric]._replace(p=float(p))


def _find_baselines(peers: Sequence[Group], baseline: str | None) -> list[Group]:
    usable = [g for g in peers if g.results and (not g.changed_sources or g.label == baseline)]
    # A learner with task labels has an easier problem, so it is no default for the others.
    if not baseline:
        usable = [group for group in usable if not group.uses_task_labels] or usable
    for name in [baseline] if baseline else [*DEFAULT_BASELINES, *(g.label for g in usable)]:
        # A label takes precedence over a learner's name, which it may equal.
        by_label = [group for group in usable if group.label == name]
        if matches := by_label or [group for group in usable if group.learner == name]:
            return matches
    return []


def _measure_distance(group: Group, other: Group) -> tuple[bool, int]:
    """Order baselines by whether their buffer differs, then by how many settings do."""
    keys = [key for key, value in group.settings.items() if other.settings.get(key) != value]
    return "buffer" in keys, len(keys)


def _set_differences(group: Group, baseline: Group) -> None:
    group.pair_count = len(group.results.keys() & baseline.results.keys())
    group.baseline = baseline if group.pair_count else None
    for metric in get_metric_titles(list_results([group])):
        values, reference = group.get_values(metric), baseline.get_values(metric)
        if seeds := sorted(values.keys() & reference.keys()):
            group.differences[metric] = estimate_mean([values[s] - reference[s] for s in seeds])
