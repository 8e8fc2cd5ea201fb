"""A head that cannot forget: the running mean of each class."""

from math import prod

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from caml.batch import Batch
from caml.errors import checked
from caml.learners.base import StreamLearner
from caml.models.layers import UNSEEN_LOGIT
from caml.preprocessing.rescaling import Rescaling


class NearestMean(nn.Module):
    """Gaussians of one shared, isotropic variance, so the logits are log-likelihoods."""

    counts: Tensor
    squares: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(classes, features))
        self.register_buffer("counts", torch.zeros(classes))
        self.register_buffer("squares", torch.zeros(()))  # summed distance² from the means

    @torch.no_grad()
    def add_example(self, x: Tensor, label: int) -> None:
        """Welford's update."""
        mean = self.means[label]
        self.counts[label] += 1
        gap = x - mean
        mean += gap / self.counts[label]
        self.squares += gap @ (x - mean)

    def compute_variance(self) -> Tensor:
        spread = self.squares / (self.counts.sum() - (self.counts > 0).sum()).clamp(min=1)
        # Features vary together, so dividing by all of them would make every answer certain.
        return torch.where(spread > 0, spread / self.means.shape[1] ** 0.5, 1.0)

    def forward(self, inputs: Tensor) -> Tensor:
        closeness = inputs.flatten(1) @ self.means.T - self.means.square().sum(1) / 2
        return (closeness / self.compute_variance()).masked_fill(self.counts == 0, UNSEEN_LOGIT)


class ClassMeans(StreamLearner):
    """Predicts the nearest class mean, whatever the order of the stream. It suits an encoder.

    Parameters
    ----------
    input_shape : tuple of int
    classes : int
    """

    model: NearestMean
    counts_each_once = can_rescale_inputs = True
    accepts_sample_weights = False

    @checked
    def __init__(self, input_shape: tuple[int, ...], classes: PositiveInt) -> None:
        super().__init__(NearestMean(prod(input_shape), classes))

    def learn_batch(self, batch: Batch, task: int) -> None:
        self.model.add_example(batch.inputs.flatten(), self.incoming_targets.item())
        self.cost.closed_form_count += 1

    @torch.no_grad()
    def rescale_inputs(self, rescaling: Rescaling) -> None:
        """The variance stays: it scales all logits alike."""
        means = self.model.means.double().numpy(force=True)
        rescaling.apply(means)
        self.model.means.copy_(torch.from_numpy(means)).mul_(self.model.counts[:, None] > 0)

    @torch.no_grad()
    def compute_out_of_fold_logits(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """With each example taken out of its class's mean."""
        logits, x = self.compute_outputs(inputs), self.autograd.to_tensor(inputs).flatten(1)
        others = self.model.counts[labels, None] - 1
        mean = self.model.means[labels] + (self.model.means[labels] - x) / others
        closeness = ((x - mean / 2) * mean).sum(1) / self.model.compute_variance()
        logits[np.arange(len(labels)), labels] = closeness.numpy(force=True)
        return np.where(others.numpy(force=True) > 0, logits, np.nan)
