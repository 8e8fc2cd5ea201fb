"""Replacing torch's functions without changing the model."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class SubstitutionMode(TorchFunctionMode):
    """A substitute returns None for a call that it leaves to torch."""

    def __init__(self, substitutes: Mapping[Any, Callable[..., Tensor | None]]) -> None:
        super().__init__()
        self.substitutes = substitutes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        substitute, kwargs = self.substitutes.get(func), kwargs or {}
        result = substitute(*args, **kwargs) if substitute else None
        return func(*args, **kwargs) if result is None else result
