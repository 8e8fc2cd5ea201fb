"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017)."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import linalg, optimize
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.backends.optimizers import MakeOptimizer
from caml.errors import InputError, checked
from caml.learners.replay import DEFAULT_BUFFER_SIZE, ReplayLearner
from caml.objectives import Objective

RIDGE = 1e-3


class GEM(ReplayLearner):
    """Projects each gradient so that it raises the loss on no earlier task's entries.

    Each task keeps its latest examples, in an equal part of the buffer. The projection is solved on
    the host, so this learner reads from the device in every batch.

    Parameters
    ----------
    model, buffer, seed, batch, optimizer, objective
        As for `ReplayLearner`.
    tasks : int
    lr : float, default=0.01
    margin : float, default=0.0
        The lower bound of the dual variables.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        tasks: PositiveInt,
        buffer: PositiveInt = DEFAULT_BUFFER_SIZE,
        lr: PositiveFloat = 0.01,
        margin: NonNegativeFloat = 0.0,
        seed: int = 0,
        batch: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
        objective: Objective | None = None,
    ) -> None:
        if buffer < tasks:
            raise InputError(f"buffer={buffer}: GEM needs an entry for each of the {tasks} tasks")
        super().__init__(
            model, buffer=buffer, seed=seed, batch=batch, optimizer=optimizer, objective=objective
        )
        self.lr, self.margin, self.quota = lr, margin, buffer // tasks

    def update_weights(self, backend: AutogradSGD) -> None:
        buffer, task = self.buffer, self.buffer["tasks"][len(self.buffer)]
        if backend.weights:
            groups = [np.array(buffer.incoming_rows), *self._list_other_tasks_rows(task)]
            sizes = [weight.numel() for weight in backend.weights]
            flat = backend.weights[0].new_empty(len(groups), sum(sizes))
            for rows, out in zip(groups, flat, strict=True):
                gradients = self.compute_loss_gradients(buffer.get_examples(rows))
                torch.cat([gradient.flatten() for gradient in gradients], out=out)
            self.check_divergence()
            parts = project_gradient(flat[0], flat[1:], self.margin).split(sizes)
            gradients = [part.view(w.shape) for part, w in zip(parts, backend.weights, strict=True)]
            backend.apply_gradients(gradients, self.lr)

        buffer.stage_columns(ages=np.array(buffer.get_incoming_positions(self.example_count)))
        for row in buffer.incoming_rows:
            buffer.store_row(row, self._select_slot(task))

    def _list_other_tasks_rows(self, task: int) -> list[np.ndarray]:
        tasks = self.buffer["tasks"][: len(self.buffer)]
        return [np.flatnonzero(tasks == other) for other in np.unique(tasks) if other != task]

    def _select_slot(self, task: int) -> int:
        buffer = self.buffer
        candidates = np.flatnonzero(buffer["tasks"][: len(buffer)] == task)
        if len(candidates) < self.quota:
            if len(buffer) < buffer.size:
                return len(buffer)
            # A run that builds on another finds the buffer full, and evicts from the largest task.
            candidates = max(self._list_other_tasks_rows(task), key=len)
        return int(candidates[buffer["ages"][candidates].argmin()])


def project_gradient(gradient: Tensor, earlier: Tensor, margin: float) -> Tensor:
    """The nearest gradient that opposes no row of `earlier`, by the dual programme."""
    agreement = (earlier @ gradient).cpu().double().numpy()
    if (agreement >= 0).all():
        return gradient
    gram = (earlier @ earlier.T).cpu().double().numpy()
    gram += max(RIDGE, 1e-6 * gram.trace()) * np.eye(len(gram))
    # With v = margin + u, the programme is a non-negative least-squares problem in u.
    root = linalg.cholesky(gram)
    target = linalg.solve_triangular(root, -agreement - margin * gram.sum(1), trans="T")
    weights = margin + optimize.nnls(root, target)[0]
    return gradient + torch.from_numpy(weights).to(gradient) @ earlier
