"""Supervised contrastive replay, SCR (Mai et al., 2021)."""

from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.backends.autograd import AutogradSGD
from caml.batch import fill_weights
from caml.errors import InputError, checked
from caml.learners.replay import Prediction, ReplayLearner
from caml.models.layers import get_classifier


class SCR(ReplayLearner):
    """A supervised contrastive loss on two views of the incoming and the replayed examples.

    One view is the example as it is stored, and `augment` makes the other.

    Parameters
    ----------
    model : nn.Module
        Only its features are used.
    lr : float, default=0.1
    replay_batch_size : int, default=100
    batches_per_example : int, default=1
    temperature : float, default=0.1
        Divides the cosines of the projections.
    projection_size : int, default=128
        The outputs of the two-layer projection, which only training uses.
    prediction : {"class_means"}, default="class_means"
    **settings
        Those of `ReplayLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.1,
        replay_batch_size: NonNegativeInt = 100,
        batches_per_example: PositiveInt = 1,
        temperature: PositiveFloat = 0.1,
        projection_size: PositiveInt = 128,
        prediction: Prediction = "class_means",
        **settings: Any,
    ) -> None:
        super().__init__(model, prediction=prediction, **settings)
        if prediction != "class_means":
            raise InputError(
                "SCR never trains its head, so it needs learner.prediction=class_means"
            )
        self.lr, self.replay_batch_size, self.temperature = lr, replay_batch_size, temperature
        self.batches_per_example, width = batches_per_example, get_classifier(model).in_features
        layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, projection_size)
        self.add_auxiliary_module("projection", nn.Sequential(*layers))

    def update_weights(self, backend: AutogradSGD) -> None:
        for _ in self.iterate_passes(self.batches_per_example):
            entry_rows = self.buffer.sample_rows(self.replay_batch_size, self.rng).tolist()
            batch = self.buffer.get_examples(self.list_batch_rows(entry_rows))
            view = self.augment_inputs(batch.inputs.clone(), 0)
            features = backend.forward_features(torch.cat([batch.inputs, view]))
            losses = compute_contrastive_losses(
                self.auxiliary["projection"](features), batch.targets.repeat(2), self.temperature
            )
            loss = (losses * fill_weights(batch).repeat(2)).mean()
            self.require_finite(loss)
            backend.apply_gradients(backend.compute_gradients(loss), self.lr)
        self.buffer.offer_incoming(self.example_count, self.rng)


def compute_contrastive_losses(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Each row's loss as an anchor (Khosla et al., 2020, equation 2). A class needs two rows."""
    directions = nn.functional.normalize(projections)
    is_self = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = (directions @ directions.T / temperature).masked_fill(is_self, -torch.inf)
    is_positive = (labels[:, None] == labels) & ~is_self
    return -logits.log_softmax(1).masked_fill(~is_positive, 0).sum(1) / is_positive.sum(1)
