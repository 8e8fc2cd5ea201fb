"""Running sums of features, and the linear heads that follow from them alone."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caml.models.layers import UNSEEN_LOGIT

# The penalties that are tried, in units of an example's mean squared distance from the centre.
PENALTIES = np.logspace(-4, 3, 29)
# Ridge's scores lie between 0 and 1, which a softmax would hardly tell apart.
SHARPNESS = 10.0
PROBES = 64
BAND = 512  # rows of the Gram matrix


class SufficientStatistics(NamedTuple):
    """In float64, on any device that has it."""

    gram: Tensor  # Σ hhᵀ
    sums: Tensor  # each class's Σ h
    counts: Tensor

    def add_examples(
        self, features: Tensor, labels: Tensor, weights: Tensor | None = None, sign: int = 1
    ) -> "SufficientStatistics":
        """Only to the upper bands of `gram`, which halves the work. `symmetrise` completes it."""
        weighted = features if weights is None else features * weights[:, None]
        for start in range(0, len(self.gram), BAND):
            band = slice(start, start + BAND)
            self.gram[band, start:].addmm_(weighted[:, band].T, features[:, start:], alpha=sign)
        self.sums.index_add_(0, labels, weighted, alpha=sign)
        sizes = features.new_ones(len(labels)) if weights is None else weights.to(features)
        self.counts.index_add_(0, labels, sizes, alpha=sign)
        return self

    def symmetrise(self) -> "SufficientStatistics":
        for start in range(BAND, len(self.gram), BAND):
            self.gram[start : start + BAND, :start] = self.gram[:start, start : start + BAND].T
        return self

    def compute_example_basis(self, example_count: int) -> Tensor:
        """An orthonormal basis, for fewer examples than features."""
        shape, rng = (len(self.gram), example_count), torch.Generator().manual_seed(0)
        return torch.linalg.qr(self.gram @ torch.randn(shape, generator=rng).to(self.gram)).Q

    def compute_head_basis(self, features: Tensor, penalty: float) -> Tensor:
        """A basis that holds every head which is left when some of these examples are taken out."""
        vectors = torch.cat([features, self.sums]).T
        return torch.linalg.qr(self._solve_regularised(self.gram.clone(), penalty, vectors)).Q

    def project_onto(self, basis: Tensor | None) -> "SufficientStatistics":
        if basis is None:
            return self
        return SufficientStatistics(basis.T @ self.gram @ basis, self.sums @ basis, self.counts)

    def compute_class_moments(self) -> tuple[Tensor, Tensor]:
        """For one-hot targets: their centred products with the features, and with themselves."""
        total = self.counts.sum()
        moments = self.sums - self.counts.outer(self.sums.sum(0) / total)
        return moments, total - self.counts.square().sum() / total

    def split_target(self) -> tuple["SufficientStatistics", Tensor, Tensor, Tensor]:
        """Where the first feature is a target: the others' sums, its two moments, and its mean."""
        mean = self.sums[:, 0] / self.counts
        products = self.gram[:1] - mean * self.sums
        features = SufficientStatistics(self.gram[1:, 1:], self.sums[:, 1:], self.counts)
        return features, products[:, 1:], products[0, 0], mean

    def solve_regression(self, moments: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights, and the bias for a centred target."""
        weights = self._solve_regularised(self._compute_within_class_scatter(), penalty, moments.T)
        return weights.T, -(self.sums @ weights)[0] / self.counts

    def select_penalty(self, moments: Tensor, spread: Tensor) -> float:
        """By generalised cross-validation (Golub, Heath and Wahba, 1979), from the sums alone."""
        total = self.counts.sum()
        mean = self.sums.sum(0) / total
        variances, directions = torch.linalg.eigh(self.gram - total * mean.outer(mean))
        variances = variances.clamp(min=0)
        explained = (moments @ directions).square().sum(0)
        penalties = variances.new_tensor(PENALTIES)[:, None] * (variances.sum() / total).clamp(1e-9)
        shrunk = variances + penalties
        residual = spread - (explained * (shrunk + penalties) / shrunk**2).sum(1)
        dof = total - 1 - (variances / shrunk).sum(1)
        # Near interpolation both are zero but for rounding.
        error = torch.where(dof > 0.05 * total, residual / dof**2, torch.inf)
        return float(penalties[error.argmin() if error.isfinite().any() else -1])

    def estimate_degrees_of_freedom(self, penalty: float) -> Tensor:
        """Near the value that `solve_head` would find, from random probes (Hutchinson, 1989)."""
        rng = torch.Generator().manual_seed(0)
        probes = torch.randn(len(self.gram), PROBES, generator=rng).sign().to(self.gram)
        within = self._compute_within_class_scatter()
        dof = (probes * self._solve_regularised(within, penalty, within @ probes)).sum() / PROBES
        return dof / (self.counts - 1).clamp(min=0).sum()

    def compute_leave_one_out_scores(
        self, features: Tensor, labels: Tensor, penalty: float
    ) -> Tensor:
        """Ridge's one-hot estimates for examples in the sums, each as if it were not in them."""
        total = self.counts.sum()
        mean, moments = self.sums.sum(0) / total, self.compute_class_moments()[0]
        scatter, centred = self.gram - total * mean.outer(mean), features - mean
        solved = self._solve_regularised(scatter, penalty, centred.T).T
        leverages = (1 / total + (centred * solved).sum(1, keepdim=True)).clamp(max=1 - 1e-9)
        targets = torch.nn.functional.one_hot(labels, len(self.counts))
        return targets - (targets - solved @ moments.T - self.counts / total) / (1 - leverages)

    def solve_head(
        self, penalty: float, balance: bool, discriminant: bool, dof: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Weights and biases. To `balance`, every class counts as if it had the mean size.

        That takes the scatter in every direction, unless `dof`, the degrees of freedom
        per example, is given.
        """
        seen = self.counts > 0
        counts = self.counts[seen]
        balance = balance and len(counts.unique()) > 1
        sizes = counts.mean().expand_as(counts) if balance else counts
        means, shares = self.sums[seen] / counts[:, None], sizes / sizes.sum()
        within = self._compute_within_class_scatter()
        centre = shares @ means
        offsets = means - centre
        if discriminant:
            # Gaussians that share the covariance (within + penalty) / examples.
            weights = counts.sum() * self._solve_regularised(within, penalty, offsets.T).T
            biases = shares.log() - (weights * (centre + offsets / 2)).sum(1)
        else:
            moments = sizes[:, None] * offsets
            sides = torch.cat([moments.T, within], 1) if balance and dof is None else moments.T
            solved = self._solve_regularised(within.addmm_(moments.T, offsets), penalty, sides)
            weights = SHARPNESS * solved[:, : len(counts)].T
            if balance:
                # The mean of few examples is partly noise, which new examples do not share.
                if dof is None:
                    dof = solved[:, len(counts) :].trace() / (counts - 1).sum()
                lead = (weights * offsets).sum(1).mean().clamp(min=1e-11)
                noise = dof * SHARPNESS * sizes[0] / lead
                weights *= ((1 + noise / counts) / (1 + noise / sizes)).sqrt()[:, None]
            biases = SHARPNESS * shares - weights @ centre
        all_weights, all_biases = (
            torch.zeros_like(self.sums),
            torch.full_like(self.counts, UNSEEN_LOGIT),
        )
        all_weights[seen], all_biases[seen] = weights, biases
        return all_weights, all_biases

    def _compute_within_class_scatter(self) -> Tensor:
        seen = self.counts > 0
        sums = self.sums[seen]
        return self.gram.addmm(sums.T, sums / self.counts[seen, None], alpha=-1)

    def _solve_regularised(self, scatter: Tensor, penalty: float, sides: Tensor) -> Tensor:
        """Overwrites `scatter`. The penalty is at least what rounding may have taken from it."""
        scatter.diagonal().add_(max(penalty, 1e-13 * float(self.gram.trace())))
        # A wide matrix is solved twice as fast in float32, if the penalty hides the rounding.
        rounding = len(scatter) ** 0.5 * float(scatter.diagonal().max()) * 2**-23
        if len(scatter) > 8 * BAND and rounding < 0.01 * penalty:
            scatter, sides = scatter.float(), sides.float()
        # In column order, which lets LAPACK work in place.
        factor = torch.linalg.cholesky(scatter.T, out=scatter.T)
        halfway = torch.linalg.solve_triangular(factor, sides, upper=False)
        return torch.linalg.solve_triangular(factor.T, halfway, upper=True).double()
