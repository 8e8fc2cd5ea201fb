"""Scores of predicted probabilities, in memory that does not grow with the examples."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from caml.compiling import compile_with_cache

MIN_PROBABILITY = 1e-6  # a class that has not been learned yet has none at all
MAX_LOG_ODDS = 14.0
MAX_BINS, MAX_CELLS = 8192, 1 << 18


class ProbabilityScores:
    """Ranks come from a histogram of each class's log-odds, for its own examples and the others'.

    With two classes, the rarer one is the positive. With more, a score is the mean over them.
    """

    def __init__(self, class_count: int) -> None:
        self.histograms = np.zeros(
            (class_count, 2, min(MAX_BINS, max(64, MAX_CELLS // class_count))), np.int64
        )
        self.probability_sums, self.loss_sum = np.zeros(class_count), 0.0

    def add_predictions(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        """Classes beyond the columns of `probabilities` have none."""
        self.loss_sum += _add_rows(probabilities, labels, self.histograms, self.probability_sums)

    def compute_scores(self) -> dict[str, float]:
        """None at all unless two classes have occurred."""
        sizes, total = self.histograms[:, 1].sum(1), self.histograms[0].sum()
        if len(classes := np.flatnonzero(sizes)[::-1]) < 2:
            return {}
        scores = {"log_loss": self.loss_sum / total}
        if len(classes) == 2:
            classes = classes[[sizes[classes].argmin()]]
            scores["mean_probability"] = self.probability_sums[classes[0]] / total
            scores["positive_rate"] = sizes[classes[0]] / total
        ranks = [_score_ranks(self.histograms[index]) for index in classes]
        means = dict(zip(("roc_auc", "average_precision"), np.mean(ranks, 0), strict=True))
        return {name: float(value) for name, value in (means | scores).items()}


def _score_ranks(histogram: np.ndarray) -> list[float]:
    is_positive, bins = np.nonzero(histogram)
    weights = histogram[is_positive, bins]
    return [
        score(is_positive, bins, sample_weight=weights)
        for score in (roc_auc_score, average_precision_score)
    ]


@compile_with_cache()
def _add_rows(
    probabilities: np.ndarray, labels: np.ndarray, histograms: np.ndarray, sums: np.ndarray
) -> float:
    loss, bin_count = 0.0, histograms.shape[2]
    for row, label in enumerate(labels):
        loss -= np.log(
            max(probabilities[row, label] if label < probabilities.shape[1] else 0, MIN_PROBABILITY)
        )
        for index in range(len(histograms)):
            probability = probabilities[row, index] if index < probabilities.shape[1] else 0.0
            log_odds = np.log((probability + 1e-30) / (1 - probability + 1e-30))
            position = int((log_odds / MAX_LOG_ODDS + 1) / 2 * bin_count)
            histograms[index, int(index == label), min(max(position, 0), bin_count - 1)] += 1
            sums[index] += probability
    return loss
