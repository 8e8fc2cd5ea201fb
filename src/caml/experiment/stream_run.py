"""A stream learner's run: its data, its protocol and the trained run that they produce."""

from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from caml.backends.cost import count_bytes
from caml.config.build import build_objective
from caml.config.parts import build_part, resolve_class
from caml.config.schema import RunConfig, Section
from caml.data import TextFiles
from caml.data.ordered_stream import OrderedStream
from caml.data.scaling import InputSpec
from caml.data.scenario import Scenario
from caml.data.source import Source
from caml.data.stream import TaskStream
from caml.encoders.frozen import FixedLengthEncoder
from caml.encoders.loading import (
    adapt_configured_encoder,
    fit_patch_encoder,
    load_configured_encoder,
)
from caml.errors import InputError, SettingWarning, StoredRunWarning, emit_warning
from caml.evaluation.metrics import STANDARD_METRICS, Metric
from caml.inference.editing import apply_stream_labels
from caml.inference.trained import TrainedRun, load_run
from caml.learners import StreamLearner
from caml.seeds import Purpose, generate_torch_seed
from caml.storage.checkpoints import Checkpoint, read_checkpoint
from caml.storage.directory import FORMAT, RunDirectory
from caml.storage.migrations import has_outdated_spec
from caml.training.checkpointing import Checkpointing
from caml.training.example_log import ExampleLog
from caml.training.fitting import fit, make_trainer
from caml.training.holdout import HoldOutProtocol
from caml.training.loop import StreamLoop
from caml.training.prequential import PrequentialProtocol
from caml.training.progress import Progress


