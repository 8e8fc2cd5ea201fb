"""Summaries, reports and searches of regression runs, whose main metric is an error."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import caml
from caml.cli.terminal import Terminal
from caml.reporting.formats import format_number
from caml.reporting.gallery import build_figures
from caml.reporting.groups import group_runs
from caml.reporting.records import find_runs, read_records
from caml.reporting.report import write_report
from caml.reporting.search import load_finished_searches
from caml.reporting.stream_figures import plot_accuracy_by_task
from caml.storage.directory import RunDirectory

RUNS = Path("runs")


def write_run(learner, mae, seed=0, split="test", ordered=False, buffer=16, **settings):
    """Write the results of a regression run with three tasks, or of one in time order."""
    dataset = {"name": "table", "split": split, "order": "given" if ordered else "classes"}
    extra = {"repeat_last_mae": 3 * mae} if ordered else {"learned_mae": mae, "forgetting": 0.0}
    metrics = {"mae": mae, "rmse": 2 * mae, **extra}
    results = {
        "config": {
            "seed": seed,
            "buffer": buffer,
            "objective": {
                "_target_": "caml.objectives.Regression",
                "name": "regression",
                "has_classes": False,
            },
            "learner": {"_target_": "caml.learners.CAML", "name": learner, **settings},
            "dataset": dataset,
        },
        "data": {"fingerprint": "a"},
        "backend": "autograd",
        "train_seconds": 1.0,
        "metrics": metrics,
        "lower_is_better": list(metrics),
        "metric_titles": {"mae": "MAE", "rmse": "RMSE"},
        "metric_definitions": {"forgetting": "The rise of a task's error."},
        "tasks": ["a", "b", "c"],
        "accuracy": np.full((3, 3), mae).tolist(),
        **{key: [] for key in ("class_errors", "priority_quantiles", "buffer_mix")},
    }
    if ordered:
        results["prequential_curve"] = [[100 * i, mae, 3 * mae, 4 * mae] for i in (1, 2)]
    directory = RunDirectory(RUNS / f"{len(list(RUNS.glob('*'))):03}")
    directory.write_results(results)
    return directory


def load_figures():
    groups = group_runs(read_records(find_runs(RUNS))[0])
    return {entry.name: entry for entry in build_figures(groups)}


def get_columns(table):
    return {column.title: column for column in table.columns}


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2.5e-7, "2.500e-07"), (0.0012, "0.001200"), (999.96, "1000"), (123456.7, "123457")],
)
def test_errors_of_any_magnitude_keep_their_significant_digits(value, expected):
    assert format_number(value, is_error=True) == expected


def test_the_table_compares_mae_and_marks_the_lowest():
    for seed in range(2):
        write_run("mer", 3e-4 + 1e-5 * seed, seed)
        write_run("other", 1e-4 + 1e-5 * seed, seed)
    (table,), _ = write_report(RUNS, Path("report"))
    columns = get_columns(table)
    assert table.title == "table, test split, regression"
    assert [cell.split()[0] for cell in columns["MAE"].cells] == ["0.0003050", "0.0001050"]
    assert list(columns["MAE"].best_rows) == [1]
    assert columns["Δ MAE"].cells[1].startswith("-0.0002000")
    assert "Lower is better for MAE, RMSE" in table.note
    assert list(caml.read_results(RUNS)["objective"]) == ["regression"] * 4


def test_the_buffer_table_marks_the_lowest_error():
    for learner, buffer, mae in [("a", 16, 50), ("a", 32, 20), ("b", 16, 40), ("b", 32, 30)]:
        write_run(learner, mae, buffer=buffer)
    (_, table), _ = write_report(RUNS, Path("report"))
    assert table.title.endswith("MAE by buffer size")
    assert [list(column.best_rows) for column in table.columns[1:]] == [[1], [0]]


def test_runs_of_two_objectives_share_no_table_figure_or_definition():
    write_run("mer", 20.0)
    path = write_run("mer", 0.5).results_file
    results = json.loads(path.read_text())
    del results["config"]["objective"], results["metric_definitions"]
    results |= {"metrics": {"ra": 0.5, "forgetting": 0.1}, "lower_is_better": ["forgetting"]}
    path.write_text(json.dumps(results))
    tables, _ = write_report(RUNS, Path("report"))
    assert [table.title for table in tables] == [
        "table, test split",
        "table, test split, regression",
    ]
    assert {path.stem for path in Path("report/figures").iterdir()} == {"accuracy", "accuracy_2"}
    page = Path("report/index.html").read_text("utf-8")
    assert "The rise of a task" in page and "best earlier accuracy" in page


@pytest.mark.parametrize("ordered", [False, True])
def test_a_search_selects_the_lowest_mae(ordered):
    for lr, mae in [(0.01, 300.0), (0.1, 200.0), (1, 900.0)]:
        write_run("mer", mae, split="validation", ordered=ordered, lr=lr)
    (search,) = load_finished_searches(RUNS)
    assert [group.settings["learner.lr"] for group in search.ranked] == [0.1, 0.01, 1]
    assert search.describe_winner() == "learner=mer learner.lr=0.1"


def test_sweep_figures_show_the_lowest_error_without_clipping():
    for lr in (0.1, 0.2, 0.3):
        for beta in (1, 2, 3):
            for gamma in (1, 2):
                mae = 1000 * lr + 10 * beta + gamma
                write_run("mer", mae, split="validation", lr=lr, beta=beta, gamma=gamma)
    figures = load_figures()
    grid, lines = (figures[name].figure.axes[0] for name in ("grid", "lr"))
    assert (grid.images[0].get_array() % 10 == 1).all()
    assert lines.get_ylim()[1] > 300 and lines.get_ylabel() == "Mean absolute error"
    assert [line.get_ydata()[0] for line in lines.lines if line.get_marker() == "*"] == [111]


def test_heat_maps_of_errors_share_one_scale():
    write_run("mer", 20.0)
    write_run("other", 500.0)
    _, caption, figure = load_figures()["accuracy"]
    *panels, colour_bar = figure.axes
    assert [panel.images[0].get_clim() for panel in panels] == [(0, 500)] * 2
    assert colour_bar.get_ylabel() == "Mean absolute error" and "ccuracy" not in caption


def test_lines_of_errors_fit_the_largest_error_of_all_panels():
    matrices = {name: np.where(np.eye(5), mae, np.nan) for name, mae in [("a", 20), ("b", 500)]}
    for panel in plot_accuracy_by_task(matrices, is_error=True).axes:
        assert panel.get_ylim()[0] == 0 and panel.get_ylim()[1] > 500


def test_the_prequential_figure_shows_errors_and_their_baselines():
    write_run("mer", 20.0, ordered=True)
    _, caption, figure = load_figures()["prequential"]
    (axes,) = figure.axes
    assert axes.get_legend_handles_labels()[1] == ["mer", "last target", "running mean"]
    assert axes.get_ylim()[1] > 80 and "ccuracy" not in caption + axes.get_ylabel()


@pytest.mark.parametrize(("ordered", "protocol"), [(False, "test split"), (True, "given order")])
def test_the_terminal_summary_shows_small_errors(capsys, ordered, protocol):
    directory = write_run("mer", 1.5e-4, ordered=ordered)
    result = SimpleNamespace(results=directory.read_results(), folder=directory.path)
    Terminal().print_summary(result)
    output = capsys.readouterr().out
    assert protocol in output and "MAE" in output and "0.0001500" in output
