"""A small table whose label follows from one column, and shortcuts for training on tables."""

import numpy as np
import pandas as pd

import caml


def make_parcels(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"weight": rng.normal(20, 5, row_count).round(2)})
    frame["km"] = rng.integers(5, 900, row_count)
    return frame.assign(y=np.where(frame.weight > 20, "slow", "quick"))


def write_csv(frame, path="train.csv", **options):
    frame.to_csv(path, index=False, **options)
    return path


def train_table(source, *overrides, output_directory=None):
    """`source` is a path, or a frame that is written as CSV. Its label is `y`."""
    path = write_csv(source) if isinstance(source, pd.DataFrame) else source
    data = f"dataset.path={path}", "dataset.label=y"
    return caml.run("experiment=tables", *data, *overrides, folder=output_directory)


def train_from_run(source, *overrides, run="run", output_directory=None):
    path = write_csv(source, "later.csv") if isinstance(source, pd.DataFrame) else source
    data = "dataset=table", f"dataset.path={path}"
    return caml.run(f"from_run={run}", *data, *overrides, folder=output_directory)


def compute_accuracy(result, frame):
    return np.mean(result.trained.predict(frame) == frame.y)
