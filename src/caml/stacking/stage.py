"""Three kinds of expert on one memory, and the weights that combine them."""

from typing import Any, NamedTuple

import numpy as np

from caml.batch import INTERVAL_COVERAGE, Array, get_namespace
from caml.stacking import trees
from caml.stacking.arithmetic import (
    compute_log_ratios,
    compute_probabilities,
    concatenate_parts,
    fit_scaling,
    sort_values,
    standardise_features,
)
from caml.stacking.combiner import MAX_SLOPE, Combiner
from caml.stacking.forest import Forest
from caml.stacking.linear import LinearModel
from caml.stacking.memory import WINDOW_AGES, RowMemory, Rows, sort_into_windows
from caml.stacking.neighbours import Neighbours, average_neighbours

SCALING_SAMPLE = 500  # rows
ERROR_COUNT = 1000  # the latest errors, from which intervals are taken
TRIMMED_FRACTION = 0.02  # of the errors, which the usual error leaves out
EXPERT_COUNT = len(WINDOW_AGES) + 3  # the forest, the neighbours in each window, the linear model
INITIAL_WEIGHTS = [0.7, 0.05, 0.05, 0.2, 0.2]  # in classification

# Arrays with an entry for each row: "outputs", and what the experts need to learn from that row.
type Prediction = dict[str, np.ndarray]


class StageSettings(NamedTuple):
    has_classes: bool
    capacity: int  # in rows
    tree_count: int
    neighbour_count: int


