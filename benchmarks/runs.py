"""Whole runs through `caml.run`, each small and ten times larger, on all cores."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import caml
from benchmarks.commands import against_import, call
from benchmarks.timing import Rows, seconds

PATCHES = ("experiment=best_cifar_no_buffer", "encoder_features=1024")


def blobs(scratch: Path, classes: int, examples: int, tasks: int = 0) -> list[str]:
    """Half as many examples again are held out."""
    rng, path = np.random.default_rng(0), scratch / f"{classes}-{examples}-{tasks}.npz"
    centres, arrays = rng.normal(size=(classes, 32)), {}
    for suffix, count in (("", examples), ("_test", examples // 2)):
        labels = np.arange(count) % classes
        arrays[f"x{suffix}"] = (centres[labels] + rng.normal(0, 0.3, (count, 32))).astype("f")
        arrays[f"y{suffix}"] = labels
        if tasks:
            arrays[f"task{suffix}"] = np.arange(count) * tasks // count
    np.savez(path, **arrays)
    return ["dataset=arrays", f"dataset.path={path}"]


def pictures(scratch: Path, count: int) -> list[str]:
    path, x = (
        scratch / f"{count}.npz",
        np.random.default_rng(0).integers(256, size=(count, 3, 32, 32)),
    )
    np.savez(path, x=x.astype("B"), y=np.arange(count) % 10)
    return ["dataset=arrays", f"dataset.path={path}"]


def scale(scratch: Path) -> Rows:
    """`caml.run` with no folder, in a process that has already made a run."""
    torch.set_num_threads(os.cpu_count() or 1)
    defects = ("dataset.label_noise=0.2", "dataset.imbalance=10")
    cases: dict[str, Callable[[int], list[str]]] = {
        "1,000 classes, 2,000 examples": lambda n: blobs(scratch, 1000 * n, 2000 * n),
        "200 tasks, 2,000 examples": lambda n: blobs(scratch, 10, 2000 * n, 200 * n),
        "5,000 examples, with defects": lambda n: [*blobs(scratch, 10, 5000 * n), *defects],
        "5,000 examples, ridge": lambda n: [*blobs(scratch, 10, 5000 * n), "learner=ridge"],
        "1,000 pictures, 1,024 patch features": lambda n: [*PATCHES, *pictures(scratch, 1000 * n)],
    }
    caml.run(*blobs(scratch, 10, 200))
    yield "", "seconds", "ten times larger"
    for name, overrides in cases.items():
        yield name, *(f"{seconds(caml.run, *overrides(times)):.1f}" for times in (1, 10))


def classifier(_: Path) -> Rows:
    """A row through `caml.Classifier`, with 32 features and 10 classes, on one thread."""
    rng = np.random.default_rng(0)
    yield "", "fit, 2,000 rows", "predict", "fit, 20,000 rows", "predict"
    for learner in ("caml", "ridge", "stacking"):
        model, cells = caml.Classifier(f"learner={learner}"), []
        model.fit(rng.normal(size=(50, 32)), np.arange(50) % 10)
        for rows in (2000, 20_000):
            y = rng.integers(10, size=rows)
            x = np.eye(10, 32)[y] + rng.normal(0, 0.3, (rows, 32))
            costs = seconds(model.fit, x, y), seconds(model.predict, x)
            cells += [f"{cost / rows * 1e6:.0f} µs" for cost in costs]
        yield learner, *cells


def stored_runs(scratch: Path) -> Rows:
    """The commands that use a stored run, each a whole process, against the import."""
    caml.run(*blobs(scratch, 10, 2000), folder=scratch / "run")

    def cost(*command: str) -> str:
        return against_import(scratch, partial(call, scratch, *command))

    files = [blobs(scratch, 10, rows)[1].partition("=")[2] for rows in (10_000, 100_000)]
    yield "", "10,000 rows", "100,000 rows"
    for command in ("caml-predict", "caml-evaluate"):
        yield command, *(cost(command, "run=run", f"inputs={file}") for file in files)
    yield "caml-export", cost("caml-export", "run=run"), ""


def table1(scratch: Path) -> Rows:
    """The 240 runs of Table 1 on the full MNIST, against importing torch and Lightning."""
    cost = against_import(scratch, partial(call, scratch, "caml-train", "-m", "experiment=table1"))
    runs = caml.read_results(max(scratch.glob("outputs/*/*-sweep")))
    retained = runs.groupby(["learner", "priority"], dropna=False).ra
    yield "the sweep", "each row's RA"
    yield cost, " ".join(f"{mean:.3f}" for mean in retained.mean())
