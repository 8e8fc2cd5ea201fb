"""What earlier releases stored. These fixtures are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from caml.inference.trained import load_run
from caml.storage.checkpoints import read_checkpoint, write_checkpoint


@pytest.fixture(params=["format1"])
def stored(request):
    return Path(__file__).parents[1] / "fixtures" / request.param


def test_a_stored_learner_predicts_as_it_did(stored):
    run, expected = load_run(stored / "stream"), np.load(stored / "expected.npz")
    np.testing.assert_allclose(
        run.probabilities(expected["x"]), expected["probabilities"], atol=1e-4
    )
    assert (run.classes, run.learner.example_count, len(run.learner.buffer)) == (
        ["a", "b", "c"],
        15,
        8,
    )


def test_stored_runs_can_be_built_on(cli, stored):
    data = ("dataset=arrays", f"dataset.path={stored / 'expected.npz'}")
    assert (
        load_run(cli.train(f"from_run={stored / 'stream'}", *data).path).learner.example_count == 18
    )
    learned = cli.train("learner=class_means", f"encoder={stored / 'encoder'}", *data)
    assert load_run(learned.path).predict(np.load(stored / "expected.npz")["x"]) == ["a", "b", "c"]


def test_stored_results_are_reported(cli, stored):
    out = cli.succeed("report", f"runs={stored}", "output=report").out
    assert "caml_plus (learned)" in out and "prototypes" in out


def test_format_1_keeps_its_scaling_of_images(stored):
    run = load_run(stored / "stream")
    mask = np.eye(16, dtype="B")[None]
    Image.fromarray(257 * 20 * mask[0].astype("H")).save("dark.png")
    np.testing.assert_equal(run.probabilities(["dark.png"]), run.probabilities(20 * mask))
    np.testing.assert_equal(run.probabilities(mask), run.probabilities(255 * mask))


def test_format_1_keeps_its_scaling_of_features_unbounded(cli):
    np.savez("data.npz", x=[[0], [1]] * 5, y=[0, 1] * 5)
    path = cli.train("learner=class_means", "dataset=arrays", "dataset.path=data.npz").path
    checkpoint = read_checkpoint(path / "checkpoints" / "last.ckpt")
    checkpoint["spec"] = {"shape": (1,), "offset": (3.0,), "divisor": (2.0,), "pixels": False}
    checkpoint["learner"]["model.means"][:, 0] = torch.tensor([100, 200])
    write_checkpoint(path / "checkpoints" / "last.ckpt", checkpoint)
    assert load_run(path).predict([[302], [304]]) == ["0", "1"]


FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format2"


@pytest.mark.parametrize(("name", "age"), [("batches", 27), ("ridge", 27), ("table", 25)])
def test_a_run_of_format_2_answers_as_it_did_and_goes_on(cli, name, age):
    expected, table = np.load(FORMAT_2 / "expected.npz"), FORMAT_2 / "rows.csv"
    answers = load_run(FORMAT_2 / name).assess(table if name == "table" else expected["x"])
    np.testing.assert_allclose(np.c_[answers], expected[name], atol=1e-4)
    data = ("dataset=arrays", f"dataset.path={FORMAT_2 / 'expected.npz'}")
    data = ("dataset=table", f"dataset.path={table}") if name == "table" else data
    assert (
        load_run(cli.train(f"from_run={FORMAT_2 / name}", *data).path).learner.example_count == age
    )


def test_table_of_format_2_keeps_its_hashed_categories_and_pending_rows(cli):
    """It has 60 categories, 25 fractional classes that were declared, and a delay of 3."""
    run, table = load_run(FORMAT_2 / "categories"), FORMAT_2 / "categories.csv"
    expected = np.load(FORMAT_2 / "categories.npz")["answers"]
    np.testing.assert_allclose(np.c_[run.assess(table)], expected, atol=1e-4)
    run.save("saved")
    np.testing.assert_allclose(np.c_[load_run("saved").assess(table)], expected, atol=1e-4)
    later = cli.train("from_run=saved", "dataset=table", f"dataset.path={table}")
    assert load_run(later.path).learner.example_count == 2 * 75 - 3


def test_results_of_format_2_are_reported(cli):
    assert "forgetting" in cli.succeed("report", f"runs={FORMAT_2}", "output=report").out


def test_runs_of_format_3_predict_as_they_did_and_go_on():
    """One has Muon under its old path, priorities, stored logits and a pending batch."""
    directory = FORMAT_2.with_name("format3")
    expected, frame = np.load(directory / "expected.npz"), pd.read_csv(directory / "rows.csv")
    for name, inputs, labels, count in (
        ("batches", expected["x"], expected["y"], 22),
        ("table", frame, frame.kind, 22),
    ):
        run = load_run(directory / name)
        np.testing.assert_allclose(np.c_[run.assess(inputs)], expected[name], atol=1e-4)
        run.observe(inputs, labels)
        assert run.learner.example_count == count + 24


def test_runs_of_format_4_predict_and_resume_in_their_own_order(cli):
    """Its tasks have two classes each, which arrived one after the other."""
    shutil.copytree(FORMAT_2.with_name("format4"), ".", dirs_exist_ok=True)
    cli.succeed("train", "resume=interrupted")
    for name in ("finished", "interrupted"):
        answers = np.c_[load_run(name).assess(np.load("data.npz")["x"])]
        np.testing.assert_allclose(answers, np.load("expected.npz")["answers"], atol=1e-4)
    assert "train_flops" not in Path("interrupted/results.json").read_text()
    assert "final" in cli.succeed("report", "runs=.").out


def test_a_table_run_of_the_earlier_preset_goes_on_under_that_preset(cli):
    data = "experiment=tables", f"dataset.path={FORMAT_2 / 'rows.csv'}"
    later = load_run(cli.train(f"from_run={FORMAT_2 / 'table'}", *data).path)
    assert (later.config.learner.name, later.learner.example_count) == ("two_speed", 25)


@pytest.mark.parametrize("name", ["classes", "values"])
def test_stacks_of_format_6_predict_as_they_did_and_go_on(name):
    """Each has categories, its second stage, and labels that have not arrived."""
    directory = FORMAT_2.with_name("format6")
    run, frame = load_run(directory / name), pd.read_csv(directory / "rows.csv")
    for as_next in (False, True):
        expected = np.load(directory / "expected.npz")[f"{name}_{as_next}"]
        np.testing.assert_allclose(np.c_[run.assess(frame, as_next=as_next)], expected, atol=1e-4)
    run.learn_pending_rows()
    run.observe(frame, frame[name])
    assert run.learner.example_count == 200 + len(frame)
