"""Splitting examples and classes into training, validation and test parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from caml.data.examples import Examples, compute_fingerprint
from caml.data.pools import group_rows_by_label
from caml.errors import DataWarning, InputError, emit_warning
from caml.seeds import Purpose, create_generator

HOLDOUT_FRACTION = 0.2


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True)
class HoldOut:
    test_fraction: float
    validation_fraction: float
    seed: int

    def assign_parts(self, marked: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Return each example's part. Parts absent from `marked` are sampled from each stratum."""
        parts = marked.copy()
        rng = create_generator(self.seed, Purpose.BENCHMARK)
        groups = group_rows_by_label(np.unique(strata, return_inverse=True)[1])
        fractions = {Part.TEST: self.test_fraction, Part.VALIDATION: self.validation_fraction}
        for part, fraction in fractions.items():
            if fraction and part not in marked:
                for rows in groups:
                    rows = rng.permutation(rows[parts[rows] == Part.TRAIN])
                    parts[rows[: min(len(rows) - 1, max(1, round(fraction * len(rows))))]] = part
        return parts

    def assign_class_parts(
        self, marked: np.ndarray, labels: np.ndarray, source: object
    ) -> np.ndarray:
        """Return each class's part. A class without training examples keeps its marked part."""
        parts = np.array([marked[rows].min() for rows in group_rows_by_label(labels)])
        order = create_generator(self.seed, Purpose.BENCHMARK).permutation(len(parts))
        class_count = max(2, round(HOLDOUT_FRACTION * np.sum(parts == Part.TRAIN)))
        for part in (Part.TEST, Part.VALIDATION):
            if np.sum(parts == part) < 2:
                parts[order[parts[order] == Part.TRAIN][:class_count]] = part
        if np.bincount(parts, minlength=len(Part)).min() < 2:
            raise InputError(
                f"{source} has {len(parts)} classes; a representation learner needs 6, "
                "two each to train, tune and test on"
            )
        return parts


def compute_hold_out_fingerprint(examples: Examples, parts: np.ndarray) -> str:
    """Identify the data and its validation and test rows, for `check_encoder_holdout`."""
    rows = (np.flatnonzero(parts == part) for part in (Part.VALIDATION, Part.TEST))
    data = compute_fingerprint(examples.raw, examples.raw_labels)
    return "-".join(["", data, *map(compute_fingerprint, rows)])


def check_encoder_holdout(evaluated: Sequence[Examples], encoder_fingerprint: str) -> None:
    """Raise an error if the encoder may have been trained on the `evaluated` examples."""
    rows = np.sort(np.concatenate([examples.rows for examples in evaluated]))
    data = compute_fingerprint(evaluated[0].raw, evaluated[0].raw_labels)
    is_same_split = compute_fingerprint(rows) in encoder_fingerprint
    if not len(rows) or data not in encoder_fingerprint or is_same_split:
        return
    if data != encoder_fingerprint:  # they are equal in format 1, which held no examples out
        raise InputError(
            "the encoder was trained on this data with other examples held out; give the "
            "dataset.split_seed, test_fraction and validation_fraction of its run"
        )
    problem = "the encoder was trained on the evaluation examples too, so the metrics are too high"
    emit_warning(f"{problem}; train it again", DataWarning)
