"""Statistics from one pass over a table: counts, a fingerprint, and suspicious columns."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from caml import errors
from caml.errors import DataWarning, InputError, emit_warning
from caml.io.tables.row_keys import compute_row_keys
from caml.io.tables.rows import Chunk, CodedCells, Column
from caml.io.tables.spelling import compute_name_key

MAX_CLASSES = 1000
MAX_CATEGORIES = 100_000
MAX_TASK_RUNS = 100_000
MIN_TEXT_ROWS = 30
SAMPLE_SIZE = 2000  # rows, drawn from the whole table
MAX_NUMERIC_CLASSES = 20  # more numbers may be a quantity
_INTEGER = r"0|-?[1-9]\d*"
_OBJECTIVE_ADVICE = (
    "Set objective=regression to predict the number, or objective=classification if they are "
    f"classes, of which there may be {MAX_CLASSES:,}"
)
_AMOUNT = r"[-+$€£]*\.?\d[\d.,\s]*([eE][-+]?\d+)?[%€]?"


@dataclass(frozen=True)
class TableProfile:
    rows: int
    labels: dict[str, int]  # counts, in order of first appearance, which is that of their codes
    unlabelled: int
    first_unlabelled: int | None  # its line, or position
    task_runs: list[tuple[str, int]]  # the task and length of each run of consecutive rows
    fingerprint: str  # of the values, independent of their format
    missing: dict[str, int]  # for each input column
    categories: dict[str, int]
    warnings: list[tuple[str, type[DataWarning]]]
    row_keys: np.ndarray = field(compare=False)  # empty for a table without labels
    is_labelled: np.ndarray = field(compare=False)  # likewise


def profile_table(chunks: Iterable[Chunk], columns: Sequence[Column], title: str) -> TableProfile:
    columns = sorted(columns, key=lambda column: column.kind == "category")  # as in a chunk
    distinct = {c.name: np.empty(0, np.int64) for c in columns if c.kind == "category"}
    digest = hashlib.sha256(repr([(compute_name_key(c.name), c.kind) for c in columns]).encode())
    row_count, first_unlabelled, missing = 0, None, np.zeros(len(columns), np.int64)
    classes: Sequence[str] = ()
    text_columns: set[str] = set()
    runs: list[tuple[str, int]] = []
    rng, sample, sort_keys = np.random.default_rng(0), np.empty((0, len(columns) + 2)), np.empty(0)
    row_keys, label_codes = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    for chunk in chunks:
        hashes = [cells.compute_hashes() for cells in chunk.categories]
        if not row_count and len(chunk) >= MIN_TEXT_ROWS:
            named = zip(distinct, chunk.categories, strict=True)
            text_columns = {name for name, cells in named if is_free_text(cells.names, len(chunk))}
        for name, values in zip(distinct, hashes, strict=True):
            distinct[name] = np.union1d(distinct[name], values[values >= 0])
            if len(distinct[name]) > MAX_CATEGORIES:
                raise InputError(
                    f"{title}: column {name!r} has more than {MAX_CATEGORIES:,} categories, "
                    "which is the limit. If it is an id or free text, add it to dataset.ignore="
                )
        inputs = [chunk.numbers, *(np.where(values < 0, np.nan, values) for values in hashes)]
        absent = np.full(len(chunk), -1)
        targets = [c.compute_hashes() if c else absent for c in (chunk.tasks, chunk.labels)]
        block = np.column_stack([*inputs, *targets])
        digest.update(np.ascontiguousarray(block).data)
        for details in (chunk.label_times, chunk.weights):
            digest.update(b"" if details is None else details.tobytes())
        missing += np.isnan(block[:, :-2]).sum(axis=0)
        if chunk.labels:
            classes = chunk.labels.names
            row_keys.append(compute_row_keys(chunk, columns, chunk.labels))
            label_codes.append(chunk.labels.codes.astype(np.int32))
            if first_unlabelled is None and chunk.labels.codes.min() < 0:
                first_unlabelled = int(chunk.positions[chunk.labels.codes.argmin()])
        if chunk.tasks:
            starts = np.flatnonzero(np.diff(chunk.tasks.codes, prepend=-1))
            for start, length in zip(starts, np.diff(starts, append=len(chunk)), strict=True):
                task = chunk.tasks.names[chunk.tasks.codes[start]]
                before = runs.pop()[1] if runs and runs[-1][0] == task else 0
                runs.append((task, before + int(length)))
            if len(runs) > MAX_TASK_RUNS:
                raise InputError(
                    f"{title}: the task changes more than {MAX_TASK_RUNS:,} times, which is the "
                    "limit. Put each task's rows together, or leave dataset.task out"
                )
        row_count += len(chunk)
        sort_keys = np.concatenate([sort_keys, rng.random(len(chunk))])
        size = min(SAMPLE_SIZE, len(sort_keys))
        drawn = np.sort(np.argpartition(sort_keys, size - 1)[:size])
        sample, sort_keys = np.concatenate([sample, block])[drawn], sort_keys[drawn]
    codes = np.concatenate(label_codes)
    unlabelled_count, *counts = np.bincount(codes + 1, minlength=1 + len(classes)).tolist()
    return TableProfile(
        row_count,
        dict(zip(classes, counts, strict=True)),
        unlabelled_count,
        first_unlabelled,
        runs,
        digest.hexdigest(),
        {column.name: int(count) for column, count in zip(columns, missing, strict=True)},
        {name: len(values) for name, values in distinct.items()},
        list(_generate_warnings(columns, sample, np.argsort(sort_keys), row_count, text_columns)),
        np.concatenate(row_keys),
        codes >= 0,
    )


def emit_column_warnings(
    chunks: Iterable[Chunk], columns: Sequence[Column], labels: CodedCells
) -> None:
    """Warn of row ids and target leakage, given one label for each row in source order."""
    labelled = (replace(chunk, labels=labels[chunk.positions - 1]) for chunk in chunks)
    for message, category in profile_table(labelled, columns, "the DataFrame").warnings:
        emit_warning(message, category)


def is_free_text(distinct: Collection[str], cell_count: int) -> bool:
    """Whether a column's `distinct` cells are many, and mostly have several words."""
    sample = list(islice(distinct, SAMPLE_SIZE))
    # Scripts that have no spaces take three bytes for a character.
    is_phrase = [
        len(cell.split()) >= 3 or len(cell.encode()) > 2 * len(cell) > 10 for cell in sample
    ]
    return len(distinct) > cell_count / 10 and sum(is_phrase) > len(sample) / 2


