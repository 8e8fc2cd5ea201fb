"""Online: one SGD step on each arriving batch."""

from typing import Any

import numpy as np
from pydantic import PositiveFloat
from torch import nn

from caml.backends.interface import BackendName
from caml.batch import Batch
from caml.errors import checked
from caml.learners.base import StreamLearner


class Online(StreamLearner):
    """Plain SGD on the stream, with no memory.

    Parameters
    ----------
    model, seed
        As for `StreamLearner`.
    lr : float, default=0.1
    backend : {"auto", "autograd", "fused"}, default="auto"
    **settings
        The others of `StreamLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.1,
        backend: BackendName = "auto",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(model, backend=backend, seed=seed, **settings)
        self.lr = lr

    def learn_batch(self, batch: Batch, task: int) -> None:
        batch = batch._replace(step_size=self.batch_size)
        self.require_finite(self.get_training_backend(task).apply_steps(batch, self.lr).sum())

    def learn_chunk(self, examples: Batch, task: int) -> None:
        backend = self.get_training_backend(task)
        is_inherited = type(self).learn_batch is Online.learn_batch
        if not (backend.name == "fused" and self.objective.has_classes and is_inherited):
            return super().learn_chunk(examples, task)
        losses = backend.apply_steps(examples, self.lr)  # one call in place of one an example
        is_finite = np.isfinite(losses)
        last = len(losses) - 1 if is_finite.all() else int(is_finite.argmin())
        self.count_examples(examples, slice(last + 1))
        self.require_finite(losses[last])
