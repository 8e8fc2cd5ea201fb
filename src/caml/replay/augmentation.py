"""Random changes to replayed examples, so that a small buffer is not learned by heart."""

from copy import copy
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from caml.batch import Array, get_device, to_device
from caml.compiling import compile_with_cache
from caml.errors import Share, checked


class Augmentation:
    """Each amount bounds a uniform draw. All but `dropout` apply only to `spatial` images.

    Parameters
    ----------
    rotation : float, default=0.0
        In degrees.
    shift, elastic, crop : float, default=0.0
        As fractions of a side.
    stretch : float, default=0.0
        Added to each entry of the warp's matrix.
    dropout : float, default=0.0
        The fraction of input values that are set to zero.
    flip : bool, default=False
        Whether half of the images are mirrored.
    colour : float, default=0.0
        The relative change of contrast, saturation and brightness.
    arriving : bool, default=False
        Whether the incoming examples are changed too.
    spatial : bool, default=True
        Whether neighbouring pixels are related.
    zoom : float, default=0.0
        The fraction of each side that is cut off before the rest is enlarged to the old size.
    greyscale : float, default=0.0
        The probability that an image's channels are replaced by their mean.
    """

    @checked
    def __init__(
        self,
        rotation: Annotated[float, Field(ge=0, le=180)] = 0.0,
        shift: Share = 0.0,
        stretch: Share = 0.0,
        elastic: Share = 0.0,
        dropout: Share = 0.0,
        crop: Share = 0.0,
        flip: bool = False,
        colour: Share = 0.0,
        arriving: bool = False,
        spatial: bool = True,
        zoom: Share = 0.0,
        greyscale: Share = 0.0,
    ) -> None:
        self.bounds = np.array([np.radians(rotation), *[shift] * 2, *[stretch] * 4, *[elastic] * 8])
        self.warps = spatial and bool(zoom or self.bounds.any())
        self.zoom, self.greyscale = zoom, greyscale * spatial
        self.crop, self.flip, self.colour = (crop, flip, colour) if spatial else (0.0, False, 0.0)
        self.dropout, self.arriving = dropout, arriving

    def __bool__(self) -> bool:
        return any((self.warps, self.dropout, self.crop, self.flip, self.colour, self.greyscale))

    def copy_with_flip(self) -> Self:
        """The same augmentation, which also mirrors half of the images."""
        augmentation = copy(self)
        augmentation.flip = True
        return augmentation

    def __call__(self, inputs: Array, rng: np.random.Generator, incoming_count: int = 1) -> Array:
        """The changed `inputs`, which may be overwritten. The incoming examples come first."""
        kept_count, are_images = 0 if self.arriving else incoming_count, inputs.ndim == 4
        if self.warps and are_images:
            uniform = rng.random((len(inputs), len(self.bounds)))
            terms = _compute_warp_terms(self.bounds, uniform, kept_count, *inputs.shape[2:])
            if self.zoom:
                _zoom_warp_terms(terms[0][kept_count:], terms[1][kept_count:], self.zoom, rng)
            warp = _warp_on_device if isinstance(inputs, Tensor) else _warp_arrays
            inputs = warp(inputs, *terms)
        changed = inputs[kept_count:]
        if are_images and (self.crop or self.flip) and len(changed):
            _crop_and_flip(torch.as_tensor(changed), self.crop, self.flip, rng)
        if are_images and self.colour and len(changed):
            _apply_colour_jitter(torch.as_tensor(changed), self.colour, rng)
        if are_images and self.greyscale and len(changed):
            _remove_colour(torch.as_tensor(changed), self.greyscale, rng)
        if self.dropout:
            is_kept = rng.random(tuple(changed.shape), np.float32) >= self.dropout
            changed *= to_device(is_kept, get_device(inputs))
            changed /= 1 - self.dropout
        return inputs


def _gather_pixels(images: Tensor, indices: Tensor) -> Tensor:
    """The same flat `indices`, of shape (n, 1, pixels), from every channel."""
    return images.flatten(2).gather(2, indices.expand(-1, images.shape[1], -1))


def _crop_and_flip(images: Tensor, crop: float, flip: bool, rng: np.random.Generator) -> None:
    """Pad with zeros, cut out a window of the old size, and mirror half of them. In place."""
    count, _, height, width = images.shape
    above, beside = round(crop * height), round(crop * width)
    ys = rng.integers(2 * above + 1, size=(count, 1, 1)) + np.arange(height)[:, None]
    xs = rng.integers(2 * beside + 1, size=(count, 1, 1)) + np.arange(width)
    if flip:
        xs = np.where(rng.random((count, 1, 1)) < 0.5, xs[..., ::-1], xs)
    padded = functional.pad(images, (beside, beside, above, above))
    indices = to_device((ys * padded.shape[3] + xs).reshape(count, 1, -1), images.device)
    images[:] = _gather_pixels(padded, indices).view(images.shape)


