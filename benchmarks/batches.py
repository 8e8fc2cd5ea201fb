"""Convolutional networks on minibatches, on all cores."""

import io
import os
from contextlib import nullcontext, redirect_stderr
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torchvision import models
from torchvision.transforms import v2

import caml
from benchmarks.streams import avalanche_stream, training_seconds
from benchmarks.timing import Measure, Rows, in_turns, seconds
from caml.backends.kernels.functions import SUBSTITUTES, use_fast_kernels
from caml.data import Cifar100
from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.data.stream import Task, TaskStream
from caml.learners import CAML, ER
from caml.models import ResNet18
from caml.replay import Augmentation
from caml.replay.quantizer import Uint8Quantizer

SPEC = InputSpec((3, 32, 32), (120.0,), (64.0,))
PASSES, BATCH = 3, 10
# timm's settings that equal ours: three iterations, Nesterov momentum and the authors' scaling.
TIMM_MUON = (
    "optimizer._target_=timm.optim.Muon optimizer.ns_steps=3 optimizer.nesterov=true "
    "optimizer.momentum=0.9 optimizer.weight_decay=0.05 optimizer.adjust_lr_fn=original "
    "optimizer.ns_coefficients=original optimizer.fallback_lr_scale=0.2"
)


def noise(batches: int, tasks: int = 1) -> TaskStream:
    rng, count = np.random.default_rng(0), batches * BATCH
    raw = rng.integers(256, size=(count, *SPEC.shape), dtype="B")
    everything = Examples(raw, rng.integers(100, size=count), np.arange(count), SPEC)
    parts = [everything[rows] for rows in np.split(everything.rows, tasks)]
    return TaskStream([Task("", part, part) for part in parts], [""] * 100, "")


def resnet(_: Path) -> Rows:
    """A step of er_cifar: the slim ResNet-18 on 10 arriving and 10 replayed images, cropped."""
    torch.set_num_threads(os.cpu_count() or 1)
    crops = Augmentation(crop=0.125, flip=True, arriving=True)
    learner = ER(ResNet18(), 0.06, BATCH, PASSES, buffer=2000, augment=crops)
    learner.buffer.quantizer = Uint8Quantizer(SPEC.offset, SPEC.divisor)
    training_seconds(learner, noise(2))
    sgd, x = learner.autograd, torch.randn(2 * BATCH, *SPEC.shape)
    x = x.contiguous(memory_format=torch.channels_last)

    def bare(kernels: bool) -> None:
        for _ in range(20 * PASSES):
            with sgd.use_autocast(sgd.bfloat16), use_fast_kernels() if kernels else nullcontext():
                loss = learner.model(x).sum()
            torch.autograd.grad(loss, sgd.weights)

    measures = {
        "forward and backward alone": lambda: seconds(bare, True),
        "the same by torch's kernels": lambda: seconds(bare, False),
        "Avalanche": lambda: avalanche_seconds(20),
    }
    yield "", "a step", f"ours, {learner.precision}", "against ours"
    for name, measure in measures.items():
        theirs, ours = in_turns(measure, lambda: training_seconds(learner, noise(20)))
        steps = (f"{cost / (20 * PASSES) * 1e3:.0f} ms" for cost in (theirs, ours))
        yield name, *steps, f"{theirs / ours:.2f}"


def compare_replacements(_: Path) -> Rows:
    """A batch of two presets, with each hand-written part replaced by a library's."""
    torch.set_num_threads(os.cpu_count() or 1)
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(50, *SPEC.shape), dtype="B"), np.arange(50)

    def build_measure(overrides: str, removed_kernel: object = None) -> Measure:
        classifier = caml.Classifier(overrides).partial_fit(images, labels, classes=range(100))
        kernels = {key: value for key, value in SUBSTITUTES.items() if key is not removed_kernel}

        def measure_seconds() -> float:
            with patch.dict(SUBSTITUTES, kernels, clear=True):
                return seconds(classifier.partial_fit, images, labels) / (len(labels) / BATCH)

        return measure_seconds

    yield "preset", "with", "a batch", "ours", "against ours"
    for name in ("best_cifar", "er_cifar"):
        preset = f"experiment={name}"
        replacements = {
            "torch's convolution": (preset, torch.conv2d),
            "torch's batch norm": (preset, torch.nn.functional.batch_norm),
        } | ({"timm's Muon": (f"{preset} {TIMM_MUON}", None)} if name == "best_cifar" else {})
        ours = build_measure(preset)
        for title, (overrides, removed_kernel) in replacements.items():
            costs = in_turns(build_measure(overrides, removed_kernel), ours)
            yield name, title, *(f"{c * 1e3:.0f} ms" for c in costs), f"{costs[0] / costs[1]:.2f}"


def avalanche_seconds(batches: int, device: str = "cpu") -> float:
    """As the survey runs it: each batch is an experience, with as many epochs as passes."""
    with redirect_stderr(io.StringIO()):
        from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
        from avalanche.training.supervised import Naive

        scaling = v2.ToDtype(torch.float32), v2.Normalize(SPEC.offset, SPEC.divisor)
        transform = v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), *scaling])
        stream, model = avalanche_stream(noise(batches + 1, batches + 1), transform), ResNet18()
        strategy = Naive(
            model=model, optimizer=torch.optim.SGD(model.parameters(), 0.06),
            criterion=torch.nn.CrossEntropyLoss(), train_mb_size=BATCH, train_epochs=PASSES,
            plugins=[ReplayPlugin(2000, BATCH, BATCH)], evaluator=EvaluationPlugin(loggers=[]),
            device=device,
        )  # fmt: skip
        strategy.train(stream[0])  # from here on there is something to replay
        return seconds(strategy.train, stream[1:])


def stock_classifiers(_: Path) -> Rows:
    """CAML's defaults on three classes of CIFAR-100 that arrive in turn, 150 images each."""
    torch.set_num_threads(os.cpu_count() or 1)
    tasks = Cifar100(tasks=100, samples_per_task=150).stream(0).tasks[:3]
    yield "", "each class's accuracy", "mean", "seconds"
    for name in (
        "resnet18",
        "mobilenet_v3_small",
        "shufflenet_v2_x0_5",
        "regnet_y_400mf",
        "efficientnet_b0",
    ):
        torch.manual_seed(0)
        learner, cost = CAML(models.get_model(name, num_classes=3)), 0.0
        for label, task in enumerate(tasks):
            cost += seconds(learner.observe, task.train.inputs(), [label] * len(task.train))
        right = [np.mean(learner.predict(t.test.inputs()) == c) for c, t in enumerate(tasks)]
        yield name, " ".join(f"{a:.2f}" for a in right), f"{np.mean(right):.2f}", f"{cost:.0f}"
