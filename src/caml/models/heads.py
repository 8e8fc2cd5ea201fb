"""A head as plain tensors, so that an inner loop can differentiate through its updates."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import torch
from torch import Generator, Tensor, nn

HeadKind = Literal["linear", "two_layer"]
HIDDEN_UNITS = 1024


class Head(NamedTuple):
    """Linear layers with ReLUs between them. A batch of heads adds a first axis to each tensor."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]

    @classmethod
    def create(cls, kind: str, like: Tensor, classes: int, rng: Generator | None = None) -> Self:
        """Build a head for the features `like`: random if "two_layer", else linear and zero."""
        if kind == "two_layer":
            sizes = pairwise([like.shape[-1], HIDDEN_UNITS, classes])
            weights = [sample_kaiming_rows(rows, fan_in, like, rng) for fan_in, rows in sizes]
        else:
            weights = [like.new_zeros(classes, like.shape[-1])]
        return cls(weights, [like.new_zeros(len(weight)) for weight in weights])

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> Self:
        return cls(tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :])

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.weights, *self.biases]

    def __call__(self, features: Tensor) -> Tensor:
        for layer in range(len(self.weights)):
            features = self.apply_layer(layer, features.relu() if layer else features)
        return features

    def apply_layer(self, layer: int, x: Tensor) -> Tensor:
        weight, bias = self.weights[layer], self.biases[layer]
        if weight.ndim == 2:
            return nn.functional.linear(x, weight, bias)
        return torch.baddbmm(bias[:, None], x, weight.mT)


def extract_hidden_layer(tensors: Sequence[Tensor]) -> Head | None:
    """Return the first layer of the head with these `tensors`, if it has two."""
    return Head([tensors[0].detach()], [tensors[2].detach()]) if len(tensors) == 4 else None


def sample_kaiming_rows(
    rows: int, fan_in: int, like: Tensor, rng: Generator | None = None
) -> Tensor:
    """Draw on the device of `rng`, or else of `like`, whose device and type the result has."""
    values = torch.empty(rows, fan_in, device=(rng or like).device)
    return nn.init.kaiming_normal_(values, generator=rng).to(like)


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """Unlike torch's `one_hot`, this reads no value back to check the labels' range."""
    return labels[..., None] == torch.arange(class_count, device=labels.device)


def build_mean_head(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Build the linear head that picks the nearest class mean: -|x - m|² / 2, up to a constant."""
    sums = features.new_zeros(classes, features.shape[1]).index_add(0, labels, features)
    means = sums / encode_one_hot(labels, classes).sum(0).clamp(min=1)[:, None]
    return Head([means], [-means.square().sum(1) / 2])
