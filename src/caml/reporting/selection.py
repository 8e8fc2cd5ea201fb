"""Selecting and renaming the groups that a report shows."""

from collections.abc import Sequence

from caml.errors import InputError
from caml.reporting.groups import Group, split_by_problem
from caml.reporting.presentation import Presentation


def select_groups(groups: Sequence[Group], presentation: Presentation) -> list[Group]:
    """Return the groups of `presentation.methods` in that order, or else all."""
    selected: dict[Group, None] = {}
    for method in presentation.methods:
        if not (matches := _find_groups(groups, method)):
            labels = "; ".join(dict.fromkeys(group.label for group in groups))
            raise InputError(f"methods= has {method!r}, which is no learner or group of: {labels}")
        selected |= dict.fromkeys(matches)
    for group in groups:
        group.presentation = presentation
    return list(selected or groups)


def rename_groups(groups: Sequence[Group], presentation: Presentation) -> None:
    """Where a method has several groups, each keeps the settings that its label names."""
    matches = [_find_groups(groups, method) for method in presentation.methods]
    for name, members in zip(presentation.names, matches, strict=False):
        for peers in split_by_problem(member for member in members if not member.name):
            for group in peers:
                marks = [m for m in (" (task given)", " (outdated)") if m in group.label]
                suffix = group.label.removeprefix(group.learner) if peers[1:] else "".join(marks)
                group.name, group.label = name, name + suffix


def _find_groups(groups: Sequence[Group], method: str) -> list[Group]:
    """A label takes precedence over a learner's name, which it may equal."""
    return [
        group
        for peers in split_by_problem(groups)
        for group in [g for g in peers if g.label == method] or peers
        if method in (group.label, group.learner)
    ]
