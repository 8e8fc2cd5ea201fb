"""Figures of representation learners."""

from collections.abc import Mapping
from math import isqrt

import numpy as np
from matplotlib.figure import Figure

from caml.reporting import style
from caml.reporting.metrics import KNOWN_TITLES, Results


def plot_accuracy_curves(runs: Mapping[str, Results]) -> Figure:
    """Plot Figure 1 of "Is Fast Adaptation All You Need?" from `classes_seen` and `curves`."""
    present = dict.fromkeys(name for results in runs.values() for name in results["curves"])
    titles = {n: KNOWN_TITLES.get(n, n) for n in KNOWN_TITLES | present if n in present}
    figure, panels = style.create_panels(len(titles), columns=2, sharey=True)
    for panel, name in zip(panels, titles, strict=True):
        for index, (label, results) in enumerate(runs.items()):
            if curve := results["curves"].get(name):
                style.plot_curve(panel, index, label, results["classes_seen"], **curve)
    style.label_panels(panels, titles.values(), xlabel="Classes seen", **style.SCORE_AXES[False])
    return style.add_legend(figure)


def plot_features(encoders: Mapping[str, tuple[Mapping[str, np.ndarray], Results]]) -> Figure:
    """Plot a row for each encoder's arrays and sparsity: a few examples' features, and the mean."""
    count, rows = min(len(arrays["examples"]) for arrays, _ in encoders.values()), {}
    for title, (arrays, sparsity) in encoders.items():
        vectors = np.vstack([np.abs(arrays["examples"][:count]), arrays["mean"]])
        side = isqrt(vectors.shape[1] - 1) + 1
        squares = np.pad(vectors, [(0, 0), (0, side**2 - vectors.shape[1])], constant_values=np.nan)
        fractions = f"{sparsity['active']:.0%} active, {sparsity['dead']:.0%} dead"
        rows[f"{style.wrap_label(title, 22)}\n{fractions}"] = squares.reshape(-1, side, side)
    titles = [*(f"Example {index + 1}" for index in range(count)), "Mean of all"]
    return style.plot_image_grid(rows, titles, (1.8, 1.7), "Activation over its peak", "viridis")
