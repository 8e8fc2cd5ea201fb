"""Streams and class splits from labelled examples, however they were stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from caml.data.defects import SourceWithDefects
from caml.data.examples import Examples, compute_content_digest, compute_fingerprint
from caml.data.holdout import HOLDOUT_FRACTION, HoldOut, Part, compute_hold_out_fingerprint
from caml.data.ordered_stream import OrderedStream
from caml.data.ordering import NO_TASK, apply_class_order, assign_blurry_tasks, assign_sized_tasks
from caml.data.pools import ClassPool, ClassSplit, group_rows_by_label
from caml.data.scaling import InputSpec
from caml.data.source import Split
from caml.data.stream import Task, TaskStream
from caml.errors import Fraction, InputError, SettingWarning, Share, checked, emit_warning
from caml.preprocessing.base import SQUARED_LENGTH
from caml.preprocessing.labels import encode_labels, warn_of_similar_names
from caml.preprocessing.robust_scaling import sample_rows
from caml.seeds import Purpose, create_generator

Order = Literal["classes", "shuffled_classes", "shuffled", "blurry", "given"]

DEFAULT_MAX_TASKS, DEFAULT_BLURRY_TASKS = 20, 5
MAX_NAMES_SHOWN = 10
VARIETY_SAMPLE = 500
ORDER_IN_WORDS = {
    "classes": "{} in turn, by name",
    "shuffled_classes": "{} in an order drawn from the seed, mixed within a task",
    "shuffled": "all examples mixed, by the seed",
    "blurry": "Si-Blurry: {} dealt to tasks by the seed, some of them spread over all tasks",
}


@dataclass(frozen=True)
class Labelled:
    """What a source has read: an entry an example in each array.

    `load` takes the training rows and any stored input, and gives the values and their scaling.
    A test example that belongs to no task has an empty name among the `tasks`.
    """

    labels: np.ndarray
    tasks: np.ndarray | None
    parts: np.ndarray
    load: Callable[[np.ndarray, InputSpec | None], tuple[np.ndarray, InputSpec]]
    compute_keys: Callable[[], np.ndarray] | None = None  # of rows, whose loaded values may vary


class Scenario(SourceWithDefects):
    """Order, tasks and hold-out for a subclass that only has to `read`.

    Parameters
    ----------
    path : Path
    split : {"test", "validation"}, default="test"
        The part that is scored.
    test_fraction, validation_fraction : float, default=0.2 and None
        Held out where the data has no such part. None holds out only where that may be scored.
    split_seed : int, default=0
    classes_per_task : int or list of int, default=None
        The last size repeats. None makes at most 20 tasks, or 5 blurry ones.
    samples_per_task : int, default=None
    order : {"classes", "shuffled_classes", "shuffled", "blurry", "given"}, default="classes"
    delay : int, default=None
        With "given", the number of examples by which each label is late.
    class_order : list of str or int, default=None
        The classes that arrive first, by name or by index. The others follow in `order`.
    shuffle_within_task : bool, default=True
        If False, with "classes", the classes of one task arrive one after another.
    disjoint_fraction, blur_fraction : float, default=0.5 and 0.1
        With "blurry": the fraction of the classes that lie in one task each, and the fraction of
        the other classes' examples that are moved to another task.
    **defects
        Those of `SourceWithDefects`.
    """

    usual_validation_fraction = HOLDOUT_FRACTION
    is_benchmark = False  # its test set is scored as published, even where it has duplicates
    scores_copies = False  # the same, for the user's own test set
    notes: Sequence[str] = ()  # how the data was read, a line each

    @checked
    def __init__(
        self,
        path: Path,
        split: Split = "test",
        test_fraction: Share = HOLDOUT_FRACTION,
        split_seed: NonNegativeInt = 0,
        classes_per_task: PositiveInt
        | Annotated[list[PositiveInt], Field(min_length=1)]
        | None = None,
        samples_per_task: PositiveInt | None = None,
        order: Order = "classes",
        validation_fraction: Share | None = None,
        delay: NonNegativeInt | None = None,
        class_order: list[str | int] | None = None,
        shuffle_within_task: bool = True,
        disjoint_fraction: Fraction = 0.5,
        blur_fraction: Fraction = 0.1,
        **defects: Any,
    ) -> None:
        super().__init__(**defects)
        if class_order and order not in ("classes", "shuffled_classes"):
            raise InputError("dataset.class_order needs dataset.order=classes or shuffled_classes")
        if order != "blurry" and (disjoint_fraction, blur_fraction) != (0.5, 0.1):
            raise InputError(
                "dataset.disjoint_fraction and .blur_fraction need dataset.order=blurry"
            )
        if order == "blurry" and isinstance(classes_per_task, list):
            raise InputError(
                "dataset.order=blurry draws its tasks' sizes; give one classes_per_task"
            )
        self.class_order, self.shuffle_within_task = class_order or [], shuffle_within_task
        self.blurry_fractions = disjoint_fraction, blur_fraction
        if order == "given":
            self.reject_defects("dataset.order=given")
            if test_fraction != HOLDOUT_FRACTION or split_seed or classes_per_task:
                ignored = "test_fraction, split_seed and classes_per_task"
                emit_warning(f"dataset.order=given ignores {ignored}", SettingWarning)
        if delay and order != "given":
            raise InputError(f"dataset.delay={delay} needs dataset.order=given")
        self.delay = delay
        self.path, self.split, self.order = path.expanduser(), split, order
        self.test_fraction, self.validation_fraction = test_fraction, validation_fraction
        self.split_seed = split_seed
        self.classes_per_task, self.samples_per_task = classes_per_task, samples_per_task

    def read(self) -> Labelled:
        raise NotImplementedError

    def create_ordered_stream(self, stored: InputSpec | None) -> OrderedStream:
        raise InputError("dataset.order=given is for tables and arrays; this data has no order")

    def compute_ordered_length(self, examples: int) -> int:
        """Every example is scored as it comes, so the validation split is the stream's start."""
        if self.split == "validation":
            examples = max(1, round(examples * (self.validation_fraction or 0.5)))
        return min(examples, self.samples_per_task or examples)

    def assign_class_tasks(self, classes: int) -> np.ndarray:
        """The task of the first class to arrive, of the second, and so on."""
        if self.order == "blurry" and not self.classes_per_task:
            return np.arange(classes) * min(classes, DEFAULT_BLURRY_TASKS) // classes
        sizes = self.classes_per_task or -(-classes // DEFAULT_MAX_TASKS)
        return assign_sized_tasks(classes, sizes if isinstance(sizes, list) else [sizes])

    def stream(self, seed: int, stored: InputSpec | None = None) -> TaskStream | OrderedStream:
        if self.order == "given":
            return self.create_ordered_stream(stored)
        if not self.has_classes:
            self.reject_defects("regression")
        data = self.read()
        classes, labels, names, task_of = self._encode_classes_and_tasks(data)
        # Quantities are split and ordered as one class.
        target_names, targets = (
            (classes, labels) if self.has_classes else encode_labels(data.labels)
        )
        if len(classes) < 2 and stored is None and self.has_classes:
            raise InputError(f"{self.path} has only one class, {classes[0]!r}")
        hold_out = self._build_hold_out(validating=self.split == "validation")
        parts = hold_out.assign_parts(data.parts, task_of * len(classes) + labels)
        training, evaluated = parts == Part.TRAIN, parts == Part[self.split.upper()]
        for lacking in np.setdiff1d(labels, labels[training]):
            raise InputError(f"{self.path}: class {classes[lacking]!r} has no training examples")

        raw, spec = data.load(np.flatnonzero(training), stored)
        everything = Examples(raw, targets, np.arange(len(labels)), spec)
        self._check_variety(everything[training])
        # With the bound, so that a run is never resumed under other scaling than it began with.
        read = (raw, targets, task_of, data.parts, np.array(target_names))
        identity = compute_fingerprint(*read, np.array([spec.bound] if spec.bound else []))
        rng = create_generator(seed, Purpose.DATA)
        trained_tasks = np.unique(task_of[training])
        test_domains = [
            names[t] for t in np.setdiff1d(task_of[evaluated], [NO_TASK, *trained_tasks])
        ]
        names, task_of = [names[t] for t in trained_tasks], _renumber_tasks(task_of, trained_tasks)
        if data.tasks is not None and (self.class_order or self.order == "blurry"):
            setting = "class_order" if self.class_order else "order=blurry"
            raise InputError(f"dataset.{setting} makes tasks, but {self.path} has its own")
        if self.order == "shuffled":
            task_of = np.zeros_like(task_of)
            for part in (training, evaluated):
                task_of[part] = rng.permutation(part.sum()) % len(names)
            names, test_domains = [str(number + 1) for number in range(len(names))], []
        elif self.order == "blurry":
            if not self.has_classes:
                raise InputError("dataset.order=blurry needs classes; regression has none")
            task_of = np.full_like(task_of, NO_TASK)
            task_of[training] = assign_blurry_tasks(
                labels[training], len(names), *self.blurry_fractions, rng
            )
            used_tasks = np.unique(task_of[training])
            task_of = _renumber_tasks(task_of, used_tasks)
            names = [str(number + 1) for number in range(len(used_tasks))]
        elif data.tasks is None:
            count = len(classes)
            arrival = np.arange(count) if self.order == "classes" else rng.permutation(count)
            arrival = apply_class_order(arrival, classes, self.class_order)
            names, task_of = self._group_classes(classes, labels, arrival)
        elif self.order == "shuffled_classes":
            arrival = rng.permutation(len(names))
            names, task_of = [names[task] for task in arrival], _renumber_tasks(task_of, arrival)

        tasks, (without_task, *task_rows) = [], group_rows_by_label(task_of - NO_TASK)
        for name, rows in zip(names, task_rows, strict=True):
            train = rng.permutation(rows[training[rows]])
            if (self.samples_per_task or 0) > len(train) and self.order != "blurry":
                raise InputError(
                    f"dataset.samples_per_task={self.samples_per_task}: "
                    f"task {name!r} holds only {len(train):,} training examples"
                )
            train = train[: self.samples_per_task]
            if self.order == "classes" and data.tasks is None and not self.shuffle_within_task:
                train = train[np.argsort(np.argsort(arrival)[labels[train]], kind="stable")]
            tasks.append(Task(name, everything[train], everything[rows[evaluated[rows]]]))
        tasks = self.apply_defects(tasks, len(classes), seed)
        order = ORDER_IN_WORDS[self.order].format("classes" if data.tasks is None else "tasks")
        order = f"dataset.class_order, then {order}" if self.class_order else order
        notes = [f"Classes: {_format_names(classes)}", f"Tasks: {_format_names(names)}"]
        notes = notes if self.has_classes else notes[1:]
        notes.append(f"Order: {order} (dataset.order={self.order})")
        notes += [f"Tested but never trained on: {_format_names(test_domains)}"] * bool(
            test_domains
        )
        stream = TaskStream(tasks, target_names, identity, [*notes, *self.notes])
        stream.shared_test = everything[without_task[evaluated[without_task]]] or None
        stream.example_keys = data.compute_keys() if data.compute_keys else None
        stream.may_hold_copies = not (self.is_benchmark or self.scores_copies)
        return stream

    def class_split(self, stored: InputSpec | None = None) -> ClassSplit:
        data = self.read()
        classes, labels, _, task_of = self._encode_classes_and_tasks(data)
        # A stream over this encoder may be scored on either part.
        hold_out = self._build_hold_out(validating=True)
        parts = hold_out.assign_parts(data.parts, task_of * len(classes) + labels)
        class_parts = hold_out.assign_class_parts(data.parts, labels, self.path)
        training = (parts == Part.TRAIN) & (class_parts[labels] == Part.TRAIN)
        raw, spec = data.load(np.flatnonzero(training), stored)
        # Meta-testing trains heads, so a class's marked examples stay out unless it has no others.
        members = [
            rows[training[rows] if part == Part.TRAIN else marks == marks.min()]
            for rows, part in zip(group_rows_by_label(labels), class_parts, strict=True)
            for marks in [data.parts[rows]]
        ]
        everything = Examples(raw, labels, np.arange(len(labels)), spec)
        self._check_variety(everything[training])
        pool = ClassPool(everything, members, classes)
        train, validation, test = (
            pool.select_classes(np.flatnonzero(class_parts == p)) for p in Part
        )
        identity = compute_fingerprint(
            data.parts, np.array(classes)
        ) + compute_hold_out_fingerprint(everything, parts)
        return ClassSplit(train, validation, test if self.split == "test" else validation, identity)

    def _check_variety(self, training: Examples) -> None:
        """The last guard against data that was misread."""
        sample = training[sample_rows(np.arange(len(training)), VARIETY_SAMPLE)]
        if sample.spec.is_raw_table:  # its values have any scale
            return
        if sample.spec.any_size:
            if (
                np.ptp(sample.labels)
                and len(set(map(compute_content_digest, sample.raw[sample.rows]))) == 1
            ):
                raise InputError(f"{self.path}: the examples are all identical")
            return
        inputs, raw = sample.inputs().reshape(len(sample), -1), sample.raw[sample.rows]
        distances = np.square(inputs - np.median(inputs, axis=0)).sum(1)
        usual = min(SQUARED_LENGTH, inputs.shape[1])
        # Scaling would magnify the last bit. Zeros and ones, though, are a mask.
        two_levels = sample.spec.pixels and raw.min() > 0 and np.ptp(raw) <= 1
        alike = two_levels or np.quantile(distances, 0.99, method="higher") < 1e-4 * usual
        if alike and np.ptp(sample.labels):
            raise InputError(
                f"{self.path}: the examples are all but identical once they are decoded and "
                "scaled, so there is nothing to learn; check how they were saved"
            )

    def _build_hold_out(self, validating: bool) -> HoldOut:
        validation = self.validation_fraction
        if validation is None:
            validation = self.usual_validation_fraction if validating else 0
        return HoldOut(self.test_fraction, validation, self.split_seed)

    def _encode_classes_and_tasks(
        self, data: Labelled
    ) -> tuple[list[str], np.ndarray, list[str], np.ndarray]:
        """The classes' names and each example's class, then the same for tasks."""
        given = data.labels if self.has_classes else np.full(len(data.labels), "all")
        classes, labels = encode_labels(given, f"{self.path}: y")
        warn_of_similar_names(classes)
        if data.tasks is None:
            return classes, labels, *self._group_classes(classes, labels, np.arange(len(classes)))
        if (has_task := (data.parts == Part.TRAIN) | (data.tasks != "")).all():
            return classes, labels, *encode_labels(data.tasks, f"{self.path}: task")
        task_of = np.full(len(labels), NO_TASK)
        names, task_of[has_task] = encode_labels(data.tasks[has_task], f"{self.path}: task")
        return classes, labels, names, task_of

    def _group_classes(
        self, classes: list[str], labels: np.ndarray, arrival: np.ndarray
    ) -> tuple[list[str], np.ndarray]:
        """Tasks of classes that arrive next to each other: their names, and each example's."""
        assign_class_tasks = self.assign_class_tasks(len(classes))
        groups = (
            [classes[c] for c in arrival[indices]]
            for indices in group_rows_by_label(assign_class_tasks)
        )
        names = ["/".join(g) if len(g) <= 2 else f"{g[0]} +{len(g) - 1}" for g in groups]
        return names, assign_class_tasks[np.argsort(arrival)[labels]]


def _renumber_tasks(tasks: np.ndarray, kept_tasks: np.ndarray) -> np.ndarray:
    """Each of `tasks` by its index in `kept_tasks`, or else `NO_TASK`."""
    indices = np.full(tasks.max() + 2, NO_TASK)  # `NO_TASK` indexes the last one
    indices[kept_tasks] = np.arange(len(kept_tasks))
    return indices[tasks]


def _format_names(names: list[str]) -> str:
    rest = len(names) - MAX_NAMES_SHOWN
    return ", ".join(map(repr, names[:MAX_NAMES_SHOWN])) + f" and {rest:,} more" * (rest > 0)
