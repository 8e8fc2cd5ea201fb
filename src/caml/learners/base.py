"""What all stream learners share: `observe`, `predict`, and the hooks that a new one overrides."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.backends.cost import Cost, count_bytes
from caml.backends.interface import Backend, BackendName
from caml.backends.optimizers import MakeOptimizer
from caml.batch import Batch, collect_learned_attributes, concatenate_batches, to_device
from caml.data.scaling import InputSpec
from caml.data.stream import StreamChunk
from caml.errors import DivergedError, InputError, checked
from caml.learners.backend_owner import BackendOwner
from caml.learners.state import to_arrays, to_tensors
from caml.learners.validation import LossMonitor, as_inputs, as_weights
from caml.locks import CopyableLock
from caml.models.placement import list_batch_norms
from caml.objectives import Objective
from caml.preprocessing.rescaling import Rescaling
from caml.seeds import Purpose, create_generator

BATCH_NORM_BATCH_SIZE = 10
_PENDING_KEYS = ("inputs", "labels", "weights")
# Optional hooks, whose earlier names would be ignored without an error.
_RENAMED_HOOKS = {
    "state": "get_state",
    "restore": "set_state",
    "diagnostics": "get_diagnostics",
    "network": "get_network",
    "weights_changed": "on_weights_changed",
}


class StreamLearner(BackendOwner):
    """Learns from a stream in one pass. A new learner overrides `learn_batch`.

    Parameters
    ----------
    model : nn.Module
        From floating-point inputs to an output for each class, or to one output for regression.
    backend : {"autograd", "fused", "auto"}, default="autograd"
    seed : int, default=0
        Of the learner's draws and of dropout.
    batch : int, default=None
        Examples that are learned together: by default 1, or 10 if the model has batch norm.
    optimizer : callable, default=None
        Called with the weights and `lr`, such as `torch.optim.Adam`. None is plain SGD.
    objective : Objective, default=None
        None is `Classification()`.

    Attributes
    ----------
    example_count : int
        The examples that have arrived, the current batch included.
    incoming_targets : ndarray
        The current batch's targets on the host, which cost no read from the device.
    """

    needs_task_to_predict = False
    # It keeps sums over all examples, so each counts once and all must be scaled alike.
    counts_each_once = False
    can_rescale_inputs = False  # whether it implements `rescale_inputs`
    accepts_sample_weights = True
    # It takes a table's unscaled values and its categories' indices, and reads `Batch.delays`.
    takes_raw_tables = False
    is_calibrated = False  # its logits are log-probabilities already
    is_scored_only_at_end = False  # as an offline bound is
    label_delay = 0  # in examples, if the stream has one
    stream_length = 0  # in examples, if that is known
    stream_start = 0  # `example_count` before that stream
    predicts_between_examples = True  # False if each prediction would train it again

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for old, new in _RENAMED_HOOKS.items():
            if callable(vars(cls).get(old)) and new not in vars(cls):
                raise InputError(f"{cls.__name__}.{old} would never be called; name it {new}")

    @checked
    def __init__(
        self,
        model: nn.Module,
        backend: BackendName = "autograd",
        seed: NonNegativeInt = 0,
        batch: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
        objective: Objective | None = None,
    ) -> None:
        super().__init__(model, backend, seed, optimizer, objective)
        needs_batches = list_batch_norms(model) or getattr(model, "needs_batches", False)
        self.batch_size = batch or (BATCH_NORM_BATCH_SIZE if needs_batches else 1)
        self.rng = create_generator(seed, Purpose.LEARNER)
        self.example_count = 0
        self.example_shape: tuple[int, ...] | None = None
        self.incoming_targets: np.ndarray = np.zeros(0)
        self._pending: tuple[Batch, int] | None = None  # the start of a batch, and its task
        self._monitor = LossMonitor()
        self._output_count = 0
        self._prepared_count: int | None = None  # `example_count` at `prepare_evaluation`
        self._lock = CopyableLock()

    # The interface for users.

    def observe(
        self,
        x: ArrayLike | Tensor,
        y: ArrayLike | Tensor,
        task: int = 0,
        sample_weight: ArrayLike | Tensor | None = None,
    ) -> None:
        """Learn from one example, or from several in order.

        Examples that do not fill a batch wait for more, for another task, or for `flush`.

        Parameters
        ----------
        x : array or tensor
            Scaled inputs. For several examples, the first axis counts them.
        y : number, array or tensor
            Class indices from 0, or the values to regress.
        task : int, default=0
        sample_weight : number, array or tensor, default=None
            A non-negative factor on each example's loss, also when it is replayed.
        """
        inputs, targets = self._convert_inputs(x), self.objective.encode_targets(y)
        if targets.ndim == 0:
            inputs, targets = inputs[None], targets[None]
        if targets.shape != inputs.shape[:1]:
            raise InputError("observe takes one label or target for each example")
        if sample_weight is not None and not self.accepts_sample_weights:
            raise InputError(f"{type(self).__name__} takes no sample_weight")
        if len(targets):
            weights = as_weights(sample_weight, len(targets))
            self.learn_examples(Batch(inputs, np.array(targets), weights), task)

    def flush(self) -> None:
        """Learn the examples that wait for their batch to fill."""
        with self._lock:
            if self._pending:
                (examples, task), self._pending = self._pending, None
                with self._use_training_mode(task):
                    self.learn_chunk(examples, task)

    def predict(self, x: ArrayLike | Tensor, task: int = 0) -> np.ndarray:
        """The class index or the value for one example, or for each in a batch.

        `task` matters only to learners with a network for each task.
        """
        inputs, predict_targets = self._convert_inputs(x), self.objective.predict_targets
        shape = self.example_shape or getattr(self.get_network(task), "input_shape", None)
        if inputs.shape[:1] == (0,):
            return predict_targets(np.zeros((0, 1)))
        if self.example_shape and inputs.shape != shape:
            return predict_targets(self.compute_outputs(inputs, task))
        if inputs.shape != shape and inputs.ndim > 1:
            # Before the first example, only the model can tell a batch from an example.
            with suppress(RuntimeError, ValueError, IndexError):
                return predict_targets(self.compute_outputs(inputs, task))
        return predict_targets(self.compute_outputs(inputs[None], task))[0]

    def compute_outputs(self, inputs: np.ndarray, task: int = 0) -> np.ndarray:
        """The logits, or the standardised regression output, with a row for each input."""
        with self._lock:
            self._synchronise_model()
            outputs = self._compute_outputs(inputs, task)
        if not (outputs < np.inf).all():
            raise DivergedError(
                f"the outputs became non-finite at example {self.example_count}; "
                "try a lower learner.lr"
            )
        return outputs

    # Hooks.

    def learn_batch(self, batch: Batch, task: int) -> None:
        """Learn from `batch_size` examples, or fewer at a task's end, in the back end's arrays."""
        raise NotImplementedError(
            f"{type(self).__name__} must override learn_batch; CHANGELOG.md lists renamed hooks"
        )

    def learn_chunk(self, examples: Batch, task: int) -> None:
        """Move these NumPy arrays to the device at once, and learn them batch by batch."""
        on_device = self.prepare_chunk(examples, task)
        for start in range(0, len(examples.targets), self.batch_size):
            rows = slice(start, start + self.batch_size)
            self.count_examples(examples, rows)
            if self._optimizer:
                self._optimizer.progress = self._compute_progress()
            self.learn_batch(on_device.select_examples(rows), task)
            self._monitor.check_if_full()

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        return examples.to(self.get_training_backend(task).device)

    def learn_prequentially(self, queries: np.ndarray, examples: Batch, task: int) -> np.ndarray:
        """Predict each row of `queries` just before that row of `examples` is learned.

        Returns what `decode_outputs` makes of them at that moment.
        """
        return self.learn_interleaved(queries, np.arange(len(queries)), examples, task)

    def learn_interleaved(
        self, queries: np.ndarray, positions: np.ndarray, examples: Batch, task: int
    ) -> np.ndarray:
        """Predict each of the `queries` once as many `examples` are learned as `positions` says."""
        outputs, count = [], 0
        for row, position in enumerate([*positions.tolist(), len(examples.targets)]):
            if position > count:
                self._learn_full_batches(examples.select_examples(slice(count, position)), task)
            count, self.cost.is_counting = position, False
            if row < len(queries):
                output = self._compute_outputs(queries[row : row + 1], task)
                outputs.append(self.decode_outputs(output))
            self.cost.is_counting = True
        return np.concatenate(outputs)

    def compute_next_outputs(self, inputs: np.ndarray, task: int = 0) -> np.ndarray:
        """`compute_outputs` for rows that are each known to follow the latest label."""
        return self.compute_outputs(inputs, task)

    def compute_intervals(self, inputs: np.ndarray, coverage: float, are_next: bool) -> np.ndarray:
        """For regression: each row's lower and upper bound."""
        raise InputError(f"{type(self).__name__} has no prediction intervals; learner=stacking has")

    def standardise_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """With `takes_raw_tables`: on one scale, for novelty."""
        return inputs

    def get_class_sizes(self) -> np.ndarray:
        """With `takes_raw_tables`: about how many rows of each class it has learned."""
        raise NotImplementedError

    def get_standardised_rows(self) -> np.ndarray:
        """With `takes_raw_tables`: rows that it has learned, as from `standardise_inputs`."""
        raise NotImplementedError

    def get_network(self, task: int = 0) -> nn.Module:
        """The module that makes this task's predictions, and is exported."""
        return self.model

    def prepare_evaluation(self) -> None:
        """Called without gradients before the first prediction or export after new examples."""

    def compute_out_of_fold_logits(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For examples that were learned, as if they had not been; NaN where that is unknown.

        Calibration is fitted on these. One step on an example hardly changes its logits.
        """
        parts = np.split(inputs, range(64, len(inputs), 64))
        return np.concatenate([self.compute_outputs(part) for part in parts])

    def set_input_spec(self, spec: InputSpec) -> None:
        """Called once after construction by a run, with the description of the inputs."""

    def rescale_inputs(self, rescaling: Rescaling) -> None:
        """Become what it would be if all inputs so far had passed through `rescaling`."""
        raise NotImplementedError

    def get_max_stored_class(self) -> int:
        return -1

    def on_weights_changed(self) -> None:
        """Called after parts of the model were frozen, unfrozen or replaced."""

    def get_diagnostics(self, task_count: int) -> dict[str, list[Any]]:
        """Rows for the results' tables of these names, after `task_count` tasks."""
        return {}

    def get_histograms(self) -> dict[str, np.ndarray]:
        """Values for TensorBoard, requested after each task."""
        return {}

    def get_state(self) -> dict[str, Any]:
        """What is checkpointed besides the weights: numbers, text, arrays, lists and dicts."""
        state: dict[str, Any] = {
            "age": self.example_count,
            "rng": self.rng.bit_generator.state,
            "shape": self.example_shape,
            "frozen": [n for n, w in self.model.named_parameters() if not w.requires_grad],
            "evaluating": [n for n, module in self.model.named_modules() if not module.training],
            "waiting": {},
            "torch_rng": self._randomness.states,
            "optimizer": self._optimizer.get_state(self.get_named_weights())
            if self._optimizer
            else {},
            "cost": self.cost.get_counts(),
            "objective": collect_learned_attributes(self.objective, self._objective_settings),
        }
        if self._pending:
            examples, task = self._pending
            state["waiting"] = dict(zip(_PENDING_KEYS, examples, strict=False), task=task)
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """The inverse of `get_state`. Tensors have become NumPy arrays."""
        self.example_count, self.example_shape = state["age"], state["shape"]
        self.rng.bit_generator.state = state["rng"]
        pending, self._monitor, self._prepared_count = state["waiting"], LossMonitor(), None
        self._pending = (
            (Batch(*map(pending.get, _PENDING_KEYS)), pending["task"]) if pending else None
        )
        self.restore_frozen_layers(state)
        self._randomness.states = state["torch_rng"]
        self.cost.set_counts(state.get("cost", {}))
        vars(self.objective).update(state.get("objective", {}))
        if self._optimizer:
            self._optimizer.set_state(self.get_named_weights(), state["optimizer"])

    @classmethod
    def get_batch_defaults(cls, batch_size: int) -> dict[str, Any]:
        """The values that settings of None take, where they depend on the batch size."""
        return {}

    @classmethod
    def list_ineffective_settings(cls, model_class: Callable[..., nn.Module] | None) -> list[str]:
        """The constructor's arguments that have no effect with that kind of model."""
        return []

    def list_unapplied_settings(self) -> list[str]:
        """The inherited settings that are switched on, but that no update has used."""
        return ["optimizer"] if self._optimizer and "optimizer" not in self.applied_settings else []

    # For use inside hooks.

    def count_examples(self, examples: Batch, rows: slice = slice(None)) -> None:
        """Begin a batch of these `rows` of the host's `examples`. `learn_chunk` does this."""
        targets = examples.targets[rows]
        # Not through `nn.Module.__setattr__`, which costs a tenth of a fused step.
        attributes = vars(self)
        attributes["example_count"] += len(targets)
        attributes["incoming_targets"] = targets
        if examples.weights is not None:
            targets = targets[examples.weights[rows] > 0]
        if len(targets):
            self.objective.update_statistics(targets)

    def compute_loss_gradients(
        self,
        batch: Batch,
        rows: slice = slice(None),
        training: bool = True,
        reduce: Callable[[Tensor], Tensor] = torch.mean,
    ) -> list[Tensor]:
        """Of the mean loss on the batch's `rows`, with its masking and self-distillation."""
        backend = self.autograd
        outputs = backend.forward(batch.inputs, training)[rows]
        loss = reduce(backend.compute_losses(outputs, batch, rows))
        loss = loss + backend.compute_distillation_loss(outputs, batch, rows)
        self.require_finite(loss)
        return backend.compute_gradients(loss)

    def require_finite(self, value: Any, name: str = "the loss") -> None:
        """Stop a run that diverges. A tensor is read back only when the chunk ends."""
        if isinstance(value, Tensor) or not math.isfinite(value):
            self._monitor.add_value(value, name, self.example_count)

    def check_divergence(self) -> None:
        """Read back now what `require_finite` has deferred."""
        self._monitor.check_values()

    # For runs.

    def learn_examples(self, examples: Batch, task: int = 0) -> None:
        """`observe`, for examples that are converted and checked already."""
        with self._use_training_mode(task, examples):
            self._learn_full_batches(examples, task)

    def predict_then_learn(
        self, queries: np.ndarray, examples: Batch, task: int = 0, positions: Any = None
    ) -> np.ndarray:
        """`learn_prequentially`, or `learn_interleaved`, with the checks of `observe`."""
        with self._use_training_mode(task, examples):
            if positions is None:
                return self.learn_prequentially(queries, examples, task)
            return self.learn_interleaved(queries, positions, examples, task)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Logits stay. Regression outputs become values, or NaN before the first example."""
        if self.objective.has_classes:
            return outputs
        return self.objective.predict_targets(outputs) + (0 if self.example_count else np.nan)

    @property
    def has_learned(self) -> bool:
        """Whether this object has, as opposed to the one whose state it has loaded."""
        return len(self.incoming_targets) > 0

    @contextmanager
    def expect_examples(self, stream_length: int, position: int = 0) -> Iterator[None]:
        """Within this, it knows its stream's length, of which it has had `position` examples."""
        pending_count = len(self._pending[0].targets) if self._pending else 0
        self.stream_length = stream_length
        self.stream_start = self.example_count + pending_count - position
        try:
            yield
        finally:
            self.stream_length = self.stream_start = 0

    def measure_cost(self, earlier_counts: dict[str, int] | None = None) -> dict[str, int]:
        """What it has spent on training since `cost` had those counts, and what it stores."""
        model, cost, earlier = self.get_training_backend().model, Cost(), earlier_counts or {}
        cost.set_counts({k: n - earlier.get(k, 0) for k, n in self.cost.get_counts().items()})
        return {
            "train_flops": cost.compute_flops(model, self.example_shape or ()),
            "train_example_count": cost.backward_count + cost.closed_form_count,
            "memory_bytes": count_bytes([*self.parameters(), *self.buffers(), self.get_state()]),
        }

    def get_training_backend(self, task: int = 0) -> Backend:
        return self.get_backend(
            self.get_network(task) if self.needs_task_to_predict else self.model
        )

    def get_prepared_network(self, task: int = 0) -> nn.Module:
        """`get_network`, after `prepare_evaluation` if that is due."""
        if self._prepared_count != self.example_count:
            vars(self)["_prepared_count"] = self.example_count
            if (
                self.example_count
                and type(self).prepare_evaluation is not StreamLearner.prepare_evaluation
            ):
                try:
                    with torch.inference_mode(False), torch.no_grad():
                        self.prepare_evaluation()
                except BaseException:
                    self._prepared_count = None  # the next prediction must not use half of it
                    raise
        return self.get_network(task)

    def get_prediction_backend(self, task: int = 0) -> Backend | None:
        """The back end that gives this task's outputs, unless a subclass computes them itself."""
        names = ("compute_outputs", "_compute_outputs")
        if any(getattr(type(self), name) is not getattr(StreamLearner, name) for name in names):
            return None
        self._synchronise_model()
        return self.get_backend(self.get_prepared_network(task))

    def restore_frozen_layers(self, state: dict[str, Any]) -> None:
        """Freeze the parts that were frozen, or in `eval()` mode, in that state."""
        for name in state["frozen"]:
            self.model.get_parameter(name).requires_grad_(False)
        for name in state["evaluating"]:
            self.model.get_submodule(name).training = False
        self._synchronise_model()

    def get_extra_state(self) -> dict[str, Any]:
        self._synchronise_model()
        if not all(weight.isfinite().all() for weight in self._trainable_weights):
            raise DivergedError(f"the weights became non-finite by example {self.example_count}")
        return to_tensors(self.get_state())

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.set_state(to_arrays(state))

    def training_step(self, chunk: StreamChunk) -> None:
        self.observe(chunk.inputs, chunk.labels, chunk.task)
        if chunk.ends_task:
            self.flush()

    def transfer_batch_to_device(self, batch: StreamChunk, *_: Any, **__: Any) -> StreamChunk:
        return batch  # `learn_chunk` moves it, and the fused back end needs no tensors

    def configure_optimizers(self) -> None:
        return None

    def _convert_inputs(self, x: ArrayLike | Tensor) -> np.ndarray:
        return as_inputs(x)

    def _compute_outputs(self, inputs: np.ndarray, task: int) -> np.ndarray:
        backend = self.get_backend(self.get_prepared_network(task))
        return to_device(backend.compute_outputs(inputs), None)

    def _compute_progress(self) -> float | None:
        """The fraction of the stream before the middle of this batch, if its length is known."""
        position = self.example_count - self.stream_start - len(self.incoming_targets) / 2
        return max(0, position) / self.stream_length if self.stream_length else None

    def _synchronise_model(self) -> None:
        """Refuse to go on after a divergence, and take up changes to the model."""
        self._monitor.require_no_divergence()
        if self._drop_outdated_backends():
            self._prepared_count = None
            if self._update_trainable_weights():
                self._output_count = 0
                with torch.inference_mode(False):
                    self.on_weights_changed()
            if not self.needs_task_to_predict:
                self.get_backend(self.model)  # it watches the model, even if another one predicts

    def _check_examples(self, examples: Batch, task: int) -> None:
        shape = examples.inputs.shape[1:]
        if shape != (self.example_shape or shape):
            raise InputError(f"examples have shape {self.example_shape}, not {shape}")
        if not self._output_count:
            count = self.compute_outputs(examples.inputs[:1], task).shape[1]
            if self.get_max_stored_class() >= count:
                raise InputError(f"the model now has {count} outputs, too few for the buffer")
            self._output_count, self.example_shape = count, shape
        self.objective.check_outputs(self._output_count, examples.targets)

    def _learn_full_batches(self, examples: Batch, task: int) -> None:
        """The examples that are left over become pending."""
        if self._pending and self._pending[1] != task:
            self.flush()
        if self._pending:
            examples, self._pending = concatenate_batches(self._pending[0], examples), None
        count = len(examples.targets)
        if remainder := count % self.batch_size:
            self._pending = examples.select_examples(np.arange(count - remainder, count)), task
            examples = examples.select_examples(slice(count - remainder))
        if count > remainder:
            self.learn_chunk(examples, task)

    @contextmanager
    def _use_training_mode(self, task: int, examples: Batch | None = None) -> Iterator[None]:
        """Check the `examples`, and check for a divergence at the end."""
        with self._lock:
            self._synchronise_model()
            if examples:
                self._check_examples(examples, task)
            backend = self.get_training_backend(task)
            is_autograd = isinstance(backend, AutogradSGD)
            was_counting, self.cost.is_counting = self.cost.is_counting, True
            try:
                with self._isolate_training(backend) if is_autograd else nullcontext():  # type: ignore[arg-type]
                    yield
            finally:
                self.cost.is_counting = was_counting
            self._monitor.check_values()
