"""A stream learner's scores on stored examples."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from caml.backends.fused import FusedSGD
from caml.data.examples import Examples
from caml.data.sparse import to_sparse_images
from caml.learners import StreamLearner

CHUNK_VALUES = 2**17  # a chunk and the weights fit in a core's cache together


def split_examples(examples: Examples) -> list[Examples]:
    step = max(32, CHUNK_VALUES // prod(examples.spec.shape))
    return [examples[start : start + step] for start in range(0, len(examples), step)]


def score_examples(learner: StreamLearner, examples: Examples, task: int) -> np.ndarray:
    """The objective's score for each example: whether it is correct, or its error."""
    objective, is_open = learner.objective, np.ones(len(examples), bool)
    predictions = np.zeros_like(examples.labels)
    if examples.pixel_map is not None and len(examples) and objective.has_classes:
        backend = learner.get_prediction_backend(task)
        if isinstance(backend, FusedSGD):
            predictions = backend.predict_mapped_labels(
                to_sparse_images(examples), examples.pixel_map
            )
            is_open = predictions < 0
    if is_open.any():
        outputs = (
            learner.compute_outputs(c.inputs(), task) for c in split_examples(examples[is_open])
        )
        predictions[is_open] = np.concatenate([objective.predict_targets(part) for part in outputs])
    return objective.score_predictions(predictions, examples.labels)


class TaskTests:
    """Every task's held-out examples, one task after another."""

    def __init__(self, tests: Sequence[Examples]) -> None:
        self.tests, self.starts = tests, np.cumsum([0, *map(len, tests)])
        # Many small tasks cost far less as rows of one array.
        self._joined = None
        if all(test.raw is tests[0].raw and test.pixel_map is None for test in tests):
            self._joined = replace(tests[0], rows=np.concatenate([test.rows for test in tests]))

    def score_tasks(self, learner: StreamLearner, first: int, end: int) -> tuple[np.ndarray, ...]:
        """The score of each example in these tasks, and every task's mean score, or else NaN."""
        span, starts = slice(self.starts[first], self.starts[end]), self.starts[first : end + 1]
        if self._joined is None or learner.needs_task_to_predict:
            parts = [score_examples(learner, self.tests[task], task) for task in range(first, end)]
        else:
            parts = [score_examples(learner, self._joined[span], end - 1)]
        scores, means, sizes = (
            np.concatenate(parts),
            np.full(len(self.tests), np.nan),
            np.diff(starts),
        )
        sums = np.diff(np.append(0, np.cumsum(scores))[starts - span.start])
        np.divide(sums, sizes, out=means[first:end], where=sizes > 0)
        return scores, means
