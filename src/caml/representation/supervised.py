"""Baselines without meta-learning: pre-training, SR-NN (Liu et al., 2019) and no training."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from caml.data.episodes import Episode
from caml.errors import checked
from caml.models.encoders import encode_inputs
from caml.representation.base import RepresentationLearner


class Pretraining(RepresentationLearner):
    """Trains the encoder with a linear classifier over all the meta-training classes.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    input_shape : tuple of int, default=(1, 28, 28)
        Shape of one example. A run supplies it.
    classes : int, default=964
        Number of meta-training classes. A run supplies it.
    **settings
        The parameters of `RepresentationLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        input_shape: tuple[int, ...] = (1, 28, 28),
        classes: PositiveInt = 964,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        feature_count = encode_inputs(model, [torch.zeros(1, *input_shape)]).shape[1]
        self.classifier = nn.Linear(feature_count, classes)

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        features = self.forward_with_autocast(self.encoder, episode.inputs)
        logits = self.forward_with_autocast(self.classifier, features)
        labels = episode.classes[episode.labels]
        return cross_entropy(logits, labels) + self.compute_penalty(features)

    def compute_penalty(self, features: Tensor) -> Tensor | float:
        return 0.0


class SRNN(Pretraining):
    """Pre-training with a Set-KL penalty that makes the features sparse (Liu et al., 2019).

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    beta : float, default=0.1
        Target mean activation. Only features whose batch mean exceeds it are penalised.
    strength : float, default=1.0
        Weight of the penalty in the loss.
    **settings
        The parameters of `Pretraining` and `RepresentationLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        beta: Annotated[float, Field(gt=0)] = 0.1,
        strength: NonNegativeFloat = 1.0,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.beta, self.strength = beta, strength

    def compute_penalty(self, features: Tensor) -> Tensor:
        ratio = self.beta / features.mean(0).clamp(min=self.beta)
        return self.strength * (ratio - ratio.log() - 1).mean()


class Scratch(RepresentationLearner):
    """Leaves the encoder as it was initialised.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, steps=0)
