import os
import runpy
import shutil
import subprocess
import sys
import time

import numba
import numpy as np
import pytest

import caml
from caml.compiling import read_clock

SCRIPT = """
import numpy as np
from caml.replay import augmentation
from caml.replay import learned
from caml.replay import sampler
from caml.data import examples
from caml.backends import mlp_kernel as kernel
assert kernel.__file__.startswith({folder!r})
print(kernel._compute_cross_entropy(np.zeros(2, "f"), 0, np.zeros(2, "f")))
"""


@pytest.mark.slow
def test_compiled_code_runs_with_nowhere_to_cache_it(tmp_path):
    package = tmp_path / "caml"
    shutil.copytree(caml.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder must go stops root too, as permissions would not.
    for directory in {path.parent for path in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    home = tmp_path / "home"
    home.touch()
    environment = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT.format(folder=str(package))],
        env=environment | {"HOME": str(home), "PYTHONPATH": str(tmp_path)},
    )
    assert float(printed) == pytest.approx(0.693147)


def test_a_check_is_repeated_until_this_build_has_passed(monkeypatch, tmp_path):
    from caml.compiling import check_build_once

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def load_function(value):
        source = tmp_path / "module.py"
        imports = "from caml.compiling import compile_with_cache"
        source.write_text(f"{imports}\n@compile_with_cache()\ndef f(): {value}")
        return runpy.run_path(str(source))["f"]

    assert not check_build_once(load_function(1), lambda: False)
    assert not check_build_once(load_function(1), lambda: False)
    assert check_build_once(load_function(1), lambda: True)
    assert check_build_once(load_function(1), lambda: pytest.fail("checked again"))
    assert not check_build_once(load_function(2), lambda: False)
    monkeypatch.setattr(numba.config, "CPU_NAME", "another")
    assert not check_build_once(load_function(1), lambda: False)


def test_the_clock_stands_still_while_code_compiles():
    wall, ours = time.perf_counter(), read_clock()
    assert numba.njit(lambda x: np.sort(x).sum())(np.ones(2)) == 2
    compiling = time.perf_counter() - wall
    assert read_clock() - ours < compiling / 2
    time.sleep(0.02)
    assert read_clock() - ours >= 0.02
