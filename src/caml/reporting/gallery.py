"""Selecting the figures that a set of groups has the data for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from caml.reporting import stream_figures as plots
from caml.reporting.groups import Group, list_settings, split_by_problem
from caml.reporting.metrics import Results
from caml.reporting.presentation import SPREADS
from caml.reporting.representation_figures import plot_accuracy_curves, plot_features
from caml.reporting.search import find_searches
from caml.reporting.settings import find_varying_keys, group_by, serialise_value
from caml.reporting.style import ReportFigure, split_into_pages
from caml.reporting.sweep_figures import plot_against_settings

MAX_TIME_POINTS = 18
MAX_CLASSES = 20

Figures = Iterator[ReportFigure]


def build_figures(groups: Sequence[Group]) -> Figures:
    rankings = [search.ranked for search in find_searches(groups) if search.ranked]
    for peers in split_by_problem(groups):
        yield from plot_against_settings(peers, {ranked[0] for ranked in rankings})
    # The other figures show only the winners of a search.
    runners_up = {group for ranked in rankings for group in ranked[1:]}
    groups = [group for group in groups if group.results and group not in runners_up]
    for peers in split_by_problem(groups):
        if not peers[0].is_stream:
            for page in _paginate_groups(peers):
                yield from _build_representation_figures(*page)
            continue
        if "prequential_curve" in peers[0].first:
            is_error, read = peers[0].is_regression, itemgetter("prequential_curve")
            subject = "Error before each target" if is_error else "Accuracy before each label"
            plot = partial(plots.plot_prequential_curves, is_error=is_error)
            yield from _build_mean_figure("prequential", f"{subject} was known", peers, read, plot)
        else:
            yield from _build_time_figures(peers)
        yield from _build_flops_figures(peers)
    streams = [g for g in groups if g.is_stream and "prequential_curve" not in g.first]
    # The CAML paper compares learners that saw different numbers of examples.
    for peers in group_by(streams, _get_task_key):
        yield from _build_stream_figures(peers)


def _get_task_key(group: Group) -> str:
    # The tasks' names are left out, because they depend on the seed's order of the classes.
    keys = ("fingerprint", "dataset.name", "dataset.split", "objective.name")
    return serialise_value([len(group.first["tasks"]), *map(group.settings.get, keys)])


def _paginate_groups(groups: Sequence[Group]) -> Iterator[tuple[dict[str, Group], str]]:
    """Yield the groups of each figure, by title, and a sentence about them for the caption."""
    keys = [key for key in find_varying_keys(list_settings(groups)) if key.startswith("dataset.")]
    titles = [", ".join([g.label, *(_format_data_setting(g, key) for key in keys)]) for g in groups]
    pages = split_into_pages(dict(zip(titles, groups, strict=True)))
    for number, page in enumerate(pages, 1):
        problem = ", ".join(groups[0].problem_label.split(", ")[: 2 if keys else None])
        yield page, f" On {problem}." + f" Part {number} of {len(pages)}." * (len(pages) > 1)


def _format_data_setting(group: Group, key: str) -> str:
    name, value = key.removeprefix("dataset."), group.settings.get(key)
    return f"{value or 'all'} a task" if name == "samples_per_task" else f"{name}={value}"


def _list_full_runs(group: Group) -> list[Results]:
    """Return the results of the runs with evaluation.cells=all."""
    return [results for results in group.results.values() if results["class_errors"]]


def _average_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Average those with the first one's shape, which can depend on the order of the classes."""
    return np.mean([array for array in arrays if array.shape == arrays[0].shape], axis=0)


def _build_mean_figure(
    name: str, subject: str, groups: list[Group], read: Callable[[Results], Any], plot: Any
) -> Figures:
    """Yield the `plot` of each group's mean of `read(results)`, if there are `groups`."""
    for shown, scope in _paginate_groups(groups):
        means = {}
        for title, group in shown.items():
            # Seeds that evaluated only the metrics' cells are left out where others evaluated all.
            runs = _list_full_runs(group) or group.results.values()
            means[title] = _average_arrays([np.array(read(results), float) for results in runs])
        yield ReportFigure(name, f"{subject}, as the mean over seeds.{scope}", plot(means))


def _build_time_figures(peers: Sequence[Group]) -> Figures:
    curves = {group: _aggregate_time_curve(group) for group in peers}
    if not any(curve and len(curve[0]) > 1 for curve in curves.values()):
        return
    is_error, spread = peers[0].is_regression, SPREADS[peers[0].presentation.spread]
    for shown, scope in _paginate_groups([group for group in peers if curves[group]]):
        caption = f"{'Error' if is_error else 'Accuracy'} on the tasks so far, with {spread}s over "
        caption += f"seeds. A dotted line is a score at the end only.{scope}"
        lines = {title: curves[group] for title, group in shown.items()}
        yield ReportFigure("over_time", caption, plots.plot_accuracy_over_time(lines, is_error))


def _aggregate_time_curve(group: Group) -> tuple[np.ndarray, ...]:
    """Average point by point, although tasks whose sizes depend on the seed end at other counts."""
    curves = [results.get("accuracy_curve") or [] for results in group.results.values()]
    if not (length := max(map(len, curves))):
        return ()
    counts, scores = np.transpose([curve for curve in curves if len(curve) == length])
    return counts.mean(1), *np.transpose([group.presentation.summarise_values(s) for s in scores])


