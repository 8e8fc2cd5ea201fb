"""Split CIFAR-100, from the binary archive, which holds no pickles."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from torchvision.datasets.utils import download_and_extract_archive

from caml.data.arrays import load_arrays
from caml.data.cache import build_damage_error, download_missing, get_data_directory
from caml.data.holdout import Part
from caml.data.scenario import Labelled, Order, Scenario
from caml.data.source import Split
from caml.errors import InputError, Share, checked

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
MD5 = "03b5dce01913d631647c71ecec9e9cb8"
FILES = [f"cifar-100-binary/{name}" for name in ("fine_label_names.txt", "train.bin", "test.bin")]
CLASSES = 100
SIZES = {Part.TRAIN: 50_000, Part.TEST: 10_000}
RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("image", "u1", (3, 32, 32))])


class Cifar100(Scenario):
    """Split CIFAR-100: 32×32 colour images whose classes are divided among tasks.

    Parameters
    ----------
    tasks : int, default=10
        The number of tasks, at most `classes`. `classes_per_task` takes precedence.
    samples_per_task : int, default=None
        Training examples per task. None takes all.
    order : {"classes", "shuffled_classes", "shuffled", "blurry"}, default="shuffled_classes"
        Classes arrive by name or in an order drawn from the seed, or all examples are mixed, or
        the stream is Si-Blurry.
    split : {"test", "validation"}, default="test"
        The part that is scored.
    validation_fraction : float, default=None
        The fraction of each class's training images that is held out. None takes 0.05 for
        `split="validation"` and for representation learners, and otherwise 0.
    split_seed : int, default=0
        The seed that selects the validation images.
    data_dir : str or Path, default=None
        Where the files are stored, and downloaded to if they are missing. None takes
        `$CAML_DATA_DIR`, or else the user's cache directory.
    classes : int, default=100
        How many classes to use, the first by name. Fewer make a short stream for tuning.
    **settings
        `classes_per_task`, `class_order`, the blurry fractions and the defects, as in `Scenario`.
    """

    usual_validation_fraction = 0.05
    is_benchmark = True

    @checked
    def __init__(
        self,
        tasks: PositiveInt = 10,
        samples_per_task: PositiveInt | None = None,
        order: Order = "shuffled_classes",
        split: Split = "test",
        validation_fraction: Share | None = None,
        split_seed: NonNegativeInt = 0,
        data_dir: str | Path | None = None,
        classes: Annotated[int, Field(ge=2, le=CLASSES)] = CLASSES,
        **settings: Any,
    ) -> None:
        if tasks > classes:
            raise InputError(f"dataset.tasks={tasks}: {classes} classes make at most as many tasks")
        super().__init__(
            get_data_directory(data_dir),
            split=split,
            split_seed=split_seed,
            samples_per_task=samples_per_task,
            order=order,
            validation_fraction=validation_fraction,
            **settings,
        )
        self.tasks, self.classes = tasks, classes

    def assign_class_tasks(self, classes: int) -> np.ndarray:
        if self.classes_per_task:
            return super().assign_class_tasks(classes)
        return np.arange(classes) * self.tasks // classes

    def read(self) -> Labelled:
        download = partial(download_and_extract_archive, URL, md5=MD5)
        download_missing(self.path, FILES, download, "CIFAR-100")
        change_times = tuple((self.path / name).stat().st_ctime_ns for name in FILES)
        return _read_records(self.path, self.classes, change_times)


@lru_cache(maxsize=1)
def _read_records(root: Path, classes: int, _change_times: tuple[int, ...]) -> Labelled:
    names = np.array((root / FILES[0]).read_text("utf-8", "replace").split())
    if len(names) != CLASSES:
        raise build_damage_error(root / FILES[0])
    records = []
    for name, size in zip(FILES[1:], SIZES.values(), strict=True):
        if (root / name).stat().st_size != size * RECORD.itemsize:
            raise build_damage_error(root / name)
        records.append(np.asarray(np.memmap(root / name, RECORD, "r")))
        if np.bincount(records[-1]["fine"]).tolist() != [size // CLASSES] * CLASSES:
            raise build_damage_error(root / name)
    images, labels = (np.concatenate([part[key] for part in records]) for key in ("image", "fine"))
    is_kept = labels < classes
    images = images if is_kept.all() else images[is_kept]
    parts = np.repeat(list(SIZES), list(SIZES.values()))[is_kept]
    return Labelled(names[labels[is_kept]], None, parts, partial(load_arrays, root, {"x": images}))
