"""Giving a pretrained model the inputs that its weights were trained on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from caml.errors import InputError


class InputAdapter(nn.Module):
    """Converts a run's scaled images to what the model's `pretrained_cfg` declares.

    It is part of the network, so a buffer keeps the small images and the export includes it.
    """

    def __init__(
        self, model: Any, shape: Sequence[int], offset: Sequence[float], divisor: Sequence[float]
    ) -> None:
        super().__init__()
        self.model, self.input_shape, declared = model, tuple(shape), model.pretrained_cfg
        self.size = tuple(declared.get("input_size", shape)[1:])
        if shape[0] not in (1, len(declared["mean"])):
            raise InputError(
                f"the model's pretrained_cfg has {len(declared['mean'])} channels, "
                f"but the images have {shape[0]}"
            )
        values = (offset, divisor, declared["mean"], declared["std"])
        offsets, divisors, mean, std = (torch.tensor(v).float()[:, None, None] for v in values)
        self.factor = nn.Buffer(divisors / (255 * std), persistent=False)
        self.shift = nn.Buffer((offsets / 255 - mean) / std, persistent=False)

    def forward(self, inputs: Tensor) -> Any:
        return self.model(self._convert_inputs(inputs))

    def forward_features(self, inputs: Tensor) -> Tensor:
        return self.model.forward_features(self._convert_inputs(inputs))

    def __getattr__(self, name: str) -> Any:
        """What the adapter lacks, such as `forward_head`, is the model's."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "model":
                raise
            return getattr(self.model, name)

    def _convert_inputs(self, inputs: Tensor) -> Tensor:
        images = inputs * self.factor + self.shift
        if images.shape[2:] == self.size:
            return images
        return nn.functional.interpolate(images, self.size, mode="bilinear")


def apply_declared_preprocessing(
    model: nn.Module, shape: Sequence[int], offset: Sequence[float], divisor: Sequence[float]
) -> nn.Module:
    """The model itself, unless it has timm's `pretrained_cfg` with a `mean` and a `std`."""
    is_declared = {"mean", "std"} <= set(getattr(model, "pretrained_cfg", ()))
    return InputAdapter(model, shape, offset, divisor) if is_declared else model
