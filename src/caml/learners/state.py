"""What a learner remembers besides its model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from caml.preprocessing.labels import to_array
from caml.seeds import GLOBAL_GENERATOR_LOCK


class WeightStatistics(nn.ParameterList):
    """A number for each trainable weight, such as its importance or its rate."""

    def __init__(self, weights: Sequence[Tensor], start: float) -> None:
        super().__init__()
        self.start, self._weights = start, list[Tensor]()
        self._set_aside: dict[Tensor, Any] = {}
        self.track_weights(weights)

    def track_weights(self, weights: Sequence[Tensor]) -> None:
        """Set aside the numbers of weights that no longer train, and start those of new ones."""
        known = self._set_aside | dict(zip(self._weights, self, strict=True))
        self._set_aside = {weight: known[weight] for weight in known.keys() - set(weights)}
        self._parameters.clear()
        self._size, self._weights = 0, list(weights)
        self.extend(
            known[w] if w in known else nn.Parameter(torch.full_like(w, self.start), False)
            for w in weights
        )


class TorchRandomness:
    """Dropout draws from torch's global generators; a learner swaps its own states in."""

    def __init__(self, seed: int) -> None:
        self.seed, self._in_use = seed, False
        self.states: dict[str, Any] = {}

    @contextmanager
    def activate(self, device: torch.device) -> Iterator[None]:
        generator = torch.default_generator
        if device.type == "cuda":
            generator = torch.cuda.default_generators[device.index]
        if self._in_use:
            yield
            return
        with GLOBAL_GENERATOR_LOCK:
            kind, callers = generator.device.type, generator.get_state()
            if kind in self.states:
                generator.set_state(torch.as_tensor(self.states[kind]))
            else:
                generator.manual_seed(self.seed)
            try:
                self._in_use = True
                yield
            finally:
                self._in_use = False
                self.states[kind] = generator.get_state()
                generator.set_state(callers)


def load_memory_maps(state: dict[str, Any]) -> dict[str, Any]:
    """Replace, in place, the arrays that `joblib.load(mmap_mode=...)` has left in their file.

    Compiled code needs writable arrays, and learning must not write into that file.
    """
    visited: set[int] = set()

    def load_value(value: Any) -> Any:
        if isinstance(value, np.memmap):
            return np.array(value)
        if type(value) is tuple:
            return tuple(map(load_value, value))
        if id(value) in visited or isinstance(value, nn.Module | Tensor | type):
            return value
        visited.add(id(value))
        if isinstance(value, list):
            value[:] = map(load_value, value)
        elif isinstance(items := getattr(value, "__dict__", None) or value, dict) and not callable(
            value
        ):
            for key, item in items.items():
                items[key] = load_value(item)
        return value

    return load_value(state)


def copy_to_cpu(tensor: Tensor) -> Tensor:
    """On the CPU and in the usual layout, whichever back end and device hold it."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def to_tensors(value: Any) -> Any:
    """`torch.load(weights_only=True)` reads tensors, but nothing of NumPy's."""
    if isinstance(value, Mapping):
        return {key: to_tensors(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_tensors, value))
    if isinstance(value, Tensor):
        return copy_to_cpu(value)
    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    return value.item() if isinstance(value, np.generic) else value


def to_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: to_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_arrays, value))
    return to_array(value).copy() if isinstance(value, Tensor) else value
