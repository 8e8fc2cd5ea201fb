"""`experiment=tables` beside River's learners and refitted boosting, on one thread."""

import gc
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import caml
from benchmarks.commands import call
from benchmarks.drifting import STREAMS
from benchmarks.table_peers import RIVER_CLASSIFIERS, RIVER_REGRESSORS, run_boosting, run_river
from benchmarks.timing import Rows, in_turns
from caml.data.cache import get_data_directory
from caml.errors import CamlWarning
from caml.experiment.result import Result

SEEDS = range(100, 103)
CLASS_LABELS = {
    "electricity": "class",
    "letters": "letter",
    "segments": "category",
    "keystroke": "typist",
    "phishing": "is_phishing",
    "mammography": "calcification",
}
REGRESSION_COLUMNS = {"bike": ("cnt", "instant"), "pm25": ("pm2.5", "No")}  # target and row id


def write_stream(path: Path, name: str, row_count: int, seed: int = 0) -> Path:
    x, y = STREAMS[name](np.random.default_rng(seed), row_count)
    pd.DataFrame(x.round(5)).add_prefix("x").assign(label=y).to_csv(path, index=False)
    return path


def run_preset(path: Path, label: str, *overrides: str) -> Result:
    data = f"dataset.path={path}", f"dataset.label={label}"
    with warnings.catch_warnings(action="ignore", category=CamlWarning):
        return caml.run("experiment=tables", *data, *overrides)


def compare_row_costs(path: Path, label: str) -> tuple[str, str, str]:
    """With reading the file and starting the run."""
    row_count = len(pd.read_csv(path))
    run_preset(path, label, "dataset.samples_per_task=1000")  # loads the compiled code

    def measure_seconds(run: Callable[[], object]) -> float:
        gc.collect()  # or each would pay for the other's garbage
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    runs = lambda: run_river("default forest", path, label), lambda: run_preset(path, label)
    river, here = in_turns(*(partial(measure_seconds, run) for run in runs))
    return *(
        f"{seconds / row_count * 1e6:.0f} µs" for seconds in (here, river)
    ), f"{here / river:.2f}"


def compare_speed(scratch: Path) -> Rows:
    """A row of ten numbers, predicted and learned, against River's default forest."""
    yield "", "here", "River", "here / River"
    for row_count in (5000, 50_000):
        path = write_stream(scratch / "a.csv", "sudden", row_count)
        yield f"{row_count:,} rows", *compare_row_costs(path, "label")


def compare_under_drift(scratch: Path) -> Rows:
    """Prequential accuracy on 10,000 generated rows."""
    yield "", "here", "two_speed", *RIVER_CLASSIFIERS, "boosting"
    for name in STREAMS:
        path = write_stream(scratch / "a.csv", name, 10_000, SEEDS[0])
        ours = [run_preset(path, "label", f"learner={n}") for n in ("stacking", "two_speed")]
        scores = [result.metrics["prequential"] for result in ours]
        yield name, *(f"{score:.3f}" for score in scores + score_peers(path, "label"))


def score_peers(path: Path, label: str, row_id: str | None = None) -> list[float]:
    """Accuracy or, given a `row_id` column, the mean absolute error."""
    frame = pd.read_csv(path).dropna(subset=label)
    if row_id is None:
        predictions = [run_river(name, path, label) for name in RIVER_CLASSIFIERS]
        predictions.append(run_boosting(frame, label, has_classes=True).astype(str))
        return [float(np.mean(frame[label].astype(str) == values)) for values in predictions]
    frame = add_past_targets(frame.drop(columns=row_id), label)
    predictions = [run_river(name, frame, label) for name in RIVER_REGRESSORS]
    predictions.append(run_boosting(frame, label, has_classes=False))
    return [float(np.abs(frame[label] - values).mean()) for values in predictions]


