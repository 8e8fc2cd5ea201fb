"""The interface of everything that turns raw values into a network's inputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from caml.batch import Array, get_namespace

# Inputs are scaled down to this mean squared length, so that one learning rate suits any size.
SQUARED_LENGTH = 50.0


class Preprocessor:
    """A subclass writes its arithmetic once, in `scale_values`, for arrays and tensors alike.

    So a run scores, predicts and exports with the same function.
    """

    raw_shape: tuple[int, ...]  # of an example that `to_module` takes
    raw_dtype = torch.float32

    def transform(self, raw: Any) -> np.ndarray:
        """The inputs, in float32, for a batch of raw examples."""
        return self.scale_values(raw)

    def scale_values(self, raw: Array) -> Array:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """What was fitted, as numbers, text, lists and dicts."""
        raise NotImplementedError

    def to_module(self) -> nn.Module:
        """The module that the export puts before the network."""
        return _PreprocessorModule(self)


class _PreprocessorModule(nn.Module):
    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.preprocessor = preprocessor

    def forward(self, raw: Tensor) -> Tensor:
        return self.preprocessor.scale_values(raw)


def to_float32(values: Array) -> Array:
    return values.float() if isinstance(values, Tensor) else values.astype(np.float32, copy=False)


def convert_like(constants: np.ndarray, values: Array) -> Array:
    return torch.tensor(constants) if isinstance(values, Tensor) else constants


def compute_lengths(rows: Array) -> Array:
    """A column with the Euclidean length of each row."""
    xp = get_namespace(rows)
    return xp.sqrt(xp.einsum("ij,ij->i", rows, rows))[:, None]


def compute_length_divisor(value_count: int) -> float:
    return max(1.0, value_count / SQUARED_LENGTH) ** 0.5
