"""Networks that map an example to features."""

from collections.abc import Iterable
from itertools import pairwise
from math import prod

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.errors import InputError, checked
from caml.models.layers import Layers
from caml.models.placement import get_input_template, override_module_attribute

ENCODING_BATCH_VALUES = 2**17


class PaperEncoder(Layers):
    """Six unpadded 3×3 convolutions: 2,304 features from an 84×84 image (Javed et al., Table 1).

    Parameters
    ----------
    input_shape : tuple of int, default=(1, 84, 84)
        Channels, height and width of an image of at least 43×43 pixels. A run supplies it.
    channels : int, default=256
        Number of output channels of every convolution.
    output_channels : int or None, default=None
        Replaces `channels` in the last convolution, which sets the number of features at little
        cost: nine for each channel at 84×84.
    """

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (1, 84, 84),
        channels: PositiveInt = 256,
        output_channels: PositiveInt | None = None,
    ) -> None:
        if len(input_shape) != 3 or min(input_shape[1:]) < 43:
            raise InputError(
                "model=conv_paper takes images of at least 43×43; raise dataset.size or "
                "dataset.max_size, or use model=conv_small"
            )
        layers: list[nn.Module] = []
        widths = pairwise([input_shape[0], *[channels] * 5, output_channels or channels])
        for (fan_in, fan_out), stride in zip(widths, (2, 1, 2, 1, 2, 2), strict=True):
            layer = nn.Conv2d(fan_in, fan_out, 3, stride)
            nn.init.kaiming_normal_(layer.weight)
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
            layers += [layer, nn.ReLU(inplace=True)]
        super().__init__(*layers, nn.Flatten())
        self.to(memory_format=torch.channels_last)  # CPU convolutions are fastest in this layout


class SmallEncoder(Layers):
    """Five batch-normalised convolutions and a dense layer; on feature vectors, two dense layers.

    Parameters
    ----------
    input_shape : tuple of int, default=(1, 28, 28)
        Channels, height and width of an image, or the length of a vector. A run supplies it.
    channels : int, default=32
        Number of output channels of the first convolution. The others have 2 or 4 times as many.
    features : int, default=1024
        Number of output features.
    rectify : bool, default=True
        Whether the features pass through a ReLU.
    length : float or None, default=4.0
        Euclidean norm to which each feature vector is scaled. None leaves it unscaled.
    """

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (1, 28, 28),
        channels: PositiveInt = 32,
        features: PositiveInt = 1024,
        rectify: bool = True,
        length: PositiveFloat | None = 4.0,
    ) -> None:
        layers: list[nn.Module] = []
        fan_in = input_shape[0]
        if len(input_shape) == 3:
            for multiple, kernel, stride in ((1, 5, 2), (2, 3, 2), (2, 3, 1), (4, 3, 2), (4, 3, 1)):
                fan_out = multiple * channels
                convolution = nn.Conv2d(fan_in, fan_out, kernel, stride, kernel // 2, bias=False)
                layers += [convolution, nn.BatchNorm2d(fan_out), nn.ReLU(inplace=True)]
                fan_in = fan_out
            layers.append(nn.Flatten())
            fan_in *= prod(-(-side // 8) for side in input_shape[1:])
        else:
            layers += _build_dense_block(fan_in, features)
            fan_in = features
        layers += _build_dense_block(fan_in, features)[: None if rectify else -1]
        super().__init__(*layers, *([FixedLength(length)] if length else []))
        self.to(memory_format=torch.channels_last)  # CPU convolutions are fastest in this layout


class FixedLength(nn.Module):
    """Scales features to the norm `length`, so that no class dominates a head by its norm."""

    def __init__(self, length: float) -> None:
        super().__init__()
        self.length = length

    def forward(self, features: Tensor) -> Tensor:
        return self.length * nn.functional.normalize(features, dim=-1)


def _build_dense_block(fan_in: int, fan_out: int) -> list[nn.Module]:
    return [nn.Linear(fan_in, fan_out, bias=False), nn.BatchNorm1d(fan_out), nn.ReLU()]


@torch.no_grad()
def encode_inputs(encoder: nn.Module, chunks: Iterable[np.ndarray | Tensor]) -> Tensor:
    """Encode with the stored batch statistics, so that no example affects another's features."""
    template, features = get_input_template(encoder), []
    with override_module_attribute(encoder.modules()):
        for chunk in map(torch.as_tensor, chunks):
            default_size = max(1, ENCODING_BATCH_VALUES // prod(chunk.shape[1:]))
            batches = chunk.split(getattr(encoder, "encoding_batch_size", default_size))
            features += [encoder(batch.to(template)) for batch in batches]
    return torch.cat(features)
