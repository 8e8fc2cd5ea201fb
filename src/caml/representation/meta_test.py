"""Meta-testing (Algorithm 3): learning new classes in one pass, on a meta-learned encoder."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.data.pools import ClassPool
from caml.errors import InputError, checked
from caml.models.encoders import encode_inputs
from caml.models.heads import Head, HeadKind, build_mean_head
from caml.models.placement import get_input_template
from caml.representation.head_batch import HeadBatch
from caml.seeds import Purpose, create_generator, generate_torch_seed

Order = Literal["online", "iid"]

DEFAULT_CLASSES = 200
IID_EPOCHS = 3
PROTOCOLS: dict[str, dict[str, Any]] = {
    "paper": {"drawings": 5, "keep_hidden_layer": False, "optimizer": "sgd"},
    "authors": {"drawings": 15, "keep_hidden_layer": True, "optimizer": "adam"},
}
RATES = [1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6]
MAX_BATCH_BYTES = 2**30  # of the heads that step together
CACHE_BYTES = 2**23  # on a CPU, of their weights that each step reads


class Trial(NamedTuple):
    """The index of a task, and the rate of its head: None for a head of class means."""

    task: int
    lr: float | None


class EncodedPool(NamedTuple):
    """The features of a pool's examples, or their inputs if there is an `encoder` to fine-tune."""

    values: Tensor
    members: list[np.ndarray]  # each class's row indices
    encoder: nn.Module | None
    hidden_layer: Head | None = None  # the head's initial one, if it is not random


