"""The features of every example of a run, from which its learner can be trained again."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from caml.data.examples import Examples, compute_content_digest
from caml.encoders.frozen import FrozenEncoder


class LedgerRows(NamedTuple):
    """A row for each example, in the order of arrival."""

    digests: np.ndarray  # of the contents, in hexadecimal
    cache_keys: np.ndarray  # in the feature cache, in hexadecimal; empty without one
    inputs: np.ndarray  # as the learner takes them
    labels: np.ndarray
    tasks: np.ndarray
    weights: np.ndarray
    is_learned: np.ndarray  # false for a held-out example

    @classmethod
    def create(
        cls,
        identities: tuple[np.ndarray, np.ndarray],
        inputs: np.ndarray,
        labels: np.ndarray,
        task: int,
        is_learned: bool = True,
        weights: np.ndarray | None = None,
    ) -> Self:
        """`identities` is the result of `identify_examples`."""
        count = len(labels)
        weights = np.ones(count, np.float32) if weights is None else weights.astype(np.float32)
        constants = np.full(count, task), weights, np.full(count, is_learned)
        return cls(*identities, inputs, labels.astype(np.int64), *constants)

    def select_rows(self, selection: np.ndarray | slice) -> Self:
        return type(self)(*(column[selection] for column in self))


def compute_digests(raw: Examples) -> list[str]:
    return [compute_content_digest(raw.raw[row]).hex() for row in raw.rows]


def identify_examples(raw: Examples, encoder: FrozenEncoder) -> tuple[np.ndarray, np.ndarray]:
    """Return the `digests` and `cache_keys` of examples that are not encoded yet."""
    keys = [key.hex() for key in encoder.compute_cache_keys(raw)]
    return np.array(compute_digests(raw), str), np.array(keys, str)


class Ledger:
    """Appending copies nothing; the parts are concatenated when they are read."""

    def __init__(self, parts: Sequence[LedgerRows] = ()) -> None:
        self._parts = list(parts)

    def add_rows(self, rows: LedgerRows) -> None:
        self._parts.append(rows)

    def get_rows(self) -> LedgerRows | None:
        """A held-out example is listed once, and not at all if it has been learned."""
        if len(self._parts) > 1:
            rows = LedgerRows(*map(np.concatenate, zip(*self._parts, strict=True)))
            order = np.argsort(~rows.is_learned, kind="stable")
            is_kept = rows.is_learned.copy()
            is_kept[order[np.unique(rows.digests[order], return_index=True)[1]]] = True
            self._parts = [rows if is_kept.all() else rows.select_rows(is_kept)]
        return self._parts[0] if self._parts else None

    def get_state(self) -> list[dict[str, Any]]:
        rows = self.get_rows()
        columns = rows._asdict().items() if rows else ()
        state = {k: v.tolist() if v.dtype.kind == "U" else torch.from_numpy(v) for k, v in columns}
        return [state] if state else []

    @classmethod
    def from_state(cls, state: list[dict[str, Any]]) -> Self:
        return cls([LedgerRows(**{k: np.asarray(v) for k, v in part.items()}) for part in state])
