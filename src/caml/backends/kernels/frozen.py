"""Faster bfloat16 passes on the CPU through a network whose weights do not change."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from caml.backends.kernels.substitution import SubstitutionMode

MAX_TOKENS = 1024  # with more, the attention matrix exceeds the CPU cache
TYPICAL_ROWS = 1024

_packed = WeakIdKeyDictionary()  # for each weight: its version, and its values in oneDNN's layout


def use_frozen_kernels() -> SubstitutionMode:
    """Return a context for linear layers and attention. It must be entered under autocast."""
    attention = nn.functional.scaled_dot_product_attention
    return SubstitutionMode({nn.functional.linear: _compute_linear, attention: _compute_attention})


def _compute_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Cache the weight in oneDNN's bfloat16 layout, which torch would rebuild in every pass."""
    # A weight that is not a parameter may be a new tensor in every pass.
    if not (isinstance(weight, nn.Parameter) and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return None
    version = weight.data_ptr(), 0 if weight.is_inference() else weight._version
    if weight not in _packed or _packed[weight][0] != version:
        layout = torch.ops.mkldnn._reorder_linear_weight
        _packed[weight] = version, layout(weight.detach().bfloat16(), TYPICAL_ROWS)
    operands = input.bfloat16(), _packed[weight][1], bias if bias is None else bias.bfloat16()
    return torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")


def _compute_attention(
    query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Tensor | None:
    """Two matrix products take half the time of torch's fused kernel."""
    has_options = any(isinstance(option, Tensor) or option for option in (*args, *kwargs.values()))
    if has_options or key.shape[-2] > MAX_TOKENS:
        return None
    return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
