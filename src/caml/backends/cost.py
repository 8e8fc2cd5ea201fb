"""What a learner's training costs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from caml.models.layers import extract_logits
from caml.models.placement import get_input_template, override_module_attribute


@dataclass
class Cost:
    """Examples that have passed through the network while `is_counting`, and other work."""

    forward_count: int = 0
    backward_count: int = 0
    closed_form_count: int = 0  # examples that were learned without a gradient
    closed_form_flops: int = 0
    is_counting: bool = False

    def count_pass(self, example_count: int, has_gradient: bool) -> None:
        if self.is_counting:
            self.forward_count += example_count
            self.backward_count += example_count * has_gradient

    @contextmanager
    def set_counting(self, is_counting: bool) -> Iterator[None]:
        previous, self.is_counting = self.is_counting, is_counting
        try:
            yield
        finally:
            self.is_counting = previous

    def get_counts(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if name != "is_counting"}

    def set_counts(self, counts: Mapping[str, int]) -> None:
        """Those that are not given become zero."""
        vars(self).update(Cost(**counts).get_counts())  # type: ignore[arg-type]

    def compute_flops(self, model: nn.Module, input_shape: Sequence[int]) -> int:
        if not self.forward_count:
            return self.closed_form_flops
        forward, backward = measure_example_flops(model, input_shape)
        return (
            forward * self.forward_count + backward * self.backward_count + self.closed_form_flops
        )


@torch.inference_mode(False)
@torch.enable_grad()
def measure_example_flops(model: nn.Module, input_shape: Sequence[int]) -> tuple[int, int]:
    """Of the matrix products and convolutions in an example's forward and backward pass."""
    inputs = torch.zeros(2, *input_shape).to(get_input_template(model))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    with (
        override_module_attribute(model.modules()),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False),  # its RNNs have no backward pass in this mode
    ):
        with FlopCounterMode(display=False) as forward:
            total = extract_logits(model(inputs)).sum()
        with FlopCounterMode(display=False) as backward:
            if total.requires_grad:
                torch.autograd.grad(total, weights, allow_unused=True)
    return forward.get_total_flops() // len(inputs), backward.get_total_flops() // len(inputs)


def count_bytes(value: Any) -> int:
    """Of the arrays and tensors in nested containers."""
    if isinstance(value, Tensor | np.ndarray):
        return value.nbytes
    items = value.values() if isinstance(value, Mapping) else value
    return sum(map(count_bytes, items)) if isinstance(value, Mapping | list | tuple) else 0