class Stage:
    """It changes only in `commit_rows`, so the rows of a block are all predicted alike.

    The caller gives further scores for each row, which start with `extra_weights`.
    """

    def __init__(self, width: int, settings: StageSettings, extra_weights: list[float]) -> None:
        has_classes, capacity, tree_count, neighbour_count = settings
        self.has_classes, self.memory = has_classes, RowMemory(width, capacity)
        self.forest = Forest(tree_count, width, has_classes)
        self.neighbours = Neighbours(neighbour_count, width)
        self.linear = LinearModel(width, has_classes)
        own_weights = INITIAL_WEIGHTS if has_classes else [1 / EXPERT_COUNT] * EXPERT_COUNT
        self.combiner = Combiner(np.array(own_weights + extra_weights))
        self.scaling, self.scaled = (
            np.zeros((2, width), np.float32),
            np.zeros((0, width), np.float32),
        )
        self.class_fractions = np.ones(1)  # in the memory
        self.errors = np.zeros((0, 2))  # absolute, and as multiples of their rows' spreads
        self.error_scale = 0.0
        self.pending: list[Prediction] = []
        self.is_fitted = False

    def predict(
        self, features: np.ndarray, extra_scores: list[np.ndarray], log_prior: np.ndarray
    ) -> Prediction:
        """The outputs are log-probabilities up to a constant, or values."""
        scaled, output_count = (
            standardise_features(features, self.scaling),
            len(self.class_fractions),
        )
        nodes, queries = (
            trees.find_leaves(self.forest.splits, features),
            self.neighbours.project(scaled),
        )
        indices, distances = self.neighbours.search(queries)
        votes = [
            trees.average_leaves(self.forest.leaves, nodes, output_count)[:, None],
            average_neighbours(
                indices, distances, self.neighbours.order, self.memory.get_rows(), output_count
            ),
        ]
        scores, outputs = self.combine_votes(votes, scaled, extra_scores, log_prior)
        prediction = {"outputs": outputs, "scores": scores, "nodes": nodes, "queries": queries}
        prediction |= {"indices": indices[:, -1], "distances": distances[:, -1]}
        if not self.has_classes:  # the trees disagree where the errors are large
            values = self.forest.leaves[np.arange(nodes.shape[1]), nodes, trees.FIRST_MEAN]
            prediction["spreads"] = np.abs(values - votes[0][:, 0]).mean(1) + self.error_scale / 2
        return prediction

    def combine_votes(
        self, votes: list[Array], scaled: Array, extra_scores: list[Array], log_prior: Array
    ) -> tuple[Array, Array]:
        """The scores by row, expert and output, and the outputs. It also takes tensors."""
        xp: Any = get_namespace(scaled)
        linear, extras = (
            self.linear.compute_outputs(scaled)[:, None],
            [s[:, None] for s in extra_scores],
        )
        if self.has_classes:
            posteriors = compute_probabilities(linear + xp.log(self.class_fractions))
            ratios = compute_log_ratios(
                xp.concatenate([*votes, posteriors], 1), self.class_fractions
            )
            scores, offsets = xp.concatenate([ratios, *extras], 1), log_prior
        else:  # as bounded differences from the experts' median, which one wild expert cannot move
            scores = xp.concatenate([*votes, linear, *extras], 1)
            offsets = sort_values(scores[:, :EXPERT_COUNT, 0])[:, EXPERT_COUNT // 2, None]
            limit = MAX_SLOPE * self.error_scale
            scores = (scores - offsets[:, None]).clip(-limit, limit)
        return scores, offsets + (scores * self.combiner.weights[:, None]).sum(1)

    def get_outputs(
        self, prediction: Prediction, coverage: float = INTERVAL_COVERAGE
    ) -> np.ndarray:
        """In regression with each interval's half-width, as in split conformal prediction."""
        if self.has_classes:
            return prediction["outputs"]
        half_widths = np.full(len(prediction["spreads"]), np.inf)
        if count := len(self.errors):
            rank = min(count, int(np.ceil(coverage * (count + 1)))) - 1
            half_widths = np.partition(self.errors[:, 1], rank)[rank] * prediction["spreads"]
        return np.column_stack([prediction["outputs"], half_widths])

    def commit_rows(self, rows: Rows, is_scored: np.ndarray) -> None:
        """Learn the `rows`, which are those of `pending` if it is fitted. Call `fit` next."""
        if self.pending:
            prediction, self.pending = concatenate_parts(self.pending), []
            self._learn_from_prediction(prediction, rows, is_scored)
        self.memory.add_rows(rows)

    def fit(
        self,
        new_count: int,
        growth: float,
        output_count: int,
        is_refresh: bool,
        rng: np.random.Generator,
    ) -> None:
        """On the memory. With `is_refresh`, its old rows may have changed, and are scaled anew."""
        rows = self.memory.get_rows()
        growth = growth if self.is_fitted else np.inf  # all trees are due
        self.forest.rebuild_trees(rows, new_count, growth, output_count, rng)
        if is_refresh or not self.is_fitted:
            self._refresh_scaling(rows)
        else:
            added = standardise_features(rows.features[len(self.scaled) :], self.scaling)
            self.scaled = np.concatenate([self.scaled, added])
        order, ends, ages = sort_into_windows(rows.classes, output_count)
        self.neighbours.fit(self.scaled, order, ends)
        self.linear.fit(self.scaled, rows, ages, output_count)
        sizes = np.bincount(rows.classes, rows.weights, output_count)
        self.class_fractions, self.is_fitted = (sizes / sizes.sum()).clip(1e-100), True

    def _refresh_scaling(self, rows: Rows) -> None:
        sample = rows.select(slice(None, None, 1 + len(rows.classes) // SCALING_SAMPLE | 1))
        self.scaling = fit_scaling(sample.features)
        self.scaled = standardise_features(rows.features, self.scaling)
        ranking = np.argsort(-self.forest.importances, kind="stable")
        self.neighbours.select_features(ranking)
        self.linear.select_features(ranking)

    def _learn_from_prediction(
        self, prediction: Prediction, rows: Rows, is_scored: np.ndarray
    ) -> None:
        outputs, memory = prediction["outputs"], self.memory.get_rows()
        if self.has_classes:
            outputs = compute_probabilities(outputs)
        else:
            errors = np.abs(outputs[:, 0] - rows.values)
            ratios = np.divide(
                errors,
                prediction["spreads"],
                out=np.zeros_like(errors),
                where=prediction["spreads"] > 0,
            )
            self.errors = np.concatenate([self.errors, np.stack([errors, ratios], 1)])[
                -ERROR_COUNT:
            ]
            recent = np.sort(self.errors[:, 0])
            trimmed = recent[: max(1, int((1 - TRIMMED_FRACTION) * len(recent)))]
            self.error_scale = float(trimmed.mean() or recent.mean())
        self.forest.add_rows(prediction["nodes"], rows)
        if self.has_classes or self.error_scale:
            weights = rows.weights * is_scored / memory.weights.mean()
            self.combiner.update_weights(
                prediction["scores"], outputs, rows._replace(weights=weights), self.error_scale
            )
            found = prediction["queries"], prediction["indices"], prediction["distances"]
            self.neighbours.update_metric(*found, rows, memory, self.error_scale)
