"""From a search on the validation split to a table on the test split."""

import shutil
from pathlib import Path

import pytest
from glyphs import SHORT

import caml
from caml.storage.outcomes import JobOutcome

SWEEP = ("-m", "hydra/launcher=basic")


@pytest.fixture(scope="module")
def search(cli):
    directory = cli.root / "séarch (1)"
    grid = ("learner=mer,online", "learner.lr=1e-6,0.05,1e30", "seed=0,1", "buffer=16", *SHORT)
    ended = cli.call(
        "train", *SWEEP, *grid, "dataset.split=validation", f"hydra.sweep.dir={directory}"
    )
    assert "4 failed" in ended.out and ended.out.count("1 (best)") == 2
    return directory


def test_the_winners_run_on_the_test_split_and_reach_a_report(cli, search):
    ran = cli.succeed("train", *SWEEP, f"best_of={search}", "seed=7,8", "hydra.sweep.dir=final")
    assert "Warning" not in ran.err  # a rate that diverged lies beyond the best
    assert "Winner: learner=mer learner.lr=0.05\n" in ran.err
    tried = caml.read_results(search).query("state == 'finished'")
    best = tried.groupby(["learner", "learner.lr"]).ra.mean().groupby("learner").idxmax()
    runs = caml.read_results("final")
    assert set(zip(runs.learner, runs["learner.lr"], strict=True)) == set(best)
    assert sorted(runs.seed) == [7, 7, 8, 8] and set(runs["dataset.split"]) == {"test"}
    typed = caml.run("learner=mer", "learner.lr=0.05", "buffer=16", "seed=8", *SHORT)
    assert runs.query("learner == 'mer' and seed == 8").ra.item() == typed.metrics["ra"]
    cli.succeed("report", "runs=final")
    mean = runs.query("learner == 'mer'").ra.mean()
    assert f"{mean:.3f}" in Path("final/report/tables.tex").read_text()
    assert "scored on the test split" in cli.refuse(*SWEEP, "best_of=final")


def test_typed_settings_stand_over_the_winners(cli, search):
    config = caml.run(f"best_of={search}", "learner=mer", "dataset.tasks=2").results["config"]
    assert (config["learner"]["lr"], config["buffer"], config["seed"]) == (0.05, 16, 0)
    assert (config["dataset"]["tasks"], config["dataset"]["samples_per_task"]) == (2, 12)
    cli.succeed(
        "train", *SWEEP, f"best_of={search}", "learner=mer", "buffer=8,32", "hydra.sweep.dir=two"
    )
    assert sorted(caml.read_results("two").buffer) == [8, 32]


def test_a_doubtful_choice_is_refused(cli, search):
    assert "2 winners" in cli.refuse(f"best_of={search}")
    assert "no runs of learner=er" in cli.refuse(f"best_of={search}", "learner=er")
    assert "leave experiment= out" in cli.refuse(f"best_of={search}", "experiment=er_cifar")
    assert "no finished run" in cli.refuse(*SWEEP, "best_of=nowhere")
    shutil.copytree(search, "cut")
    next(Path("cut").glob("*lr=0.05*/results.json")).unlink()
    assert "run that sweep again" in cli.refuse(*SWEEP, "best_of=cut")


def test_a_search_that_was_stopped_between_jobs_is_refused_and_a_typo_is_not(cli, monkeypatch):
    sweep = (*SWEEP, *SHORT, "dataset.split=validation", "hydra.sweep.dir=s", "learner.lr=1e-6,0.1")

    def record_then_interrupt(*arguments, record=JobOutcome.record):
        record(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JobOutcome, "record", record_then_interrupt)
        assert cli.call("train", *sweep).code == 130
    assert "has not ended" in cli.refuse("best_of=s")
    cli.succeed("train", *sweep)
    cli.call("train", *sweep, "learner.lrr=1")
    learner = caml.run("best_of=s", "batch=2").results["config"]["learner"]
    assert (learner["lr"], learner["replay_batch_size"]) == (0.1, 10)
