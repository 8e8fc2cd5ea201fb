"""A stored run's scores on labelled data, as text and as figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from caml.data.arrays import as_inputs
from caml.data.scaling import InputSpec
from caml.io.images.decoding import open_image, to_image
from caml.reporting.formats import format_text_table
from caml.reporting.style import create_panels, save_figure, wrap_label

MAX_NAMED_CLASSES = 40
THUMBNAIL_SIZE = 200


def format_scores(scores: Mapping[str, Any]) -> str:
    rows = []
    for name, row in scores["per_class"].items():
        cells = ("" if row[key] is None else f"{row[key]:.3f}" for key in ("accuracy", "precision"))
        rows.append([" ".join(name.split()), f"{row['examples']:,}", *cells])
    lines = [
        format_text_table(["class", "examples", "accuracy", "precision"], rows),
        f"\nAccuracy {scores['accuracy']:.3f} on {scores['examples']:,} examples; "
        f"{scores['balanced_accuracy']:.3f} with every class counted alike. "
        f"Confidence is off by {scores['calibration_error']:.3f} on average.",
    ]
    if "log_loss" in scores:
        lines.append(
            f"ROC-AUC {scores['roc_auc']:.3f}, average precision "
            f"{scores['average_precision']:.3f} and log loss {scores['log_loss']:.3f}."
        )
    if unlearned := scores["untaught_classes"]:
        lines.append(f"Never taught, so always missed: {', '.join(map(repr, unlearned))}")
    return "\n".join(lines)


def write_figures(
    output: Path, scores: Mapping[str, Any], mistaken: Mapping[str, Any], spec: InputSpec
) -> list[Path]:
    """Write the confusion matrix and the `mistaken` images beside `output`. Return the paths."""
    confusion, sheet = (output.with_suffix(f".{name}.png") for name in ("confusion", "mistakes"))
    save_figure(_plot_confusion_matrix(np.array(scores["confusion"]), scores["classes"]), confusion)
    if not mistaken:
        sheet.unlink(missing_ok=True)  # it would be from an earlier evaluation
        return [confusion]
    figure, axes = create_panels(len(scores["mistakes"]), columns=6, size=(1.9, 2.1))
    for panel, mistake in zip(axes, scores["mistakes"], strict=True):
        panel.imshow(_make_thumbnail(mistaken[mistake["input"]], spec))
        prediction = f"{mistake['predicted']} ({mistake['confidence']:.0%})"
        panel.set_title(f"{wrap_label(mistake['label'], 22)}\nas {wrap_label(prediction, 22)}")
        panel.set_xlabel(wrap_label(Path(mistake["input"]).name[-28:]), fontsize=7)
        panel.set(xticks=[], yticks=[])
    save_figure(figure, sheet)
    return [confusion, sheet]


def _plot_confusion_matrix(counts: np.ndarray, classes: list[str]) -> Figure:
    side = min(10, 2.5 + 0.3 * len(classes))
    figure, (axes,) = create_panels(1, size=(side, side))
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    image = axes.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="Predicted", ylabel="Label")
    if len(classes) <= MAX_NAMED_CLASSES:
        names = [wrap_label(name[-24:]) for name in classes]
        axes.set_xticks(range(len(classes)), names, rotation=90)
        axes.set_yticks(range(len(classes)), names)
        for row, column in np.argwhere(counts):
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], c=colour, ha="center", va="center", size=7)
    figure.colorbar(image, ax=axes, label="Share of the label's examples", shrink=0.7)
    return figure


def _make_thumbnail(source: Path | np.ndarray, spec: InputSpec) -> Image.Image:
    if isinstance(source, Path):
        image = open_image(source, THUMBNAIL_SIZE, spec.windows)
    else:
        image = to_image(as_inputs("the input", source[None], spec)[0])
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return image.convert("RGB")
