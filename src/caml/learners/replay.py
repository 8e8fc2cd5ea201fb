"""The base of learners with a replay buffer."""

from collections import Counter
from copy import deepcopy
from math import ceil
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.backends.interface import Backend
from caml.backends.optimizers import MakeOptimizer
from caml.batch import Array, Batch, to_device
from caml.data.scaling import InputSpec
from caml.errors import Fraction, InputError, checked
from caml.learners.base import StreamLearner
from caml.models.layers import Mirrored, NearestClassMean
from caml.objectives import Objective
from caml.replay import Augmentation
from caml.replay.buffer import Eviction, ReplayBuffer, mask_buffered_examples
from caml.replay.quantizer import Uint8Quantizer

Prediction = Literal["head", "class_means"]

DEFAULT_BUFFER_SIZE = 128
FEATURE_BATCH_SIZE = 64
NO_CLASS = -1
MAX_PASSES = 10  # over a batch, to reach `least_passes`


class ReplayLearner(StreamLearner):
    """A stream learner with a buffer. A new one overrides `update_weights`.

    Parameters
    ----------
    model, seed, batch, optimizer, objective
        As for `StreamLearner`.
    buffer : int, default=128
        The maximum number of entries.
    eviction : {"reservoir", "class_balance", "priority"}, default="reservoir"
    augment : Augmentation, default=None
        Changes the replayed entries, and the repeats that `views` makes.
    averaging : float, default=0.0
        Predict with a running mean of the weights over about this fraction of the stream since
        its newest class appeared. Older weights have not learned that class.
    masking : bool, default=False
        Incoming examples choose only among the classes of their own batch, so that a new class
        does not displace the old ones (Caccia et al., 2022).
    views : int, default=1
        Copies of each incoming example in a replay batch.
    self_distil : float, default=0.0
        The weight of the distance from the averaged weights' outputs. It needs `averaging`.
    mirror : bool, default=False
        Predict an image and its mirror image together, and flip replayed images.
    least_passes : int, default=0
        A stream too short for this many passes in all gets more over each batch, up to 10.
    prediction : {"head", "class_means"}, default="head"
        "class_means" predicts the class whose entries' features have the nearest mean direction.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        buffer: PositiveInt = DEFAULT_BUFFER_SIZE,
        eviction: Eviction = "reservoir",
        augment: Augmentation | None = None,
        averaging: Fraction = 0.0,
        seed: int = 0,
        masking: bool = False,
        batch: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
        views: PositiveInt = 1,
        self_distil: NonNegativeFloat = 0.0,
        mirror: bool = False,
        least_passes: NonNegativeInt = 0,
        objective: Objective | None = None,
        prediction: Prediction = "head",
    ) -> None:
        if self_distil and not averaging:
            raise InputError("learner.self_distil needs a learner.averaging above 0")
        super().__init__(model, seed=seed, batch=batch, optimizer=optimizer, objective=objective)
        if masking and not self.objective.has_classes:
            raise InputError("learner.masking needs classes; set it to false for regression")
        self.buffer = ReplayBuffer(buffer, eviction)
        self.augment, self.averaging, self.masking = augment, averaging, masking
        self.views, self.self_distil, self.mirror = views, self_distil, mirror
        self.least_passes, self.prediction = least_passes, prediction
        if prediction == "class_means":
            self.require_classes()
        self.average = deepcopy(model) if averaging else None
        self._mirrored: list[Mirrored] = []  # a list keeps it out of the state dict
        self._nearest_mean: list[NearestClassMean] = []
        self._first_positions: dict[int, int] = {}  # of each class, in order of arrival

    @property
    def takes_plain_steps(self) -> bool:
        has_extras = self.masking or self.views > 1 or self.self_distil or self.mirror
        has_extras = has_extras or self.prediction != "head"
        return super().takes_plain_steps and not has_extras

    def update_weights(self, backend: Any) -> None:
        """Learn from the incoming examples, which are staged in `buffer.incoming_rows`.

        End with `buffer.offer_incoming(self.example_count, self.rng)`, or none of them is kept.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must override update_weights; CHANGELOG.md lists renamed hooks"
        )

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        if self.average is not None:
            self.get_backend(self.average)  # building it reads from the device
            if not self.example_count:  # weights may have been loaded since the copy was made
                self.average.load_state_dict(self.model.state_dict())
        return self.buffer.prepare_chunk(examples, self.get_backend(self.model).device)

    def learn_batch(self, batch: Batch, task: int) -> None:
        modules = self._modules
        backend = self.get_backend(modules["model"])  # type: ignore[arg-type]
        classes = self.objective.get_classes(self.incoming_targets).tolist()
        # The task is kept for reports on the buffer's mix, and for GEM.
        self.buffer.stage_examples(batch, classes, tasks=np.array([task] * len(classes)))
        self.update_weights(backend)
        for label in classes:
            self._first_positions.setdefault(label, self.example_count)
        if (average := modules.get("average")) is not None:
            self._update_weight_average(self.get_backend(average), backend)

    def iterate_passes(self, count: int) -> range:
        """`range(count)`, or more to reach `least_passes`."""
        self.applied_settings.add("least_passes")
        length = self.stream_length
        required = ceil(self.least_passes * self.batch_size / length) if length else 0
        return range(max(count, min(required, MAX_PASSES)))

    def list_batch_rows(self, entry_rows: list[int]) -> np.ndarray:
        """The buffer's rows of the incoming examples, `views` times over, then `entry_rows`."""
        self.applied_settings.add("views")
        return np.array([*self.buffer.incoming_rows] * self.views + entry_rows)

    def sample_batch(self, entry_count: int) -> Batch:
        """The incoming examples, then up to that many distinct entries, drawn uniformly."""
        rows = self.list_batch_rows(self.buffer.sample_rows(entry_count, self.rng).tolist())
        return self.build_batch(to_device(rows, self.buffer.device))

    def build_batch(self, rows: Array, distil: float = 0.0, step_size: int | None = None) -> Batch:
        """Copy and augment the buffer's `rows`, which start as `list_batch_rows` starts them."""
        buffer, count = self.buffer, len(self.buffer.incoming_rows)
        inputs, targets, weights = buffer.get_examples(rows)[:3]
        inputs = self.augment_inputs(inputs, count)
        stored, teacher_outputs = buffer.columns.get("logits"), None
        if stored is not None:  # the incoming examples have none yet, and get any row
            stored = stored[rows % len(stored)]
        if self.self_distil and self.average is not None:
            teacher = self.get_backend(self.average)
            assert isinstance(teacher, AutogradSGD)
            teacher_outputs = teacher.compute_teacher_outputs(inputs)
        options = distil, count * self.views, step_size or self.batch_size, self.masking
        return Batch(inputs, targets, weights, stored, *options, teacher_outputs, self.self_distil)

    def augment_inputs(self, inputs: Array, incoming_count: int = 0) -> Array:
        """Apply `augment`, which may overwrite `inputs`. The incoming examples come first."""
        augment = self.augment
        if self.mirror:  # half of each prediction comes from the mirror image
            augment = (augment or Augmentation()).copy_with_flip()
        if not augment:
            return inputs
        self.applied_settings.add("augment")
        return augment(inputs, self.rng, incoming_count)

    def require_classes(self) -> None:
        if not self.objective.has_classes:
            raise InputError(f"{type(self).__name__} predicts classes; regression has none")

    @torch.no_grad()
    def compute_entry_features(self, backend: AutogradSGD, rows: np.ndarray) -> Tensor:
        """In evaluation mode, and without augmentation."""
        parts = np.split(rows, range(FEATURE_BATCH_SIZE, len(rows), FEATURE_BATCH_SIZE))
        inputs = (self.buffer.get_examples(part).inputs for part in parts)
        return torch.cat([backend.forward_features(x, training=False) for x in inputs])

    def list_mean_rows(self) -> np.ndarray:
        """The entries from which `prediction="class_means"` takes its means."""
        return np.arange(len(self.buffer))

    def get_prepared_network(self, task: int = 0) -> nn.Module:
        if self._prepared_count is None:  # after loading, for `prepare_evaluation` to read
            self.buffer.move_to(self.get_backend(self.model).device)
        is_outdated = self._prepared_count != self.example_count
        if self.prediction == "class_means" and is_outdated and len(self.buffer):
            backend = self.get_backend(self._get_predicting_model())
            assert isinstance(backend, AutogradSGD)
            with torch.inference_mode(False), self.cost.set_counting(False):
                rows = self.list_mean_rows()
                features = self.compute_entry_features(backend, rows)
                labels = self.buffer["labels"][to_device(rows, backend.device)]
                self._nearest_mean = [NearestClassMean(backend.model, features, labels)]
        return super().get_prepared_network(task)

    def _get_predicting_model(self) -> nn.Module:
        return self.average if self.average is not None and self.example_count else self.model

    def get_network(self, task: int = 0) -> nn.Module:
        network = self._nearest_mean[0] if self._nearest_mean else self._get_predicting_model()
        if not self.mirror:
            return network
        if not self._mirrored or self._mirrored[0].model is not network:
            self._mirrored = [Mirrored(network)]
        return self._mirrored[0]

    def compute_out_of_fold_logits(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = super().compute_out_of_fold_logits(inputs, labels)
        if not len(self.buffer):
            return logits
        entries = to_device(self.buffer.get_examples().inputs, None)
        return mask_buffered_examples(entries, inputs, logits)

    def set_input_spec(self, spec: InputSpec) -> None:
        self.mirror &= spec.spatial
        self.buffer.quantizer = Uint8Quantizer(spec.offset, spec.divisor) if spec.pixels else None

    def get_max_stored_class(self) -> int:
        return max(self._first_positions, default=-1)

    def on_weights_changed(self) -> None:
        if self.average is not None:
            self.average = deepcopy(self.model)
            # The average starts again, as it does for a new class.
            self._first_positions.pop(NO_CLASS, None)
            self._first_positions[NO_CLASS] = self.example_count + 1
        self._resize_stored_logits()

    def list_unapplied_settings(self) -> list[str]:
        names = [
            n for n in ("augment", "masking", "self_distil", "least_passes") if getattr(self, n)
        ]
        names += ["views"] * (self.views > 1)
        return super().list_unapplied_settings() + [
            n for n in names if n not in self.applied_settings
        ]

    def get_diagnostics(self, task_count: int) -> dict[str, list[Any]]:
        tasks = to_device(self.buffer.get_state()["tasks"], None)
        return {"buffer_mix": np.bincount(tasks, minlength=task_count).tolist()}

    def get_state(self) -> dict[str, Any]:
        buffer = self.buffer
        return super().get_state() | {
            "buffer": buffer.get_state(),
            "byte_code": buffer.quantizer and tuple(buffer.quantizer),
            "class_ages": dict(buffer.offered_counts),
            "first_seen": dict(self._first_positions),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        buffer, columns, self._first_positions = self.buffer, state["buffer"], state["first_seen"]
        buffer.set_state(
            columns, self.objective.get_classes(columns.get("labels", np.zeros(0, int)))
        )
        buffer.offered_counts = Counter(state["class_ages"])
        if state["byte_code"]:
            buffer.quantizer = Uint8Quantizer(*state["byte_code"])
        self._resize_stored_logits()

    @torch.no_grad()
    def _update_weight_average(self, average: Backend, backend: Backend) -> None:
        span = self.example_count + 1 - next(reversed(self._first_positions.values()))
        fraction = 1 / max(1, self.averaging * span / self.batch_size)
        means = average.weights
        weights = backend.weights[len(backend.weights) - len(means) :]  # without auxiliary ones
        if average.name != backend.name:  # a hook has taken the model off the fused path
            means, weights = list(average.model.parameters()), list(backend.model.parameters())
        if weights:
            torch._foreach_lerp_(means, weights, fraction)
        if backend.name == "autograd":
            for mean, value in zip(average.model.buffers(), backend.model.buffers(), strict=True):
                mean.copy_(mean.lerp(value, fraction) if mean.is_floating_point() else value)

    def _resize_stored_logits(self) -> None:
        """Classes that were added since an entry was stored get its lowest logit."""
        columns = self.buffer.columns
        if "logits" in columns:
            blank = np.zeros((1, *columns["inputs"].shape[1:]), np.float32)
            count = self.get_backend(self.model).compute_outputs(blank).shape[1]
            logits = to_device(columns["logits"], None)[:, :count]
            columns["logits"] = np.pad(logits, ((0, 0), (0, count - logits.shape[1])), "minimum")
