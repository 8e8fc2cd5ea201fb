"""The base of learners that are told each example's task, in training and in prediction."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from caml.errors import InputError
from caml.learners.online import Online


class PerTask(Online):
    needs_task_to_predict = True
    model: nn.ModuleList

    def __init__(self, networks: Sequence[nn.Module], **settings: Any) -> None:
        super().__init__(nn.ModuleList(networks), **settings)

    def get_network(self, task: int = 0) -> nn.Module:
        if not 0 <= task < len(self.model):
            raise InputError(f"task {task} is not among this learner's {len(self.model)} tasks")
        return self.model[task]