class StreamRun:
    """The constructor checks all settings and reads the data, and writes nothing."""

    def __init__(self, config: RunConfig, resumed: RunDirectory | None) -> None:
        objective, self.trainer = build_objective(config), make_trainer(config.trainer)
        source = build_part(config.dataset, Source, data_dir=config.data_dir)
        source.has_classes = objective.has_classes
        source.gives_raw_tables = resolve_class(config.learner, StreamLearner).takes_raw_tables
        self.metrics = {name: STANDARD_METRICS[name] for name in objective.metric_names}
        for name, settings in (config.metric or {}).items():
            self.metrics[name] = build_part(Section(name, settings), Metric)
        earlier = _load_earlier_run(config)
        encoder = earlier.encoder if earlier else load_configured_encoder(config)
        if (encoder or config.encoder) and config.dataset.get("order") == "given":
            raise InputError(
                "an encoder cannot be used with dataset.order=given; choose another order"
            )
        outdated_spec, self._first_format = _read_resumed_run(resumed)
        if isinstance(source, Scenario) and self._first_format < 5:
            source.shuffle_within_task = False  # a plug-in may not have it among its settings
        stored = encoder.spec if encoder else earlier.spec if earlier else outdated_spec
        if stored and stored.text is not None and not isinstance(source, TextFiles):
            raise InputError("this run's encoder takes text, so it needs dataset=text")
        self.stream = stream = source.stream(config.seed, stored)
        torch.manual_seed(generate_torch_seed(config.seed, Purpose.WEIGHTS))
        is_benchmark = isinstance(source, Scenario) and source.is_benchmark
        is_editable = isinstance(encoder, FixedLengthEncoder) and not is_benchmark
        relabelled_count = 0
        if earlier and isinstance(stream, TaskStream):
            is_editable, relabelled_count = (
                bool(earlier.ledger),
                apply_stream_labels(earlier, stream),
            )

        log, device = (
            earlier.example_log if earlier else ExampleLog(),
            self.trainer.strategy.root_device,
        )
        self.protocol: HoldOutProtocol | PrequentialProtocol
        if isinstance(stream, OrderedStream):
            self.protocol = PrequentialProtocol(stream, objective, log, earlier)
            description = stream.describe(objective.has_classes)
        else:
            encoder = encoder or fit_patch_encoder(config, [task.train for task in stream.tasks])
            self.protocol = HoldOutProtocol(config, stream, objective, log, earlier)
            description = stream.describe(objective.has_classes)
            if encoder:
                encoder.module.to(device)
            if encoder and not earlier:
                adapt_configured_encoder(config, encoder, stream, objective.has_classes)
            self.protocol.encode_stream(encoder, is_editable)
        self.data: dict[str, Any] = {"description": description, "fingerprint": stream.fingerprint}
        self.data |= {"overlap": self.protocol.overlap} if self.protocol.overlap else {}
        self.data |= {"relabelled": relabelled_count} if relabelled_count else {}

        sizes = self.protocol.classes, self.protocol.task_count
        if earlier:
            self.trained = run = earlier
            run.config, run.spec, run.table = (
                config,
                stream.spec,
                stream.spec.create_table_preprocessor(),
            )
            run.grow_learner(*sizes)
        else:
            self.trained = run = TrainedRun.create(config, stream.spec, *sizes, encoder)
        run.example_log, self._earlier_counts = log, run.learner.cost.get_counts()
        self.protocol.attach_run(run)
        run.record_label_values(source.label_values)
        run.learner.to(device)
        self.gains_from_threads = run.learner.gains_from_threads

    @property
    def config(self) -> RunConfig:
        return self.trained.config

    @config.setter
    def config(self, config: RunConfig) -> None:
        self.trained.config = config

    def run(
        self, directory: RunDirectory | None, writer: SummaryWriter | None, progress: Progress
    ) -> dict[str, Any]:
        protocol, stream = self.protocol, self.stream
        protocol.writer = writer
        checkpointing = Checkpointing(directory, self.config, self._build_entries, stream, protocol)
        with progress.track_training(stream, "examples") as bar:
            train_seconds = fit(self.trainer, StreamLoop(protocol), checkpointing, bar)
        learner = self.trained.learner
        for name in learner.list_unapplied_settings() if learner.has_learned else ():
            message = (
                f"{name} has had no effect: {type(learner).__name__}'s update does not apply it"
            )
            emit_warning(message, SettingWarning)
        return {
            "backend": learner.get_training_backend().name,
            "precision": learner.precision,
            **protocol.collect_results(self.metrics, directory, progress.in_sweep),
            **self._measure_cost(),
            "train_seconds": train_seconds,
            "eval_seconds": protocol.seconds,
        }

    def _measure_cost(self) -> dict[str, int]:
        """The learner's, with its encoder's pass over the training examples, cached or not."""
        cost, encoder = (
            self.trained.learner.measure_cost(self._earlier_counts),
            self.trained.encoder,
        )
        if encoder:
            cost["train_flops"] += encoder.adaptation_flops + encoder.compute_flops(
                self.stream.length
            )
            cost["memory_bytes"] += count_bytes(encoder.module.state_dict())
        if self._first_format < 5:  # its first part was not counted
            del cost["train_flops"], cost["train_example_count"]
        return cost | {"stream_length": self.stream.length}

    def _build_entries(self) -> Checkpoint:
        origin = {"fingerprint": self.stream.fingerprint, "first_format": self._first_format}
        return self.protocol.build_checkpoint_entries() | origin


def _load_earlier_run(config: RunConfig) -> TrainedRun | None:
    earlier = load_run(config.from_run) if config.from_run else None
    if earlier and earlier.lost_row_count:
        emit_warning(
            "the run in from_run= has lost its samples file, and with it the "
            f"{earlier.lost_row_count:,} rows whose labels were pending; they are not learned",
            StoredRunWarning,
        )
    return earlier


def _read_resumed_run(resumed: RunDirectory | None) -> tuple[InputSpec | None, int]:
    """The scaling that it keeps if this release would fit another, and the format it began in."""
    if not (resumed and resumed.checkpoint_file.exists()):
        return None, FORMAT
    checkpoint = read_checkpoint(resumed.checkpoint_file)
    spec = InputSpec(**checkpoint["spec"]) if has_outdated_spec(checkpoint) else None
    return spec, checkpoint.get("first_format") or checkpoint["format"]
