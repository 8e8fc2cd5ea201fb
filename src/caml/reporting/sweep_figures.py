"""Scores against the settings that a sweep varied. Only a validation figure marks the best."""

from collections.abc import Iterator, Sequence
from math import prod
from statistics import fmean

import numpy as np
from natsort import natsorted, ns

from caml.reporting import style
from caml.reporting.formats import format_number
from caml.reporting.groups import Group, list_settings, split_into_series
from caml.reporting.metrics import KNOWN_TITLES
from caml.reporting.presentation import SPREADS
from caml.reporting.settings import find_swept_keys, group_by
from caml.reporting.style import ReportFigure, wrap_label

AXIS_TITLES = {"buffer": "Buffer size", "learner.inner_lr": "Inner learning rate"}
MAX_SETTINGS = 3


def plot_against_settings(peers: Sequence[Group], winners: set[Group]) -> Iterator[ReportFigure]:
    """Plot the groups of one problem, the failed ones included, and mark the `winners`."""
    grid_keys = []
    for groups in group_by(peers, lambda group: group.learner):
        keys = find_swept_keys(list_settings(groups))
        # A grid has a score for most combinations, which an ablation does not.
        min_count = prod(len(_list_values(groups, key)) for key in keys) / 2
        scored = [group for group in groups if group.scores]
        grid_keys += keys if len(scored) >= min_count else []
        if len(keys) > 1 and sum(not group.excluded for group in scored) >= min_count:
            yield _plot_heat_map(groups, keys, winners)
    for key in list(dict.fromkeys(grid_keys))[:MAX_SETTINGS]:
        all_series = {t: s for t, s in split_into_series(peers, key).items() if len(s) > 1}
        winners_first = sorted(all_series.items(), key=lambda item: winners.isdisjoint(item[1]))
        for page in style.split_into_pages(dict(winners_first)):
            yield _plot_series({t: s for t, s in all_series.items() if t in page}, key, winners)


def _list_values(groups: Sequence[Group], key: str) -> list[str]:
    return natsorted({str(group.settings.get(key)) for group in groups}, alg=ns.REAL)


def _get_score_label(group: Group) -> str:
    title = KNOWN_TITLES.get(group.main_metric, group.main_metric)
    return "Mean absolute error" if group.is_regression else f"Accuracy ({title})"


def _plot_heat_map(groups: list[Group], keys: list[str], winners: set[Group]) -> ReportFigure:
    x_key, y_key, *other_keys = sorted(keys, key=lambda key: -len(_list_values(groups, key)))
    columns, rows = _list_values(groups, x_key), _list_values(groups, y_key)
    means, is_error = np.full((len(rows), len(columns)), np.nan), groups[0].is_regression
    figure, (axes,) = style.create_panels(1, size=(1.6 + 0.6 * len(columns), 1 + 0.45 * len(rows)))
    for group in groups:
        row = rows.index(str(group.settings.get(y_key)))
        column = columns.index(str(group.settings.get(x_key)))
        if group.scores and not group.excluded:
            choose_best = np.fmin if is_error else np.fmax
            means[row, column] = choose_best(means[row, column], fmean(group.scores.values()))
        if group in winners:
            axes.plot(column, row + 0.3, "*", color="gold", markeredgecolor="k", markersize=11)
    colour_map = "viridis_r" if is_error else "viridis"
    image = axes.imshow(means, colour_map, origin="lower", aspect="auto")
    for (row, column), mean in np.ndenumerate(means):
        # In viridis, brightness follows the green channel.
        is_dark = np.isfinite(mean) and image.to_rgba(np.array(mean))[1] < 0.61
        text = "none" if np.isnan(mean) else format_number(mean, is_error)
        axes.text(column, row, text, ha="center", va="center", c="w" if is_dark else "k", size=8)
    axes.set_xticks(range(len(columns)), [wrap_label(value[-24:], 12) for value in columns])
    axes.set_yticks(range(len(rows)), [wrap_label(value[-24:], 12) for value in rows])
    learner = groups[0].learner
    axes.set(title=wrap_label(learner), xlabel=wrap_label(x_key), ylabel=wrap_label(y_key))
    figure.colorbar(image, ax=axes, label=_get_score_label(groups[0]))
    caption = f"{learner} by {x_key} and {y_key}, as the mean over seeds"
    caption += f", at the best {' and '.join(other_keys)}" * bool(other_keys)
    caption += f". On {groups[0].problem_label}." + " The star marks the best." * bool(axes.lines)
    return ReportFigure("grid", caption, figure)


def _plot_series(shown: dict[str, list[Group]], key: str, winners: set[Group]) -> ReportFigure:
    figure, (axes,) = style.create_panels(1, size=(4.2, 3.0))
    for index, (title, series) in enumerate(shown.items()):
        points = [
            (g.settings[key], *g.presentation.summarise_values([*g.scores.values()]))
            for g in series
        ]
        style.plot_curve(axes, index, title, *zip(*sorted(points), strict=True))
        for group, (x, mean, _) in zip(series, points, strict=True):
            if group in winners:
                axes.plot(x, mean, "k*", markersize=12, markerfacecolor="none", label="best")
    values = sorted({group.settings[key] for series in shown.values() for group in series})
    title, group = AXIS_TITLES.get(key, key), series[0]
    axes.set_xscale("log" if values[0] > 0 else "linear")
    axes.set(xlabel=wrap_label(title), ylabel=_get_score_label(group))
    axes.set_ylim(*np.clip(axes.get_ylim(), *style.SCORE_AXES[group.is_regression]["ylim"]))
    if len(values) <= 6:
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
    spread = SPREADS[group.presentation.spread]
    caption = f"{title}, with {spread}s over seeds. On {group.problem_label}."
    name = key.removeprefix("learner.").replace(".", "_")
    return ReportFigure(name, caption, style.add_legend(figure))
