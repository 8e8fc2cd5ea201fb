"""Keeping the examples that a run has learned out of its scores."""

from dataclasses import replace

import numpy as np

from caml.data.examples import compute_example_keys
from caml.data.ordered_stream import OrderedStream
from caml.data.stream import Task, TaskStream
from caml.errors import InputError, OverlapWarning, emit_warning
from caml.training.example_log import ExampleLog, find_copies, find_repeated_blocks

_ALL_LEARNED = "the run in from_run= has already learned all {:,} of these examples"


def remove_overlap_from_tasks(
    stream: TaskStream, log: ExampleLog, learn_once: bool, names: list[str]
) -> dict[str, int]:
    """Score no learned example, and with `learn_once` learn none again. Adds the rest to `log`.

    `names` has the stream's classes as the run spells them.
    Returns the numbers of examples that were excluded, for the results.
    """
    if stream.tasks[0].train.pixel_map is not None:
        return {}  # a rotated or permuted digit is a new example
    given, shared = stream.tasks, stream.shared_test
    given = [*given, Task("", shared[:0], shared)] if shared else given
    parts = [part for task in given for part in (task.train, task.test)]
    keys, rows = stream.example_keys, [part.rows for part in parts]
    if keys is None:
        keys = np.concatenate([compute_example_keys(part, names) for part in parts])
        rows = np.split(np.arange(len(keys)), np.cumsum([len(part) for part in parts[:-1]]))
    is_training = np.zeros(len(keys), bool)
    is_training[np.concatenate(rows[::2])] = True
    indices = log.match_keys(keys, stream.spec.has_distinct_examples)
    was_learned = log.is_learned(indices)
    is_unscored = log.find_unscorable(keys, stream.spec.has_distinct_examples)
    if stream.may_hold_copies:
        is_unscored |= find_copies(keys, is_training, stream.spec.has_distinct_examples)
    is_skipped = was_learned & learn_once
    tasks = [
        Task(task.name, task.train[~is_skipped[train]], task.test[~is_unscored[test]])
        for task, train, test in zip(given, rows[::2], rows[1::2], strict=True)
    ]
    if shared:
        stream.shared_test = tasks.pop().test or None
    if not any(len(task.train) for task in tasks):
        raise InputError(_ALL_LEARNED.format(stream.length))
    stream.tasks = [task for task in tasks if len(task.train)]
    # A task with nothing left to learn is scored with the last one.
    last, untrained_rows = (
        stream.tasks[-1],
        [task.test.rows for task in tasks if not len(task.train)],
    )
    test = replace(last.test, rows=np.concatenate([last.test.rows, *untrained_rows]))
    stream.tasks[-1] = replace(last, test=test)
    log.add_keys(keys, is_training, indices)
    unscored_count = is_unscored[np.concatenate(rows[1::2])].sum()
    return _report_overlap(int(is_skipped[is_training].sum()), int(unscored_count))


def remove_overlap_from_ordered_stream(stream: OrderedStream, log: ExampleLog) -> dict[str, int]:
    """Every row of it is scored, so a learned one is skipped. Adds the others to `log`."""
    keys, are_images = stream.example_keys, stream.spec.has_distinct_examples
    indices, is_repeat = log.match_keys(keys, are_images), find_repeated_blocks(keys, are_images)
    length, was_learned = stream.length, log.is_learned(indices) | is_repeat
    # Rows without a label count as learned too, because they have moved the scaling.
    is_read = np.arange(len(keys)) < stream.row_count
    log.add_keys(keys[~is_repeat], is_read[~is_repeat], indices[~is_repeat])
    stream.skip_rows(was_learned)
    if not stream.length:
        raise InputError(_ALL_LEARNED.format(length))
    unscored_count = 0
    if stream.test:
        is_unscored = log.find_unscorable(stream.test_keys, are_images)
        stream.test, unscored_count = stream.test[~is_unscored], int(is_unscored.sum())
    return _report_overlap(length - stream.length, unscored_count)


def _report_overlap(skipped_count: int, unscored_count: int) -> dict[str, int]:
    if skipped_count:
        emit_warning(
            f"overlap: the run has already learned {skipped_count:,} of the training examples, so "
            "they are skipped",
            OverlapWarning,
        )
    if unscored_count:
        emit_warning(
            f"overlap: {unscored_count:,} of the held-out examples equal learned ones, so they are "
            "not scored",
            OverlapWarning,
        )
    counts = {"skipped": skipped_count, "unscored": unscored_count}
    return counts if any(counts.values()) else {}
