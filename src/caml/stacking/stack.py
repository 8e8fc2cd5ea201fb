"""Two stages of experts: one for any row, and one for the row that follows the latest label."""

from typing import Any, NamedTuple

import numpy as np

from caml.batch import INTERVAL_COVERAGE, UNSCORED, Array
from caml.stacking import history
from caml.stacking.arithmetic import compile_kernel, concatenate_parts, encode_classes
from caml.stacking.categories import CategoryStatistics
from caml.stacking.dependence import SerialDependence
from caml.stacking.memory import Rows
from caml.stacking.prior import ClassPrior
from caml.stacking.sequential import SequentialStage
from caml.stacking.stage import Stage, StageSettings

MAX_BLOCK_ROWS = 96
MAX_BLOCK_GROWTH = 1 / 16  # a block ends once a class has grown by this fraction
REFRESH_GROWTH = 1 / 6  # of the memory, between two evictions
MAX_MEMORY_VALUES = 1 << 22
MAX_PREDICTED_VALUES = 1 << 17  # bounds the rows that are predicted at once
CATEGORY_WEIGHT = 0.25  # the initial one of the categories' scores


class Examples(NamedTuple):
    inputs: np.ndarray  # float32, with NaN for a missing value
    targets: np.ndarray
    weights: np.ndarray  # positive
    delays: np.ndarray  # as in `Batch`


class StackSettings(NamedTuple):
    width: int
    category_inputs: tuple[int, ...]  # the inputs that hold a category's index
    has_classes: bool
    capacity: int  # in rows
    tree_count: int
    neighbour_count: int


