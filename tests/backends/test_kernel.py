import copy
import os
import subprocess
import sys
from pathlib import Path

import kernel_reference
import numpy as np
import pytest
import torch

from caml.backends.autograd import AutogradSGD
from caml.backends.fused import FusedSGD
from caml.batch import Batch
from caml.models import MLP

TESTS = Path(kernel_reference.__file__).parent
# Reading the code is enough, so the target need not be a CPU that is here.
PRINT_CODE = """
import numba
from numba.core.codegen import JITCPUCodegen
JITCPUCodegen.magic_tuple = lambda _: {target!r}
from caml.backends.mlp_kernel import _list_nonzeros
listing = numba.njit("i8(f4[::1], u4[::1])")(lambda x, rows: _list_nonzeros(x, len(x), rows))
print(listing.inspect_llvm(listing.signatures[0]))
"""


def compile_for_target(*target):
    script = PRINT_CODE.format(target=target)
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_compress_intrinsic_is_used_only_for_avx512():
    assert "vector.compress" not in compile_for_target(
        "aarch64-linux-gnu", "neoverse-v1", "+neon,+sve"
    )
    assert "vector.compress" in compile_for_target("x86_64-linux-gnu", "znver5", "+avx2,+avx512f")


def test_the_portable_listing_of_nonzeros_matches_numpy():
    script = """
import kernel_reference as reference
assert reference.count_wrong_lists() == 0
listing = reference.list_nonzeros
assert "vector.compress" not in listing.inspect_llvm(listing.signatures[0])
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script], env=os.environ | generic, cwd=TESTS, check=True)


def test_the_kernel_matches_numpy_on_this_cpu():
    assert kernel_reference.count_wrong_lists() == 0
    assert kernel_reference.measure_max_step_error() < 1e-4


@pytest.mark.parametrize(("inputs", "width", "classes"), [(300, 20, 3), (9, 600, 700)])
@pytest.mark.parametrize("examples", [2, 6, 15])
def test_dense_inputs_and_wide_layers_step_as_autograd_does(inputs, width, classes, examples):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), MLP((inputs,), classes, width)
    batch = Batch(
        rng.standard_normal((examples, inputs), "f"), rng.integers(classes, size=examples)
    )
    model[-1].bias.data.uniform_(-50, 0)  # the whole range of the exponential
    outcomes = []
    for backend in (AutogradSGD(copy.deepcopy(model).double()), FusedSGD(model)):
        losses = backend.apply_steps(batch.to(backend.device), 0.002, 0.5)
        weights = [weight.detach().numpy() for weight in backend.model.parameters()]
        outcomes.append(np.concatenate([losses, *weights], axis=None))
    np.testing.assert_allclose(*outcomes, atol=1e-4)


@pytest.mark.parametrize("width", [20, 100, 600])
def test_plain_steps_round_alike_wherever_the_calls_are_cut(width):
    rng, model = np.random.default_rng(0), MLP((300,), 5, width)
    density = rng.choice([0.1, 0.7, 1], (30, 1))
    inputs = rng.standard_normal((30, 300), "f") * (rng.random((30, 300)) < density)
    batch, rows = Batch(inputs, rng.integers(5, size=30)), np.arange(30)
    together, singly = FusedSGD(copy.deepcopy(model)), FusedSGD(model)
    losses = [singly.apply_steps(batch, 0.002, rows=row)[0] for row in rows[:, None]]
    assert together.apply_steps(batch, 0.002).tolist() == losses
    assert torch.equal(*together.weights, *singly.weights)


@pytest.mark.slow
def test_the_process_that_compiles_rounds_as_those_that_load_its_cache(tmp_path):
    script = """
import hashlib
import numpy as np
from kernel_reference import flatten_layers, kernel
rng, rows = np.random.default_rng(0), np.arange(200)
weights, layout = flatten_layers([rng.normal(0, 0.1, shape) for shape in ((32, 20), (21, 10_000))])
x = rng.standard_normal((200, 31), "f")
examples = x, rows, x[0, :0], x[0, :0], x
kernel.apply_steps(weights, weights.copy(), layout, *examples, 0.0, rows, 0.01, 0.5)
assert np.isfinite(weights).all()
print(hashlib.sha256(weights).hexdigest())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiling, loading = (
        subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=TESTS)
        for _ in range(2)
    )
    assert compiling == loading
