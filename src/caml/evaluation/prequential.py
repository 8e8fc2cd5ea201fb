"""Scoring predictions that were made before their labels were known."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from torch.utils.tensorboard import SummaryWriter

from caml.evaluation.probabilities import ProbabilityScores
from caml.objectives import Objective

# The learner and its two baselines. For regression, the second baseline is the running mean.
PREDICTORS = ("prequential", "repeat_last", "majority")
CURVE_POINTS = 100
MIN_WINDOW = 50


class PrequentialScores:
    """Sums of each predictor's scores, by class and by window. A last column counts examples."""

    def __init__(self, objective: Objective, length: int, class_count: int) -> None:
        self.objective, self.length = objective, length
        self.window = max(MIN_WINDOW, -(-length // CURVE_POINTS))
        self.by_class = np.zeros((class_count, len(PREDICTORS) + 1))
        self.by_window = np.zeros((-(-length // self.window), len(PREDICTORS) + 1))
        self.square_sum = 0.0  # of the learner's scores
        self.probabilities = ProbabilityScores(class_count) if objective.has_classes else None
        self.covered_counts = np.zeros(2, np.int64)  # the targets inside their intervals, and all
        self.old_count = 0  # rows that were not scored, because the run had seen later ones

    def add_predictions(
        self,
        end: int,
        targets: np.ndarray,
        outputs: list[np.ndarray],
        guesses: np.ndarray,
        is_scored: np.ndarray,
        is_blind: np.ndarray,
        writer: SummaryWriter | None,
    ) -> np.ndarray:
        """Returns the learner's loss on each row, the last of which is the `end`-th example.

        `outputs` are the learner's, in parts, and `guesses` has a column for each baseline. A row
        with a NaN, which stands for no prediction yet, is not scored. One that `is_blind` is wrong.
        """
        start, scores = end - len(targets), np.ones((len(targets), len(PREDICTORS) + 1))
        is_scored = is_scored & ~np.isnan(guesses[:, 0])
        self.old_count += int(np.sum(~is_scored & ~np.isnan(guesses[:, 0])))
        own = self._score_outputs(outputs, targets, is_scored & ~is_blind)
        predictions = np.column_stack([np.where(is_blind, -1, own), guesses])
        scores[:, :-1] = self.objective.score_predictions(predictions, targets[:, None])
        scores[~is_scored | np.isnan(own)] = 0
        np.add.at(self.by_class, self.objective.get_classes(targets), scores)
        np.add.at(self.by_window, np.arange(start, end) // self.window, scores)
        self.square_sum += float(np.square(scores[:, 0]).sum())
        full_count = len(self.by_window) if end == self.length else end // self.window
        if writer and full_count > start // self.window:
            for position, *means in self.compute_curve():
                for name, mean in (
                    zip(PREDICTORS, means, strict=True) if start < position <= end else ()
                ):
                    writer.add_scalar(f"through_time/{name}", mean, position)
        return 1 - scores[:, 0] if self.objective.has_classes else scores[:, 0]

    def _score_outputs(
        self, outputs: list[np.ndarray], targets: np.ndarray, is_scored: np.ndarray
    ) -> np.ndarray:
        """Score their probabilities or intervals. Returns their predictions."""
        predictions, start = [], 0
        for part in filter(len, outputs):
            rows = slice(start, start := start + len(part))
            scored, truth = part[is_scored[rows]], targets[rows][is_scored[rows]]
            if self.objective.has_classes:
                predictions.append(part.argmax(1))
                if self.probabilities:
                    self.probabilities.add_predictions(softmax(scored.astype(float), 1), truth)
            else:  # a second column has the intervals' half-widths
                predictions.append(part if part.ndim == 1 else part[:, 0])
                if part.ndim == 2:
                    self.covered_counts += (
                        np.sum(abs(scored[:, 0] - truth) <= scored[:, 1]),
                        len(truth),
                    )
        return np.concatenate(predictions)

    @cached_property
    def probability_scores(self) -> dict[str, float]:
        """Of the finished stream."""
        return self.probabilities.compute_scores() if self.probabilities else {}

    def compute_curve(self) -> list[list[Any]]:
        """Each window's end, and each predictor's mean score in it."""
        windows = np.flatnonzero(self.by_window[:, -1])
        sums, ends = self.by_window[windows], np.minimum((windows + 1) * self.window, self.length)
        means = sums[:, :-1] / sums[:, -1:]
        return [[end, *row] for end, row in zip(ends.tolist(), means.tolist(), strict=True)]

    def compute_mean(self, predictor: str, balanced: bool = False) -> float:
        """With `balanced`, every class counts alike."""
        sums = self.by_class[self.by_class[:, -1] > 0]
        scores, sizes = sums[:, PREDICTORS.index(predictor)], sums[:, -1]
        with np.errstate(invalid="ignore"):  # NaN if no row was scored
            return float(np.mean(scores / sizes) if balanced else scores.sum() / sizes.sum())

    def compute_root_mean_square(self) -> float:
        count = self.by_class[:, -1].sum()
        return (self.square_sum / count) ** 0.5 if count else np.nan

    def get_state(self) -> dict[str, Any]:
        sums = {"by_class": self.by_class.tolist(), "by_window": self.by_window.tolist()}
        counts = {"covered_counts": self.covered_counts.tolist(), "old_count": self.old_count}
        probabilities = {"probabilities": vars(self.probabilities)} if self.probabilities else {}
        return sums | probabilities | counts | {"square_sum": self.square_sum}

    def set_state(self, state: dict[str, Any]) -> None:
        self.by_class, self.by_window = (
            np.array(state[k], float) for k in ("by_class", "by_window")
        )
        self.square_sum = state.get("square_sum", 0.0)  # only regression reads it
        self.covered_counts[:], self.old_count = (
            state.get("covered_counts", 0),
            state.get("old_count", 0),
        )
        if self.probabilities and "probabilities" in state:
            vars(self.probabilities).update(state["probabilities"])
        else:  # a run from before format 6 has not kept them for its first part
            self.probabilities = None
