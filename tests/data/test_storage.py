"""Downloading data sets, and the cache of decoded arrays."""

import gzip
import hashlib
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torchvision
from serving import start_server

from caml.data import Mnist, Omniglot
from caml.data.cache import load_cached_array
from caml.data.datasets import mnist


def generate_idx_files():
    for name in mnist.FILES:
        shape = (30, 28, 28) if "images" in name else (30,)
        header = struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape)
        yield name, header + (np.arange(np.prod(shape)) % 10).astype("B").tobytes()


@pytest.fixture
def mirror(monkeypatch):
    """A local server in place of torchvision's mirrors."""
    directory, resources = Path("mirror").absolute(), []
    directory.mkdir()
    for name, content in generate_idx_files():
        archive = directory / f"{Path(name).name}.gz"
        archive.write_bytes(gzip.compress(content))
        resources.append((archive.name, hashlib.md5(archive.read_bytes()).hexdigest()))
    with start_server(directory) as url:
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"{url}/"])
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", resources)
        monkeypatch.setattr(torchvision.datasets.Omniglot, "download_url_prefix", url)
        yield directory


def test_missing_mnist_is_downloaded(mirror, tmp_path):
    assert len(Mnist(data_dir=tmp_path / "data").stream(0).tasks[0].test) == 30


def test_missing_omniglot_is_downloaded(mirror, tmp_path, monkeypatch):
    for part in ("images_background", "images_evaluation"):
        source = Path(os.environ["CAML_DATA_DIR"], "omniglot-py")
        archive = Path(shutil.make_archive(mirror / part, "zip", source, part))
        digest = hashlib.md5(archive.read_bytes()).hexdigest()
        monkeypatch.setitem(torchvision.datasets.Omniglot.zips_md5, part, digest)
    assert len(Omniglot(data_dir=tmp_path / "data").class_split().test) == 18


@pytest.mark.parametrize("dataset", ["rotated_mnist", "omniglot"])
def test_failed_download_names_the_directory_and_leaves_no_files(mirror, cli, tmp_path, dataset):
    (mirror / "t10k-images-idx3-ubyte.gz").write_bytes(b"half")
    message = cli.refuse(f"dataset={dataset}", f"data_dir={tmp_path / 'data'}")
    assert "could not download" in message and str(tmp_path / "data") in message
    assert {path.name for path in (tmp_path / "data").rglob("*")} <= {".download.lock"}


@pytest.mark.parametrize("byte_count", [0, 6, 500])
def test_truncated_file_error_names_the_file(cli, tmp_path, byte_count):
    (tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for name, content in generate_idx_files():
        (tmp_path / name).write_bytes(content[: byte_count if name == mnist.FILES[2] else None])
    assert "t10k-images-idx3-ubyte is truncated" in cli.refuse(
        "dataset=rotated_mnist", f"data_dir={tmp_path}"
    )


def test_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("CAML_CACHE_DIR", str(tmp_path))
    load_cached_array("numbers", "1", lambda: np.arange(100))
    assert load_cached_array("numbers", "1", lambda: 1 / 0).sum() == 4950
    (path,) = tmp_path.rglob("*.npy")
    path.write_bytes(path.read_bytes()[:200])
    assert load_cached_array("numbers", "1", lambda: np.arange(100)).sum() == 4950
