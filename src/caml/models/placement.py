"""Where and in which mode any module computes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def get_input_template(model: nn.Module) -> Tensor:
    """A tensor with the device and type that the model's inputs need: `x.to(template)`."""
    tensors = chain(model.parameters(), model.buffers())
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0))


def list_batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def is_convolutional(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for module in model.modules())


def can_train_channels_last(model: nn.Module) -> bool:
    """oneDNN writes out of bounds for a narrow, strided 1×1 convolution in that layout.

    See https://github.com/uxlfoundation/oneDNN/issues/6035.
    """
    return not any(
        module.kernel_size == (1, 1)
        and max(module.stride) > 1
        and module.in_channels // module.groups < 16
        for module in model.modules()
        if isinstance(module, nn.Conv2d)
    )


@contextmanager
def override_module_attribute(
    modules: Iterable[nn.Module], name: str = "training", value: object = False
) -> Iterator[None]:
    """Unlike `eval()` and then `train()`, this leaves each module as its owner set it."""
    previous = [(vars(module), getattr(module, name)) for module in modules]
    for attributes, _ in previous:
        attributes[name] = value
    try:
        yield
    finally:
        for attributes, old_value in reversed(previous):
            attributes[name] = old_value


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
