"""Split CIFAR-100, on a small set in its layout."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from serving import start_server

from caml.data import Cifar100
from caml.data.datasets import cifar
from caml.data.holdout import Part

NAMES = [f"thing_{99 - number}" for number in range(100)]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An image's first byte is its label, and its second channel is bright."""
    monkeypatch.setattr(cifar, "SIZES", {Part.TRAIN: 2000, Part.TEST: 200})
    directory, rng = tmp_path / "data" / "cifar-100-binary", np.random.default_rng(0)
    directory.mkdir(parents=True)
    (directory / "fine_label_names.txt").write_text("\n".join(NAMES) + "\n\n")
    for name, size in (("train.bin", 2000), ("test.bin", 200)):
        records = rng.integers(0, 100, (size, 3074), "B")
        records[:, 1] = records[:, 2] = rng.permutation(size) % 100
        records[:, 1026:2050] += 100
        records.tofile(directory / name)
    return directory.parent


def test_seed_permutes_the_classes_with_their_names(root):
    streams = [Cifar100(tasks=20, data_dir=root).stream(seed) for seed in (0, 1)]
    assert streams[0].fingerprint == streams[1].fingerprint
    assert streams[0].tasks[0].name != streams[1].tasks[0].name
    for stream in streams:
        assert len({label for task in stream.tasks for label in task.train.labels}) == 100
        for task in stream.tasks:
            assert (len(task.train), len(task.test)) == (100, 10)
            for part in (task.train, task.test):
                raw, names = part.raw[part.rows], [stream.classes[c] for c in part.labels]
                assert raw.dtype == np.uint8 and raw[:, 1].min() >= 100 > raw[:, 2].max()
                assert names == [NAMES[byte] for byte in raw[:, 0, 0, 0]]
                assert len(set(names)) == 5 and task.name.split()[0] in names


def test_validation_comes_from_the_training_images(root):
    def list_rows(**settings):
        tasks = Cifar100(data_dir=root, **settings).stream(0).tasks
        return [{row for t in tasks for row in getattr(t, part).rows} for part in ("train", "test")]

    (all_rows, test), (train, validation) = list_rows(), list_rows(split="validation")
    assert (len(all_rows), len(train), train | validation) == (2000, 1900, all_rows)
    assert list_rows(validation_fraction=0.05) == [train, test]


def test_classes_setting_selects_the_first_classes(root):
    stream = Cifar100(tasks=3, classes=6, data_dir=root).stream(0)
    assert sorted(stream.classes) == sorted(NAMES[:6])
    for task in stream.tasks:
        assert (len(task.train), len(task.test)) == (40, 4)
        names = [NAMES[byte] for byte in task.train.raw[task.train.rows, 0, 0, 0]]
        assert names == [stream.classes[label] for label in task.train.labels]


def test_command_line_shortens_the_stream(cli, root):
    settings = ("dataset.tasks=7", "dataset.samples_per_task=5", "evaluation.cells=metrics")
    run = cli.train("dataset=split_cifar100", f"data_dir={root}", "learner=class_means", *settings)
    assert "100 classes, 7 tasks, 35 training and 200 evaluation" in run.out
    assert {name.split()[1] for name in run.results["tasks"]} == {"+13", "+14"}


@pytest.mark.parametrize(
    ("name", "byte_count"), [("train.bin", 3074), ("test.bin", 0), ("fine_label_names.txt", 99)]
)
def test_truncated_file_error_names_the_file(cli, root, name, byte_count):
    path = root / "cifar-100-binary" / name
    path.write_bytes(path.read_bytes()[:byte_count])
    assert f"{name} is truncated" in cli.refuse("dataset=split_cifar100", f"data_dir={root}")


def test_download_is_atomic(cli, root, monkeypatch):
    archive = Path(shutil.make_archive("mirror/cifar", "gztar", root))
    with start_server(archive.parent) as url:
        monkeypatch.setattr(cifar, "URL", f"{url}/{archive.name}")
        assert "could not download" in cli.refuse("dataset=split_cifar100", "data_dir=fresh")
        assert not Path("fresh/cifar-100-binary").exists()
        monkeypatch.setattr(cifar, "MD5", hashlib.md5(archive.read_bytes()).hexdigest())
        assert Cifar100(data_dir="fresh").stream(0).length == 2000
