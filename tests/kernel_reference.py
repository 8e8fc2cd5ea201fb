"""The fused kernel against plain NumPy. Also a script, for emulated CPUs that have no torch."""

import sys
from itertools import pairwise

import numba
import numpy as np
from numba.core.registry import cpu_target

from caml.backends import mlp_kernel as kernel


@numba.njit
def list_nonzeros(x, length, rows):
    return kernel._list_nonzeros(x, length, rows)


def count_wrong_lists(trials=3000):
    """How many lists of non-zeros differ from NumPy's, over all lengths and densities."""
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(trials):
        x = rng.choice(np.float32([1, -2, 1e-30, np.nan, np.inf]), 160)
        x[rng.random(160) < rng.random()] = rng.choice([0.0, -0.0])
        length, rows = rng.integers(161), np.zeros(160, np.uint32)
        count = list_nonzeros(x, length, rows)
        wrong += not np.array_equal(rows[:count], np.flatnonzero(x[:length]))
    return wrong


def forward(layers, x):
    """Each layer's input, which ends in a 1 for the bias, and the logits."""
    inputs = []
    for layer in layers:
        inputs.append(np.append(np.maximum(x, 0) if inputs else x, 1))
        x = inputs[-1] @ layer
    return inputs, x


def run_naive_steps(layers, x, y, targets, distil, lr, fraction):
    start, losses = [layer.copy() for layer in layers], []
    for step, (example, label, target) in enumerate(zip(x, y, targets, strict=True)):
        inputs, logits = forward(layers, example)
        gradient = np.exp(logits) / np.exp(logits).sum()
        losses.append(-np.log(gradient[label]))
        gradient[label] -= 1
        gradient += (step > 0) * 2 * distil * (logits - target) / len(logits)
        for layer, below in zip(layers[::-1], inputs[::-1], strict=True):
            change, gradient = np.outer(below, gradient), (layer @ gradient * (below > 0))[:-1]
            layer -= lr * change
    for layer, before in zip(layers, start, strict=True):
        layer[:] = before + fraction * (layer - before)
    return losses


def flatten_layers(layers):
    padded = [np.pad(layer, [(0, 0), (0, -layer.shape[1] % kernel.LANES)]) for layer in layers]
    starts = np.cumsum([0] + [layer.size for layer in padded])
    layout = [
        (starts[i], len(layer) - 1, layer.shape[1], padded[i].shape[1])
        for i, layer in enumerate(layers)
    ]
    # A read past the end would meet these.
    beyond = np.full(kernel.LANES * padded[0].shape[1], np.nan)
    return np.concatenate([*padded, beyond], axis=None, dtype="f")[: starts[-1]], np.array(layout)


def measure_step_error(sizes, count, fraction, density):
    """The largest difference in a loss, a weight or a logit."""
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=(a + 1, b)) / a**0.5 for a, b in pairwise(sizes)]
    x = np.float32(rng.normal(size=(count, sizes[0])) * (rng.random((count, sizes[0])) < density))
    y, targets = rng.integers(sizes[-1], size=count), rng.random((count, sizes[-1]), "f")
    weights, layout = flatten_layers(layers)
    network, unused = (weights, np.empty_like(weights), layout), np.empty(0, np.float32)
    examples = x, y, unused, unused, targets
    losses = kernel.apply_steps(*network, *examples, 0.5, np.arange(count), 0.01, fraction)
    differences = [
        losses - run_naive_steps(layers, x, y, targets, 0.5, 0.01, fraction),
        weights - flatten_layers(layers)[0],
        kernel.compute_outputs(weights, layout, x) - [forward(layers, example)[1] for example in x],
    ]
    return np.abs(np.concatenate(differences, axis=None)).max()


def measure_max_step_error():
    """The widths take every number of vectors that a row loop holds in registers."""
    networks = [(784, 100, 100, 10), (5, 3), (32, 3), (32, 100, 2)]
    networks += [(40, w, w, 7) for w in range(13, 150, 16)]
    plans = [(*plan, density) for plan in ((6, 0.3), (20, 0.3), (3, 1.0)) for density in (0.4, 0.9)]
    return np.max([measure_step_error(sizes, *plan) for sizes in networks for plan in plans])


if __name__ == "__main__":
    _, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    print(f"Numba {numba.__version__} for {cpu}", "with SVE" * ("+sve" in features.split(",")))
    if wrong := count_wrong_lists():
        sys.exit(f"  {wrong} lists of non-zeros are wrong")
    print(f"  every list is right, and steps differ by {(error := measure_max_step_error()):.1e}")
    sys.exit(not error < 1e-4)
