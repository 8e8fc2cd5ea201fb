"""A job is the same job only while all that it reads is the same."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from glyphs import SHORT, TINY_META

pytestmark = pytest.mark.slow

SWEEP = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=sweep")
GLYPHS = ("dataset=omniglot", "dataset.tasks=3", "dataset.classes_per_task=5")
OVER_ENCODER = (*GLYPHS, "learner=class_means", "encoder=parent", "evaluation.cells=metrics")


@pytest.fixture(scope="module")
def encoders(cli):
    return [cli.train("learner=scratch", f"seed={seed}", *TINY_META).path for seed in (0, 1)]


def replace_parent_run(run):
    shutil.rmtree("parent", ignore_errors=True)
    shutil.copytree(run, "parent")


def read_only_result():
    (path,) = Path("sweep").glob("[!.]*/results.json")
    return json.loads(path.read_text())


def report_rows(cli):
    cli.succeed("report", "runs=sweep")
    with Path("sweep/report/summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_blobs(path, spread):
    labels = np.arange(120) % 4
    np.savez(
        path, x=np.eye(4)[labels] + np.random.default_rng(0).normal(0, spread, (120, 4)), y=labels
    )


def test_a_sweep_over_a_retrained_encoder_gives_the_new_figure(cli, encoders):
    replace_parent_run(encoders[0])
    cli.succeed("train", *SWEEP, *OVER_ENCODER)
    before = read_only_result()
    assert "(1 earlier)" in cli.succeed("train", *SWEEP, *OVER_ENCODER).out
    replace_parent_run(encoders[1])
    truth = cli.train(*OVER_ENCODER).results
    assert truth["accuracy"] != before["accuracy"]
    cli.succeed("train", *SWEEP, *OVER_ENCODER)
    assert read_only_result()["accuracy"] == truth["accuracy"]
    assert [float(row["ra_mean"]) for row in report_rows(cli)] == [truth["metrics"]["ra"]]
    (kept,) = Path("sweep").glob(".outdated/*/results.json")
    assert json.loads(kept.read_text()) == before


def test_a_report_keeps_encoders_apart_and_marks_the_replaced_one(cli, encoders):
    for seed, encoder in enumerate(encoders):
        replace_parent_run(encoder)
        cli.succeed("train", *SWEEP, *OVER_ENCODER, f"seed={seed}")
    rows = report_rows(cli)
    assert [row["seeds"] for row in rows] == ["1", "1"]
    (outdated,) = (row for row in rows if row["group"].endswith("(outdated)"))
    (first,) = Path("sweep").glob("*seed=0*/results.json")
    assert float(outdated["ra_mean"]) == json.loads(first.read_text())["metrics"]["ra"]
    shutil.rmtree("parent")
    assert [row["outdated"] for row in report_rows(cli)] == ["False", "False"]


def test_a_run_does_not_resume_over_a_changed_encoder(cli, encoders):
    replace_parent_run(encoders[0])
    cli.refuse(*OVER_ENCODER, "+trainer.limit_train_batches=2", "hydra.run.dir=stopped")
    replace_parent_run(encoders[1])
    assert "parent/checkpoints/last.ckpt has changed" in cli.refuse("resume=stopped")
    replace_parent_run(encoders[0])
    cli.succeed("train", "resume=stopped")


def test_a_sweep_follows_its_from_run_and_its_data(cli):
    job = ("dataset=arrays", "dataset.path=blobs.npz", "evaluation.cells=metrics")
    write_blobs("blobs.npz", 0.5)
    parents = [cli.train(*job, "learner=online", f"seed={seed}").path for seed in (0, 1)]
    for parent, spread in ((0, 0.5), (1, 0.5), (1, 3.0)):
        replace_parent_run(parents[parent])
        write_blobs("blobs.npz", spread)
        assert "(0 earlier)" in cli.succeed("train", *SWEEP, *job, "from_run=parent").out
        assert (
            read_only_result()["accuracy"] == cli.train(*job, "from_run=parent").results["accuracy"]
        )


def test_a_sweep_follows_a_plug_in_and_what_it_imports(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for directory in ("plugins/model", "plugins/sizes"):
        Path(directory).mkdir(parents=True)
    Path("plugins/model/mine.yaml").write_text("_target_: swept_net.Net\nname: mine\n")
    Path("plugins/swept_net.py").write_text(
        "from caml.models import MLP\nfrom sizes.hidden import WIDTH\n"
        "class Net(MLP):\n"
        "    def __init__(self, input_shape, classes):\n"
        "        super().__init__(input_shape=input_shape, classes=classes, width=WIDTH)\n"
    )

    def run_sweep(file, text):
        Path("plugins", file).write_text(text)
        out = cli.succeed("train", "--config-dir=plugins", *SWEEP, *SHORT, "model=mine").out
        for name in ("swept_net", "sizes", "sizes.hidden"):
            del sys.modules[name]
        return "(1 earlier)" in out, read_only_result()["accuracy"]

    _, narrow = run_sweep("sizes/hidden.py", "WIDTH = 8")
    assert run_sweep("unrelated.py", "") == (True, narrow)
    wide = cli.train(*SHORT, "model.width=64").results["accuracy"]
    assert run_sweep("sizes/hidden.py", "WIDTH = 64") == (False, wide)


def test_a_finished_run_gives_its_summary_without_its_data(cli):
    write_blobs("blobs.npz", 0.5)
    run = cli.train("dataset=arrays", "dataset.path=blobs.npz", "evaluation.cells=metrics")
    Path("blobs.npz").unlink()
    summary = cli.succeed("train", f"resume={run.path}").out
    assert f"{run.results['metrics']['ra']:.3f}" in summary and summary in run.out


@pytest.mark.parametrize("damaged", ["results.json", "figures/arrays.npz"])
def test_a_damaged_file_is_named_and_then_rewritten(cli, damaged):
    sweep = (*SWEEP, "dataset.tasks=2", "learner=online", "seed=0,1")
    cli.succeed("train", *sweep)
    directory = next(Path("sweep").glob("*seed=0*"))
    path, checkpoint = directory / damaged, (directory / "checkpoints/last.ckpt").read_bytes()
    metrics = json.loads((directory / "results.json").read_text())["metrics"]
    for repair in ([f"resume={directory}"], sweep):
        path.write_bytes(path.read_bytes()[:300])
        if repair is sweep:
            assert f"{path} is damaged" in cli.succeed("report", "runs=sweep").err
        cli.succeed("train", *repair)
        assert json.loads((directory / "results.json").read_text())["metrics"] == metrics
        assert np.load(directory / "figures/arrays.npz")["alignment"].shape == (2, 2)
    assert (directory / "checkpoints/last.ckpt").read_bytes() == checkpoint
