"""Batches whose order comes from their labels, and so says nothing about time."""

from math import lgamma, log

import numpy as np

MAX_CHANCE = 0.01  # that a random order is as sorted
MAX_SAMPLE_CHANCE = 1e-4  # that so many rows of a stream have one class


def is_sorted_by_target(targets: np.ndarray, has_classes: bool) -> bool:
    """Whether each class forms one run, or the values are monotonic, beyond chance."""
    steps, sizes = np.diff(targets), np.unique(targets, return_counts=True)[1].tolist()
    if has_classes:
        is_sorted, order_count = np.count_nonzero(steps) == len(sizes) - 1, lgamma(len(sizes) + 1)
    else:
        is_sorted, order_count = (steps >= 0).all() or (steps <= 0).all(), log(2)
    log_chance = order_count + sum(lgamma(size + 1) for size in sizes) - lgamma(len(targets) + 1)
    return bool(is_sorted) and log_chance < log(MAX_CHANCE)


def is_selected_by_class(classes: np.ndarray, class_sizes: np.ndarray) -> bool:
    """Whether the batch has one class beyond chance, as a list of confirmed frauds has."""
    if len(classes) < 2 or np.ptp(classes) or not class_sizes.any():
        return False
    size = class_sizes[classes[0]] if classes[0] < len(class_sizes) else 0
    return bool((size / class_sizes.sum()) ** len(classes) < MAX_SAMPLE_CHANCE)
