"""The style and the layouts that figures share."""

import io
import textwrap
import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from caml.files import write_atomically

# Okabe and Ito's palette, which stays distinct under colour blindness, and four of Paul Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"),
    *("#332288", "#999933", "#882255", "#44AA99"),
)
MARKERS = "os^Dv"
PAGE_SIZE = len(COLOURS)  # groups in a figure; further ones get further figures
MAX_MARKED_POINTS = 25
_STYLE: Any = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
# The label and the range of a y axis, by whether it shows an error.
SCORE_AXES: dict[bool, dict[str, Any]] = {
    False: {"ylabel": "Accuracy", "ylim": (0, 1.02)},
    True: {"ylabel": "Mean absolute error", "ylim": (0, None)},
}


class ReportFigure(NamedTuple):
    name: str
    caption: str
    figure: Figure


def split_into_pages[T](items: Mapping[str, T]) -> list[dict[str, T]]:
    return [dict(page) for page in batched(items.items(), PAGE_SIZE)]


def show_percent(figure: Figure) -> None:
    for axes in figure.axes:
        if axes.get_ylabel().startswith("Accuracy"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))


def create_panels(
    count: int, columns: int = 4, size: tuple[float, float] = (3.0, 2.7), sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels of `size` inches each."""
    columns, rows = min(columns, count), -(-count // columns)
    with mpl.rc_context(_STYLE):
        figure = Figure((size[0] * columns + 0.8, size[1] * rows + 0.2), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False, sharey=sharey).ravel()
    for unused in grid[count:]:
        unused.remove()
    return figure, list(grid[:count])


def wrap_label(text: str, width: int = 36) -> str:
    """Wrap a user's text, and escape it so that it is not parsed as mathtext."""
    return textwrap.fill(text, width, break_long_words=len(text) > 3 * width).replace("$", r"\$")


def label_panels(panels: Sequence[Axes], titles: Collection[str], **properties: Any) -> None:
    """Set titles, integer x ticks and `properties`. Open limits need the data to be drawn first."""
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=wrap_label(title), **properties)
        panel.xaxis.set_major_locator(create_integer_locator())


def create_integer_locator() -> MaxNLocator:
    return MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)


def plot_curve(axes: Axes, index: int, label: str, x: Any, mean: Any, half_width: Any) -> None:
    colour, marker = COLOURS[index], MARKERS[index % len(MARKERS)] * (len(x) <= MAX_MARKED_POINTS)
    mean, half_width = np.array(mean, float), np.array(half_width, float)
    axes.plot(x, mean, color=colour, marker=marker, markersize=3.5, label=wrap_label(label))
    axes.fill_between(x, mean - half_width, mean + half_width, color=colour, alpha=0.2, linewidth=0)


def plot_image_grid(
    rows: Mapping[str, Any], titles: Sequence[str], size: tuple[float, float], label: str, cmap: str
) -> Figure:
    """Plot a row of images for each row label, with each image divided by its maximum."""
    figure, panels = create_panels(len(rows) * len(titles), len(titles), size)
    for row, (row_label, images) in enumerate(rows.items()):
        panels[row * len(titles)].set_ylabel(row_label, fontsize=8)
        for panel, values, title in zip(panels[row * len(titles) :], images, titles, strict=False):
            image = panel.imshow(values / (np.nanmax(values) or 1), cmap, vmin=0, vmax=1)
            panel.set(xticks=[], yticks=[], title="" if row else title)
    figure.colorbar(image, ax=panels, label=label, shrink=0.85)
    return figure


def add_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for handles, labels in (axes.get_legend_handles_labels() for axes in figure.axes):
        entries.update(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside right upper", frameon=False, fontsize=9)
    figure.set_figwidth(figure.get_figwidth() + 1.5)
    return figure


def save_figure(figure: Figure, path: Path) -> bytes:
    """Write the figure in the format of the suffix of `path`, and return the file's content."""
    for axes in figure.axes:
        axes.title.set_fontsize(9.5)  # setting a title resets its size
    content = io.BytesIO()
    with mpl.rc_context(_STYLE | {"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a class name in a script that the font lacks
        figure.savefig(content, format=path.suffix[1:], dpi=130)
    with write_atomically(path) as file:
        file.write(content.getbuffer())
    return content.getvalue()
