"""Stacking: a weight for each expert, learned from predictions that preceded their labels."""

import numpy as np
from scipy.linalg.lapack import dposv

from caml.stacking.arithmetic import compile_kernel
from caml.stacking.memory import Rows

PENALTY = 10.0  # in rows, towards the initial weights
DECAY_ROWS = 1000  # the curvature that a row has added falls by 1/e after so many more
HUBER_WIDTH = 0.5  # in usual errors
MAX_SLOPE = 30.0  # one wild score must not freeze the weights by its curvature


class Combiner:
    """Takes an online Newton step for each block, on the log loss or on Huber's loss."""

    def __init__(self, initial_weights: np.ndarray) -> None:
        self.initial_weights, self.weights = initial_weights, initial_weights.copy()
        self.curvature = np.zeros((len(initial_weights),) * 2)

    def update_weights(
        self, scores: np.ndarray, outputs: np.ndarray, rows: Rows, error_scale: float
    ) -> None:
        """`outputs` are probabilities, or else values whose usual error is `error_scale`."""
        gradient, curvature = _compute_derivatives(scores, outputs, rows, error_scale)
        retention = np.exp(-len(scores) / DECAY_ROWS)
        self.curvature = retention * self.curvature + curvature
        gradient += (1 - retention) * PENALTY * (self.weights - self.initial_weights)
        penalised = self.curvature + PENALTY * np.eye(len(gradient))
        self.weights = self.weights - dposv(penalised, gradient)[1]


@compile_kernel
def _compute_derivatives(
    scores: np.ndarray, outputs: np.ndarray, rows: Rows, error_scale: float
) -> tuple[np.ndarray, np.ndarray]:
    _, expert_count, output_count = scores.shape
    gradient, curvature = np.zeros(expert_count), np.zeros((expert_count, expert_count))
    centres, slopes = np.zeros(expert_count), np.zeros(expert_count)
    for row, label in enumerate(rows.classes):
        for expert in range(expert_count):
            centres[expert] = 0
            for index in range(0 if error_scale else output_count):
                centres[expert] += outputs[row, index] * scores[row, expert, index]
        for index in range(output_count):
            if error_scale:
                error = (outputs[row, 0] - rows.values[row]) / error_scale
                spread = rows.weights[row] / max(abs(error), HUBER_WIDTH)
                pull = spread * error
            else:
                # Half of it is the gradient's own square, which bounds the step after a confident
                # error, where the Hessian vanishes.
                spread = rows.weights[row] * (outputs[row, index] + (index == label)) / 2
                pull = -rows.weights[row] * (index == label)
            if spread > 1e-6 * rows.weights[row] or error_scale:
                for expert in range(expert_count):
                    slope = (scores[row, expert, index] - centres[expert]) / (error_scale or 1)
                    slopes[expert] = min(max(slope, -MAX_SLOPE), MAX_SLOPE)
                    gradient[expert] += pull * slopes[expert]
                for expert in range(expert_count):
                    for other in range(expert_count):
                        curvature[expert, other] += spread * slopes[expert] * slopes[other]
    return gradient, curvature