class Stack:
    """Outputs are logits or, for regression, a value and the half-width of its interval.

    Rows are learned in blocks, whose ends depend only on the labels. So the result is the same
    however the rows are divided among calls.
    """

    def __init__(self, settings: StackSettings, rng: np.random.Generator) -> None:
        width, category_inputs, has_classes, capacity, *counts = settings
        self.settings, self.has_classes, self.rng = settings, has_classes, rng
        self.categories, self.history = CategoryStatistics(category_inputs), history.History(width)
        self.prior, self.dependence = ClassPrior(), SerialDependence()
        capacity = min(capacity, max(1, MAX_MEMORY_VALUES // width))
        options = StageSettings(has_classes, capacity, *counts)
        feature_count = width + len(category_inputs)
        weights = [0.0] * has_classes + [CATEGORY_WEIGHT] * bool(category_inputs)
        self.base = Stage(feature_count, options, weights)
        self.sequential = SequentialStage(feature_count, width, options)
        self.pending: list[dict[str, np.ndarray]] = []  # the parts of the current block
        self.rows_until_refresh = self.distance_flops = 0

    def predict(
        self, inputs: np.ndarray, are_next: bool = False, coverage: float = INTERVAL_COVERAGE
    ) -> np.ndarray:
        """With `are_next`, each row is predicted as if it followed the latest label."""
        step = max(1, MAX_PREDICTED_VALUES // (len(self.prior.sizes) + 64))
        label_counts = (
            np.full(min(step, len(inputs)), self.history.label_count) if are_next else None
        )
        parts = (inputs[start : start + step] for start in range(0, max(1, len(inputs)), step))
        return np.concatenate([self._predict_rows(part, label_counts, coverage) for part in parts])

    def learn(
        self, examples: Examples, queries: np.ndarray | None = None, positions: Any = None
    ) -> list[np.ndarray]:
        """Returns the outputs for the `queries`, in parts.

        Each is predicted once as many of the examples are learned as its entry in `positions` says.
        """
        count, first_label = len(examples.targets), self.history.label_count
        classes = examples.targets if self.has_classes else np.zeros(count, np.int64)
        start, outputs = 0, []
        are_own = queries is examples.inputs and not examples.delays.any()
        while start < count:
            earlier = [part["classes"] for part in self.pending]
            block = np.concatenate([*earlier, classes[start : start + MAX_BLOCK_ROWS]])
            length = _find_block_length(block, self.prior.sizes)
            rows = slice(start, start + (length or len(block)) - sum(map(len, earlier)))
            own_outputs = self._add_rows(Examples(*(c[rows] for c in examples)), classes[rows])
            if are_own:
                outputs.append(own_outputs)
            elif queries is not None:
                due = slice(*positions.searchsorted([start, rows.stop]))
                outputs.append(self._predict_rows(queries[due], first_label + positions[due]))
            if length:
                self.commit_block()
            start = rows.stop
        if queries is not None and not are_own:
            outputs.append(self.predict(queries[positions.searchsorted(count) :], are_next=True))
        return outputs

    def commit_block(self) -> None:
        """Let the experts learn the pending rows."""
        if not self.pending:
            return
        block, self.pending = concatenate_parts(self.pending), []
        rows = Rows(*(block[name] for name in Rows._fields))
        has_context = block["has_context"]
        is_scored = block["is_scored"] & self.prior.find_known(rows.classes)
        later = Rows(
            block["context"], rows.classes[has_context], block["changes"], rows.weights[has_context]
        )
        evidence = block["snapshots"], block["outputs"]
        if self.has_classes:
            is_scored[has_context] &= ~self.dependence.add_classes(later.classes, *evidence)
        else:
            self.dependence.add_values(rows.values[has_context], *evidence)
        growth = self.prior.add_rows(rows, self.base.memory)
        self.categories.add_rows(rows, len(self.prior.sizes))
        self.base.commit_rows(rows, is_scored)
        self.sequential.commit_rows(later, is_scored[has_context])
        self.rows_until_refresh -= len(rows.classes)
        if is_refresh := self.rows_until_refresh <= 0:
            self._refresh_memories()
        options = growth, len(self.prior.sizes), is_refresh, self.rng
        self.base.fit(len(rows.classes), *options)
        if self.dependence.is_present:
            self.sequential.fit(len(later.classes), *options)
        self.sequential.is_fitted = self.dependence.is_present

    def encode_inputs(self, inputs: Array) -> Array:
        """The base stage's features. It also takes tensors."""
        return self.categories.encode_inputs(inputs, self.prior.codes)

    def list_base_scores(self, inputs: Array) -> list[Array]:
        """Those beside the experts' own. It also takes tensors."""
        scores = [self.prior.repeat_scores(inputs)] if self.has_classes else []
        if self.categories.indices:
            scores.append(self.categories.compute_scores(inputs, self.has_classes))
        return scores

    def _predict_base(
        self, inputs: np.ndarray, coverage: float, is_learned: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features and the outputs."""
        features = self.encode_inputs(inputs)
        if not self.base.is_fitted:
            return features, np.tile([0.0] if self.has_classes else [0, np.inf], (len(inputs), 1))
        prediction = self.base.predict(features, self.list_base_scores(inputs), self.prior.logits)
        self.base.pending += [prediction] * is_learned
        return features, self.base.get_outputs(prediction, coverage)

    def _predict_rows(
        self,
        inputs: np.ndarray,
        label_counts: np.ndarray | None,
        coverage: float = INTERVAL_COVERAGE,
    ) -> np.ndarray:
        """`label_counts` says how many labels are known to each row. None leaves them out."""
        (features, outputs), stage = self._predict_base(inputs, coverage), self.sequential
        if label_counts is None or not stage.is_fitted:
            return outputs
        snapshots = self.history.get_snapshots(label_counts[: len(inputs)])
        context = stage.build_features(features, snapshots, outputs)
        prediction = stage.predict_next(context, snapshots, outputs, self.prior)
        return stage.decode_outputs(stage.get_outputs(prediction, coverage), snapshots)

    def _add_rows(self, examples: Examples, classes: np.ndarray) -> np.ndarray:
        """Make them pending. Returns their outputs, if none is delayed."""
        (inputs, targets, weights, delays), stage = examples, self.sequential
        features, outputs = self._predict_base(inputs, INTERVAL_COVERAGE, is_learned=True)
        values = np.ones(len(inputs)) if self.has_classes else targets
        label_counts = self.history.label_count + np.arange(len(inputs)) - delays
        codes = encode_classes(classes) if self.has_classes else targets
        self.history.add_rows(inputs, classes, codes, values - outputs[:, 0], delays >= 0)
        snapshots = self.history.get_snapshots(label_counts)
        has_context = (delays >= 0) & (delays <= history.MAX_DELAY)
        has_context &= ~np.isnan(snapshots[:, history.LAST])
        snapshots, base_outputs = snapshots[has_context], outputs[has_context]
        context = stage.build_features(features[has_context], snapshots, base_outputs)
        if stage.is_fitted and len(context):
            stage.pending.append(stage.predict_next(context, snapshots, base_outputs, self.prior))
            outputs = stage.decode_outputs(stage.get_outputs(stage.pending[-1]), snapshots)
        # With each new category's own index, which the prediction could not use.
        features = np.hstack([inputs, features[:, inputs.shape[1] :]])
        part = Rows(features, classes, values, weights)._asdict()
        self.pending.append(
            {name: column.copy() for name, column in part.items()}
            | {"is_scored": delays != UNSCORED, "has_context": has_context}
            # These are only of the rows that have a context.
            | {"context": context, "changes": stage.encode_values(values[has_context], snapshots)}
            | {"snapshots": snapshots[:, : history.LAST], "outputs": base_outputs}
        )
        searched = (s.neighbours.points.size * s.is_fitted for s in (self.base, stage))
        self.distance_flops += 3 * len(inputs) * sum(searched)
        return outputs

    def _refresh_memories(self) -> None:
        self.base.memory.evict_rows()
        self.sequential.memory.evict_rows()
        rows = self.base.memory.get_rows()
        self.rows_until_refresh = int(REFRESH_GROWTH * len(rows.classes))
        rows.features[:] = self.encode_inputs(rows.features[:, : self.settings.width])
        self.sequential.fit_scale(rows.values)


@compile_kernel
def _find_block_length(classes: np.ndarray, class_sizes: np.ndarray) -> int:
    """The rows of the block that starts with these `classes`, or 0 if it needs more."""
    counts, has_grown = np.zeros(len(class_sizes)), False
    for row, label in enumerate(classes):
        if label >= len(counts) or row + 1 == MAX_BLOCK_ROWS:
            return row + 1
        counts[label] += 1
        has_grown |= counts[label] > MAX_BLOCK_GROWTH * class_sizes[label]
        # Among many classes, the next row of this one is far off.
        if has_grown and row + 1 > MAX_BLOCK_GROWTH * len(counts) / 2:
            return row + 1
    return 0
