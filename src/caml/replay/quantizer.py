"""Keeping scaled images as the bytes that they were scaled from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caml.batch import to_device


class Uint8Quantizer(NamedTuple):
    """An input is (byte - offset) / divisor, with one of each for all channels or for each."""

    offset: tuple[float, ...]
    divisor: tuple[float, ...]

    def encode(self, inputs: Tensor) -> Tensor | None:
        """None unless the bytes give back exactly these inputs."""
        if inputs.ndim != 4 or not {len(self.offset), len(self.divisor)} <= {1, inputs.shape[1]}:
            return None
        offset, divisor = self._get_channel_scaling(inputs)
        stored = (inputs * divisor + offset).round().clamp(0, 255).to(torch.uint8)
        return stored if torch.equal(self.decode(stored), inputs) else None

    def decode(self, stored: Tensor) -> Tensor:
        offset, divisor = self._get_channel_scaling(stored)
        return (stored - offset) / divisor

    def _get_channel_scaling(self, images: Tensor) -> list[Tensor]:
        return [
            to_device(np.array(values, np.float32), images.device)[:, None, None] for values in self
        ]
