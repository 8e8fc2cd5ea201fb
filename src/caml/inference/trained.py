"""A stream learner with all it takes to use it: input scaling, encoder and class names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from caml.batch import INTERVAL_COVERAGE, Batch
from caml.config.build import build_stream_learner, fill_learner_defaults
from caml.config.parts import resolve_class
from caml.config.schema import RunConfig
from caml.data.examples import Examples, compute_example_keys, wrap_unlabelled
from caml.data.scaling import InputSpec
from caml.encoders.frozen import FixedLengthEncoder, FrozenEncoder
from caml.encoders.loading import fit_patch_encoder, load_configured_encoder, restore_encoder
from caml.errors import InputError
from caml.evaluation.predictions import split_examples
from caml.inference import editing
from caml.inference.calibration import Calibration
from caml.inference.confidence import Confidence
from caml.inference.inputs import (
    MIN_SCALING_EXAMPLES,
    Inputs,
    as_examples,
    fit_array_spec,
    fit_table_spec,
    fit_text_spec,
    is_empty,
    read_chunks,
)
from caml.inference.observation import check_label_count, observe_examples, observe_rows
from caml.io.tables.row_keys import compute_row_keys
from caml.io.tables.rows import CodedCells, Column
from caml.learners import StreamLearner
from caml.learners.state import load_memory_maps, to_arrays, to_tensors
from caml.learners.validation import as_weights
from caml.locks import CopyableLock
from caml.objectives import Objective
from caml.preprocessing.base import Preprocessor
from caml.preprocessing.label_values import decode_label_values, encode_label_values
from caml.preprocessing.labels import (
    check_discrete,
    encode_labels_by_arrival,
    extend_classes,
    map_names_to_values,
)
from caml.preprocessing.rescaling import Rescaling
from caml.preprocessing.tables import TablePreprocessor
from caml.storage.checkpoints import (
    Checkpoint,
    copy_state_dict,
    load_finished_checkpoint,
    read_samples,
    write_checkpoint,
)
from caml.storage.directory import RunDirectory
from caml.training.example_log import ExampleLog
from caml.training.growth import pad_inputs, transfer_state
from caml.training.label_queue import DelayedLabelQueue
from caml.training.ledger import Ledger, compute_digests
from caml.training.loop import learn_examples
from caml.training.sample import ExampleSample

MIN_LOGIT_MARGIN = 0.5  # between the two highest logits


@dataclass
class TrainedRun:
    """A trained stream learner. Threads may share it; their calls take turns.

    Its methods take `inputs` in the form of the training data: one image or a list of them (files,
    Pillow images or arrays), an array, tensor or sparse matrix with an example in each row, or a
    table as a frame or a file. `task` counts from 0, and is only for learners that have a network
    for each task. `as_next` says whether a row directly follows the latest label, so that a learner
    may use that label. By default that holds for a single row, after `observe` of a single row.

    Attributes
    ----------
    config : RunConfig
    learner : StreamLearner
    classes : list of str
        The names of the outputs, in the order of the columns of `probabilities`.
    """

    config: RunConfig
    learner: StreamLearner
    classes: list[str]
    tasks: int
    spec: InputSpec  # of what the learner takes: the encoder's features, if there is one
    encoder: FrozenEncoder | None = None
    confidence: Confidence = field(default_factory=Confidence)
    held_out: ExampleSample | None = None  # for later runs to see what they forget
    label_queue: DelayedLabelQueue | None = None
    example_log: ExampleLog = field(default_factory=ExampleLog)
    label_values: dict[str, Any] = field(default_factory=dict)  # by class, as they were given
    table: TablePreprocessor | None = None  # for a table; it goes on learning from `spec.table`
    # The scaling of a table's numbers that a closed-form learner's sums are in; None: the latest.
    input_scaling: np.ndarray | None = None
    lost_row_count: int = 0  # rows that were pending in a samples file which has been deleted
    is_row_by_row: bool = False  # whether the last call of `observe` had one example
    drift_reference: dict[str, Any] = field(default_factory=dict)  # for `from_run`
    ledger: Ledger | None = None  # a run that has one can be edited
    _lock: CopyableLock = field(default_factory=CopyableLock, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.table = self.spec.create_table_preprocessor()
        self.confidence.available &= not self.spec.is_raw_table  # it needs no sample

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(load_memory_maps(state))

    @classmethod
    def create(
        cls,
        config: RunConfig,
        spec: InputSpec,
        classes: list[str],
        task_count: int,
        encoder: FrozenEncoder | None = None,
        is_restored: bool = False,
    ) -> Self:
        """With an untrained learner. With `is_restored`, the caller loads its state."""
        learner = build_stream_learner(config, spec, len(classes), task_count, is_restored)
        config = fill_learner_defaults(config, learner)
        has_ledger = isinstance(encoder, FixedLengthEncoder) and learner.objective.has_classes
        ledger = Ledger() if has_ledger else None
        return cls(config, learner, classes, task_count, spec, encoder, ledger=ledger)

    @classmethod
    def from_inputs(
        cls,
        config: RunConfig,
        inputs: Inputs,
        classes: list[str],
        encoder: FrozenEncoder | None = None,
    ) -> Self:
        """A run that has learned nothing yet, sized and scaled for these inputs."""
        if config.encoder_epochs and not encoder:
            raise InputError(
                "encoder_epochs adapts to a first task, so it needs a run with dataset="
            )
        encoder = encoder or load_configured_encoder(config)
        has_encoder = encoder or config.encoder
        is_raw = resolve_class(config.learner, StreamLearner).takes_raw_tables
        if not has_encoder and (spec := fit_table_spec(inputs, config.dataset, is_raw)):
            run = cls.create(config, spec, classes[:1], 1)
            assert run.table
            # Scaled as an array is, so that a frame and its values give the same sums.
            row_count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
            run.table.fixed_scaling = (
                run.learner.counts_each_once and row_count >= MIN_SCALING_EXAMPLES
            )
            if is_raw or spec.reading.get("task") is not None:
                run.label_queue = DelayedLabelQueue()
                run.label_queue.delay = is_raw * (config.dataset.get("delay") or 0)
            return run
        if encoder and encoder.spec.text is not None:
            columns = {
                key: config.dataset[key] for key in ("text", "label") if config.dataset.get(key)
            }
            encoder.spec = fit_text_spec(inputs, encoder.spec, columns)
            return cls.create(
                config,
                encoder.fit_feature_spec(as_examples([], encoder.spec, None)),
                classes,
                1,
                encoder,
            )
        raw, spec = fit_array_spec(inputs, config.dataset, encoder.spec if encoder else None)
        if encoder := encoder or fit_patch_encoder(config, [wrap_unlabelled(raw, spec)]):
            encoder.spec = spec
            spec = encoder.fit_feature_spec(wrap_unlabelled(raw, spec))
        return cls.create(config, spec, classes, 1, encoder)

    @property
    def objective(self) -> Objective:
        return self.learner.objective

    @property
    def preprocessor(self) -> Preprocessor:
        """What gives the learner its inputs: from raw values, or from the encoder's features."""
        return self.table or self.spec.preprocessor

    @property
    def rescales_inputs(self) -> bool:
        """Whether the learner's sums follow the running scaling of a table."""
        return bool(self.table and not self.table.fixed_scaling and self.learner.can_rescale_inputs)

    @property
    def raw_spec(self) -> InputSpec:
        return self.encoder.spec if self.encoder else self.spec

    def predict(
        self, inputs: Inputs, task: int | None = None, as_next: bool | None = None
    ) -> list[Any]:
        """Each example's class, by name; or for regression, its value."""
        with self._lock:
            outputs = self._compute_outputs(inputs, task, as_next)[0]
            predictions = self.objective.predict_targets(outputs).tolist()
            return (
                [self.classes[i] for i in predictions]
                if self.objective.has_classes
                else predictions
            )

    def probabilities(
        self, inputs: Inputs, task: int | None = None, as_next: bool | None = None
    ) -> np.ndarray:
        """Calibrated, with a row for each example and a column for each of `classes`."""
        with self._lock:
            return self.get_calibration().probabilities(
                self._compute_outputs(inputs, task, as_next)[0]
            )

    def predict_interval(
        self, inputs: Inputs, coverage: float = INTERVAL_COVERAGE, as_next: bool | None = None
    ) -> np.ndarray:
        """For regression: a lower and an upper bound for each example, which hold about that
        fraction `coverage` of the targets."""
        if self.objective.has_classes:
            raise InputError("a classification run has no intervals; use probabilities")
        if not 0 < coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, not {coverage}")
        with self._lock:
            self.check_has_learned()
            rows = self.transform_inputs(inputs)
            return self.learner.compute_intervals(rows, coverage, self._is_next(len(rows), as_next))

    def novelty(self, inputs: Inputs) -> np.ndarray:
        """From 0 to 1. Above 0.95, an input is unlike the training data."""
        with self._lock:
            return self._compute_novelty(self.encode_examples(self._read_inputs(inputs)))

    def assess(
        self, inputs: Inputs, task: int | None = None, as_next: bool | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, or the regressed values, and the novelty, from one reading."""
        with self._lock:
            outputs, examples = self._compute_outputs(inputs, task, as_next)
            if not self.objective.has_classes:
                return self.objective.predict_targets(outputs), self._compute_novelty(examples)
            return self.get_calibration().probabilities(outputs), self._compute_novelty(examples)

    def get_calibration(self) -> Calibration:
        if not self.objective.has_classes:
            raise InputError("a regression run has no probabilities; use predict")
        if self.learner.is_calibrated:
            return Calibration()
        return self.confidence.get_calibration(self.learner, len(self.classes))

    def observe(self, inputs: Inputs, labels: Any, sample_weight: Any = None) -> None:
        """Learn from these examples in order, as part of the last task. Classes may be new.

        A frame that has the run's time or task column is sorted, or assigned to tasks, by it.
        `sample_weight` has a non-negative factor for each example.
        """
        names, codes = encode_labels_by_arrival(labels, "labels")
        values = map_names_to_values(labels, "labels") if self.objective.has_classes else {}
        weights = as_weights(sample_weight, len(codes))
        with self._lock:
            if weights is not None and not self.learner.accepts_sample_weights:
                raise InputError(f"learner={self.config.learner.name} takes no sample_weight")
            if not values.keys() <= self.label_values.keys():
                count = self.learner.example_count + len(codes)
                check_discrete(self.label_values | values, count, "labels")
            if is_empty(inputs):
                check_label_count(0, CodedCells(codes, names))
            elif self.table:
                observe_rows(self, inputs, self.table, CodedCells(codes, names), weights)
            else:
                observe_examples(self, self._read_inputs(inputs), CodedCells(codes, names), weights)
            self.record_label_values(values)
            self.is_row_by_row = len(codes) == 1 if len(codes) else self.is_row_by_row
            if len(codes) > 1:  # single examples wait for their batch to fill
                self.learner.flush()

    def rename_classes(self, names: Mapping[Any, Any]) -> None:
        """Give each key of `names` its value as its name. Classes of one name are merged."""
        with self._lock:
            old_names, new_names = _list_names(names.keys()), _list_names(names.values())
            editing.rename_classes(self, dict(zip(old_names, new_names, strict=True)))
            self.record_label_values(map_names_to_values(list(names.values()), "the new names"))

    def delete_classes(self, names: Any) -> None:
        """Erase one class or a list of them, with their examples, also from the feature cache."""
        is_list = isinstance(names, Iterable) and not isinstance(names, str)
        with self._lock:
            editing.delete_examples(self, [], _list_names(names if is_list else [names]))

    def delete_examples(self, inputs: Inputs) -> int:
        """Erase these examples, also from the feature cache. Returns how many the run had."""
        with self._lock:
            return editing.delete_examples(self, self.compute_digests(inputs), [])

    def compute_digests(self, inputs: Inputs) -> list[str]:
        """By which the ledger knows these examples."""
        return compute_digests(self._read_inputs(inputs))

    def relabel_examples(self, inputs: Inputs, labels: Any) -> int:
        """Correct the labels of examples that the run has. Returns how many have changed."""
        names, codes = encode_labels_by_arrival(labels, "labels")
        with self._lock:
            digests = self.compute_digests(inputs)
            check_label_count(len(digests), CodedCells(codes, names))
            count = editing.relabel_examples(self, digests, CodedCells(codes, names))
            values = map_names_to_values(labels, "labels")
            self.record_label_values({k: v for k, v in values.items() if k in self.classes})
            return count

    def record_label_values(self, values: Mapping[str, Any]) -> None:
        """Remember the `values` of the classes that have none yet, by their names."""
        if self.objective.has_classes and not values.keys() <= self.label_values.keys():
            classes, numbers = extend_classes(self.classes, list(values), warns=False)
            for number, value in zip(numbers, values.values(), strict=True):
                self.label_values.setdefault(classes[number], value)

    def find_learned(self, inputs: Inputs, labels: CodedCells) -> np.ndarray:
        """Which of these images or features, with these `labels`, the run has learned."""
        if self.objective.has_classes:
            classes, indices = extend_classes(
                self.classes, labels.names, from_file=True, warns=False
            )
            labels = CodedCells(indices[labels.codes], classes)
        with self._lock:
            if self.table:
                (chunk,), _ = read_chunks(inputs, self.spec, self.table, is_query=True)
                keys = compute_row_keys(chunk, self.table.columns, labels)
            else:
                keys = compute_example_keys(
                    replace(self._read_inputs(inputs), raw_labels=labels.codes), labels.names
                )
            return self.example_log.find_unscorable(keys, self.raw_spec.has_distinct_examples)

    def apply_scaling(self, scaling: np.ndarray) -> Rescaling:
        """Bring the learner's sums and the pending rows from `input_scaling` to `scaling`."""
        assert self.table
        old_scaling = scaling if self.input_scaling is None else self.input_scaling
        rescaling, self.input_scaling = self.table.build_rescaling(old_scaling, scaling), scaling
        self.learner.rescale_inputs(rescaling)
        if self.label_queue and self.label_queue.late:
            rescaling.apply(self.label_queue.late.inputs)
        return rescaling

    def extend_columns(self, columns: list[Column]) -> None:
        """Take a later table's `columns`, among which empty ones may have got their kind."""
        assert self.table
        self.table.set_columns(columns)
        if self.table.width != self.spec.shape[0]:
            self.spec = InputSpec.from_table(self.table, self.spec.reading)
            self.grow_learner(self.classes, self.tasks)

    def learn_pending_rows(self) -> None:
        """Those whose labels had not arrived when the stream ended."""
        if (queue := self.label_queue) and queue.late:
            queue.encode_labels(self.objective, self.classes, [])
            rows, queue.late = queue.late, None
            rows = rows.select_rows(np.argsort(rows.label_times, kind="stable"))
            weights = rows.weights.astype(np.float32) if (rows.weights != 1).any() else None
            delays = queue.compute_delays(rows) if self.learner.takes_raw_tables else None
            examples = Batch(rows.inputs, rows.labels, weights, delays=delays)
            learn_examples(self, examples, self.tasks - 1, queue.classes)
            self.confidence.record_examples(rows.inputs, self.objective.get_classes(rows.labels))

    def check_has_learned(self) -> None:
        if self.label_queue and self.label_queue.late and not self.learner.example_count:
            raise InputError(
                "no label has arrived in this run yet, so it cannot predict. Go on with from_run=, "
                "or call its learn_pending_rows()"
            )

    def transform_inputs(self, inputs: Inputs) -> np.ndarray:
        """As the learner takes them."""
        return self.encode_examples(self._read_inputs(inputs)).inputs()

    def add_classes(self, names: Sequence[str]) -> np.ndarray:
        """Give outputs to those that are new. Returns the target of each."""
        with self._lock:
            classes, targets = self.objective.encode_names(self.classes, names)
            if classes != self.classes:
                self.grow_learner(classes, self.tasks)
        return targets

    def grow_learner(self, classes: list[str], tasks: int) -> None:
        """Rebuild the learner with more outputs. What it has learned fills the leading ones."""
        if self.learner.needs_task_to_predict:
            raise InputError(
                f"learner={self.config.learner.name} has a network for each of its tasks, "
                "and cannot take more tasks or classes"
            )
        learner = build_stream_learner(
            self.config, self.spec, len(classes), tasks, is_restored=True
        )
        transfer_state(self.learner, learner, self.spec.shape)
        if self.learner.example_shape not in (None, self.spec.shape):
            self._pad_stored_rows(partial(pad_inputs, width=self.spec.shape[0]))
        self.learner, self.classes, self.tasks = learner, classes, tasks
        self.config = fill_learner_defaults(self.config, learner)

    def _pad_stored_rows(self, pad: Callable[[np.ndarray], np.ndarray]) -> None:
        self.confidence.transform_sample(pad)
        if self.held_out:
            self.held_out = replace(self.held_out, inputs=pad(self.held_out.inputs))
        if self.label_queue and (late := self.label_queue.late):
            self.label_queue.late = late._replace(inputs=pad(late.inputs))

    def save(self, path: str | Path) -> None:
        """Write a new folder that `load_run`, `from_run=` and the predict command accept."""
        directory = RunDirectory(Path(path).expanduser())
        with directory.lock_exclusively(), self._lock:
            if directory.config_file.exists() or directory.checkpoint_file.exists():
                raise InputError(f"{directory.path} already holds a run")
            self.learner.get_prepared_network()  # some learners train only now
            progress = {"learner": copy_state_dict(self.learner), "position": 0, "length": 0}
            progress["encoder"] = self.get_encoder_state()
            write_checkpoint(
                directory.checkpoint_file, self.build_checkpoint_entries(calibrated=True) | progress
            )

    def get_encoder_state(self) -> dict[str, Any] | None:
        return self.encoder.get_state() if self.encoder else None

    def build_checkpoint_entries(self, calibrated: bool) -> Checkpoint:
        """The checkpoint's entries beside the learner's and the encoder's own."""
        if calibrated and self.objective.has_classes:
            self.get_calibration()
        late = self.label_queue.late if self.label_queue else None
        return {
            "kind": "stream",
            "config": self.config.to_dict(),
            "classes": self.classes,
            "tasks": self.tasks,
            "spec": asdict(self.spec) | {"table": self.table and self.table.state_dict()},
            "timeline": self.label_queue.get_state() if self.label_queue else None,
            "example_log": self.example_log.get_state(),
            "label_values": encode_label_values(self.label_values),
            "input_scaling": to_tensors(self.input_scaling),
            "is_row_by_row": self.is_row_by_row,
            "drift_reference": to_tensors(self.drift_reference),
            "confidence": self.confidence.get_state(),
            "samples": {
                "training": sample.get_state() if (sample := self.confidence.sample) else None,
                "held_out": self.held_out.get_state() if self.held_out else None,
                "ledger": self.ledger.get_state() if self.ledger else None,
                "pending": to_tensors(late._asdict()) if late else None,
            },
        }

    def restore_entries(
        self, checkpoint: Checkpoint, samples: dict[str, Any], example_count: int
    ) -> None:
        """The entries that change while the run learns, other than the learner's own."""
        training, held_out = (
            ExampleSample.from_state(samples[key]) if samples.get(key) else None
            for key in ("training", "held_out")
        )
        self.confidence = Confidence.from_state(checkpoint["confidence"], training, example_count)
        self.confidence.available &= not self.spec.is_raw_table
        self.is_row_by_row = checkpoint["is_row_by_row"]
        self.drift_reference = to_arrays(checkpoint["drift_reference"])
        self.held_out, scaling = held_out, checkpoint["input_scaling"]
        self.input_scaling = None if scaling is None else scaling.numpy()
        if label_queue := checkpoint["timeline"]:
            self.label_queue = DelayedLabelQueue.from_state(label_queue, samples.get("pending"))
            self.lost_row_count = 0 if self.label_queue.late else label_queue["late"]

    def _read_inputs(self, inputs: Inputs) -> Examples:
        return as_examples(inputs, self.raw_spec, self.table)

    def encode_examples(self, raw: Examples, exact: bool = False, store: bool = False) -> Examples:
        if not (self.encoder and len(raw)):
            return raw
        return wrap_unlabelled(self.encoder.features(raw, exact, store), self.spec)

    def _compute_outputs(
        self, inputs: Inputs, task: int | None, as_next: bool | None
    ) -> tuple[np.ndarray, Examples]:
        self.check_has_learned()
        if task is None and self.learner.needs_task_to_predict:
            raise InputError(
                f"learner={self.config.learner.name} has a network for each task; "
                f"choose one with task=0 to task={self.tasks - 1}"
            )

        def compute_logits(examples: Examples) -> np.ndarray:
            is_next, learner = self._is_next(len(raw), as_next), self.learner
            compute = learner.compute_next_outputs if is_next else learner.compute_outputs
            pieces = [compute(part.inputs(), task or 0) for part in split_examples(examples)]
            return np.concatenate(pieces or [np.zeros((0, len(self.classes)), np.float32)])

        raw = self._read_inputs(inputs)
        is_rounded = self.encoder and self.encoder.precision != "32-true"
        examples = self.encode_examples(raw, exact=not self.objective.has_classes)
        logits = compute_logits(examples)
        if is_rounded and self.objective.has_classes and logits.shape[1] > 1:
            # Rounding must not decide a label, or an exported model would give another.
            close = np.flatnonzero(np.ptp(np.sort(logits)[:, -2:], axis=1) < MIN_LOGIT_MARGIN)
            if len(close):
                logits[close] = compute_logits(self.encode_examples(raw[close], exact=True))
        return logits, examples

    def _is_next(self, example_count: int, as_next: bool | None) -> bool:
        return self.is_row_by_row and example_count == 1 if as_next is None else as_next

    def _compute_novelty(self, examples: Examples) -> np.ndarray:
        if self.spec.is_raw_table:  # the learner's memory serves as the sample
            self.confidence.use_reference(self.learner.get_standardised_rows())
        convert = self.learner.standardise_inputs if self.spec.is_raw_table else np.asarray
        batches = (convert(part.inputs()) for part in split_examples(examples))
        return np.concatenate([np.zeros(0), *map(self.confidence.compute_novelty, batches)])


def _list_names(labels: Iterable[Any]) -> list[str]:
    names, codes = encode_labels_by_arrival(list(labels), "the classes")
    return [names[code] for code in codes]


def load_run(path: str | Path) -> TrainedRun:
    """Open a finished run of a stream learner, on the CPU.

    Parameters
    ----------
    path : str or Path
        The run directory, or one that `TrainedRun.save` wrote.
    """
    checkpoint = load_finished_checkpoint(path)
    if checkpoint["kind"] != "stream":
        raise InputError(
            f"{path} holds an encoder, which knows no classes yet; teach it some with "
            f"learner=class_means encoder={path} dataset=image_folder dataset.path=…"
        )
    config, spec = RunConfig.from_dict(checkpoint["config"]), InputSpec(**checkpoint["spec"])
    encoder = restore_encoder(checkpoint["encoder"]) if checkpoint["encoder"] else None
    run = TrainedRun.create(
        config, spec, checkpoint["classes"], checkpoint["tasks"], encoder, is_restored=True
    )
    run.learner.load_state_dict(checkpoint["learner"])
    run.example_log = ExampleLog.from_state(checkpoint["example_log"])
    run.label_values = decode_label_values(checkpoint["label_values"])
    samples = read_samples(RunDirectory(Path(path).expanduser()).checkpoint_file, checkpoint)
    run.restore_entries(checkpoint, samples, run.learner.example_count)
    run.ledger = None if (state := samples.get("ledger")) is None else Ledger.from_state(state)
    return run
