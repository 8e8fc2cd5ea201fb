"""GDumb (Prabhu et al., 2020)."""

from typing import Any

from pydantic import PositiveInt
from torch import nn

from caml.errors import checked
from caml.learners.replay import DEFAULT_BUFFER_SIZE
from caml.learners.retraining import RetrainingLearner
from caml.replay.buffer import ReplayBuffer


class GDumb(RetrainingLearner):
    """Keeps a class-balanced buffer, and trains on it from scratch before each evaluation.

    Parameters
    ----------
    model : nn.Module
    buffer : int, default=128
    **settings
        Those of `RetrainingLearner`.
    """

    @checked
    def __init__(
        self, model: nn.Module, buffer: PositiveInt = DEFAULT_BUFFER_SIZE, **settings: Any
    ) -> None:
        super().__init__(model, **settings)
        self.buffer = ReplayBuffer(buffer, "class_balance")
