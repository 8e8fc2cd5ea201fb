"""Figures of stream learners. Each function takes its data by panel title."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from caml.reporting import style
from caml.reporting.style import COLOURS, SCORE_AXES, add_legend, create_panels, wrap_label

Arrays = Mapping[str, np.ndarray]


def _plot_matrices(matrices: Arrays, xlabel: str, ylabel: str, label: str, **scale: Any) -> Figure:
    figure, panels = create_panels(len(matrices))
    for panel, matrix in zip(panels, matrices.values(), strict=True):
        extent = (0.5, matrix.shape[1] + 0.5, len(matrix) + 0.5, 0.5)
        image = panel.imshow(matrix, extent=extent, aspect="auto", interpolation="none", **scale)
        panel.yaxis.set_major_locator(style.create_integer_locator())
    style.label_panels(panels, matrices, xlabel=xlabel, ylabel=ylabel)
    figure.colorbar(image, ax=panels, label=label)
    return figure


def plot_accuracy_by_task(accuracy: Arrays, is_error: bool = False) -> Figure:
    """Plot the CAML paper's Figure 1, or lines if only the diagonal and last row were evaluated.

    With `is_error`, the matrices hold mean absolute errors.
    """
    if all(np.isfinite(matrix).mean() > 0.5 for matrix in accuracy.values()):
        largest = max(matrix[np.isfinite(matrix)].max() for matrix in accuracy.values())
        scale = {"vmax": largest or 1, "cmap": "viridis_r"} if is_error else {"vmax": 1}
        label = SCORE_AXES[is_error]["ylabel"]
        return _plot_matrices(accuracy, "Task tested", "After task", label, vmin=0, **scale)
    figure, panels = create_panels(len(accuracy), sharey=True)
    for panel, matrix in zip(panels, accuracy.values(), strict=True):
        tasks = np.arange(1, len(matrix) + 1)
        panel.plot(tasks, matrix.diagonal(), ".--", c=COLOURS[1], label="just after learning it")
        panel.plot(tasks, matrix[-1], ".-", c=COLOURS[0], label="at the end")
    style.label_panels(panels, accuracy, xlabel="Task", **SCORE_AXES[is_error])
    return add_legend(figure)


def plot_accuracy_over_time(
    curves: Mapping[str, tuple[Any, ...]], is_error: bool = False
) -> Figure:
    """Plot (examples, mean, half width). A single point, such as a bound, is a horizontal line."""
    figure, (axes,) = create_panels(1, size=(4.2, 3.2))
    for index, (title, (counts, mean, half_width)) in enumerate(curves.items()):
        if len(counts) > 1:
            style.plot_curve(axes, index, title, counts, mean, half_width)
        else:
            axes.axhline(mean[0], c=COLOURS[index], ls=":", label=wrap_label(title))
    axes.set(
        xlabel="Training examples", ylabel=f"{SCORE_AXES[is_error]['ylabel']} on the tasks so far"
    )
    axes.set_ylim(0, None if is_error else min(1.02, axes.get_ylim()[1]))
    return add_legend(figure)


def plot_score_against_flops(points: Mapping[str, tuple[float, ...]], is_error: bool) -> Figure:
    """Plot (FLOPs, mean, half width)."""
    figure, (axes,) = create_panels(1, size=(4.2, 3.2))
    for index, (title, (flops, mean, half_width)) in enumerate(points.items()):
        marker = style.MARKERS[index % len(style.MARKERS)]
        axes.errorbar(
            flops, mean, half_width, fmt=marker, c=COLOURS[index], label=wrap_label(title)
        )
    axes.set(xscale="log", xlabel="Training FLOPs", ylabel=SCORE_AXES[is_error]["ylabel"])
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.5, high * 1.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.minorticks_off()
    return add_legend(figure)


def plot_prequential_curves(curves: Arrays, is_error: bool = False) -> Figure:
    """Plot rows of a window's end, the learner's score and the scores of two trivial predictors.

    The scores are accuracies, or mean absolute errors with `is_error`.
    """
    figure, (axes,) = create_panels(1, size=(6.0, 3.0))
    for index, (title, rows) in enumerate(curves.items()):
        axes.plot(rows[:, 0], rows[:, 1], c=COLOURS[index], label=wrap_label(title))
    names = ("last target", "running mean") if is_error else ("last label", "majority")
    for scores, name, line_style in zip(rows.T[2:], names, ("--", ":"), strict=False):
        axes.plot(rows[:, 0], scores, line_style, color="grey", linewidth=1, label=name)
    axes.set(xlabel="Examples", **SCORE_AXES[is_error])
    axes.set_ylabel(f"{'MAE' if is_error else 'Accuracy'} over {rows[0, 0]:,.0f} examples")
    return add_legend(figure)


def plot_buffer_mixes(fractions: Arrays) -> Figure:
    # Early rows hold few tasks, and would otherwise take up the whole scale.
    limit = min(1.0, 2.5 * max(np.nanmax(matrix[-1]) for matrix in fractions.values()))
    labels = "Entries' task", "After task", f"Share of the buffer (cut at {limit:.2f})"
    return _plot_matrices(fractions, *labels, vmin=0, vmax=limit, cmap="cividis")


def plot_alignments(cosines: Arrays) -> Figure:
    means = {title: m[~np.eye(len(m), dtype=bool)].mean() for title, m in cosines.items()}
    matrices = {f"{title}; mean {mean:+.2f}": cosines[title] for title, mean in means.items()}
    axis, label = "Task (up to 20, evenly spaced)", "Cosine of the gradients"
    return _plot_matrices(matrices, axis, axis, label, vmin=-1, vmax=1, cmap="PuOr")


def plot_priorities(quantiles: Arrays) -> Figure:
    figure, panels = create_panels(len(quantiles))
    for panel, rows in zip(panels, quantiles.values(), strict=True):
        tasks = np.arange(1, len(rows) + 1)
        for band, alpha, name in (([0, 4], 0.2, "5% to 95%"), ([1, 3], 0.45, "25% to 75%")):
            panel.fill_between(tasks, *rows.T[band], fc=COLOURS[0], alpha=alpha, lw=0, label=name)
        panel.plot(tasks, rows[:, 2], color=COLOURS[0], label="median")
    style.label_panels(panels, quantiles, xlabel="After task", ylabel="Priority")
    return add_legend(figure)


def plot_error_grid(errors: Arrays, classes: Sequence[str], task: int, times: np.ndarray) -> Figure:
    """Plot the CAML paper's Figure 2. `errors[title][i]` is on `task`, after task `times[i]`."""
    figure, panels = create_panels(len(times), columns=6, size=(1.75, 1.4), sharey=True)
    positions, width = np.arange(len(classes)), 0.85 / len(errors)
    names = [wrap_label(name[-12:]) for name in classes]
    for row, panel in enumerate(panels):
        for index, (title, counts) in enumerate(errors.items()):
            centres = positions + (index - (len(errors) - 1) / 2) * width
            panel.bar(centres, counts[row], width, color=COLOURS[index], label=wrap_label(title))
        panel.set_xticks(positions, names, fontsize=7, rotation=90 * (max(map(len, classes)) > 2))
        panel.set_title(f"After task {times[row]}")
    figure.supxlabel("Class", fontsize=10)
    figure.supylabel(f"Errors on task {task}", fontsize=10)
    return add_legend(figure)


def plot_saliency(arrays: Mapping[str, Arrays], view: str) -> Figure:
    """Plot the CAML paper's Figure 3: the inputs, and below them each learner's maps."""
    first = next(iter(arrays.values()))
    inputs, label = first[f"{view}_images"], "SmoothGrad, share of the map's peak"
    rows = {"Input": inputs} | {wrap_label(t, 18): a[f"{view}_maps"] for t, a in arrays.items()}
    titles = [wrap_label(str(title), 16) for title in first[f"{view}_titles"]]
    figure = style.plot_image_grid(rows, titles, (1.3, 1.3), label, "inferno")
    for panel, image in zip(figure.axes, inputs, strict=False):
        panel.images[0].remove()  # the inputs keep their own scale and colours
        panel.imshow(image, "gray")
    return figure
