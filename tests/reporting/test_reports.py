import copy
import csv
import itertools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from glyphs import SHORT, TINY_META

from caml.errors import DivergedError
from caml.reporting.gallery import build_figures
from caml.reporting.groups import group_runs
from caml.reporting.records import find_runs, read_records
from caml.reporting.settings import build_labels
from caml.reporting.style import PAGE_SIZE
from caml.training.checkpointing import Checkpointing


@pytest.fixture(scope="module")
def template(cli):
    return cli.train("learner=mer", "dataset.tasks=2", "evaluation.cells=metrics").results


@pytest.fixture
def add_run(template, tmp_path):
    def write_run(name, seed, ra, fingerprint="a", buffer=128, learner=(), **dataset):
        results = copy.deepcopy(template)
        results["config"] |= {"seed": seed, "buffer": buffer}
        results["config"]["learner"] |= dict(learner, name=name)
        results["config"]["dataset"] |= dataset
        results["metrics"] |= {"ra": ra, "final_accuracy": ra}
        results["data"]["fingerprint"] = fingerprint
        directory = tmp_path / "runs" / f"{len(list(tmp_path.glob('runs/*'))):03}"
        directory.mkdir(parents=True)
        (directory / "results.json").write_text(json.dumps(results))

    return write_run


def read_summary(cli, *overrides):
    cli.succeed("report", "runs=runs", *overrides)
    with Path("runs/report/summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_differences_are_paired_by_seed_and_corrected(cli, add_run):
    for seed, base in enumerate([0.2, 0.5, 0.8]):
        add_run("mer", seed, base)
        add_run("better", seed, base + 0.01 * (seed + 1))
        add_run("same", seed, base)
    add_run("better", 9, 0.9)  # has no partner
    better, mer, same = read_summary(cli)
    assert (better["seeds"], better["pairs"], better["baseline"]) == ("4", "3", "mer")
    assert float(better["ra_difference"]) == pytest.approx(0.02)
    assert float(better["ra_difference_ci95"]) == pytest.approx(0.024841, rel=1e-4)
    assert float(better["ra_p_holm"]) == pytest.approx(2 * 0.07418, rel=1e-3)
    assert (float(mer["ra_mean"]), float(same["ra_p_holm"])) == (0.5, 1)
    assert read_summary(cli, "baseline=same")[1]["baseline"] == "same"
    assert "baseline=other names no" in cli.refuse("runs=runs", "baseline=other", command="report")


def test_one_seed_has_no_interval_or_p_value(cli, add_run):
    add_run("mer", 0, 0.2)
    add_run("better", 0, 0.3)
    out = cli.succeed("report", "runs=runs").out
    assert "+0.100" in out and "95%" not in out and "Holm" not in out


def test_each_buffer_size_is_compared_with_the_baseline_of_that_size(cli, add_run):
    for buffer in (16, 200):
        add_run("mer", 0, buffer / 1000, buffer=buffer)
        add_run("caml", 0, 0.5, buffer=buffer)
    assert [row["baseline"] for row in read_summary(cli)] == [
        "mer buffer=16",
        "mer buffer=200",
        "",
        "",
    ]
    assert Path("runs/report/figures/buffer.pdf").read_bytes().startswith(b"%PDF")


def test_other_data_is_never_pooled_and_a_repeated_seed_counts_once(cli, add_run):
    add_run("mer", 0, 0.1)
    add_run("mer", 0, 0.1)
    add_run("mer", 1, 0.2, split="validation")
    add_run("caml", 0, 0.3, fingerprint="b")
    rows = read_summary(cli)
    assert [(row["seeds"], row["ra_ci95"], row["baseline"]) for row in rows] == [("1", "", "")] * 3
    assert len({row["data"] for row in rows}) == 3


def test_another_programs_results_file_is_ignored(cli, add_run):
    add_run("mer", 0, 0.1)
    Path("runs/results.json").write_text('{"a": 1}')
    assert len(read_summary(cli)) == 1


def test_labels_name_the_settings_that_differ():
    base = {"learner.name": "mer", "learner.lr": 0.1, "learner.beta": 1}
    ablation = [base, base | {"learner.lr": 0.2}, base | {"learner.beta": 2}]
    assert build_labels(ablation) == ["mer beta=1", "mer lr=0.2", "mer beta=2"]
    assert build_labels([base | {"buffer": 8}, {"learner.name": "online"}]) == ["mer", "online"]


def test_names_are_escaped_in_every_format(cli, add_run):
    add_run(r"=1+1 <script>$\input{x}$ 5% a|b", 0, 0.1)
    assert read_summary(cli)[0]["group"].startswith("'=1+1")
    html, latex, markdown = (
        Path("runs/report", name).read_text("utf-8")
        for name in ("index.html", "tables.tex", "tables.md")
    )
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert r"\$\textbackslash{}input\{x\}\$ 5\%" in latex
    assert r"\<script\>" in markdown and r"a\|b" in markdown


def update_results(run, **entries):
    path = Path("runs", run, "results.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def read_every_table(cli):
    out = cli.succeed("report", "runs=runs").out
    names = ("index.html", "tables.md", "tables.tex")
    return [out, *(Path("runs/report", name).read_text("utf-8") for name in names)]


@pytest.mark.slow
def test_runs_without_results_are_counted_in_their_group_in_every_format(cli, monkeypatch):
    def save(self, learner, save=Checkpointing.save):
        if self.config.seed == 1:
            raise DivergedError("the loss became nan")
        save(self, learner)

    sweep = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=runs", "learner=online", *SHORT)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpointing, "save", save)
        ended = cli.call("train", *sweep, "learner.lr=0.1,1e30,-1", "seed=0,1,2")
    assert ended.code == 1
    for text in [ended.out, *read_every_table(cli)]:
        assert (text.count("1 failed"), text.count("3 failed")) == (1, 2), text
    next(Path("runs").glob("*lr=0.1,seed=2*/results.json")).unlink()
    counts = {
        r["learner.lr"]: (r["seeds"], r["failed"], r["unfinished"]) for r in read_summary(cli)
    }
    assert counts == {"0.1": ("1", "1", "1"), "1e+30": ("0", "3", "0"), "-1": ("0", "3", "0")}
    assert len({row["data"] for row in read_summary(cli)}) == 1
    cli.succeed("train", *sweep, "learner.lr=0.1", "seed=0,1,2")
    assert ("3", "0", "0") in [
        (r["seeds"], r["failed"], r["unfinished"]) for r in read_summary(cli)
    ]


def test_a_rejected_seed_is_counted_in_the_group_of_those_that_ran(cli):
    sweep = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=runs", *SHORT)
    cli.succeed("train", *sweep, "seed=0")
    cli.call("train", *sweep, "seed=1", "trainer.accelerator=abacus")
    assert [(row["seeds"], row["failed"]) for row in read_summary(cli)] == [("1", "1")]


def test_a_job_with_invalid_settings_is_reported(cli):
    cli.call("train", "-m", "hydra/launcher=basic", "hydra.sweep.dir=runs", "threads=0", "seed=0,1")
    assert [(row["group"], row["failed"]) for row in read_summary(cli)] == [("threads=0", "2")]


@pytest.mark.parametrize("entries", [{"metrics": []}, {"config": {}}, {"train_seconds": None}])
def test_results_with_an_invalid_entry_are_reported_and_excluded(cli, add_run, entries):
    add_run("mer", 0, 0.1)
    add_run("mer", 1, 0.9)
    update_results("001", **entries)
    assert all("001/results.json is damaged" in text for text in read_every_table(cli))
    assert read_summary(cli)[0]["ra_mean"] == "0.1"


def test_any_metric_is_shown_though_only_some_runs_have_it(cli, add_run):
    for name in ("mer", "other"):
        for seed in range(3):
            add_run(name, seed, 0.5)
    for run in ("000", "001", "002", "003"):
        update_results(run, metrics={"ra": 0.5})
    for run, value in (("004", 0.2), ("005", 0.4)):
        metrics = {"ra": 0.5, "f1": value, "bare": 1}
        update_results(run, metrics=metrics, metric_titles={"f1": "macro F1"})
    for text in read_every_table(cli):
        assert all(part in text for part in ("macro F1", "bare", "0.300", "(2 of 3)"))
    mer, other = read_summary(cli)
    assert (mer["f1_mean"], other["f1_seeds"]) == ("", "2")
    assert float(other["f1_mean"]) == pytest.approx(0.3)


def test_a_runs_summary_shows_any_metric(cli):
    cli.succeed("train", *SHORT, "hydra.run.dir=runs/one")
    update_results("one", metrics={"f1": 0.25, "bare": 0.5}, metric_titles={"f1": "macro F1"})
    assert "macro F1  bare" in cli.succeed("train", "resume=runs/one").out


def test_figures_accept_seeds_with_different_class_orders(cli, add_run):
    for run, (name, seed) in enumerate([("mer", 0), ("mer", 1), ("other", 1)]):
        add_run(name, seed, 0.5)
        first, second = (["a", "b"], ["c"]) if seed else (["c"], ["b", "a"])
        errors = [dict.fromkeys(first, 1)] * 2
        update_results(f"00{run}", tasks=[" ".join(first), " ".join(second)], class_errors=errors)
    read_summary(cli)
    figures = {path.stem for path in Path("runs/report/figures").glob("*.png")}
    assert {"accuracy", "class_errors"} <= figures and "accuracy_2" not in figures


@pytest.mark.slow
def test_a_report_on_real_runs_has_every_figure(cli):
    for learner in ("online", "caml"):
        cli.succeed(
            "train", f"learner={learner}", "dataset.tasks=5", f"hydra.run.dir=runs/{learner}"
        )
    for lr in (0.1, 0.5):
        cli.succeed(
            "train",
            "learner=mrcl",
            f"learner.inner_lr={lr}",
            *TINY_META,
            f"hydra.run.dir=runs/{lr}",
        )
    assert len(read_summary(cli)) == 4
    figures = {path.stem for path in Path("runs/report/figures").glob("*.png")}
    assert figures == {
        *("accuracy", "class_errors", "priorities", "buffer_mix", "alignment"),
        *("saliency_across", "saliency_within", "inner_lr", "curves", "features"),
        *("over_time", "flops"),
    }
    html = Path("runs/report/index.html").read_text("utf-8")
    assert html.count('src="data:image/png') == html.count("src=") == len(figures)


def test_bad_input_gets_one_message(cli, add_run):
    assert "runs=" in cli.refuse(command="report")
    assert "no finished run" in cli.refuse("runs=runs", command="report")
    add_run("mer", 0, 0.1)
    Path("index.html").write_text("my home page")
    assert "is not a report" in cli.refuse("runs=runs", "output=.", command="report")
    Path("runs/000/results.json").write_text("{")
    assert "results.json is damaged" in cli.refuse("runs=runs", command="report")


def build_figure_axes():
    groups = group_runs(read_records(find_runs(Path("runs")))[0])
    return {entry.name: entry.figure.axes[0] for entry in build_figures(groups)}


@pytest.mark.parametrize("split", ["validation", "test"])
def test_only_a_search_on_the_validation_split_is_ranked_and_starred(cli, add_run, split):
    scores = {
        (0.01, 1): 0.2,
        (0.1, 1): 0.5,
        (1, 1): 0.3,
        (0.01, 2): 0.1,
        (0.1, 2): 0.6,
        (1, 2): 0.4,
    }
    for (lr, gamma), ra in scores.items():
        add_run("mer", 0, ra, learner={"lr": lr, "gamma": gamma}, split=split)
    ranks = {
        (float(r["learner.lr"]), int(r["learner.gamma"])): r["rank"] for r in read_summary(cli)
    }
    searched, text, figures = split == "validation", read_every_table(cli)[0], build_figure_axes()
    assert [ranks[key] for key in scores] == (list("524613") if searched else [""] * 6)
    assert ("1 (best)" in text) == ("gamma=2 is at the edge" in text) == searched
    assert "lr=0.1 is at the edge" not in text
    assert figures["grid"].images[0].get_array().tolist() == [[0.2, 0.5, 0.3], [0.1, 0.6, 0.4]]
    stars = [line for axes in figures.values() for line in axes.lines if line.get_marker() == "*"]
    assert len(stars) == 3 * searched  # the grid, and a line for each of its settings


def test_a_value_that_had_no_effect_does_not_widen_the_range_tried(cli, add_run):
    for number, (kind, temperature) in enumerate([("Uniform", 1.0), ("Loss", 2), ("Loss", 50)]):
        add_run("caml", 0, 0.6 if temperature == 2 else 0.5, split="validation")
        config = json.loads(Path(f"runs/{number:03}/results.json").read_text())["config"]
        priority = {"_target_": f"caml.replay.{kind}", "name": kind, "temperature": temperature}
        update_results(f"{number:03}", config=config | {"priority": priority})
    assert "temperature=2 is at the edge" in cli.succeed("report", "runs=runs").out


def test_equal_int_and_float_settings_form_one_group(cli, add_run):
    for seed, gamma in enumerate([1, 1.0]):
        add_run("mer", seed, 0.5, learner={"gamma": gamma})
    assert [row["seeds"] for row in read_summary(cli)] == ["2"]


def test_no_heat_map_is_mostly_blank(add_run):
    for key in ("lr", "beta", "gamma", "distil"):
        add_run("mer", 0, 0.5, learner={key: 0.5}, split="validation")
    for run in Path("runs").iterdir():
        update_results(
            run.name,
            tasks=list("abcde"),
            buffer_mix=[],
            accuracy=np.where(np.eye(5), 1, None).tolist(),
        )
    assert [name for name, axes in build_figure_axes().items() if axes.images] == []


def test_a_buffer_sweep_gives_a_table_of_learners_by_buffer_size(cli, add_run):
    for name, lead in (("mer", 0.1), ("other", 0)):
        for buffer, ra in ((200, 0.6), (16, 0.2)):
            # The rate follows the buffer, as in the published presets.
            add_run(
                name,
                0,
                ra + lead * (1 if buffer == 16 else -1),
                buffer=buffer,
                learner={"lr": buffer},
            )
    *_, markdown, latex = read_every_table(cli)
    assert "| learner | buffer 16 | buffer 200 |" in markdown
    assert r"mer & \textbf{0.300} & 0.500" in latex and r"other & 0.200 & \textbf{0.600}" in latex


def list_legends(name):
    groups = group_runs(read_records(find_runs(Path("runs")))[0])
    figures = (entry.figure for entry in build_figures(groups) if entry.name == name)
    return [figure.axes[0].get_legend_handles_labels()[1] for figure in figures]


def test_further_lines_go_into_a_further_figure_and_the_best_into_the_first(add_run):
    count = PAGE_SIZE + 2
    for gamma, lr in itertools.product(range(1, count + 1), (0.1, 0.2)):
        add_run("mer", 0, gamma / 100 + lr, learner={"lr": lr, "gamma": gamma}, split="validation")
    first, second = list_legends("lr")
    assert f"mer gamma={count}" in first
    assert {*first, *second} == {"best", *(f"mer gamma={g + 1}" for g in range(count))}


def add_ten_methods(add_run):
    metrics = (*("final_accuracy", "la", "ra", "bti", "anytime", "forgetting"), "task_accuracy")
    metrics += ("average_incremental_accuracy", "forward_transfer")
    for number, seed in itertools.product(range(10), range(3)):
        add_run(f"method_with_a_long_name_{number}", seed, 0)
        score = 0.05 * number + 0.01 * seed
        entries = {"accuracy_curve": [[10, 0.9], [20, score]], "train_flops": 10**number}
        update_results(f"{3 * number + seed:03}", metrics=dict.fromkeys(metrics, score), **entries)


def test_ten_methods_are_one_float_and_all_appear_over_time_and_against_flops(cli, add_run):
    add_ten_methods(add_run)
    assert [len(labels) for name in ("over_time", "flops") for labels in list_legends(name)] == [
        10,
        10,
    ]
    cli.succeed("report", "runs=runs")
    assert Path("runs/report/tables.tex").read_text("utf-8").count(r"\begin{table") == 1


def test_users_choose_and_rename_methods_and_choose_percent_and_deviations(cli, add_run):
    for name, seed in itertools.product(("mer", "er", "other"), range(3)):
        add_run(name, seed, 0.1 * len(name) + 0.02 * seed)
    choices = "methods=[other,er]", "names=[Ours (new),ER]", "baseline=ER", "columns=[ra,against]"
    out = cli.succeed("report", "runs=runs", *choices, "percent=true", "spread=sd").out
    rows = [line.split() for line in out.splitlines()[3:5]]
    assert rows == [["Ours", "(new)", "52.0", "±", "2.0", "ER"], ["ER", "22.0", "±", "2.0"]]
    assert "standard deviation over 3 seeds" in out
    for override, message in (
        ("methods=[err]", "no learner"),
        ("names=[a]", "one for each"),
        ("spread=se", "ci95 or sd"),
    ):
        assert message in cli.refuse("runs=runs", override, command="report")


def test_users_choose_the_columns_and_the_page_defines_them(cli, add_run):
    add_run("mer", 0, 0.1)
    add_run("other", 0, 0.2)
    for run, forgetting in (("000", 0.3), ("001", 0.4)):
        entries = {"lower_is_better": ["forgetting"], "metric_definitions": {"f1": "A mean."}}
        update_results(
            run, metrics={"ra": forgetting, "forgetting": forgetting, "f1": 1}, **entries
        )
    cli.succeed("report", "runs=runs", "columns=[forgetting,ra]")
    latex, html = (Path("runs/report", n).read_text("utf-8") for n in ("tables.tex", "index.html"))
    assert r"learner & forgetting & RA \\" in latex and r"mer & \textbf{0.300} & 0.300" in latex
    assert "<dt>RA</dt><dd>Retained accuracy" in html and "<dt>f1</dt><dd>A mean." in html
    assert "choose from ra, " in cli.refuse("runs=runs", "columns=rra", command="report")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX, with booktabs")
def test_the_latex_compiles_and_fits_a_column(cli, add_run):
    names = ["mer", "[é] 猫 α", r"a_b & 5% \input{x}", "W" * 12 + "/" + "long_path" * 6]
    for number, name in enumerate(names * 6):
        for seed in range(2):
            split = "test" if number < 2 else "validation"
            add_run(name, seed, 0.01 * (number + seed), buffer=number, split=split)
    read_summary(cli)
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}"
        r"\begin{document}\input{runs/report/tables}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
    assert b"Output written" in log and b"Overfull" not in log and b"too large" not in log, log


def test_a_neutral_setting_splits_no_table_as_int_or_float(cli, add_run):
    for seed, noise in enumerate((0, 0.0)):
        add_run("mer", seed, 0.1, label_noise=noise)
    assert [row["seeds"] for row in read_summary(cli)] == ["2"]


def test_offline_bound_is_never_the_best(cli, add_run):
    for name, score in (("er", 0.2), ("mer", 0.3), ("joint", 0.9)):
        add_run(name, 0, score)
    update_results("002", is_offline_bound=True)
    cli.succeed("report", "runs=runs", "columns=[ra]")
    latex = Path("runs/report/tables.tex").read_text("utf-8")
    assert r"\textbf{0.300}" in latex and r"\textbf{0.900}" not in latex
