"""Trainer settings take effect or are named, and the machine's limits get one message."""

import resource
import threading
from pathlib import Path

import pytest
import torch
from commands import Run
from comparing import assert_same
from glyphs import SHORT, TINY_META

from caml.learners import Online

RUNS = {"stream": SHORT, "representation": ("learner=mrcl", *TINY_META)}


@pytest.mark.parametrize("kind", RUNS)
@pytest.mark.parametrize(
    "setting",
    [
        *("max_steps=500", "min_epochs=3", "max_epochs=3", "accumulate_grad_batches=2"),
        *("val_check_interval=1", "precision=16-mixed", "gradient_clip_algorithm=value"),
    ],
)
def test_a_trainer_setting_that_would_do_nothing_is_named(cli, kind, setting):
    assert f"trainer.{setting.split('=')[0]}" in cli.refuse(*RUNS[kind], f"+trainer.{setting}")


@pytest.mark.slow
def test_precision_and_clipping_change_a_representation_and_its_group(cli):
    settings = ("precision=32", "precision=bf16-mixed", "gradient_clip_val=1e-9")
    weights = set()
    for number, setting in enumerate(settings):
        directory = Path(f"runs/{number}")
        cli.succeed(
            "train", *RUNS["representation"], f"+trainer.{setting}", f"hydra.run.dir={directory}"
        )
        weights.add(Run(directory, "", "").checkpoint["learner"]["encoder.0.weight"].sum().item())
    assert len(weights) == 3
    cli.succeed("report", "runs=runs")
    assert len(Path("runs/report/summary.csv").read_text("utf-8").splitlines()) == 4


def test_clipping_is_named_for_a_stream(cli):
    assert "trainer.gradient_clip_val=1" in cli.refuse(*SHORT, "+trainer.gradient_clip_val=1")


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_device_that_is_not_there_is_named(cli, device):
    if getattr(torch, device).is_available():
        pytest.skip(f"there is a {device} device")
    message = cli.refuse(*SHORT, f"trainer.accelerator={device}")
    assert f"trainer.accelerator={device}: torch finds no such device" in message


@pytest.mark.parametrize("width", [10**12, 10**17, 10**20])
def test_a_model_that_cannot_be_allocated_gets_one_message(cli, width):
    assert "out of memory" in cli.refuse(*SHORT, f"model.width={width}")


def allocate_too_much():
    torch.empty(2**55)


def raise_out_of_memory():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has ...")


@pytest.mark.parametrize("allocate", [allocate_too_much, raise_out_of_memory])
def test_running_out_of_memory_leaves_the_checkpoint(cli, monkeypatch, allocate):
    job, step = ("learner=online", *SHORT, "checkpoint_seconds=0"), Online.learn_chunk
    with monkeypatch.context() as patch:
        patch.setattr(
            Online,
            "learn_chunk",
            lambda self, batch, task: allocate() if task else step(self, batch, task),
        )
        assert "smaller model, batch" in cli.refuse(*job, "hydra.run.dir=stopped")
    stopped = Run(Path("stopped"), "", "")
    assert stopped.checkpoint["position"] == 12
    cli.succeed("train", "resume=stopped")
    assert_same(stopped.results, cli.train(*job).results)


def test_a_disk_that_fills_under_tensorboard_gets_one_message(cli, monkeypatch):
    job = ("dataset.tasks=40", "dataset.samples_per_task=2", "evaluation.cells=metrics")
    cli.train(*SHORT)  # fills the caches
    crashes, limits = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(threading, "excepthook", crashes.append)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        finished = cli.call("train", *job, "hydra.run.dir=stopped")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not crashes and "Traceback" not in finished.err
    assert finished.code.startswith("Error: cannot write") and "tfevents" in finished.code
    cli.succeed("train", "resume=stopped")
