"""Statistics of the target for each category. A row touches only those of its own categories."""

from collections.abc import Sequence

import numpy as np

from caml.batch import Array, get_namespace
from caml.preprocessing.base import to_float32
from caml.stacking.arithmetic import extend_array, to_indices
from caml.stacking.memory import Rows

MAX_CELLS = 1 << 23  # of a column's table: 64 MiB. Later categories share its last row.
PRIOR_ROWS = 2.0
# A smaller category's mean target would tell the trees its own rows' labels.
MIN_ENCODED_ROWS = 20


class CategoryStatistics:
    """`indices` are those of the inputs that hold a category's index."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = list(indices)
        # A row for each category: its weight, then its sum of target vectors. Unused rows are 0.
        self.tables = [np.zeros((1, 2)) for _ in indices]
        self.sizes = [0] * len(indices)
        self.totals, self.row_count = np.zeros(2), 0

    def encode_inputs(self, inputs: Array, codes: Array) -> Array:
        """The inputs, then each category's mean target, in which the classes have these `codes`.

        All categories that have not been learned get one index.
        """
        if not self.indices:
            return inputs
        xp, means = get_namespace(inputs), []
        overall = (self.totals[1:] * codes).sum() / self.totals[0].clip(min=1e-300)
        for entries in self._look_up(inputs):
            is_large = entries[:, 0] * self.row_count > MIN_ENCODED_ROWS * self.totals[0]
            mean = (entries[:, 1:] * codes).sum(1) / entries[:, 0].clip(min=1e-300)
            means.append(to_float32(xp.where(is_large, mean, overall))[:, None])
        limits = np.full(inputs.shape[1], np.inf, np.float32)
        limits[self.indices] = self.sizes
        return xp.concatenate([xp.minimum(inputs, xp.asarray(limits)), *means], 1)

    def compute_scores(self, inputs: Array, has_classes: bool) -> Array:
        """Naive Bayes's log-likelihood ratios, or the mean target plus each category's effect."""
        xp, mean = get_namespace(inputs), self.totals[1:] / self.totals[0]
        prior = PRIOR_ROWS * self.totals[0] / self.row_count
        scores = 0 if has_classes else mean
        for entries in self._look_up(inputs):
            shrunk = (entries[:, 1:] + prior * mean) / (entries[:, :1] + prior)
            scores = scores + (
                xp.log((shrunk + 1e-12) / (mean + 1e-12)) if has_classes else shrunk - mean
            )
        return scores

    def add_rows(self, rows: Rows, output_count: int) -> None:
        if not self.indices:
            return
        self.totals = extend_array(self.totals, 1 + output_count)
        self.totals[0] += rows.weights.sum()
        np.add.at(self.totals, 1 + rows.classes, rows.weights * rows.values)
        self.row_count += len(rows.classes)
        max_rows = MAX_CELLS // len(self.totals)
        for column, index in enumerate(self.indices):
            categories, table = (
                rows.features[:, index].astype(np.int64).clip(0, max_rows - 1),
                self.tables[column],
            )
            self.sizes[column] = size = min(
                max(self.sizes[column], int(categories.max()) + 1), max_rows - 1
            )
            if size >= len(table) or table.shape[1] < len(self.totals):
                self.tables[column] = np.zeros((min(2 * size + 1, max_rows), len(self.totals)))
                kept = table[: len(self.tables[column])]
                self.tables[column][: len(kept), : table.shape[1]] = kept
            np.add.at(self.tables[column][:, 0], categories, rows.weights)
            np.add.at(
                self.tables[column], (categories, 1 + rows.classes), rows.weights * rows.values
            )

    def take_statistics(self, other: "CategoryStatistics") -> None:
        """Those of its columns, which are the leading ones here."""
        count = len(other.indices)
        if count and len(other.totals) == len(self.totals):
            self.tables[:count], self.sizes[:count] = other.tables, other.sizes
            self.totals, self.row_count = other.totals, other.row_count

    def _look_up(self, inputs: Array) -> list[Array]:
        return [
            table[to_indices(inputs[:, index].clip(0, size))]
            for index, table, size in zip(self.indices, self.tables, self.sizes, strict=True)
        ]
