"""Warnings, metrics and rankings, from a single run to a sweep's report."""

import csv
import json
import logging
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from glyphs import SHORT
from parcels import make_parcels, train_table, write_csv

import caml
from caml.errors import IdentifierColumnWarning, TargetLeakageWarning
from caml.storage.directory import flatten_config

SWEEP = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=sweep")
SEARCHES = Path(__file__).parents[2] / "conf" / "presets" / "searches" / "experiment"


def read_summary(cli):
    cli.succeed("report", "runs=sweep")
    with Path("sweep/report/summary.csv").open(encoding="utf-8") as file:
        return {row["group"]: row for row in csv.DictReader(file)}


def update_results(pattern, edit):
    for path in Path("sweep").glob(f"{pattern}/results.json"):
        results = json.loads(path.read_text())
        edit(results)
        path.write_text(json.dumps(results))


def test_data_warnings_reach_every_interface(cli):
    frame = make_parcels().assign(refund=lambda f: (f.y == "slow") * 10, id=range(400))
    for train in (train_table, lambda f: caml.Classifier().fit(f.drop(columns="y"), f.y)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            train(frame)
        categories = {str(w.message).split("'")[1]: w.category for w in caught}
        assert categories["refund"] is TargetLeakageWarning
        assert categories["id"] is IdentifierColumnWarning
    data = "experiment=tables", f"dataset.path={write_csv(frame)}", "dataset.label=y"
    for arguments in (data, (*SWEEP, *data, "seed=0,1")):
        err = cli.succeed("train", *arguments).err
        assert err.count("Warning: column 'refund' gives the label away") == 1


def test_final_accuracy_pools_the_test_examples_and_ranks_the_search(cli):
    labels = np.repeat([0, 1, 2], [200, 20, 20])
    inputs = np.random.default_rng(0).normal(np.eye(3)[labels], 0.7)
    np.savez("data.npz", x=inputs, y=labels, x_test=inputs + 0.01, y_test=labels)
    result = caml.run("learner=online", "dataset=arrays", "dataset.path=data.npz")
    is_right = np.array(result.trained.predict(inputs + 0.01), int) == labels
    assert result.metrics["final_accuracy"] == pytest.approx(is_right.mean())
    assert result.metrics["ra"] == pytest.approx(
        np.mean([is_right[labels == c].mean() for c in range(3)])
    )
    assert abs(result.metrics["ra"] - result.metrics["final_accuracy"]) > 0.05

    cli.succeed("train", *SWEEP, *SHORT, "dataset.split=validation", "learner.lr=0.1,0.2")
    update_results("lr=0.1", lambda r: r["metrics"].update(ra=0.9, final_accuracy=0.1))
    update_results("lr=0.2", lambda r: r["metrics"].update(ra=0.1, final_accuracy=0.9))
    assert read_summary(cli)["caml (dynamic) lr=0.2"]["rank"] == "1"


def test_learner_that_is_told_the_task_is_marked_and_not_ranked(cli):
    cli.succeed("train", *SWEEP, *SHORT, "learner=independent,er,gem")
    for name, score in (("independent", 0.9), ("er", 0.5), ("gem", 0.4)):
        update_results(f"learner={name}", lambda r, s=score: r["metrics"].update(final_accuracy=s))
    marked = read_summary(cli)["independent (task given)"]
    assert (marked["uses_task_labels"], marked["baseline"]) == ("True", "")
    latex = Path("sweep/report/tables.tex").read_text()
    assert r"\textbf{0.500}" in latex and r"\textbf{0.900}" not in latex


def test_metric_that_is_nan_is_shown_as_missing(cli):
    Path("parts/metric").mkdir(parents=True)
    Path("parts/metric/odd.yaml").write_text("odd:\n  _target_: nan_metric.Odd\n")
    Path("parts/nan_metric.py").write_text(
        "from caml.evaluation.metrics import Metric\n\n"
        "class Odd(Metric):\n    def measure(self, outcome):\n        return float('nan')\n"
    )
    arguments = "--config-dir=parts", "metric=odd", *SHORT
    assert np.isnan(caml.run(*arguments).metrics["odd"])
    for output in (cli.train(*arguments).out, cli.succeed("train", *SWEEP, *arguments).out):
        assert "missing" in output and "Odd.measure returned nan" in output
    assert read_summary(cli)["caml (dynamic)"]["odd_seeds"] == "0"
    assert caml.read_results("sweep").odd.isna().all()


def test_sweep_repeats_the_jobs_of_another_revision(cli):
    cli.succeed("train", *SWEEP, *SHORT, "seed=0,1")
    update_results("seed=0", lambda results: results.pop("revision"))
    assert len(read_summary(cli)) == 2
    assert "(1 earlier)" in cli.succeed("train", *SWEEP, *SHORT, "seed=0,1").out
    assert len(read_summary(cli)) == len(list(Path("sweep/.outdated").iterdir())) == 1


def test_winner_drops_the_settings_that_shortened_its_search(cli):
    search = *SWEEP, *SHORT, "dataset.split=validation", "buffer=4,8"
    cli.succeed("train", *search, "full_run.dataset={samples_per_task:20}", "full_run.buffer=99")
    config = caml.run("best_of=sweep").results["config"]
    assert config["dataset"]["samples_per_task"] == 20 and config["buffer"] in (4, 8)
    typed = caml.run("best_of=sweep", "dataset.samples_per_task=5").results["config"]
    assert typed["dataset"]["samples_per_task"] == 5 and "full_run" not in typed


@pytest.mark.parametrize(
    "name", [p.stem for p in sorted(SEARCHES.glob("*_search.yaml")) if p.stem != "inner_lr_search"]
)
def test_search_preset_with_its_full_run_equals_the_preset(cli, name):
    def compose_settings(experiment):
        output = cli.succeed("train", f"experiment={experiment}", "--cfg", "job").out
        return flatten_config(yaml.safe_load(output))

    search, preset = compose_settings(name), compose_settings(name.removesuffix("_search"))
    prefix = "full_run."
    full_run = {k.removeprefix(prefix): v for k, v in search.items() if k.startswith(prefix)}
    restored = search | full_run | {"dataset.split": "test"}
    assert {key: restored[key] for key in preset} == preset


def test_run_restores_the_state_of_the_process(monkeypatch):
    def read_state():
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
            os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
            logging.getLogger("pytorch_lightning").level,
            list(warnings.filters),
        )

    caml.run(*SHORT)  # imports may add filters of their own
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "level", logging.INFO)
    before = read_state()
    for setting in ("deterministic=true", "deterministic=warn", "benchmark=true"):
        caml.run(*SHORT, f"+trainer.{setting}")
        assert read_state() == before