def check_not_quantity(subject: str, counts: Mapping[str, int]) -> None:
    """Reject many whole numbers, unless they are numbered from 0 or 1 as classes are."""
    if len(counts) <= MAX_NUMERIC_CLASSES or not all(re.fullmatch(_INTEGER, n) for n in counts):
        return
    values, sizes = np.array(sorted((float(name), size) for name, size in counts.items())).T
    is_numbered = values[0] in (0, 1) and len(values) > 0.9 * np.ptp(values)
    # A quantity's largest values are rare.
    if not is_numbered or sizes[-len(sizes) // 10 :].mean() < sizes.mean() / 4:
        raise InputError(
            f"{subject} looks like a quantity: it has {len(values):,} different whole numbers, "
            f"from {values[0]:.0f} to {values[-1]:.0f}. {_OBJECTIVE_ADVICE}"
        )


def check_classes(
    subject: str, classes: Sequence[str], row_count: int | None, is_declared: bool
) -> None:
    """Reject continuous labels unless they are declared as categories, and too many classes.

    `subject` starts the error message. `row_count` counts the labelled rows, once that is known.
    """
    if not is_declared and all(re.fullmatch(_AMOUNT, name) for name in classes):
        fractions = [name for name in classes if re.search(r"\.\d|e-", name)]
        limit = max(row_count / 2, 3 if fractions else 20) if row_count else np.inf
        if len(classes) > min(limit, 20 if fractions else MAX_CLASSES):
            raise InputError(
                f"{subject} holds continuous values ({len(classes):,} different numbers, such as "
                f"{(fractions or classes)[0]}). {_OBJECTIVE_ADVICE}"
            )
    if len(classes) > MAX_CLASSES:
        problem = f"has more than {MAX_CLASSES:,} classes, which is the limit"
        raise InputError(f"{subject} {problem}. Check dataset.label")
    if row_count == 0:
        raise InputError(f"{subject} is missing in every row")


def _generate_warnings(
    columns: Sequence[Column],
    sample: np.ndarray,
    shuffle: np.ndarray,
    row_count: int,
    text_columns: set[str],
) -> Iterator[tuple[str, type[DataWarning]]]:
    labelled = sample[shuffle][sample[shuffle, -1] >= 0]
    for index, column in enumerate(columns):
        advice = "add it to dataset.ignore="
        if column.name in text_columns:
            finding = "holds free text, of which each different cell is only a category here"
            yield (
                f"column {column.name!r} {finding}. To learn from it, use experiment=text",
                DataWarning,
            )
        elif _is_row_id(column, sample[:, index], row_count):
            message = f"column {column.name!r} looks like a row id. If it is, {advice}"
            yield message, errors.IdentifierColumnWarning
        elif not column.cycles_only and _detect_target_leakage(labelled[:, index], labelled[:, -1]):
            finding = "gives the label away. If it is not known before the label is"
            yield f"column {column.name!r} {finding}, {advice}", errors.TargetLeakageWarning


def _is_row_id(column: Column, values: np.ndarray, row_count: int) -> bool:
    if len(values) < 10 or len(np.unique(values)) < len(values):
        return False
    if column.kind != "number" or (values % 1 != 0).any():
        return column.kind == "category"
    is_id_name = re.search(r"(^|[\W_])(?i:id|key|index)$|[a-z]I[dD]$", column.name)
    return bool(is_id_name or (np.diff(values) > 0).all() or np.ptp(values) < row_count)


def _detect_target_leakage(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows with is_equal values, or else neighbouring ones, almost always share a label."""
    frequencies = np.unique(labels, return_counts=True)[1] / max(1, len(labels))
    change_rate = 1 - (frequencies**2).sum()
    order = np.argsort(values, kind="stable")
    values, changes = np.nan_to_num(values[order], nan=np.inf), np.diff(labels[order]) != 0
    is_equal, boundary_count = values[1:] == values[:-1], len(frequencies) - 1
    if is_equal.sum() > len(values) / 2:
        changes, boundary_count = changes[is_equal], 0
    expected = change_rate * len(changes) - boundary_count
    return bool(expected >= 8 and changes.sum() - boundary_count <= 0.04 * expected)