class MetaTest:
    """Scores an encoder by how well a new head learns unseen classes on its features.

    Parameters
    ----------
    head : {"linear", "two_layer", "class_means"}, default="linear"
        The head. The first two learn by single-example SGD; "class_means" has no learning rate.
    tasks : int, default=50
        Number of random class sequences over which the accuracy is averaged.
    classes : int or None, default=None
        Number of classes in a task. None takes 200, or all of them if there are fewer.
    drawings : int or None, default=None
        Number of training examples of each class. Its other examples are held out.
    points : int, default=8
        Number of evenly spaced class counts at which the accuracy is measured.
    iid : bool, default=True
        Whether to add the control that trains a new head for three shuffled epochs at each point.
    rates : sequence of float, default=twelve values from 1 down to 1e-6
        Candidate learning rates of the head. The best on the validation classes is used.
    tuning_tasks : int, default=2
        Number of validation tasks on which each of the `rates` is scored.
    validate_every : int, default=1000
        Number of meta-training steps between two points of the validation curve.
    seed : int, default=0
        Seed of the tasks and of the heads' initial weights. A run supplies it.
    protocol : {"paper", "authors"}, default="paper"
        Supplies the settings that are None. "paper" is Algorithm 3 as printed: 5 drawings, a
        random head and SGD. "authors" is their code: 15 drawings, the kept layer and Adam.
    keep_hidden_layer : bool or None, default=None
        Whether a two-layer head starts with the hidden layer that was meta-learned.
    optimizer : {"sgd", "adam"} or None, default=None
    """

    @checked
    def __init__(
        self,
        head: HeadKind | Literal["class_means"] = "linear",
        tasks: PositiveInt = 50,
        classes: Annotated[int, Field(ge=2)] | None = None,
        drawings: PositiveInt | None = None,
        points: PositiveInt = 8,
        iid: bool = True,
        rates: Annotated[Sequence[PositiveFloat], Field(min_length=1)] = RATES,
        tuning_tasks: PositiveInt = 2,
        validate_every: PositiveInt = 1000,
        seed: NonNegativeInt = 0,
        protocol: Literal["paper", "authors"] = "paper",
        keep_hidden_layer: bool | None = None,
        optimizer: Literal["sgd", "adam"] | None = None,
    ) -> None:
        defaults = PROTOCOLS[protocol]
        self.drawings, self.optimizer = (
            drawings or defaults["drawings"],
            optimizer or defaults["optimizer"],
        )
        self.keep_hidden_layer = (
            defaults["keep_hidden_layer"] if keep_hidden_layer is None else keep_hidden_layer
        )
        self.head, self.tasks, self.classes = head, tasks, classes
        self.points, self.rates, self.tuning_tasks = points, list(rates), tuning_tasks
        self.orders: tuple[Order, ...] = ("online", "iid") if iid else ("online",)
        self.validate_every, self.seed = validate_every, seed

    @classmethod
    def get_dependent_defaults(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a run records for the `settings` that are None."""
        return PROTOCOLS.get(settings["protocol"], {})

    def check_hidden_layer(self, hidden_layer: Head | None) -> None:
        if self.keep_hidden_layer and not (hidden_layer and self.head == "two_layer"):
            raise InputError(
                "meta_test.protocol=authors keeps a meta-learned hidden layer, which needs "
                "meta_test.head=two_layer and an encoder trained with learner.head=two_layer "
                "learner.learn_head=true; or set meta_test.keep_hidden_layer=false"
            )

    def check_pools(self, test: ClassPool, validation: ClassPool) -> None:
        """Raise before meta-training if the pools have too few classes or examples."""
        if (self.classes or 0) > len(test):
            raise InputError(f"meta_test.classes={self.classes}: there are only {len(test)}")
        for pool in (test, validation):
            for name, members in zip(pool.names, pool.members, strict=True):
                if len(members) <= self.drawings:
                    raise InputError(
                        f"meta_test.drawings={self.drawings} leaves none of the {len(members)} "
                        f"examples of class {name!r} to test on"
                    )

    def encode_pool(
        self,
        encoder: nn.Module,
        pool: ClassPool,
        fine_tune_encoder: bool = False,
        hidden_layer: Head | None = None,
    ) -> EncodedPool:
        hidden_layer = hidden_layer if self.keep_hidden_layer else None
        pool = pool.limit_symmetries(self.classes or DEFAULT_CLASSES)
        indices, labels = _concatenate_classes([pool.get_members(c) for c in range(len(pool))])
        starts = range(0, len(labels), 1024)
        chunks = (pool.inputs(labels[i : i + 1024], indices[i : i + 1024]) for i in starts)
        members = np.split(np.arange(len(labels)), np.bincount(labels).cumsum()[:-1])
        if fine_tune_encoder:
            inputs = torch.from_numpy(np.concatenate(list(chunks)))
            return EncodedPool(
                inputs.to(get_input_template(encoder)), members, encoder, hidden_layer
            )
        return EncodedPool(encode_inputs(encoder, chunks), members, None, hidden_layer)

    def get_class_counts(self, pool: EncodedPool) -> list[int]:
        classes = min(self.classes or DEFAULT_CLASSES, len(pool.members))
        return sorted({max(2, classes * (i + 1) // self.points) for i in range(self.points)})

    def tune_lr(self, validation: EncodedPool, order: Order) -> tuple[float | None, float]:
        """Return the head's best learning rate by held-out accuracy, and that accuracy."""
        counts = self.get_class_counts(validation)[-1:]
        # Numbered from the end, so that split=validation reports on other tasks than these.
        tasks = range(2**31 - self.tuning_tasks, 2**31)
        rates: Sequence[float | None] = [None] if self.head == "class_means" else self.rates
        trials = [Trial(task, lr) for lr in rates for task in tasks]
        accuracies = self.run_trials(validation, trials, order, counts)[:, 0, 1]
        accuracy, lr = max(zip(accuracies.reshape(len(rates), -1).mean(1), rates, strict=True))
        return lr, float(accuracy)

    @torch.no_grad()
    def run_trials(
        self,
        pool: EncodedPool,
        trials: Sequence[Trial],
        order: Order,
        counts: Sequence[int],
        track: Callable[[range], Iterable[int]] = iter,
    ) -> np.ndarray:
        """Return each trial's training and held-out accuracy after each of the `counts` of classes.

        The result has shape (trials, counts, 2). `track` follows the batches of trials.
        """
        size = self._compute_batch_size(pool, counts[-1])
        batches = (trials[start : start + size] for start in track(range(0, len(trials), size)))
        return np.concatenate([self._run_batch(pool, batch, order, counts) for batch in batches])

    def _run_batch(
        self, pool: EncodedPool, trials: Sequence[Trial], order: Order, counts: Sequence[int]
    ) -> np.ndarray:
        tasks = [self._sample_task(pool, trial.task, counts[-1]) for trial in trials]
        rows = torch.stack([task.train[0] for task in tasks])
        heads = [self._create_head(pool, trial.task, counts[-1]) for trial in trials]
        rates, labels = [trial.lr or 0.0 for trial in trials], tasks[0].train[1]
        create_batch = partial(
            HeadBatch, rates=rates, optimizer=self.optimizer, encoder=pool.encoder
        )
        accuracies, start = np.zeros((len(trials), len(counts), 2)), 0
        for point, count in enumerate(counts):
            stop = count * self.drawings
            if self.head == "class_means":
                heads = [build_mean_head(pool.values[r[:stop]], labels[:stop], count) for r in rows]
                batch = HeadBatch(heads, rates, "sgd")
            else:
                if order == "iid" or not point:
                    batch = create_batch(heads)
                steps = torch.stack([task.list_steps(order, start, stop) for task in tasks])
                steps, start = steps.to(rows.device), stop
                batch.apply_steps(pool.values, rows.gather(1, steps), labels[steps])
            for index, task in enumerate(tasks):
                classify = partial(batch.compute_logits, index)
                accuracies[index, point] = [
                    _compute_accuracy(classify, pool.values, part, count)
                    for part in (task.train, task.test)
                ]
        return accuracies

    def _sample_task(self, pool: EncodedPool, index: int, class_count: int) -> "_Task":
        rng = create_generator(self.seed, Purpose.EVALUATION, index)
        classes = rng.choice(len(pool.members), class_count, replace=False)
        shuffled = [rng.permutation(pool.members[label]) for label in classes]
        train, test = (
            torch.from_numpy(np.array(_concatenate_classes([rows[part] for rows in shuffled])))
            for part in (slice(self.drawings), slice(self.drawings, None))
        )
        return _Task(train.to(pool.values.device), test.to(pool.values.device), rng)

    def _create_head(self, pool: EncodedPool, task: int, class_count: int) -> Head:
        features = pool.values[:1]
        if pool.encoder is not None:
            features = encode_inputs(pool.encoder, [features])
        rng = torch.Generator().manual_seed(generate_torch_seed(self.seed, Purpose.WEIGHTS, task))
        head = Head.create(self.head, features, class_count, rng)
        if layer := pool.hidden_layer:
            torch._foreach_copy_(head.tensors[::2], [t.to(features) for t in layer.tensors])
        return head

    def _compute_batch_size(self, pool: EncodedPool, class_count: int) -> int:
        if pool.encoder is not None:
            return 1
        weights = self._create_head(pool, 0, class_count).weights
        copy_count = 4 if self.optimizer == "adam" else 1  # with the gradient and two moments
        size = MAX_BATCH_BYTES // (copy_count * sum(weight.nbytes for weight in weights))
        if pool.values.is_cpu:
            # SGD in dual form reads the first of two layers only once a block.
            stepped = weights if self.optimizer == "adam" else weights[-1:]
            size = min(size, CACHE_BYTES // (copy_count * sum(w.nbytes for w in stepped)))
        return max(1, size)


class _Task(NamedTuple):
    """`train` and `test` each hold the pool's row indices over their labels, which ascend."""

    train: Tensor
    test: Tensor
    rng: np.random.Generator

    def list_steps(self, order: Order, start: int, stop: int) -> Tensor:
        """Online, the examples from `start` to `stop`; else all before `stop`, shuffled."""
        if order == "online":
            return torch.arange(start, stop)
        return torch.from_numpy(np.hstack([self.rng.permutation(stop) for _ in range(IID_EPOCHS)]))


def _concatenate_classes(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rows` of all classes in one array, and each row's class index."""
    return np.concatenate(rows), np.arange(len(rows)).repeat([len(part) for part in rows])


def _compute_accuracy(
    classify: Callable[[Tensor], Tensor], values: Tensor, part: Tensor, count: int
) -> float:
    """Return the accuracy on, and among, the first `count` classes."""
    rows, labels = part
    stop = int((labels < count).sum())
    logits = classify(values[rows[:stop]])[:, :count]
    return int(((logits.argmax(1) == labels[:stop]) & logits.isfinite().all(1)).sum()) / stop
