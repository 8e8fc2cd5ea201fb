"""`experiment=text` on Banking77. It needs `text/` in $CAML_DATA_DIR, and two encoders."""

import json
import os
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

import caml
from benchmarks.commands import call
from benchmarks.timing import Rows, in_turns, seconds
from caml.data.cache import get_data_directory

SMALL, DEFAULT = (f"sentence-transformers/all-{n}" for n in ("MiniLM-L6-v2", "mpnet-base-v2"))


def read_banking(part: str) -> pd.DataFrame:
    return pd.read_csv(get_data_directory(None) / "text" / f"banking77_{part}.csv")


def list_overrides(frame: pd.DataFrame, scratch: Path, model: str) -> list[str]:
    frame.to_csv(scratch / "train.csv", index=False)
    data = f"dataset.path={scratch / 'train.csv'}", "dataset.label=category"
    return ["experiment=text", f"encoder=hf:{model}", *data, "dataset.test_fraction=0"]


def compare_text_speed(scratch: Path) -> Rows:
    """Encoding, against sentence-transformers' default call; and a new class, to its prediction."""
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(2)
    yield "", "texts", "here", "library", "times as fast", "a new class"
    train, test = read_banking("train")[::50], read_banking("test").sample(frac=1, random_state=0)
    for model, counts in ((SMALL, (100, 1000)), (DEFAULT, (300,))):
        with mock.patch.dict(os.environ, CAML_CACHE_DIR=str(scratch)):
            run = caml.run(*list_overrides(train, scratch, model)).trained
            library = SentenceTransformer(model, device="cpu")
            for count in counts:
                texts = test.text[:count].tolist()
                encoders = run.transform_inputs, library.encode
                here, other = in_turns(*(partial(seconds, f, texts) for f in encoders))
                new = [f"{text} {count}" for text in texts[:5]]
                teaching = seconds(run.observe, new, [f"new {count}"] * 5)
                teaching += seconds(run.predict, new[:1])
                costs = (f"{value / count * 1e3:.1f} ms" for value in (here, other))
                yield model, f"{count:,}", *costs, f"{other / here:.2f}", f"{teaching:.2f} s"


def score_suspects(scratch: Path) -> Rows:
    """A tenth of the labels is swapped. The share of those among as many top suspects."""
    yield "", "swapped", "suspects", "precision"
    frame, rng = read_banking("train"), np.random.default_rng(100)
    codes, classes = frame.category.factorize()
    swapped = rng.choice(len(frame), len(frame) // 10, replace=False)
    codes[swapped] = (codes[swapped] + rng.integers(1, len(classes), len(swapped))) % len(classes)
    overrides = list_overrides(frame.assign(category=classes[codes]), scratch, SMALL)
    caml.run(*overrides, folder=scratch / "run")
    call(scratch, "caml-evaluate", "run=run", "inputs=train.csv")
    suspects = json.loads((scratch / "evaluation.json").read_text())["suspects"]
    found = {s["input"] for s in suspects[: len(swapped)]} & {f"train.csv[{r}]" for r in swapped}
    yield "Banking77", f"{len(swapped):,}", f"{len(suspects):,}", f"{len(found) / len(swapped):.3f}"