def add_past_targets(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """The last three become inputs, text becomes codes, and the target becomes the change."""
    frame = frame.assign(**{f"past {lag}": frame[label].shift(lag) for lag in (1, 2, 3)})
    frame = frame.assign(**{c: frame[c].factorize()[0] for c in frame.select_dtypes("str")})
    return frame.assign(**{label: frame[label].diff()})[3:]


def score_real_tables(_: Path) -> Rows:
    """$CAML_DATA_DIR/tables/: each metric's mean over three seeds, whole and in the second half."""
    directory = get_data_directory(None) / "tables"
    tasks = {name: (label, ()) for name, label in CLASS_LABELS.items()}
    for name, (label, row_id) in REGRESSION_COLUMNS.items():
        tasks[name] = label, ("objective=regression", f"dataset.ignore={row_id}")
    yield "table", "metric", "whole", "least", "greatest", "second half"
    for name, (label, overrides) in tasks.items():
        path = directory / f"{name}.csv"
        metrics = ["mae", "interval_coverage"] if overrides else ["prequential"]
        if name == "mammography":
            metrics = ["average_precision", "log_loss", "mean_probability", "positive_rate"]
        whole, first = (
            [
                run_preset(path, label, *overrides, f"seed={s}", f"dataset.split={split}")
                for s in SEEDS
            ]
            for split in ("test", "validation")
        )
        for metric in metrics:
            values, halves = ([r.metrics[metric] for r in results] for results in (whole, first))
            # Every metric but the average precision is a mean over the rows.
            second = (
                ""
                if metric == "average_precision"
                else f"{2 * np.mean(values) - np.mean(halves):.4f}"
            )
            yield name, metric, *(f"{f(values):.4f}" for f in (np.mean, min, max)), second


def compare_on_real_tables(scratch: Path) -> Rows:
    """$CAML_DATA_DIR/tables/: the peers' prequential accuracy, then their mean absolute error."""
    directory = get_data_directory(None) / "tables"
    yield "", *RIVER_CLASSIFIERS, "boosting"
    for name, label in list(CLASS_LABELS.items())[:-1]:
        yield name, *(f"{score:.3f}" for score in score_peers(directory / f"{name}.csv", label))
    frame = pd.read_csv(directory / "electricity.csv")
    frame.assign(last=frame["class"].shift(fill_value=0)).to_csv(scratch / "a.csv", index=False)
    yield "electricity, last label", *(f"{s:.3f}" for s in score_peers(scratch / "a.csv", "class"))
    blanks = [""] * (len(RIVER_CLASSIFIERS) - len(RIVER_REGRESSORS))
    yield "", *RIVER_REGRESSORS, *blanks, "boosting"
    for name, columns in REGRESSION_COLUMNS.items():
        *errors, boosting = (f"{e:.2f}" for e in score_peers(directory / f"{name}.csv", *columns))
        yield name, *errors, *blanks, boosting


def compare_real_speed(_: Path) -> Rows:
    """$CAML_DATA_DIR/tables/: a row's cost against River's default forest."""
    yield "", "here", "River", "here / River"
    for name in ("electricity", "letters"):
        path = get_data_directory(None) / "tables" / f"{name}.csv"
        yield name, *compare_row_costs(path, CLASS_LABELS[name])


def measure_long_table(scratch: Path) -> Rows:
    """The command on one and on ten million rows."""
    yield "", "seconds", "peak memory"
    for copies in (10, 100):
        with (scratch / "long.csv").open("w") as file:
            for seed in range(copies):
                text = write_stream(scratch / "a.csv", "sudden", 100_000, seed).read_text()
                file.write(text.partition("\n")[2] if seed else text)
        started, data = time.perf_counter(), ("dataset.path=long.csv", "dataset.label=label")
        peak = call(scratch, "caml-train", "experiment=tables", *data)
        yield f"{copies * 100_000:,} rows", f"{time.perf_counter() - started:.0f}", f"{peak:.2f} GB"