def test_report_keeps_a_users_own_summary(cli):
    cli.succeed("train", *SWEEP, *SHORT)
    Path("summary.csv").write_text("mine")
    assert "is not a report's" in cli.refuse("runs=sweep", "output=.", command="report")
    assert Path("summary.csv").read_text() == "mine"


@pytest.mark.parametrize("learner", ["er", "er_ace", "derpp", "mer", "caml"])
def test_er_cifar_composes(cli, learner):
    output = cli.succeed("train", "experiment=er_cifar", f"learner={learner}", "--cfg", "job").out
    expected = {"derpp": 1.0, "mer": 0.5, "caml": 0.5}.get(learner)
    assert yaml.safe_load(output)["learner"].get("beta") == expected


def test_sweep_preset_needs_no_flag(cli):
    Path("parts/experiment").mkdir(parents=True)
    preset = "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '0,1'}}}\n"
    Path("parts/experiment/two.yaml").write_text(preset)
    arguments = "--config-dir=parts", "experiment=two", *SWEEP[1:], *SHORT
    assert "2 of 2 jobs finished" in cli.succeed("train", *arguments).out


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Ray is installed")
def test_asking_for_ray_names_the_python_that_has_it(cli):
    assert "Use Python 3.14" in cli.refuse("-m", "hydra/launcher=ray", *SHORT)
