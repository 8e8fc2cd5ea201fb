"""Joint training: the offline upper bound."""

from typing import Any

from torch import nn

from caml.errors import checked
from caml.learners.retraining import RetrainingLearner
from caml.replay.buffer import UNLIMITED, ReplayBuffer


class Joint(RetrainingLearner):
    """Keeps every example, and trains on all of them, shuffled together, at the stream's end.

    Parameters
    ----------
    model : nn.Module
    **settings
        Those of `RetrainingLearner`.
    """

    is_scored_only_at_end = True

    @checked
    def __init__(self, model: nn.Module, **settings: Any) -> None:
        super().__init__(model, **settings)
        self.buffer = ReplayBuffer(UNLIMITED)
