"""Omniglot, as classes for meta-learning or as a continual learning prediction (CLP) stream."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt
from torchvision.datasets import Omniglot as TorchvisionOmniglot

from caml.data.cache import download_missing, get_data_directory, load_cached_images
from caml.data.defects import SourceWithDefects
from caml.data.examples import Examples, compute_fingerprint
from caml.data.pools import ClassPool, ClassSplit, group_rows_by_label
from caml.data.scaling import InputSpec
from caml.data.source import Split
from caml.data.stream import Task, TaskStream
from caml.errors import InputError, checked
from caml.io.images.listing import compute_directory_signature, walk_directory
from caml.seeds import Purpose, create_generator

ORIGINAL_SIZE = 105
DIRECTORIES = ["omniglot-py/images_background", "omniglot-py/images_evaluation"]
# Every eighth background alphabet is held out: 4 of 30, with 133 characters.
VALIDATION_ALPHABETS = slice(3, None, 8)


class Omniglot(SourceWithDefects):
    """Handwritten characters: the background alphabets train, and the evaluation alphabets test.

    Parameters
    ----------
    size : int, default=28
        The side of the resized images, in pixels. A stored encoder's size takes precedence.
    symmetries : {1, 4, 8}, default=8
        Training classes per character: 4 adds the 90° rotations, and 8 their reflections too.
    tasks : int, default=20
        The number of tasks in the stream.
    classes_per_task : int, default=10
        Characters per task of the stream.
    drawings : int, default=5
        Training examples per character in the stream. The others are its test examples.
    split : {"test", "validation"}, default="test"
        The part that is scored. The validation part is every eighth background alphabet.
    data_dir : str or Path, default=None
        Where the files are stored, and downloaded to if they are missing. None takes
        `$CAML_DATA_DIR`, or else the user's cache directory.
    **defects
        `label_noise` and `imbalance`, as in `SourceWithDefects`.
    """

    @checked
    def __init__(
        self,
        size: PositiveInt = 28,
        symmetries: Literal[1, 4, 8] = 8,
        tasks: PositiveInt = 20,
        classes_per_task: PositiveInt = 10,
        drawings: PositiveInt = 5,
        split: Split = "test",
        data_dir: str | Path | None = None,
        **defects: Any,
    ) -> None:
        super().__init__(**defects)
        self.size, self.symmetries, self.split = size, symmetries, split
        self.tasks, self.classes_per_task, self.drawings = tasks, classes_per_task, drawings
        self.root = get_data_directory(data_dir)

    def class_split(self, stored: InputSpec | None = None) -> ClassSplit:
        download_missing(self.root, DIRECTORIES, _download_archives, "Omniglot")
        shape = (1, self.size, self.size)
        # Ink becomes 1 and paper 0.
        spec = stored or InputSpec(shape, offset=(255.0,), divisor=(-255.0,), windows=())
        background, evaluation = (_read_characters(self.root / name, spec) for name in DIRECTORIES)
        alphabets = [name.split("/")[0] for name in background.names]
        is_validation = np.isin(alphabets, sorted(set(alphabets))[VALIDATION_ALPHABETS])
        if not is_validation.any():
            directory = self.root / DIRECTORIES[0]
            raise InputError(f"{directory} is incomplete: it has under 4 alphabets")
        train = background.select_classes(np.flatnonzero(~is_validation))
        train = replace(train, symmetries=self.symmetries)
        # Symmetries let the few validation alphabets fill a task of the test's size.
        validation = replace(background.select_classes(np.flatnonzero(is_validation)), symmetries=8)
        test = evaluation if self.split == "test" else validation
        parts = background.examples, evaluation.examples
        names = np.array([*background.names, *evaluation.names])
        # The labels' part leads, because it is all that a checkpoint of format 1 holds.
        fingerprint = compute_fingerprint(*(examples.raw_labels for examples in parts))
        fingerprint += compute_fingerprint(*(examples.raw for examples in parts), names)
        return ClassSplit(train, validation, test, fingerprint)

    def stream(self, seed: int, stored: InputSpec | None = None) -> TaskStream:
        split = self.class_split(stored)
        count = self.tasks * self.classes_per_task
        if count > len(split.test):
            raise InputError(
                f"dataset.tasks × dataset.classes_per_task = {count}: "
                f"the data holds only {len(split.test)} classes"
            )
        pool = split.test.limit_symmetries(count)
        per_class = len(pool.get_members(0))
        if self.drawings >= per_class:
            problem = f"leaves none of a class's {per_class} to test on"
            raise InputError(f"dataset.drawings={self.drawings} {problem}")
        rng = create_generator(seed, Purpose.DATA)
        classes = rng.choice(len(pool), count, replace=False)
        labels = np.arange(count).repeat(per_class)
        indices = np.concatenate([rng.permutation(pool.get_members(c)) for c in classes])
        raw = pool.raw(classes[labels], indices)
        examples, tasks = Examples(raw, labels, np.arange(len(raw)), pool.examples.spec), []
        for number, rows in enumerate(examples.rows.reshape(self.tasks, -1, per_class), 1):
            train, test = (examples[part.ravel()] for part in np.hsplit(rows, [self.drawings]))
            tasks.append(Task(str(number), train, test))
        tasks = self.apply_defects(tasks, count, seed)
        return TaskStream(tasks, [pool.name(c) for c in classes], split.fingerprint)


def _download_archives(directory: str) -> None:
    for background in (True, False):
        TorchvisionOmniglot(directory, background=background, download=True)


def _read_characters(directory: Path, spec: InputSpec) -> ClassPool:
    characters = walk_directory(directory)
    count = max(1, *map(len, characters.values()))
    for character, files in characters.items():
        if len(files) != count:
            raise InputError(f"{character} is incomplete: {len(files)} of {count} drawings")
    decoded = replace(spec, shape=(1, ORIGINAL_SIZE, ORIGINAL_SIZE)) if spec.any_size else spec
    paths = [path for files in characters.values() for path in files]
    raw = load_cached_images(directory, paths, compute_directory_signature(paths), decoded)
    labels = np.arange(len(characters)).repeat(count)
    examples = Examples(raw, labels, np.arange(len(paths)), spec)
    names = [character.relative_to(directory).as_posix() for character in characters]
    return ClassPool(examples, group_rows_by_label(labels), names)
