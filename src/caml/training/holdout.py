"""The hold-out protocol: tasks are learned in turn, and scored on examples that are kept apart."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from caml.batch import Batch
from caml.config.parts import build_part
from caml.config.schema import RunConfig, Section
from caml.data.stream import StreamChunk, TaskStream
from caml.encoders.frozen import FrozenEncoder
from caml.errors import InputError
from caml.evaluation.gradients import compute_gradient_diagnostics
from caml.evaluation.metrics import Metric, Outcome, compute_metrics
from caml.evaluation.predictions import split_examples
from caml.evaluation.streams import StreamEvaluation
from caml.objectives import Objective
from caml.preprocessing.labels import extend_classes
from caml.reporting.stream_figures import plot_accuracy_by_task, plot_accuracy_over_time
from caml.reporting.style import save_figure
from caml.storage.checkpoints import Checkpoint
from caml.storage.directory import RunDirectory
from caml.storage.migrations import migrate_evaluation
from caml.training.example_log import ExampleLog
from caml.training.ledger import LedgerRows, identify_examples
from caml.training.loop import StreamProtocol, learn_examples
from caml.training.overlap import remove_overlap_from_tasks
from caml.training.sample import ExampleSample

if TYPE_CHECKING:
    from caml.inference.trained import TrainedRun


class HoldOutProtocol(StreamProtocol):
    def __init__(
        self,
        config: RunConfig,
        stream: TaskStream,
        objective: Objective,
        log: ExampleLog,
        earlier: "TrainedRun | None",
    ) -> None:
        self.stream, self.objective, self.earlier = stream, objective, earlier
        counts_once = bool(earlier and earlier.learner.counts_each_once)
        names = stream.classes
        if earlier and objective.has_classes:
            known, indices = extend_classes(earlier.classes, names, from_file=True, warns=False)
            names = [known[index] for index in indices]
        self.overlap = remove_overlap_from_tasks(stream, log, counts_once, names)
        section = config.evaluation or Section("evaluation", {})
        self.evaluation = build_part(section, StreamEvaluation, stream=stream)
        self.task_count = len(stream.tasks) + (earlier.tasks if earlier else 0)
        self.earlier_held_out: ExampleSample | None = None
        self._identities: list[tuple[np.ndarray, np.ndarray]] = []  # of each of `list_parts`

    def encode_stream(self, encoder: FrozenEncoder | None, keeps_ledger: bool) -> None:
        """Turn the examples into the learner's inputs and targets."""
        stream, earlier = self.stream, self.earlier
        if encoder:
            encoder.spec = stream.spec
            if keeps_ledger:
                self._identities = [identify_examples(p, encoder) for p in stream.list_parts()]
            encoder.encode_stream(stream, earlier.spec if earlier else None)
        if earlier:
            earlier.learn_pending_rows()
            stream.earlier_tasks = earlier.tasks
        if earlier or not self.objective.has_classes:
            known = earlier.classes if earlier else []
            stream.classes, targets = self.objective.encode_names(
                known, stream.classes, from_file=True
            )
            stream.transform(lambda part: replace(part, raw_labels=targets[part.raw_labels]))
        self.classes = stream.classes

    def attach_run(self, run: "TrainedRun") -> None:
        """Add this data to the run's samples."""
        self.run, tasks, count = run, self.stream.tasks, run.learner.example_count
        if self.stream.shared_test and run.learner.needs_task_to_predict:
            raise InputError(
                f"learner={run.config.learner.name} must be told each test example's task, "
                "and this data has test examples without one"
            )
        training, tests = [task.train for task in tasks], self.stream.list_tests()
        if not self._identities:
            run.ledger = None
        if run.ledger:
            for index, part in enumerate(self.stream.list_parts()):
                task, is_learned = self.stream.earlier_tasks + index, index < len(tasks)
                rows = self._identities[index], part.inputs(), part.labels, task, is_learned
                run.ledger.add_rows(LedgerRows.create(*rows))
        if run.spec.is_raw_table:
            return  # a sample's float16 cannot hold unscaled values
        run.confidence.add_sample(ExampleSample.from_examples(training, self.objective, count))
        if not self.objective.has_classes:
            return
        if run.held_out:  # a directory that is learned again, with additions, is split anew
            batches = (c.inputs() for part in (*training, *tests) for c in split_examples(part))
            self.earlier_held_out = run.held_out.remove_examples(batches)
        held_out = ExampleSample.from_examples(tests, self.objective, count)
        run.held_out = self.earlier_held_out + held_out if self.earlier_held_out else held_out

    def restore_run(self, checkpoint: Checkpoint, samples: dict[str, Any]) -> None:
        stored, encoder = checkpoint["encoder"], self.run.encoder
        if stored and encoder and stored["model"].get("digest") != encoder.settings.get("digest"):
            raise InputError(
                "the encoder's weights differ from those that the run began with; start a new run"
            )

    def on_train_start(self, *_: Any) -> None:
        if not self.stream.position:
            self.seconds += self.evaluation.evaluate_untrained(self.run.learner)

    def process_chunk(self, chunk: StreamChunk) -> None:
        with self.run.learner.expect_examples(self.stream.length, self.stream.position):
            learn_examples(self.run, Batch(chunk.inputs, chunk.labels), chunk.task)
            if chunk.ends_task:
                self.run.learner.flush()

    def on_train_batch_end(self, _: Any, __: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.seconds += self.evaluation.evaluate_chunk(self.run.learner, batch, self.writer)

    def build_checkpoint_entries(self) -> Checkpoint:
        is_finished = self.stream.position == self.stream.length
        entries = self.run.build_checkpoint_entries(calibrated=is_finished)
        if not is_finished:
            del entries["samples"]  # a resumed run draws them again
        return entries

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "record": self.evaluation.record}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        ends = np.cumsum([len(task.train) for task in self.stream.tasks]).tolist()
        state = migrate_evaluation(state_dict, ends if self.evaluation.cells == "all" else [])
        self.seconds, self.evaluation.record = state["seconds"], state["record"]

    def collect_results(
        self, metrics: Mapping[str, Metric], directory: RunDirectory | None, in_sweep: bool
    ) -> dict[str, Any]:
        learner, evaluation, encoder = self.run.learner, self.evaluation, self.run.encoder
        has_all_cells, is_error = evaluation.cells == "all", not self.objective.has_classes
        if directory and has_all_cells:
            directory.write_arrays(compute_gradient_diagnostics(learner, self.stream))
        # The figure would cost a short job of a sweep more than all its training.
        if directory and (has_all_cells or not in_sweep):
            name, points = self.run.config.learner.name, evaluation.record["accuracy_curve"]
            if self.stream.shared_test and points:
                figure = plot_accuracy_over_time({name: (*np.transpose(points), np.nan)}, is_error)
            else:
                figure = plot_accuracy_by_task({name: evaluation.scores}, is_error)
            save_figure(figure, directory.figures / "accuracy.png")
        curve = np.array([score for _, score in evaluation.record["accuracy_curve"]])
        outcome = Outcome(
            evaluation.scores,
            curve,
            learner,
            self.stream,
            self._score_earlier_runs(),
            record=evaluation.record,
        )
        return {
            "channels_last": getattr(learner.get_training_backend(), "channels_last", False),
            "is_offline_bound": learner.is_scored_only_at_end,
            "uses_task_labels": learner.needs_task_to_predict,
            **({"encoder_precision": encoder.precision} if encoder else {}),
            **compute_metrics(metrics, outcome),
            "tasks": [task.name for task in self.stream.tasks],
            **evaluation.record,
        }

    def _score_earlier_runs(self) -> tuple[float, int] | None:
        """The accuracy on the held-out examples of earlier runs, and their number."""
        if not (sample := self.earlier_held_out):
            return None
        is_correct = self.run.learner.predict(sample.inputs) == sample.labels
        return float(np.average(is_correct, weights=sample.weights)), int(sample.totals.sum())
