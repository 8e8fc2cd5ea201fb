"""The precision in which pretrained encoders compute."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

from caml.backends.kernels.frozen import use_frozen_kernels
from caml.models.placement import get_input_template, has_bfloat16


def select_precision(module: nn.Module) -> str:
    return "bf16-mixed" if has_bfloat16(get_input_template(module).device) else "32-true"


@contextmanager
def use_encoding_mode(module: nn.Module, is_narrow: bool) -> Iterator[None]:
    """No gradients and, if `is_narrow`, bfloat16."""
    template = get_input_template(module)
    kernels = use_frozen_kernels() if is_narrow and template.is_cpu else nullcontext()
    with torch.no_grad(), torch.autocast(template.device.type, torch.bfloat16, is_narrow), kernels:
        yield
