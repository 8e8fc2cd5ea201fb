"""`experiment=photos` on real photos. It needs `trashnet/` and CIFAR-100 in $CAML_DATA_DIR."""

import os
import shutil
import time
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import caml
from benchmarks.commands import call
from benchmarks.timing import Rows, seconds
from caml.data import Cifar100
from caml.data.cache import get_data_directory
from caml.data.examples import wrap_unlabelled
from caml.encoders.pretrained import PretrainedEncoder
from caml.inference.scoring import MetricAccumulator
from caml.inference.trained import TrainedRun
from caml.preprocessing.labels import encode_labels

NAME, SIZE = "vit_small_patch14_dinov2.lvd142m", 224
CIFAR_ENCODERS = (
    ("vit_base_patch16_224.augreg_in21k", 224, 6),
    (NAME, 112, 4),
    ("resnet18.a1_in1k", 64, None),
)
WASTE = ("cardboard", "glass", "metal", "paper", "plastic", "trash")


def waste_split(scratch: Path, split: int) -> tuple[list[Path], Path, Path, Path]:
    """A fifth of each class to test on, and folders of the rest: four classes, two, and all."""
    rng, test_photos = np.random.default_rng(split), []
    directories = [scratch / f"{split}-{name}" for name in ("four", "two", "six")]
    for number, name in enumerate(WASTE):
        photos = sorted((get_data_directory(None) / "trashnet" / name).iterdir())
        photos = [photos[i] for i in rng.permutation(len(photos))]
        test_photos += photos[: len(photos) // 5]
        for directory in (directories[number >= 4], directories[2]):
            (directory / name).mkdir(parents=True)
            for photo in photos[len(photos) // 5 :]:
                (directory / name / photo.name).symlink_to(photo)
    return test_photos, *directories


def cifar_pictures(each: int, part: str) -> tuple[np.ndarray, np.ndarray]:
    stream = Cifar100(tasks=1).stream(0)
    examples = getattr(stream.tasks[0], part)
    rows = np.concatenate([examples.rows[examples.labels == c][:each] for c in range(100)])
    return examples.raw[rows], np.array(stream.classes)[examples.raw_labels[rows]]


def train_run(directory: Path, *overrides: str, to: Path | None = None) -> TrainedRun:
    data = ("dataset=image_folder", f"dataset.path={directory}", "dataset.test_fraction=0")
    return caml.run(*overrides, *data, folder=to).trained


def two_sittings(scratch: Path) -> Rows:
    """TrashNet, four classes and then two, over five splits."""
    torch.set_num_threads(os.cpu_count() or 1)
    others, _ = cifar_pictures(10, "test")
    accumulators = {name: MetricAccumulator(WASTE) for name in ("ridge", "caml", "class_means")}
    same, apart, unknown = [], [], []
    for split in range(5):
        test_photos, four, two, six = waste_split(scratch, split)
        labels = [photo.parent.name for photo in test_photos]
        for name, accumulator in accumulators.items():
            directory = scratch / f"{name}{split}"
            first = train_run(four, "experiment=photos", f"learner={name}", to=directory)
            second = train_run(two, f"from_run={directory}")
            probabilities, novelty = second.assess(test_photos)
            accumulator.add_predictions(labels, encode_labels(labels), probabilities, novelty)
            if name == "ridge":
                at_once = train_run(six, "experiment=photos").probabilities(test_photos)
                same.append(np.abs(at_once - probabilities).max())
                apart.append(separation(novelty, second.novelty(others)))
                known, scores = np.isin(labels, WASTE[:4]), first.novelty(test_photos)
                unknown.append(separation(scores[known], scores[~known]))
    yield "", "accuracy", "calibration error", "flagged as novel"
    for name, accumulator in accumulators.items():
        scores = accumulator.compute_scores()
        yield name, *(f"{scores[key]:.3f}" for key in ("accuracy", "calibration_error", "novel"))
    yield "ridge's largest difference from one sitting", f"{max(same):.0e}", "", ""
    yield "AUROC of novelty, CIFAR pictures", f"{np.mean(apart):.3f}", "", ""
    yield "AUROC of novelty, two untaught classes", f"{np.mean(unknown):.3f}", "", ""


def few_photos(scratch: Path) -> Rows:
    """100 classes of CIFAR-100 with five pictures each, tested on 1,000."""
    torch.set_num_threads(os.cpu_count() or 1)
    (x, y), (x_test, y_test) = cifar_pictures(5, "train"), cifar_pictures(10, "test")
    run = caml.Classifier("experiment=photos").fit(x, y).run_
    accumulator, (probabilities, novelty) = MetricAccumulator(run.classes), run.assess(x_test)
    accumulator.add_predictions(y_test, encode_labels(y_test), probabilities, novelty)
    scores, waste = accumulator.compute_scores(), run.novelty(waste_split(scratch, 0)[0])
    yield "accuracy", "calibration error", "flagged as novel", "AUROC of novelty, waste"
    figures = [scores[key] for key in ("accuracy", "calibration_error", "novel")]
    yield tuple(f"{figure:.3f}" for figure in (*figures, separation(novelty, waste)))


def separation(known: np.ndarray, unknown: np.ndarray) -> float:
    return roc_auc_score(np.arange(len(known) + len(unknown)) >= len(known), [*known, *unknown])


def encoding(scratch: Path) -> Rows:
    """Decoding and encoding on all cores, against a plain float32 timm loop."""
    torch.set_num_threads(os.cpu_count() or 1)
    test_photos, four, two, _ = waste_split(scratch, 0)
    photos = test_photos[::2]
    network = timm.create_model(NAME, pretrained=True, num_classes=0, img_size=SIZE).eval()
    settings = timm.data.resolve_model_data_config(network) | {"input_size": (3, SIZE, SIZE)}
    transform = timm.data.create_transform(**settings)

    @torch.no_grad()
    def plain() -> None:
        for start in range(0, len(photos), 32):
            images = (Image.open(photo).convert("RGB") for photo in photos[start : start + 32])
            network(torch.stack(list(map(transform, images))))

    encoder = PretrainedEncoder.from_name(NAME, SIZE, None, blocks=4)
    examples = wrap_unlabelled(np.array(photos, object), encoder.spec)
    with mock.patch.dict(os.environ, CAML_CACHE_DIR=str(scratch)):
        theirs, ours, again = seconds(plain), *(seconds(encoder.features, examples) for _ in "12")
    yield "", "a photo", "timm / this"
    for name, cost in (("timm", theirs), (encoder.precision, ours), ("from the cache", again)):
        yield name, f"{cost / len(photos) * 1e3:.2f} ms", f"{theirs / cost:.2f}"
    shutil.rmtree(scratch / "features")
    started, waste = time.perf_counter(), get_data_directory(None) / "trashnet"
    for directory, names in ((four, WASTE[:4]), (two, WASTE[4:])):
        for name in names:
            shutil.rmtree(directory / name)
            (directory / name).symlink_to(waste / name)
    call(scratch, "caml-train", "experiment=photos", f"dataset.path={four}", "hydra.run.dir=first")
    call(scratch, "caml-train", "from_run=first", "dataset=image_folder", f"dataset.path={two}")
    yield "both sittings as commands", f"{time.perf_counter() - started:.0f} s in all", ""


def cifar_encoders(scratch: Path) -> Rows:
    """The time to encode Split CIFAR-100 on all cores, from 400 pictures of its size."""
    torch.set_num_threads(os.cpu_count() or 1)
    pictures = np.random.default_rng(0).integers(256, size=(408, 3, 32, 32), dtype="B")
    yield "", "a picture", "60,000"
    for name, size, blocks in CIFAR_ENCODERS:
        encoder = PretrainedEncoder.from_name(name, size, None, blocks, crop=1)
        with mock.patch.dict(os.environ, CAML_CACHE_DIR=str(scratch)):
            encoder.features(wrap_unlabelled(pictures[:8], encoder.spec))
            cost = seconds(encoder.features, wrap_unlabelled(pictures[8:], encoder.spec)) / 400
        yield (
            f"{name} at {size}, {encoder.precision}",
            f"{cost * 1e3:.1f} ms",
            f"{cost * 1e3:.1f} min",
        )


def many_photos(scratch: Path) -> Rows:
    """The command's peak memory. The encoder takes 28 pixels, so that it ends in minutes."""
    originals = sorted((get_data_directory(None) / "trashnet").glob("*/*.jpg"))
    yield "", "peak memory"
    for count in (1000, 10_000):
        for number in range(count):
            photo = originals[number % len(originals)]
            copy = scratch / str(count) / photo.parent.name / f"{number}.jpg"
            copy.parent.mkdir(parents=True, exist_ok=True)
            # Bytes after a JPEG's end change no pixel, but keep the cache from knowing it.
            copy.write_bytes(photo.read_bytes() + f"{count} {number}".encode())
        settings = ("experiment=photos", "encoder_size=28", f"dataset.path={count}")
        yield f"{count:,} photos", f"{call(scratch, 'caml-train', *settings):.2f} GB"
