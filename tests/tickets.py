"""Generated support tickets, whose class follows from two of their words."""

import numpy as np
import pandas as pd
from parcels import write_csv

import caml

CLASS_WORDS = {
    "card": ["card", "lost", "stolen"],
    "login": ["password", "locked", "account"],
    "refund": ["refund", "money", "returned"],
}
FILLERS = ["my", "is", "please", "help", "the", "today", "again", "why"]
NGRAMS = "encoder=ngrams", "encoder_features=256"


def make_tickets(row_count=90, seed=0):
    rng, labels = np.random.default_rng(seed), np.resize(list(CLASS_WORDS), row_count)
    texts = [
        " ".join(
            rng.permutation(
                [*rng.choice(CLASS_WORDS[label], 2), *rng.choice(FILLERS, rng.integers(3, 7))]
            )
        )
        for label in labels
    ]
    return pd.DataFrame({"body": texts, "y": labels})


def train_text(source, *overrides, output_directory=None):
    """`source` is a directory, or a frame that is written as CSV."""
    data = (
        [f"dataset.path={source}"]
        if isinstance(source, str)
        else [f"dataset.path={write_csv(source)}", "dataset.label=y"]
    )
    head = "learner.random_features=0", "learner.penalty=1"
    return caml.run("experiment=text", *head, *data, *overrides, folder=output_directory)
