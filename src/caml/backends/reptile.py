"""Reptile's update (Nichol et al., 2018): take some steps, then keep a fraction of the change."""

import torch
from torch import Tensor


def copy_initial_weights(weights: list[Tensor], fraction: float) -> list[Tensor]:
    """Empty if all of the change will be kept."""
    return [weight.detach().clone() for weight in weights] if fraction != 1 else []


def interpolate_weights(fraction: float, weights: list[Tensor], start: list[Tensor]) -> None:
    if start:
        with torch.no_grad():
            torch._foreach_lerp_(weights, start, 1 - fraction)
