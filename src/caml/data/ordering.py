"""Dividing classes and examples among tasks."""

from collections.abc import Sequence

import numpy as np

from caml.errors import InputError

NO_TASK = -1  # of a test example that is scored once its class has arrived


def assign_sized_tasks(class_count: int, sizes: Sequence[int]) -> np.ndarray:
    """The task of the first class to arrive, of the second, and so on. The last size repeats."""
    if len(sizes) > 1 and sum(sizes) > class_count:
        raise InputError(
            f"dataset.classes_per_task={list(sizes)} takes {sum(sizes):,} classes, "
            f"but there are only {class_count:,}"
        )
    ends = np.cumsum([*sizes, *[sizes[-1]] * class_count])
    return np.searchsorted(ends, np.arange(class_count), "right")


def apply_class_order(
    arrival: np.ndarray, classes: Sequence[str], class_order: Sequence[str | int]
) -> np.ndarray:
    """Move the classes in `class_order` to the front of `arrival`.

    They are names, or indices into `classes` if no class is named by a number.
    """
    indices = {name: index for index, name in enumerate(classes)}
    if not any(name.isdecimal() for name in classes):
        indices |= {str(index): index for index in range(len(classes))}
    first: list[int] = []
    for name in map(str, class_order):
        if name not in indices:
            raise InputError(f"dataset.class_order has {name!r}, which is no class of this data")
        if indices[name] in first:
            raise InputError(f"dataset.class_order has the class {name!r} twice")
        first.append(indices[name])
    return np.array([*first, *arrival[~np.isin(arrival, first)]], np.int64)


def assign_blurry_tasks(
    labels: np.ndarray,
    task_count: int,
    disjoint_fraction: float,
    blur_fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the task of each training example in Si-Blurry (Moon et al., 2023)."""
    class_count = int(labels.max()) + 1
    is_disjoint = rng.permutation(class_count) < round(disjoint_fraction * class_count)
    home_tasks = np.empty(class_count, np.int64)
    for members in (np.flatnonzero(is_disjoint), np.flatnonzero(~is_disjoint)):
        cuts = np.sort(rng.integers(len(members) + 1, size=task_count - 1))
        home_tasks[members] = np.searchsorted(cuts, rng.permutation(len(members)), "right")
    for task in np.setdiff1d(np.arange(task_count), home_tasks):  # no task stays without a class
        home_tasks[rng.choice(np.flatnonzero(home_tasks == np.bincount(home_tasks).argmax()))] = (
            task
        )

    tasks, blurry = home_tasks[labels], np.flatnonzero(~is_disjoint[labels])
    if task_count > 1:
        moved = rng.choice(blurry, round(blur_fraction * len(blurry)), replace=False)
        tasks[moved] = (tasks[moved] + rng.integers(1, task_count, len(moved))) % task_count
    return tasks
