"""A forest whose trees are rebuilt in turn, and whose leaves learn every row in between."""

import numpy as np

from caml.stacking import trees
from caml.stacking.memory import Rows

# How often the forest is rebuilt while as many rows arrive as the memory holds. The rate falls
# from the first value to the second, and has halved after `HALVING_ROWS`.
FIRST_REBUILD_RATE, MIN_REBUILD_RATE, HALVING_ROWS = 12.0, 0.4, 200
MIN_CLASS_SPLIT, MIN_VALUE_SPLIT = 5, 16  # rows
CLASS_CANDIDATES, VALUE_CANDIDATES = 2.0, 4.0  # splits that a node tries, times √features


class Forest:
    def __init__(self, tree_count: int, width: int, has_classes: bool) -> None:
        self.has_classes = has_classes
        self.splits = np.zeros((tree_count, 0, 3), np.float32)
        self.leaves = np.zeros((tree_count, 0, 5))
        self.importances = np.zeros(width)
        self.built_count, self.row_count, self.due_count = 0, 0, 0.0
        self.max_step = 1.0  # of a leaf's mean; in regression, a robust spread of the targets

    def add_rows(self, nodes: np.ndarray, rows: Rows) -> None:
        trees.update_leaves(self.leaves, nodes, rows, 2 * self.max_step)

    def rebuild_trees(
        self, rows: Rows, new_count: int, growth: float, output_count: int, rng: np.random.Generator
    ) -> None:
        """Those that are due. At least `growth` trees are, so that a new class soon has leaves."""
        tree_count, size, width = len(self.splits), *rows.features.shape
        self.row_count += new_count
        rate = max(MIN_REBUILD_RATE, FIRST_REBUILD_RATE / (1 + self.row_count / HALVING_ROWS))
        due_count = max(tree_count * rate * new_count / size, growth)
        self.due_count = min(tree_count, self.due_count + due_count)
        if self.due_count < 1:
            return
        centre, factor, min_size = 0.0, CLASS_CANDIDATES, MIN_CLASS_SPLIT
        if not self.has_classes:  # after asinh, a leaf's mean lies near its median
            centre, factor, min_size = np.median(rows.values), VALUE_CANDIDATES, MIN_VALUE_SPLIT
            distances = np.abs(rows.values - centre)
            self.max_step = (
                2 * float(np.median(distances[distances > 0])) if distances.any() else 1.0
            )
            rows = rows._replace(values=np.arcsinh((rows.values - centre) / self.max_step))
        candidate_count = max(2, int(factor * width**0.5))
        for seed in rng.integers(1 << 62, size=int(self.due_count)).tolist():
            self.importances *= 1 - 1 / tree_count
            splits, leaves = trees.build_tree(
                rows,
                np.arange(size),
                output_count,
                candidate_count,
                min_size,
                seed,
                self.importances,
            )
            if not self.has_classes:
                means = leaves[:, trees.FIRST_MEAN]
                means[:] = centre + self.max_step * np.sinh(means)
            self._replace_oldest_tree(splits, leaves)

    def _replace_oldest_tree(self, splits: np.ndarray, leaves: np.ndarray) -> None:
        if len(splits) > self.splits.shape[1]:
            padding = (0, 0), (0, len(splits) * 5 // 4 - self.splits.shape[1]), (0, 0)
            self.splits, self.leaves = np.pad(self.splits, padding), np.pad(self.leaves, padding)
        tree = self.built_count % len(self.splits)
        self.splits[tree, : len(splits)], self.leaves[tree, : len(splits)] = splits, leaves
        self.built_count, self.due_count = self.built_count + 1, self.due_count - 1
