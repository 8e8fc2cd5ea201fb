import atexit
import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from commands import Commands
from glyphs import write_omniglot
from hypothesis import settings

REAL_DATA = os.environ.get("CAML_DATA_DIR")

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # each full pass would visit everything that was imported
    atexit.register(gc.unfreeze)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    if item.get_closest_marker("python314") and sys.version_info >= (3, 15):
        pytest.skip("Ray and onnxruntime have no build for Python 3.15")


@pytest.fixture(scope="session", autouse=True)
def private_directories(tmp_path_factory):
    """Data is drawn glyphs, and nothing is read from or left in the user's cache."""
    data = tmp_path_factory.mktemp("data")
    write_omniglot(data)
    os.environ["CAML_DATA_DIR"] = str(data)
    os.environ["CAML_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    root = Path(REAL_DATA or "")
    if not (REAL_DATA and (root / "MNIST").exists() and (root / "omniglot-py").exists()):
        pytest.skip("CAML_DATA_DIR does not hold MNIST and Omniglot")
    return root


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    return Commands(tmp_path_factory.mktemp("runs"))
