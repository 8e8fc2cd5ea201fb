"""Independent: a network for each task."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import nn

from caml.backends.autograd import AutogradSGD
from caml.batch import Batch
from caml.errors import checked
from caml.learners.per_task import PerTask

MIN_WIDTH = 5


class Independent(PerTask):
    """Each task's network starts as a copy of the previous task's.

    Parameters
    ----------
    make_model : callable
        Returns a new network.
    tasks : int
    width : int, default=None
        For a `make_model` that takes a `width`. By default the tasks divide its own among them.
    **settings
        Those of `Online`.
    """

    @checked
    def __init__(
        self,
        make_model: Callable[..., nn.Module],
        tasks: PositiveInt,
        width: Annotated[int, Field(ge=MIN_WIDTH)] | None = None,
        **settings: Any,
    ) -> None:
        if whole := inspect.signature(make_model).parameters.get("width"):
            width = width or max(MIN_WIDTH, whole.default // tasks)
            make_model = partial(make_model, width=width)
        super().__init__([make_model() for _ in range(tasks)], **settings)
        self.started: list[int] = []

    @classmethod
    def list_ineffective_settings(cls, model_class: Callable[..., nn.Module] | None) -> list[str]:
        return (
            ["width"]
            if model_class and "width" not in inspect.signature(model_class).parameters
            else []
        )

    def learn_chunk(self, examples: Batch, task: int) -> None:
        if task not in self.started:
            if self.started:
                self.get_network(task).load_state_dict(
                    self.get_network(self.started[-1]).state_dict()
                )
                if isinstance(backend := self.get_training_backend(task), AutogradSGD):
                    backend.read_norm_counts()
            self.started.append(task)
        super().learn_chunk(examples, task)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"started": list(self.started)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.started = list(state["started"])
