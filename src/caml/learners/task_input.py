"""Task Input: an input layer for each task, under shared layers."""

from collections.abc import Callable
from typing import Any

from pydantic import PositiveInt
from torch import nn

from caml.errors import checked
from caml.learners.per_task import PerTask


class TaskInput(PerTask):
    """The input layer is the model's first module that has parameters.

    Parameters
    ----------
    make_model : callable
        Returns a new network.
    tasks : int
    **settings
        Those of `Online`.
    """

    @checked
    def __init__(
        self, make_model: Callable[[], nn.Module], tasks: PositiveInt, **settings: Any
    ) -> None:
        networks = [make_model() for _ in range(tasks)]
        layers = [
            (name, module)
            for name, module in networks[0].named_modules()
            if list(module.parameters(recurse=False))
        ]
        for network in networks:
            for name, layer in layers[1:]:
                network.set_submodule(name, layer)
        super().__init__(networks, **settings)
        # The authors left this baseline with PyTorch's default weights.
        for layer in self.model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.reset_parameters()
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
