"""A timm network with the preprocessing that belongs to its weights."""

import inspect
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch import Tensor, nn

from caml.models.timm_loading import check_name, create_network, load_network


class TimmEncoder(nn.Module):
    """Maps cropped images, with pixels from 0 to 255, to features of a fixed norm.

    Parameters
    ----------
    name : str
        Name of the timm model.
    preprocessing : dict
        timm's data configuration of the weights, with `input_size`, `mean` and `std`.
    length : float
        Euclidean norm of the features.
    blocks : int or None
        For a vision transformer, the features are the class tokens of its last `blocks` blocks
        and the mean of its patch tokens, as in DINOv2's linear evaluation. Without a class token,
        each block's mean token is used. None, or any other network, gives timm's own features.
    network : torch.nn.Module or None, default=None
        The timm model. None builds it with random weights.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        name: str,
        preprocessing: dict[str, Any],
        length: float,
        blocks: int | None,
        network: Any = None,
    ) -> None:
        super().__init__()
        self.name, self.preprocessing, self.length = name, preprocessing, length
        self.network: Any = network or create_network(name, preprocessing["input_size"][1:])
        has_tokens = _has_token_outputs(self.network)
        self.blocks = min(blocks, len(self.network.blocks)) if blocks and has_tokens else None
        # With use_prefetcher, timm leaves the pixels as uint8.
        cropping = {k: v for k, v in preprocessing.items() if k not in ("mean", "std")}
        self._crop = create_transform(**cropping, use_prefetcher=True)
        for buffer, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(buffer, 255 * torch.tensor(preprocessing[key])[:, None, None])
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)

    @classmethod
    def load_pretrained(
        cls,
        name: str,
        size: int | None,
        weights: str | None,
        length: float,
        blocks: int | None,
        crop: float | None,
    ) -> Self:
        """Load the file `weights`, or the hub's weights. `size` and `crop` override timm's."""
        check_name(name, "encoder")
        network = load_network(name, size and (size, size), weights, "encoder")
        preprocessing = resolve_model_data_config(network)
        if size:
            preprocessing["input_size"] = (3, size, size)
        if crop:
            preprocessing["crop_pct"] = float(crop)
        return cls(name, preprocessing, length, blocks, network)

    def crop_image(self, image: Image.Image) -> np.ndarray:
        """Resize and crop `image` as in the network's own evaluation."""
        return np.asarray(self._crop(image.convert("RGB")))

    @property
    def scale(self) -> float:
        return self.length / ((self.blocks or 0) + 1) ** 0.5

    @property
    def trailing_width(self) -> int:
        """The number of values at the end of `parts` are not among the features."""
        network = self.network
        return getattr(network, "head_hidden_size", network.num_features) if self.blocks else 0

    def forward(self, pixels: Tensor) -> Tensor:
        return self.scale * self.compute_parts(pixels)[:, : -self.trailing_width or None]

    def compute_parts(self, pixels: Tensor) -> Tensor:
        """Concatenate unit vectors, timm's own features last. Fewer `blocks` give a suffix."""
        x = ((pixels - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        if self.blocks:
            last, outputs = self.network.forward_intermediates(
                x, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC"
            )
            # A network without prefix tokens returns the patches alone.
            outputs = [pair if isinstance(pair, tuple) else (pair, None) for pair in outputs]
            has_class_token = getattr(self.network, "cls_token", None) is not None
            parts = [prefix[:, 0] if has_class_token else x.mean(1) for x, prefix in outputs]
            parts += [outputs[-1][0].mean(1), self.network.forward_head(last)]
        else:
            parts = [self.network(x)]
        return torch.cat([nn.functional.normalize(part.flatten(1).float()) for part in parts], 1)


def _has_token_outputs(network: nn.Module) -> bool:
    """Whether it is a vision transformer whose blocks' tokens can be read."""
    read_blocks = getattr(network, "forward_intermediates", None)
    parameters = inspect.signature(read_blocks).parameters if read_blocks else ()
    return "return_prefix_tokens" in parameters and hasattr(network, "blocks")
