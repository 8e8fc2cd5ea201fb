"""Steps of the presets on $DEVICE, by default cuda. The images are noise."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities import move_data_to_device

import caml
from benchmarks.batches import BATCH, PASSES, SPEC, avalanche_seconds
from benchmarks.representations import pool
from benchmarks.timing import Measure, Rows, in_turns, seconds
from caml.data.episodes import Episodes
from caml.models import PaperEncoder
from caml.representation import MRCL
from caml.training.fitting import make_trainer

DEVICE = os.environ.get("DEVICE", "cuda")
STEP_COUNT = 100 if DEVICE == "cuda" else 4
WARM_UP_STEPS = 10 if DEVICE == "cuda" else 1


def synchronise_device() -> None:
    torch.get_device_module(DEVICE).synchronize()


def measure_captured(run_passes: Callable[[], object]) -> Measure:
    """Measure replays of a CUDA graph of `run_passes`, or on another device plain calls."""
    for _ in range(3):
        run_passes()
    if DEVICE == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run_passes()
    step = graph.replay if DEVICE == "cuda" else run_passes

    def repeat_passes(_keep_alive: object = run_passes) -> None:
        for _ in range(STEP_COUNT):
            step()
        synchronise_device()

    return lambda: seconds(repeat_passes) / STEP_COUNT


def build_stream_measures(preset: str, steps_per_batch: int) -> tuple[Measure, Measure]:
    """Measure a step with a full buffer, and the network's passes in it."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(STEP_COUNT * BATCH, *SPEC.shape), dtype="B")
    labels = rng.integers(100, size=len(images))
    overrides = f"experiment={preset} trainer.accelerator={DEVICE} buffer={2 * len(images)}"
    classifier = caml.Classifier(f"{overrides} learner.least_passes=0")
    run = classifier.partial_fit(images, labels, classes=range(100)).run_
    learner, inputs = run.learner, run.transform_inputs(images)
    backend = learner.autograd

    def learn_chunks() -> None:
        for start in range(0, len(inputs), 250):
            learner.observe(inputs[start : start + 250], labels[start : start + 250])
        synchronise_device()

    def run_passes() -> None:
        backend.compute_gradients(backend.forward(x).sum())
        if learner.self_distil:
            with torch.no_grad():  # the teacher, and the incoming examples' priorities
                backend.forward(x), backend.forward(x[:BATCH], training=False)

    seconds(learn_chunks, repeats=2)
    shape = (learner.views * BATCH + learner.replay_batch_size, *SPEC.shape)
    x = torch.randn(shape, device=DEVICE)
    passes = measure_captured(run_passes)
    return lambda: seconds(learn_chunks) / (STEP_COUNT * steps_per_batch), passes


def build_meta_measures() -> tuple[Measure, Measure]:
    """Measure a meta-step of omniglot_paper, and its meta-loss with the backward pass."""
    head = {"head": "two_layer", "learn_head": True, "first_order": True, "persistent_head": True}
    make_learner = partial(
        MRCL, inner_lr=0.03, lr=1e-4, input_shape=(1, 84, 84), classes=831, **head
    )
    episodes = Episodes(pool(831, 84), WARM_UP_STEPS + STEP_COUNT, 1, 5, 5, 10, 0, in_passes=True)

    class Stopwatch(Callback):
        def on_train_batch_end(self, _: object, learner: MRCL, *__: object) -> None:
            if learner.step in (WARM_UP_STEPS, episodes.length):
                synchronise_device()
                times.append(time.perf_counter())

    def measure_step() -> float:
        settings = {"gradient_clip_val": 5, "gradient_clip_algorithm": "value"}
        trainer = make_trainer(settings | {"accelerator": DEVICE}, [Stopwatch()])
        trainer.fit(make_learner(PaperEncoder()), datamodule=episodes)
        return (times[-1] - times[-2]) / STEP_COUNT

    def run_passes() -> None:
        torch.autograd.grad(learner.compute_meta_loss(episode), list(learner.parameters()))

    times: list[float] = []
    learner = make_learner(PaperEncoder()).to(DEVICE)
    episode = move_data_to_device(episodes.episode(1), torch.device(DEVICE))
    return measure_step, measure_captured(run_passes)


def compare_steps(_: Path) -> Rows:
    """A step against its captured forward and backward passes, and against Avalanche's."""
    builders = {
        "er_cifar": partial(build_stream_measures, "er_cifar", PASSES),
        "best_cifar": partial(build_stream_measures, "best_cifar", 1),
        "omniglot_paper": build_meta_measures,
    }
    yield "preset", "against", "theirs", "our step", "theirs / ours"
    for preset, build_measures in builders.items():
        step, passes = build_measures()
        references = {"its captured passes": passes}
        if preset == "er_cifar":
            references["Avalanche"] = lambda: (
                avalanche_seconds(STEP_COUNT, DEVICE) / (STEP_COUNT * PASSES)
            )
        for title, measure in references.items():
            costs = in_turns(measure, step)
            yield preset, title, *(f"{c * 1e3:.2f} ms" for c in costs), f"{costs[0] / costs[1]:.2f}"
