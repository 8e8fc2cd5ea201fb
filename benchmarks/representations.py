"""Meta-training and meta-testing, on all cores. The images are noise of Omniglot's shape."""

import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import Rows, in_turns, seconds
from caml import representation as learners
from caml.backends.kernels.functions import use_fast_kernels
from caml.backends.muon import Muon
from caml.data.episodes import Episodes
from caml.data.examples import wrap_unlabelled
from caml.data.pools import ClassPool, ClassSplit
from caml.data.scaling import InputSpec
from caml.evaluation.representations import run_meta_test
from caml.models import PaperEncoder, SmallEncoder
from caml.representation.meta_test import EncodedPool, MetaTest, Trial
from caml.training.fitting import make_trainer


def pool(classes: int, side: int, symmetries: int = 1) -> ClassPool:
    raw = np.random.default_rng(0).integers(256, size=(20 * classes, 1, side, side), dtype="B")
    members = list(np.arange(len(raw)).reshape(classes, 20))
    examples = wrap_unlabelled(raw, InputSpec((1, side, side)))
    return ClassPool(examples, members, [""] * classes, symmetries)


def time_meta_step(learner: learners.RepresentationLearner, episodes: Episodes) -> str:
    """Time a step of the Trainer against the encoder's forward and backward pass on its images."""
    images = episodes.episode(0).inputs
    with use_fast_kernels():
        encoder_seconds = seconds(
            lambda: learner.forward_with_autocast(learner.encoder, images).sum().backward(),
            repeats=3,
        )
    step = seconds(lambda: make_trainer({}).fit(learner, datamodule=episodes)) / episodes.length
    return f"{step * 1e3:.0f} ms, {step / encoder_seconds:.2f}× the encoder's pass"


def time_meta_test(encoder: torch.nn.Module, side: int, **settings: object) -> str:
    split = ClassSplit(pool(1, side), pool(133, side, 8), pool(659, side), "")
    return f"{seconds(run_meta_test, MetaTest(**settings), encoder, split):.0f} s"


def measure_untruncated_step(head: str) -> str:
    episodes = Episodes(pool(200, 28), steps=2, ways=200, shots=5, queries=5)
    cost = time_meta_step(learners.MRCL(SmallEncoder(), head=head, inner_lr=0.01), episodes)
    # getrusage would give the parent's peak, which a new process inherits.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return f"{cost}, peak {peak / 2**20:.1f} GB"


def small_encoder(_: Path) -> Rows:
    """The small encoder."""
    torch.set_num_threads(os.cpu_count() or 1)
    yield "", "cost"
    for head in ("linear", "two_layer"):
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            yield (
                f"MRCL, 1,000 steps untruncated, {head}",
                executor.submit(measure_untruncated_step, head).result(),
            )
    classes = pool(831, 28, 8)
    for kind in (learners.MRCL, learners.MAML, learners.Prototypes, learners.SRNN):
        for ways in (13, 128):
            learner = kind(
                SmallEncoder(), **({"classes": len(classes)} if kind is learners.SRNN else {})
            )
            episodes = Episodes(classes, steps=30, ways=ways, shots=1, queries=1, jitter=0.1)
            yield f"{kind.__name__}, {ways} ways", time_meta_step(learner, episodes)
    for name, autocast_enabled in (("float32", False), ("bfloat16 if there is any", True)):
        learner = learners.MRCL(SmallEncoder(rectify=False), inner_lr=0.2, optimizer=Muon)
        learner.autocast_enabled = autocast_enabled
        yield f"omniglot_cpu, {name}", time_meta_step(learner, Episodes(classes, steps=30))
    for tasks in (5, 50):
        yield (
            f"Meta-test, online and IID, {tasks} tasks",
            time_meta_test(SmallEncoder(), 28, tasks=tasks),
        )


def paper_network(_: Path) -> Rows:
    """The paper's network, with second-order meta-gradients on episodes of five classes."""
    torch.set_num_threads(os.cpu_count() or 1)
    yield "", "cost"
    shared = {"input_shape": (1, 84, 84), "classes": 831, "head": "two_layer", "learn_head": True}
    for kind, settings in ((learners.MRCL, {"truncation": 5}), (learners.MAML, {})):
        episodes = Episodes(pool(831, 84), steps=4, ways=5, shots=5, queries=5, others=10, jitter=0)
        yield (
            f"{kind.__name__} meta-step",
            time_meta_step(kind(PaperEncoder(), **shared, **settings), episodes),
        )
    yield (
        "Online meta-test, 50 tasks, with encoding and tuning",
        time_meta_test(PaperEncoder(), 84, head="two_layer", iid=False, points=4),
    )


def compare_meta_test_batches(_: Path) -> Rows:
    """Online meta-test tasks of 200 classes on random features, batched and one at a time."""
    torch.set_num_threads(os.cpu_count() or 1)
    trials = [Trial(task, 1e-3) for task in range(8)]
    yield "head", "a task alone", "in a batch", "ratio"
    for head, feature_count in (("linear", 1024), ("two_layer", 288), ("two_layer", 2304)):
        members = list(np.arange(4000).reshape(200, 20))
        features = EncodedPool(torch.randn(4000, feature_count).relu(), members, None)
        run_trials = partial(MetaTest(head).run_trials, features, order="online", counts=[200])
        costs = in_turns(
            partial(seconds, lambda run: [run([trial]) for trial in trials], run_trials),
            partial(seconds, run_trials, trials),
        )
        times = (f"{cost / len(trials) * 1e3:.0f} ms" for cost in costs)
        yield f"{head}, {feature_count:,} features", *times, f"{costs[0] / costs[1]:.2f}"
