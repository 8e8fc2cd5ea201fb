"""Learning examples that a caller passes to a trained run, as `partial_fit` does."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from caml.batch import OUT_OF_ORDER, UNSCORED, Batch
from caml.data.examples import Examples, compute_example_keys
from caml.errors import InputError
from caml.inference.inputs import Inputs, read_chunks
from caml.io.tables.profiling import emit_column_warnings
from caml.io.tables.row_keys import compute_row_keys
from caml.io.tables.rows import Chunk, CodedCells
from caml.io.tables.typed import is_frame
from caml.preprocessing.labels import encode_labels_by_arrival
from caml.preprocessing.tables import TablePreprocessor
from caml.training.batch_order import is_selected_by_class, is_sorted_by_target
from caml.training.label_queue import PendingRows
from caml.training.ledger import LedgerRows, identify_examples
from caml.training.loop import learn_examples

if TYPE_CHECKING:
    from caml.inference.trained import TrainedRun


def check_label_count(example_count: int, labels: CodedCells) -> None:
    if len(labels.codes) != example_count:
        raise InputError(f"there are {example_count} examples but {len(labels.codes)} labels")


def observe_examples(
    run: "TrainedRun", raw: Examples, labels: CodedCells, weights: np.ndarray | None
) -> None:
    """Images, or features with a fixed scaling."""
    check_label_count(len(raw), labels)
    inputs = run.encode_examples(raw, store=True).inputs()
    targets = run.add_classes(labels.names)[labels.codes]
    learn_examples(run, Batch(inputs, targets, weights), run.tasks - 1)
    run.confidence.record_examples(inputs, run.objective.get_classes(targets))
    if run.ledger and run.encoder:
        identities = identify_examples(raw, run.encoder)
        run.ledger.add_rows(
            LedgerRows.create(identities, inputs, targets, run.tasks - 1, weights=weights)
        )
    codes, names = (
        (targets, run.classes) if run.objective.has_classes else (labels.codes, labels.names)
    )
    keys = compute_example_keys(replace(raw, raw_labels=codes), names)
    run.example_log.add_keys(keys, np.ones(len(keys), bool))
    run.held_out = run.held_out and run.held_out.remove_examples([inputs])


def observe_rows(
    run: "TrainedRun",
    source: Inputs,
    table: TablePreprocessor,
    labels: CodedCells,
    weights: np.ndarray | None,
) -> None:
    chunks, columns = read_chunks(source, run.spec, table, is_query=False)
    positions, is_untrained = (
        np.concatenate([c.positions for c in chunks]),
        not run.learner.example_count,
    )
    check_label_count(len(positions), labels)
    if columns and is_frame(source) and is_untrained and run.objective.has_classes:
        emit_column_warnings(chunks, columns, labels)
    if (np.diff(positions) < 0).any():  # the rows were sorted by time
        order = positions.argsort().argsort()
        codes, weights = labels.codes[order], None if weights is None else weights[order]
        names, codes = encode_labels_by_arrival(np.array(labels.names, object)[codes])
        labels = CodedCells(codes, names)
        if len(run.classes) == 1 and is_untrained and not run.label_values:
            # A new run's one output is for the earliest label.
            run.classes = run.objective.encode_names([], names[:1])[0]
    classes, targets = run.objective.encode_names(run.classes, labels.names)
    if columns:
        run.extend_columns(columns)
    details = {
        key: np.concatenate([c.get_details()[key] for c in chunks])
        for key in chunks[0].get_details()
    }
    if "weights" in details:
        if not run.learner.accepts_sample_weights:
            raise InputError(f"learner={run.config.learner.name} takes no dataset.weight")
        weights = (details["weights"] * (1 if weights is None else weights)).astype(np.float32)
    inputs = _transform_rows(run, chunks, table)
    examples, tasks = Batch(inputs, targets[labels.codes], weights), _encode_tasks(run, chunks)

    # In time order, calibration is fitted on predictions that precede their labels.
    records_outputs = bool(run.label_queue and run.objective.has_classes)
    if run.learner.takes_raw_tables:
        outputs, examples = [], _arrange_rows(run, examples, details)
        run.add_classes(labels.names)
        learn_examples(run, examples, run.tasks - 1)
    elif run.learner.counts_each_once:  # it would have to be solved again for each row
        outputs = (
            [run.learner.compute_outputs(inputs)] if records_outputs and not is_untrained else []
        )
        run.add_classes(labels.names)
        learn_examples(run, examples, run.tasks - 1)
    else:
        outputs = learn_examples(run, examples, tasks, classes, inputs if records_outputs else None)
    run.confidence.record_examples(examples.inputs, run.objective.get_classes(examples.targets))
    if outputs:
        run.confidence.record_predictions(outputs, examples.targets)
    start, all_columns = 0, columns or table.columns
    for chunk in chunks:
        keys = compute_row_keys(chunk, all_columns, labels[start : start + len(chunk)])
        run.example_log.add_keys(keys, np.ones(len(keys), bool))
        start += len(chunk)
    run.held_out = None  # its rows cannot be recognised or scored once the scaling has moved


def _arrange_rows(run: "TrainedRun", examples: Batch, details: dict[str, np.ndarray]) -> Batch:
    """Give the rows their delays. If their order comes from their labels, shuffle them."""
    targets, has_classes, queue = examples.targets, run.objective.has_classes, run.label_queue
    rows = PendingRows.create(examples.inputs, targets, 0, **details)
    delays = queue.compute_delays(rows) if queue else np.zeros(len(targets), np.int64)
    if queue and "times" in details:
        queue.latest = max(float(rows.times[-1]), queue.latest or -np.inf)
    order: slice | np.ndarray = slice(None)
    if (
        len(targets) > 1
        and not np.ptp(rows.times) > 0
        and is_sorted_by_target(targets, has_classes)
    ):
        order, delays[:] = run.learner.rng.permutation(len(targets)), OUT_OF_ORDER
    elif has_classes and is_selected_by_class(targets, run.learner.get_class_sizes()):
        delays[:] = UNSCORED
    return examples._replace(delays=delays).select_examples(order)


def _transform_rows(run: "TrainedRun", chunks: list[Chunk], table: TablePreprocessor) -> np.ndarray:
    """The scaling learns from them, and a closed-form learner's sums follow it."""
    if table.fixed_scaling:
        table.fit_fixed_scaling(np.concatenate([chunk.numbers for chunk in chunks]))
    run.input_scaling = table.get_scaling() if run.rescales_inputs else None
    parts = [table.transform(chunk, learn=True) for chunk in chunks]
    if run.input_scaling is not None:
        run.confidence.transform_sample(run.apply_scaling(table.get_scaling()).apply)
        parts, run.input_scaling = [table.transform(chunk) for chunk in chunks], None
    return np.concatenate(parts)


def _encode_tasks(run: "TrainedRun", chunks: list[Chunk]) -> np.ndarray | int:
    """Each row's task: the last one, unless the rows name theirs."""
    tasks = [chunk.tasks for chunk in chunks if chunk.tasks]
    if not (tasks and run.label_queue):
        return run.tasks - 1
    indices = run.label_queue.encode_tasks(
        tasks[-1].names, run.tasks * bool(run.learner.example_count)
    )
    if max(indices) >= run.tasks:
        run.grow_learner(run.classes, max(indices) + 1)
    return np.array(indices)[np.concatenate([cells.codes for cells in tasks])]
