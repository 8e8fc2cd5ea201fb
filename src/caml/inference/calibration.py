"""From logits to probabilities that mean what they say. No label changes."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from caml.models.layers import UNSEEN_LOGIT

MIN_EXAMPLES = 8
MAX_LOGITS = 10**6


class Calibration(NamedTuple):
    """Temperature scaling (Guo et al., 2017), after asinh has drawn in the far-out logits.

    A ridge head's scores need the second step: their tails are too long for a softmax.
    """

    temperature: float = 1.0
    squeeze: float = 0.0

    def __call__(self, logits: Tensor) -> Tensor:
        if not self.squeeze:
            return logits / self.temperature
        unseen = logits < UNSEEN_LOGIT / 2
        logits = logits.masked_fill(unseen, 0)
        centred = logits - logits.sum(1, keepdim=True) / (~unseen).sum(1, keepdim=True).clamp(min=1)
        squeezed = (self.squeeze * centred).asinh() / (self.squeeze * self.temperature)
        return squeezed.masked_fill(unseen, UNSEEN_LOGIT)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(logits)).softmax(1).numpy()

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "Calibration":
        """The one that makes the labels most likely. Rows with a NaN are passed over."""
        usable = np.flatnonzero(~np.isnan(logits).any(1))
        usable = usable[:: 1 + len(usable) * logits.shape[1] // MAX_LOGITS]
        if len(usable) < MIN_EXAMPLES or logits.shape[1] < 2:
            return cls()
        scores, truth = torch.from_numpy(logits[usable]).double(), torch.from_numpy(labels[usable])
        top = scores.topk(2)
        contested = top.values[:, 1] > UNSEEN_LOGIT / 2
        # So many right answers in a row prove no more than this, by Laplace's rule.
        doubt = ((top.indices[:, 0] == truth) & contested) / len(usable)
        answers = torch.stack([truth, top.indices[:, 1]], 1)
        shares = torch.stack([1 - doubt, doubt], 1) * torch.from_numpy(weights[usable])[:, None]
        # The search is in units of the usual lead, whatever the learner's scale.
        lead = float(top.values.diff().abs().where(contested[:, None], 0).mean()) or 1.0

        def build_candidate(logs: np.ndarray) -> Calibration:
            return cls(lead * float(np.exp(logs[0])), float(np.exp(logs[1])) / lead)

        def compute_loss(logs: np.ndarray) -> float:
            likelihoods = (
                build_candidate(logs)(scores).log_softmax(1).gather(1, answers).clamp(min=-50)
            )
            return -float((shares * likelihoods).sum() / shares.sum())

        options = {"initial_simplex": [[-1, -1], [-2, -1], [-1, 0]], "xatol": 0.05, "fatol": 1e-4}
        bounds = [(-6, 8), (-4, 2)]
        return build_candidate(
            minimize(compute_loss, [-1, -1], method="Nelder-Mead", bounds=bounds, options=options).x
        )
