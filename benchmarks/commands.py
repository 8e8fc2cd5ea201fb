"""The installed commands, each in a new process."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Rows, in_turns, seconds

IMPORT = ("python", "-c", "import torch, pytorch_lightning")


# A process inherits its parent's peak memory, so a small one starts the command and reports.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def call(scratch: Path, program: str, *arguments: str) -> float:
    """Returns the peak memory of the command's largest process, in GB."""
    command = [sys.executable, "-c", LAUNCHER, Path(sys.executable).with_name(program), *arguments]
    environment = os.environ | {"CAML_CACHE_DIR": str(scratch / "cache")}
    finished = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return int(finished.stdout) / 2**20


def measured(scratch: Path, *command: str) -> str:
    started = time.perf_counter()
    peak = call(scratch, *command)
    return f"{time.perf_counter() - started:.1f} s, {peak:.2f} GB"


def against_import(scratch: Path, work: Callable[[], object]) -> str:
    cost, imported = in_turns(lambda: seconds(work), lambda: seconds(call, scratch, *IMPORT))
    return f"{cost:.1f} s, {cost / imported:.2f}× the import's {imported:.1f} s"


def startup(scratch: Path) -> Rows:
    """Whole commands, warm, against importing torch and Lightning."""
    commands = {
        "the headline run": ("caml-train", "learner=caml", "priority=dynamic", "buffer=128"),
        "--help": ("caml-train", "--help"),
    }
    yield "", "cost"
    for name, command in commands.items():
        yield name, against_import(scratch, partial(call, scratch, *command))


def sweep_and_report(scratch: Path) -> Rows:
    """Sweeps of the headline run on all cores, and reports on copies of their runs."""
    yield "", "cost"
    for jobs in (4, 40):
        sweep = ("-m", f"seed=range({jobs})", "evaluation.cells=metrics", f"hydra.sweep.dir={jobs}")
        yield f"Sweep of {jobs} jobs", measured(scratch, "caml-train", *sweep)
        search = (
            "-m",
            f"seed=range({jobs // 2})",
            "learner.lr=0.03,0.1",
            "dataset.split=validation",
        )
        call(
            scratch,
            "caml-train",
            *search,
            "evaluation.cells=metrics",
            f"hydra.sweep.dir=search{jobs}",
        )
        winners = ("-m", f"best_of=search{jobs}", f"seed=range({jobs})")
        yield f"best_of, {jobs} jobs", measured(scratch, "caml-train", *winners)
    results = json.loads(next(scratch.glob("4/*/results.json")).read_text())
    for runs in (240, 2400):
        for number in range(runs):
            results["config"] |= {"seed": number % 30, "buffer": 16 + number // 30}
            (scratch / "runs" / str(number)).mkdir(parents=True, exist_ok=True)
            (scratch / "runs" / str(number) / "results.json").write_text(json.dumps(results))
        yield f"Report on {runs:,} runs", measured(scratch, "caml-report", "runs=runs")


def data_and_prediction(scratch: Path) -> Rows:
    """Folders of 32×32 colour PNG files. Each figure includes the start of the command."""
    yield "", "Pillow alone", "first run", "second run", "predict"
    rng = np.random.default_rng(0)
    train = ("caml-train", "learner=online", "dataset=image_folder", "dataset.path=images")
    train += ("dataset.samples_per_task=10", "dataset.test_fraction=0.01")
    for count in (5000, 50_000):
        paths = [scratch / "images" / str(i % 10) / f"{i}.png" for i in range(count)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="B")).save(path)
        bare = seconds(lambda paths=paths: sum(Image.open(p).convert("RGB").width for p in paths))
        yield (
            f"{count:,} images",
            f"{bare:.1f} s",
            measured(scratch, *train, "hydra.run.dir=run"),
            measured(scratch, *train),
            measured(scratch, "caml-predict", "run=run", "inputs=images"),
        )
        shutil.rmtree(scratch / "run")
