"""The prequential protocol: every row is predicted, and then learned when its label arrives."""

import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from caml.batch import Batch
from caml.data.ordered_stream import OrderedStream
from caml.data.stream import StreamChunk
from caml.errors import DataWarning, InputError, SettingWarning, emit_warning
from caml.evaluation.drift import DriftDetector
from caml.evaluation.metrics import Metric, Outcome, compute_metrics
from caml.evaluation.predictions import score_examples
from caml.evaluation.prequential import PrequentialScores
from caml.evaluation.streams import TABLES
from caml.learners.state import to_arrays, to_tensors
from caml.objectives import Objective
from caml.reporting.stream_figures import plot_prequential_curves
from caml.reporting.style import save_figure
from caml.stacking.arithmetic import encode_classes
from caml.storage.checkpoints import Checkpoint
from caml.storage.directory import RunDirectory
from caml.training.example_log import ExampleLog
from caml.training.label_queue import NO_PREDICTION, DelayedLabelQueue, PendingRows
from caml.training.loop import StreamProtocol, learn_examples, predict_next_rows
from caml.training.overlap import remove_overlap_from_ordered_stream

if TYPE_CHECKING:
    from caml.inference.trained import TrainedRun


class PrequentialProtocol(StreamProtocol):
    """The learner gets an output only when a class's first label arrives."""

    def __init__(
        self,
        stream: OrderedStream,
        objective: Objective,
        log: ExampleLog,
        earlier: "TrainedRun | None",
    ) -> None:
        self.stream, self.objective = stream, objective
        self.queue = (earlier and earlier.label_queue) or DelayedLabelQueue()
        self.overlap = remove_overlap_from_ordered_stream(stream, log)
        earlier_tasks = earlier.tasks if earlier else 0
        # Without a task column, the rows belong to the last task.
        self.task_indices = self.queue.encode_tasks(stream.tasks, earlier_tasks)
        self.task_indices = self.task_indices or [max(0, earlier_tasks - 1)]
        self.task_count = max(earlier_tasks, max(self.task_indices) + 1)
        self.classes = (
            earlier.classes if earlier else objective.encode_names([], stream.classes[:1])[0]
        )
        self._continue_label_queue()
        self.drift, self._tie_count, self._last_label_time = DriftDetector(), 0, -np.inf
        vars(self.drift).update(deepcopy(earlier.drift_reference) if earlier else {})

    def attach_run(self, run: "TrainedRun") -> None:
        self.run, table = run, self.stream.table
        if not run.learner.predicts_between_examples:
            raise InputError(
                f"learner={run.config.learner.name} trains again for each prediction, and "
                "dataset.order=given predicts every row; choose another order"
            )
        if "weights" in self.stream.details and not run.learner.accepts_sample_weights:
            raise InputError(f"learner={run.config.learner.name} takes no dataset.weight")
        optimizer: Mapping[str, Any] = run.config.optimizer or {}
        if optimizer.get("schedule", "constant") != "constant" or optimizer.get("warm_up"):
            raise InputError("optimizer.schedule and .warm_up are not for dataset.order=given")
        run.grow_learner(run.classes, run.tasks)  # refuses a learner with a network for each task
        run.table, run.label_queue, run.is_row_by_row = table, self.queue, False
        run.held_out = None  # nothing here tells which of its examples this stream contains
        if table and run.rescales_inputs:
            table.records_scalings, run.input_scaling = True, table.get_scaling()
        self._encode_labels()

    def restore_run(self, checkpoint: Checkpoint, samples: dict[str, Any]) -> None:
        """The table's scaling is not restored, but computed again from the rows."""
        run = self.run
        if not samples:
            raise InputError("the samples file beside last.ckpt is missing; start the run again")
        if run.table:
            run.table.hashes_spellings = checkpoint["spec"]["table"]["hashes_spellings"]
        run.grow_learner(checkpoint["classes"], run.tasks)
        run.restore_entries(checkpoint, samples, int(not run.confidence.available))
        assert run.label_queue
        self.queue = run.label_queue
        self._encode_labels()

    def process_chunk(self, chunk: StreamChunk) -> None:
        run, details, targets = self.run, chunk.details or {}, self.targets[chunk.labels]
        rows = PendingRows.create(chunk.inputs, targets, self.task_indices[chunk.task], **details)
        was_untrained = not run.learner.example_count
        if chunk.scalings is None:
            outputs, guesses = self._predict_then_learn(rows)
        else:  # a closed-form learner's sums are brought to each row's scaling before that row
            parts = []
            for row, scaling in enumerate(chunk.scalings):
                run.apply_scaling(scaling)
                parts.append(self._predict_then_learn(rows.select_rows(slice(row, row + 1))))
            outputs, guesses = (
                [part[0][0] for part in parts],
                np.vstack([part[1] for part in parts]),
            )
        if "times" in details:
            self.queue.latest = max(float(rows.times[-1]), self._old_time)
            self._tie_count += int(np.sum(np.diff(rows.times) == 0))
        if "label_times" in details:
            self._last_label_time = max(self._last_label_time, float(rows.label_times.max()))
            if chunk.end == self.stream.length and rows.times[-1] < self._old_time:
                self._learn_late_labels(rows.select_rows(slice(0)))
        started, is_scored = time.perf_counter(), ~(rows.times < self._old_time)
        if self.objective.has_classes:
            run.confidence.record_predictions(outputs, targets)
        # Before any label has arrived, the learner's one output would reveal the first.
        is_blind = was_untrained & (guesses[:, 0] == NO_PREDICTION) & self.objective.has_classes
        losses = self.scores.add_predictions(
            chunk.end, targets, outputs, guesses, is_scored, is_blind, self.writer
        )
        if run.table:
            watched = chunk.inputs[is_scored], losses[is_scored], details["rows"][is_scored]
            # The indices of categories grow even in a stationary stream, but their codes do not.
            inputs, indices = watched[0], run.table.category_inputs
            inputs[:, indices] = encode_classes(inputs[:, indices].astype(float))
            self.drift.add_rows(*watched, run.table.input_names)
        self.seconds += time.perf_counter() - started

    def build_checkpoint_entries(self) -> Checkpoint:
        if is_finished := self.stream.position == self.stream.length:
            self._finish_reading()
        return self.run.build_checkpoint_entries(calibrated=is_finished)

    def state_dict(self) -> dict[str, Any]:
        if self.stream.position == self.stream.length:
            self._finish_reading()
        state = self.scores.get_state() | {"seconds": self.seconds, "drift": vars(self.drift)}
        state["last_label_time"] = self._last_label_time
        return to_tensors(state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = to_arrays(state_dict)
        self.seconds = state["seconds"]
        self.scores.set_state(state)
        self._last_label_time = state.get("last_label_time", -np.inf)
        vars(self.drift).update(state.get("drift", {}))

    def collect_results(
        self, metrics: Mapping[str, Metric], directory: RunDirectory | None, in_sweep: bool
    ) -> dict[str, Any]:
        self._finish_reading()
        run, stream, curve, score = self.run, self.stream, self.scores.compute_curve(), None
        if directory and curve:
            curves = {run.config.learner.name: np.array(curve)}
            figure = plot_prequential_curves(curves, is_error=not self.objective.has_classes)
            save_figure(figure, directory.figures / "accuracy.png")
        if test := stream.test:
            test = replace(test, raw_labels=self.targets[test.raw_labels])
            if run.table:  # scaled as the last row was
                test = replace(test, raw=run.transform_inputs(test.raw))
            score = float(score_examples(run.learner, test, 0).mean())
        outcome = Outcome(
            np.array([[score]], float), np.zeros(0), run.learner, stream, None, self.scores
        )
        tables = {table: [] for table in TABLES} | {
            "accuracy": [[score]],
            "prequential_curve": curve,
        }  # type: ignore[var-annotated]
        self._emit_warnings()
        found = {"tasks": ["all"], "drift": self.drift.events}
        return compute_metrics(metrics, outcome) | tables | found

    def _continue_label_queue(self) -> None:
        """Go on with the earlier run's delay, and from its time."""
        stream, queue = self.stream, self.queue
        stream.delay = queue.delay = queue.delay if stream.delay is None else stream.delay
        if "label_times" in stream.details:
            stream.delay = queue.delay = 0
        # The run has seen later rows than those before this time, so it is not scored on them.
        self._old_time = -np.inf if queue.latest is None else queue.latest
        if stream.delay >= stream.length:
            message = f"with dataset.delay={stream.delay}, no label arrives within the file"
            emit_warning(message, SettingWarning)

    def _encode_labels(self) -> None:
        """`targets` gets the target for each of the stream's label codes."""
        self.targets = self.queue.encode_labels(
            self.objective, self.run.classes, self.stream.classes
        )
        self.scores = PrequentialScores(
            self.run.objective, self.stream.length, len(self.queue.classes)
        )

    def _predict_then_learn(self, rows: PendingRows) -> tuple[list[np.ndarray], np.ndarray]:
        """The learner's outputs in parts, and the two baselines' predictions as two columns."""
        run, queue = self.run, self.queue
        run.learner.label_delay = queue.delay
        if "label_times" in self.stream.details:
            due, positions = queue.enqueue_timed_rows(rows, np.maximum(rows.times, self._old_time))
            outputs = self._learn_rows(due, rows.inputs, positions)
        else:
            overdue, due = queue.enqueue_rows(rows)
            self._learn_rows(overdue)
            queue.predict_baselines(overdue.labels)
            # No label arrives between the stream's first rows.
            early_count = len(rows.labels) - len(due.labels)
            positions = (np.arange(len(rows.labels)) - early_count).clip(min=0)
            outputs = [predict_next_rows(run, rows.inputs[:early_count])] if early_count else []
            outputs += self._learn_rows(
                due, rows.inputs[early_count:] if queue.delay else due.inputs
            )
        return outputs, np.vstack([queue.predict_baselines(due.labels), queue.guesses])[positions]

    def _learn_rows(
        self,
        rows: PendingRows,
        queries: np.ndarray | None = None,
        positions: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        run, weights = self.run, rows.weights.astype(np.float32)
        delays = self.queue.compute_delays(rows) if run.learner.takes_raw_tables else None
        has_weights = "weights" in self.stream.details
        examples = Batch(rows.inputs, rows.labels, weights if has_weights else None, delays=delays)
        outputs = learn_examples(run, examples, rows.tasks, self.queue.classes, queries, positions)
        if len(rows.labels):
            run.confidence.record_examples(rows.inputs, self.objective.get_classes(rows.labels))
        return outputs

    def _learn_late_labels(self, no_rows: PendingRows) -> None:
        """A file of old rows alone moves the time on to its last label, so that all are learned."""
        now = float(np.nextafter(self._last_label_time, np.inf))
        due, _ = self.queue.enqueue_timed_rows(no_rows, np.array([now]))
        self._learn_rows(due)
        self.queue.predict_baselines(due.labels)
        self.queue.latest = max(now, self._old_time)

    def _emit_warnings(self) -> None:
        if old_count := self.scores.old_count:
            emit_warning(
                f"{old_count:,} rows are from before the time that the run in from_run= has "
                "reached. They count as late labels, which are learned but not scored",
                DataWarning,
            )
        is_immediate = not (self.queue.delay or "label_times" in self.stream.details)
        if is_immediate and self._tie_count > self.stream.length / 2:
            column = self.run.spec.reading["time"]
            emit_warning(
                "most rows share their time with the row before, and were scored as if its label "
                "were known by then. If rows of one time are predicted together, as in a forecast "
                f"for many stores, the scores are too good: set dataset.label_time={column}",
                DataWarning,
            )

    def _finish_reading(self) -> None:
        run = self.run
        self.stream.read_remaining_rows()
        if run.table:
            self.drift.finish_stream(run.table.input_names)
            run.drift_reference = self.drift.get_reference()
        if run.table and run.input_scaling is not None:
            run.apply_scaling(run.table.get_scaling())
            run.table.records_scalings, run.input_scaling = False, None
