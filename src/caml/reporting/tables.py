"""The tables that compare groups of runs."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from matplotlib.ticker import EngFormatter

from caml.errors import InputError
from caml.reporting.formats import Column, Table, format_interval
from caml.reporting.groups import Group, list_results, split_by_problem, split_into_series
from caml.reporting.metrics import FRACTION_METRICS, KNOWN_TITLES, get_metric_titles
from caml.reporting.presentation import SPREADS
from caml.reporting.published import find_published
from caml.reporting.search import find_searches

MAX_REASONS = 5
REQUIRED_COLUMNS = ("learner", "left_out")
OPTIONAL_COLUMNS: tuple[str, ...] = (
    "seeds",
    "rank",
    "published",
    "difference",
    "against",
    "p",
    "seconds",
    "examples",
    "flops",
    "memory",
)
# Where `forgetting` is known, LaTeX tables leave these out unless they are asked for.
SECONDARY_METRICS = ("la", "ra", "bti", "anytime", "forward_transfer")


def build_tables(groups: Sequence[Group], column_names: Sequence[str] = ()) -> Iterator[Table]:
    """Yield a table for each problem, and one by buffer size where that varies.

    `groups` have been through `compare_groups`. Without `column_names`, all columns are shown.
    """
    choices = [*get_metric_titles(list_results(groups)), *OPTIONAL_COLUMNS]
    for name in set(column_names) - {*choices, *REQUIRED_COLUMNS}:
        raise InputError(f"columns= has no {name!r}; choose from {', '.join(choices)}")
    for peers in split_by_problem(groups):
        if any(group.rank for group in peers):
            peers.sort(key=lambda group: (group.learner, group.rank or math.inf))
        columns = [column for column in _build_columns(peers) if any(column.cells)]
        if column_names:
            names = dict.fromkeys([*REQUIRED_COLUMNS, *column_names])
            columns = [c._replace(in_latex=True) for n in names for c in columns if c.name == n]
        yield Table(peers[0].problem_label, columns, " ".join(_generate_notes(peers)))
        yield from _build_buffer_table(peers)


def _build_columns(groups: Sequence[Group]) -> Iterator[Column]:
    titles, main_metric = get_metric_titles(list_results(groups)), groups[0].main_metric
    yield Column("learner", "learner", [group.label for group in groups])
    yield Column("rank", "rank", ["1 (best)" if g.rank == 1 else str(g.rank or "") for g in groups])
    seed_counts = [str(len(group.results)) for group in groups]
    yield Column("seeds", "seeds", seed_counts, in_latex=len(set(seed_counts)) > 1)
    states = [sorted(Counter(run.state for run in group.excluded).items()) for group in groups]
    cells = [", ".join(f"{count} {state}" for state, count in counts) for counts in states]
    yield Column("left_out", "left out", cells)
    has_summary = {"forgetting", "average_incremental_accuracy"} <= titles.keys()
    for metric, title in titles.items():
        is_secondary = metric == "task_accuracy" or (has_summary and metric in SECONDARY_METRICS)
        in_latex = metric == main_metric or not is_secondary
        yield _build_mean_column(metric, title, groups)._replace(in_latex=in_latex)
    published = [find_published(group.settings).get("metrics", {}) for group in groups]
    for metric in ("la", "ra", "online_train", "online_test"):
        cells = [
            _format_cell(groups[0], metric, v[metric]) if metric in v else "" for v in published
        ]
        yield Column("published", f"published {KNOWN_TITLES[metric]}", cells)
    differences = [group.differences.get(main_metric) for group in groups]
    cells = [_format_cell(groups[0], main_metric, *d[:2], "+") if d else "" for d in differences]
    yield Column("difference", f"Δ {titles.get(main_metric)}", cells)
    baselines = [group.baseline.label if group.baseline else "" for group in groups]
    yield Column("against", "against", baselines, in_latex=len(set(baselines) - {""}) > 1)
    yield Column("p", "p", ["" if not d or math.isnan(d.p) else f"{d.p:.2g}" for d in differences])
    durations = [[results["train_seconds"] for results in g.results.values()] for g in groups]
    cells = [f"{fmean(seconds):.2f}" if seconds else "" for seconds in durations]
    yield from _build_cost_columns(groups)
    yield Column("seconds", "training s", cells, in_latex=False)


def _build_cost_columns(groups: Sequence[Group]) -> Iterator[Column]:
    counts = [
        [g.get_mean_cost(key) for key in ("train_example_count", "stream_length")] for g in groups
    ]
    cells = [
        f"{trained / arrived:.1f}" if trained and arrived else "" for trained, arrived in counts
    ]
    yield Column("examples", "trained/arrived", cells)
    for name, title, key in (
        ("flops", "FLOPs", "train_flops"),
        ("memory", "bytes", "memory_bytes"),
    ):
        values = [group.get_mean_cost(key) for group in groups]
        cells = [EngFormatter(places=1)(value) if value else "" for value in values]
        yield Column(name, title, cells, in_latex=False)


def _format_cell(
    group: Group, metric: str, mean: float, spread: float | None = None, sign: str = ""
) -> str:
    percent = group.presentation.percent and metric in FRACTION_METRICS and not group.is_regression
    return format_interval(mean, spread, group.is_regression, sign, percent)


def _describe_cells(group: Group, seeds: str = "seeds") -> str:
    return f"Mean ± {SPREADS[group.presentation.spread]} over {seeds}."


def _build_mean_column(metric: str, title: str, rows: Sequence[Group | None]) -> Column:
    groups = {row: group for row, group in enumerate(rows) if group}
    cells, displayed_means = [""] * len(rows), {}
    is_mixed = len({group.uses_task_labels for group in groups.values()}) > 1
    for row, group in groups.items():
        if values := list(group.get_values(metric).values()):
            cells[row] = _format_cell(group, metric, *group.presentation.summarise_values(values))
            # Survivorship bias, offline training or task labels would be an unfair advantage.
            is_bound = group.first.get("is_offline_bound")
            if not (group.excluded or is_bound or (group.uses_task_labels and is_mixed)):
                displayed_means[row] = float(cells[row].split()[0])
            if len(values) < len(group.results):
                cells[row] += f" ({len(values)} of {len(group.results)})"
        elif any(metric in results["metrics"] for results in group.results.values()):
            cells[row] = "missing"
    choose_best = min if metric in _find_minimised_metrics(groups.values()) else max
    best_mean = choose_best(displayed_means.values(), default=None)
    best_rows = [row for row, mean in displayed_means.items() if mean == best_mean]
    return Column(metric, title, cells, best_rows if len(best_rows) < sum(map(bool, cells)) else ())


def _build_buffer_table(groups: Sequence[Group]) -> Iterator[Table]:
    all_series, metric = split_into_series(groups, "buffer"), groups[0].main_metric
    if any(len(series) > 1 for series in all_series.values()):
        rows = [{g.settings["buffer"]: g for g in series} for series in all_series.values()]
        columns = [Column("learner", "learner", list(all_series))]
        for size in sorted({size for row in rows for size in row}):
            columns += [_build_mean_column(metric, f"buffer {size}", [r.get(size) for r in rows])]
        title = f"{groups[0].problem_label}: {KNOWN_TITLES.get(metric, metric)} by buffer size"
        note = " Runs without results are left out." * any(group.excluded for group in groups)
        yield Table(title, columns, _describe_cells(groups[0]) + note)


def _find_minimised_metrics(groups: Iterable[Group]) -> dict[str, str]:
    """Return the titles of the metrics for which a lower value is better."""
    runs = list_results(groups)
    names = {name for results in runs for name in results.get("lower_is_better", ())}
    return {name: title for name, title in get_metric_titles(runs).items() if name in names}


def _generate_notes(groups: Sequence[Group]) -> Iterator[str]:
    *smaller_counts, seed_count = sorted({len(group.results) for group in groups})
    seeds = "seeds" if smaller_counts else f"{seed_count} seeds"
    yield _describe_cells(groups[0], seeds) if seed_count > 1 else "One seed gives no interval."
    if groups[0].presentation.percent and not groups[0].is_regression:
        yield "Accuracies are in percent."
    if minimised := _find_minimised_metrics(groups):
        yield f"Lower is better for {', '.join(minimised.values())}."
    if len({group.uses_task_labels for group in groups}) > 1:
        yield "A learner with (task given) is told each test example's task, and is not ranked."
    for group in groups:
        for (metric, reason), run_count in group.count_missing_metrics().items():
            yield f"{group.label} has no {metric} in {run_count} of its runs: {reason}."
    if baselines := {group.baseline.label for group in groups if group.baseline}:
        source = f" from {min(baselines)}" if len(baselines) == 1 else ""
        correction = "; p is Holm-corrected" * any(group.pair_count > 1 for group in groups)
        interval = ", with 95% intervals" * (groups[0].presentation.spread != "ci95")
        yield f"Differences{source} pair runs by seed{interval}{correction}."
    for search in find_searches(groups):
        yield from search.describe_edge_values()
    if sources := {entry["source"] for g in groups if (entry := find_published(g.settings))}:
        yield f"Published: {'; '.join(sorted(sources))}."
    if duplicate_count := sum(group.duplicate_count for group in groups):
        yield f"Runs left out for repeating a seed: {duplicate_count}."
    excluded = [(group, run) for group in groups for run in group.excluded]
    for group, run in excluded[:MAX_REASONS]:
        yield f"Left out: {group.label}, seed {run.seed}, {run.state}: {run.reason}."
    if len(excluded) > MAX_REASONS:
        yield f"{len(excluded) - MAX_REASONS} more are left out; a report's page lists them all."
    if paths := sorted({path for group in groups for path in group.changed_sources}):
        yield f"Outdated runs read what has changed since: {', '.join(paths)}."