def _apply_colour_jitter(images: Tensor, amount: float, rng: np.random.Generator) -> None:
    """In place. Brightness moves by the image's own spread, since inputs have any scale."""
    draws = rng.uniform(-amount, amount, (3, len(images), 1, 1, 1)).astype(np.float32)
    contrast, saturation, brightness = to_device(draws, images.device)
    spread, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
    images += saturation * (images - images.mean(1, keepdim=True))
    images += contrast * (images - mean) + brightness * spread


def _remove_colour(images: Tensor, probability: float, rng: np.random.Generator) -> None:
    """In place."""
    is_grey = to_device(rng.random((len(images), 1, 1, 1)) < probability, images.device)
    images[:] = torch.where(is_grey, images.mean(1, keepdim=True), images)


def _zoom_warp_terms(
    by_column: np.ndarray, by_row: np.ndarray, zoom: float, rng: np.random.Generator
) -> None:
    """Map the source coordinates into a random window of each image, in place."""
    cut = rng.uniform(0, zoom, (len(by_column), 1, 1))
    sides = np.array([[by_column.shape[2]], [by_row.shape[2]]])
    by_column[:] = (1 - cut) * by_column + cut * sides * rng.random((len(cut), 2, 1))
    by_row *= 1 - cut


def _warp_on_device(images: Tensor, by_column: np.ndarray, by_row: np.ndarray) -> Tensor:
    """Nearest-neighbour sampling at the coordinates of `_compute_warp_terms`."""
    height, width = images.shape[2:]
    columns, rows = (to_device(terms, images.device) for terms in (by_column, by_row))
    x, y = (columns[:, :, None] + rows[..., None]).flatten(2).split(1, 1)
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    sources = (y.long() * width + x.long()) * is_inside
    return (_gather_pixels(images, sources) * is_inside).view(images.shape)


@compile_with_cache(error_model="numpy", fastmath=True)
def _warp_arrays(images: np.ndarray, by_column: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    """`_warp_on_device` for the fused back end, whose step is shorter than a few tensor calls."""
    count, channels, height, width = images.shape
    pixels = images.reshape(count, channels, height * width)
    out = np.empty_like(pixels)
    source = np.empty(height * width, np.uint32)
    inside = np.empty(height * width, np.float32)
    for i in range(count):
        columns, rows = by_column[i], by_row[i]
        for y in range(height):
            line = np.uint64(y * width)
            for x in range(np.uint64(width)):
                from_x, from_y = columns[0, x] + rows[0, y], columns[1, x] + rows[1, y]
                fits = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
                source[line + x] = np.int32(from_y) * width + np.int32(from_x) if fits else 0
                inside[line + x] = fits
        for channel in range(channels):
            for pixel in range(height * width):
                out[i, channel, pixel] = inside[pixel] * pixels[i, channel, source[pixel]]
    return out.reshape(images.shape)


@compile_with_cache(error_model="numpy", fastmath=True)
def _compute_warp_terms(
    bounds: np.ndarray, uniform: np.ndarray, kept_count: int, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """An affine map plus a smooth wave along each axis, for all but the first `kept_count` images.

    A source x or y is a term for the pixel's column plus a term for its row.
    """
    by_column = np.empty((len(uniform), 2, width), np.float32)
    by_row = np.empty((len(uniform), 2, height), np.float32)
    waves_x, waves_y = _compute_waves(width), _compute_waves(height)
    for i in range(len(uniform)):
        r = bounds * (2 * uniform[i] - 1) * (i >= kept_count)
        cos, sin = np.cos(r[0]), np.sin(r[0])
        _compute_axis_term(by_column[i, 0], waves_x, cos + r[3], r[7], r[8], width * (0.5 + r[1]))
        _compute_axis_term(by_column[i, 1], waves_x, sin + r[4], r[9], r[10], height * (0.5 + r[2]))
        _compute_axis_term(by_row[i, 0], waves_y, r[5] - sin, r[11], r[12], 0.0)
        _compute_axis_term(by_row[i, 1], waves_y, cos + r[6], r[13], r[14], 0.0)
    return by_column, by_row


@compile_with_cache()
def _compute_waves(side: int) -> np.ndarray:
    """Each pixel's distance from the centre, and two waves of one and a half periods a side."""
    distance = np.arange(side) - (side - 1) / 2
    phase = 3 * np.pi * distance / side
    return np.stack((distance, side * np.sin(phase), side * np.cos(phase)))


@compile_with_cache(fastmath={"contract"})
def _compute_axis_term(
    out: np.ndarray, waves: np.ndarray, gradient: float, sine: float, cosine: float, offset: float
) -> None:
    for i in range(len(out)):
        out[i] = offset + gradient * waves[0, i] + sine * waves[1, i] + cosine * waves[2, i]
