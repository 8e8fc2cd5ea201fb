"""Features that need no labels: two layers of a dictionary of patches (Coates and Ng, 2011)."""

from math import prod

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from caml.errors import InputError, checked

FEATURES = 4096
FITTED_PATCHES = 40_000
FIRST_FILTERS, FIRST_GRID, MIXED_CHANNELS, LAST_GRID = 64, 10, 48, 2
KMEANS_ITERATIONS = 5
EPSILON = 1e-12


class PatchEncoder(nn.Module):
    """Two layers of whitened patch dictionaries, which `fit` learns from unlabelled images.

    The output is the sum of an image's features and its mirror image's, less their mean.

    Parameters
    ----------
    input_shape : tuple of int, default=(3, 32, 32)
        Channels, height and width of an image of at least 4×4 pixels.
    features : int, default=4096
        Number of output features, which is rounded up to a multiple of 8.
    """

    encoding_batch_size = 8  # the responses of this many images fit in a core's cache

    @checked
    def __init__(
        self, input_shape: tuple[int, ...] = (3, 32, 32), features: PositiveInt = FEATURES
    ) -> None:
        super().__init__()
        if len(input_shape) != 3 or min(input_shape[1:]) < 4:
            raise InputError("encoder=patches takes images of at least 4×4 pixels")
        filters = -(-features // (2 * LAST_GRID**2))
        self.first = _Dictionary(input_shape, 4, 16 * input_shape[0], FIRST_FILTERS, FIRST_GRID)
        self.mixing = _Whitening(2 * FIRST_FILTERS, MIXED_CHANNELS)
        mixed = (MIXED_CHANNELS, FIRST_GRID, FIRST_GRID)
        self.second = _Dictionary(mixed, 3, 192, filters, LAST_GRID)
        self.centre = nn.Buffer(torch.zeros(2 * LAST_GRID**2 * filters))

    def forward(self, images: Tensor) -> Tensor:
        x = images.movedim(1, -1)
        straight, mirrored = (self.second(self.mixing(self.first(v))) for v in (x, x.flip(2)))
        return (straight + mirrored).flatten(1) - self.centre

    def fit(self, images: Tensor, rng: torch.Generator) -> None:
        x = images.movedim(1, -1)
        self.first.fit(x, 0.003, rng)
        pooled = torch.cat([self.first(part) for part in x.split(self.encoding_batch_size)])
        self.mixing.fit(pooled.flatten(0, 2), 1.0)
        self.second.fit(self.mixing(pooled), 1.0, rng)
        features = torch.cat([self(part) for part in images.split(self.encoding_batch_size)])
        self.centre.add_(features.mean(0))


class _Whitening(nn.Module):
    """Projects onto the leading principal components, each scaled to about unit variance."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.zeros(outputs, inputs))
        self.bias = nn.Buffer(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)

    def fit(self, rows: Tensor, damping: float) -> None:
        """`damping`, in units of the mean variance, keeps noise from being magnified."""
        variances, directions = torch.linalg.eigh(rows.T.cov(correction=0).double())
        variances, directions = variances[-len(self.bias) :], directions[:, -len(self.bias) :]
        scales = (variances + damping * variances.mean() + EPSILON).rsqrt()
        self.weight.copy_((directions * scales).T)
        self.bias.copy_(-self.weight @ rows.mean(0))


class _Dictionary(nn.Module):
    """Matches whitened patches with each filter and its negative, and pools over a grid.

    Images have their channels last.
    """

    def __init__(
        self, shape: tuple[int, ...], side: int, components: int, filters: int, grid: int
    ) -> None:
        super().__init__()
        self.side, self.grid = side, grid
        self.whitening = _Whitening(shape[0] * side**2, components)
        self.filters = nn.Buffer(torch.zeros(components, filters))
        self.faint = nn.Buffer(torch.ones(()))  # a patch of less energy than this is mostly noise
        windows = (_build_pooling_windows(length - side + 1, grid) for length in shape[1:])
        self.pooling = nn.Buffer(torch.kron(*windows), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.whitening(self._extract_patches(images))
        energy = patches.square().mean(2, keepdim=True) + EPSILON
        # In units of a random direction's response; only what exceeds one counts.
        responses = (patches * energy.rsqrt()) @ self.filters
        # A patch's weight is about the square root of its contrast.
        pooling = self.pooling * (energy / (energy + self.faint).sqrt()).sqrt().mT
        pooled = [pooling @ (responses - 1).relu_(), pooling @ (-1 - responses).relu_()]
        return torch.cat(pooled, 2).sqrt().unflatten(1, (self.grid, self.grid))

    def fit(self, images: Tensor, damping: float, rng: torch.Generator) -> None:
        shape = len(images), -(-FITTED_PATCHES // len(images))
        indices = torch.randint(self.pooling.shape[1], shape, generator=rng)
        samples = zip(images, indices, strict=True)
        rows = torch.cat([self._extract_patches(x[None])[0, positions] for x, positions in samples])
        self.whitening.fit(rows, damping)
        rows = self.whitening(rows)
        self.faint.copy_(0.1 * rows.square().mean())
        rows = normalize(rows)
        # Spherical k-means, in which a patch and its negative belong together.
        filters = normalize(torch.randn(self.filters.T.shape, generator=rng))
        for _ in range(KMEANS_ITERATIONS):
            matches = rows @ filters.T
            nearest = matches.abs().argmax(1)
            weighted_rows = rows * matches.gather(1, nearest[:, None])
            filters = normalize(filters.index_add(0, nearest, weighted_rows))
        self.filters.copy_(filters.T)

    def _extract_patches(self, images: Tensor) -> Tensor:
        windows = images.unfold(1, self.side, 1).unfold(2, self.side, 1).movedim(3, -1)
        return windows.reshape(-1, self.pooling.shape[1], prod(windows.shape[3:]))


def _build_pooling_windows(length: int, cells: int) -> Tensor:
    """Return Gaussian weights over the `length` positions for each of the `cells` along a side."""
    positions = (torch.arange(length) + 0.5) / length * cells
    return (-2.5 * (positions - torch.arange(cells)[:, None] - 0.5).square()).softmax(1)
