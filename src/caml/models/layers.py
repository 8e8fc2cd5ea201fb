"""What the built-in networks are made of, besides torch's layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from caml.errors import InputError

COSINE_SCALE = 12.0
UNSEEN_LOGIT = -1e30  # of a class with no examples yet


def extract_logits(output: Any) -> Tensor:
    """Some libraries' classifiers return an object that holds them."""
    logits = getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise InputError(
            f"the model returns a {type(output).__name__}; it must return one tensor of logits"
        )
    return logits


def extract_features(model: Any, inputs: Tensor) -> Tensor:
    """The flat features that the head takes."""
    if hasattr(model, "forward_features"):
        return model.forward_head(model.forward_features(inputs), pre_logits=True)
    _require_sequential(model, "forward_features")
    return Classifier.forward_features(model, inputs)


def get_classifier(model: Any) -> nn.Linear:
    """The model's last layer, whose inputs are the features."""
    if hasattr(model, "get_classifier"):
        return model.get_classifier()
    _require_sequential(model, "get_classifier")
    return model[-1]


def _require_sequential(model: nn.Module, method: str) -> None:
    if not (type(model).forward is nn.Sequential.forward and isinstance(model[-1], nn.Linear)):  # type: ignore[index]
        raise InputError(
            f"this learner needs features, and {type(model).__name__} has no {method} and is no "
            "nn.Sequential that ends in nn.Linear"
        )


class Layers(nn.Sequential):
    def __getitem__(self, index: slice | int) -> Any:
        # nn.Sequential would build a slice with the subclass's constructor, which takes sizes.
        if isinstance(index, slice):
            return nn.Sequential(*list(self)[index])
        return super().__getitem__(index)


class Classifier(Layers):
    """Layers that end in a head, with the methods of timm's models."""

    has_batch_norm = True

    def forward_features(self, inputs: Tensor) -> Tensor:
        for layer in list(self)[:-1]:
            inputs = layer(inputs)
        return inputs

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        """The logits; or, with `pre_logits`, the flat features that the head takes."""
        return features if pre_logits else self[-1](features)

    def get_classifier(self) -> nn.Linear:
        return self[-1]

    def reset_classifier(self, num_classes: int) -> None:
        """Replace the head by an untrained one with that many outputs."""
        head = self.get_classifier()
        self[-1] = type(head)(head.in_features, num_classes).to(head.weight)


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class CosineHead(nn.Linear):
    """A class cannot win by the length of its weights, as the newest ones tend to."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return linear(
            COSINE_SCALE * normalize(input.to(self.weight), dim=-1), normalize(self.weight)
        )


class NearestClassMean(nn.Module):
    """Logits by the cosine between the model's features and each class's mean direction."""

    def __init__(self, model: nn.Module, features: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.model, shape = model, (get_classifier(model).out_features, features.shape[1])
        sums = features.new_zeros(shape).index_put_((labels,), normalize(features), accumulate=True)
        self.means = nn.Buffer(normalize(sums))
        self.bias = nn.Buffer(features.new_full(shape[:1], UNSEEN_LOGIT).index_fill_(0, labels, 0))

    def forward(self, inputs: Tensor) -> Tensor:
        directions = normalize(extract_features(self.model, inputs).to(self.means))
        return linear(COSINE_SCALE * directions, self.means, self.bias)


class Mirrored(nn.Module):
    """The mean of the logits for an image and for its mirror image."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = map(self.model, (inputs, inputs.flip(3)) if inputs.ndim == 4 else (inputs,))
        return torch.stack([extract_logits(output) for output in outputs]).mean(0)