def _build_flops_figures(peers: Sequence[Group]) -> Figures:
    flops = {g: count for g in peers if (count := g.get_mean_cost("train_flops")) and g.scores}
    for shown, scope in _paginate_groups(list(flops)) if len(set(flops.values())) > 1 else ():
        points = {
            title: (flops[group], *group.presentation.summarise_values([*group.scores.values()]))
            for title, group in shown.items()
        }
        spread = SPREADS[peers[0].presentation.spread]
        caption = f"The main metric against the cost of training, with {spread}s over seeds.{scope}"
        figure = plots.plot_score_against_flops(points, peers[0].is_regression)
        yield ReportFigure("flops", caption, figure)


def _build_stream_figures(peers: list[Group]) -> Figures:
    is_error = peers[0].is_regression
    subject = f"{'Error' if is_error else 'Accuracy'} on each task through time"
    plot: Any = partial(plots.plot_accuracy_by_task, is_error=is_error)
    groups = [g for g in peers if np.isfinite(np.array(g.first["accuracy"], float)).any()]
    # A matrix that was evaluated in full is a heat map, and the others are lines.
    for part in group_by(groups, lambda group: bool(_list_full_runs(group))):
        yield from _build_mean_figure("accuracy", subject, part, itemgetter("accuracy"), plot)
    full_groups = [group for group in peers if group.first["class_errors"]]
    yield from (_build_error_figure(*page) for page in _paginate_groups(full_groups))

    subject, read = "Quantiles of the buffer's priorities", itemgetter("priority_quantiles")
    groups = [group for group in peers if np.any(read(group.first))]
    yield from _build_mean_figure("priorities", subject, groups, read, plots.plot_priorities)

    subject, plot = "The tasks that the buffer's entries came from", plots.plot_buffer_mixes
    groups = [group for group in peers if group.first["buffer_mix"]]
    yield from _build_mean_figure("buffer_mix", subject, groups, _compute_buffer_fractions, plot)
    # A regression run has no class errors to show that it evaluated all cells.
    for page in _paginate_groups(peers if is_error else full_groups):
        yield from _build_gradient_figures(*page)


def _compute_buffer_fractions(results: Results) -> np.ndarray:
    all_counts = results["buffer_mix"]
    fractions = np.full((len(all_counts), len(all_counts[-1])), np.nan)
    for row, counts in zip(fractions, all_counts, strict=True):
        row[: len(counts)] = np.array(counts) / sum(counts)
    return fractions


def _build_error_figure(shown: dict[str, Group], scope: str) -> ReportFigure:
    first = next(iter(shown.values())).first
    history_length, classes = len(first["class_errors"]), list(first["class_errors"][0])
    rows = np.unique(np.linspace(0, history_length - 1, MAX_TIME_POINTS).round().astype(int))
    errors = {}
    for title, group in shown.items():
        # A seed counts only if it tracked the same classes of the same task.
        histories = [
            [[counts[name] for name in classes] for counts in results["class_errors"]]
            for results in group.results.values()
            if list(map(set, results["class_errors"])) == [set(classes)] * history_length
        ]
        if 0 < len(histories) < len(group.results):
            title += f", {len(histories)} of {len(group.results)} seeds"
        if histories:
            errors[title] = np.mean(histories, axis=0)[rows, :MAX_CLASSES]
    task = len(first["tasks"]) - history_length + 1
    caption = f"Errors by class on task {task} ({first['tasks'][task - 1]}) through time, as the "
    caption += f"mean over the seeds in which it has these classes.{scope}"
    figure = plots.plot_error_grid(errors, classes[:MAX_CLASSES], task, rows + task)
    return ReportFigure("class_errors", caption, figure)


def _build_gradient_figures(shown: dict[str, Group], scope: str) -> Figures:
    arrays = {title: runs for title, group in shown.items() if (runs := group.load_arrays())}
    cosines = {
        title: _average_arrays([run["alignment"] for run in runs if "alignment" in run])
        for title, runs in arrays.items()
        if len(runs[0].get("alignment", ())) > 1
    }
    if cosines:
        caption = "Gradient alignment between tasks after training; above zero is transfer."
        yield ReportFigure("alignment", caption + scope, plots.plot_alignments(cosines))
    for view, words in (("across", "across tasks"), ("within", "within a task")):
        key = f"{view}_images"
        if first_runs := {title: runs[0] for title, runs in arrays.items() if key in runs[0]}:
            inputs = next(iter(first_runs.values()))[key]
            matching = {t: run for t, run in first_runs.items() if np.array_equal(run[key], inputs)}
            caption = f"SmoothGrad maps {words}, from each group's lowest seed.{scope}"
            figure = plots.plot_saliency(matching, view)
            yield ReportFigure(f"saliency_{view}", caption, figure)


def _build_representation_figures(shown: dict[str, Group], scope: str) -> Figures:
    spread = SPREADS[next(iter(shown.values())).presentation.spread]
    caption = f"Accuracy against classes seen. Bands are {spread}s over seeds, or for a single "
    caption += f"seed the 95% interval over its meta-test tasks.{scope}"
    curves = {title: _aggregate_curves(group) for title, group in shown.items()}
    yield ReportFigure("curves", caption, plot_accuracy_curves(curves))
    encoders = {
        title: (runs[0], group.first["representation"])
        for title, group in shown.items()
        if (runs := group.load_arrays()) and min(group.results) not in group.array_errors
    }
    if encoders:
        caption = f"The features, from each group's lowest seed.{scope}"
        yield ReportFigure("features", caption, plot_features(encoders))


def _aggregate_curves(group: Group) -> Results:
    if len(group.results) == 1:
        return group.first
    curves = {}
    for name in group.first["curves"]:
        means = [r["curves"][name]["mean"] for r in group.results.values() if name in r["curves"]]
        summaries = map(group.presentation.summarise_values, np.transpose(means))
        mean, half_width = zip(*summaries, strict=True)
        curves[name] = {"mean": mean, "half_width": half_width}
    return group.first | {"curves": curves}
