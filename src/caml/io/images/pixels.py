"""Mapping images of any storage type onto one scale, from 0 to 255.

A data set has a window of values for each storage type in it, fitted on its training images.
How an image is read depends on those windows and on the image, never on the rest of its batch.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from caml.errors import DataWarning, InputError, emit_warning

Window = tuple[str, float, float]  # a type of storage, and the values read as black and white
Range = tuple[float, float]

UNIT, BYTE, WORD = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0)
BYTES = "8-bit"
USUAL_SCALES = {
    "boolean": [UNIT],
    BYTES: [BYTE],
    "16-bit": [BYTE, WORD],
    "integer": [BYTE, WORD],
    "float": [UNIT, BYTE, WORD],
}
OVERSHOOT = 0.5  # of a window's width, on either side; resizing and noise leave some
MIN_FILL_FRACTION = 1 / 8  # images that use less of a scale are not clearly on it


def get_storage_type(values: np.ndarray) -> str:
    if values.dtype == np.uint8:
        return BYTES
    integer_type = "16-bit" if values.itemsize == 2 else "integer"
    return {"b": "boolean", "f": "float"}.get(values.dtype.kind, integer_type)


def compute_value_range(image: np.ndarray) -> Range:
    """Return the minimum and maximum, without non-finite pixels and outliers."""
    finite = image[np.isfinite(image)].astype(np.float64)
    if not finite.size:
        raise InputError("it holds only NaN or infinite values")
    values = select_inliers(finite, 0.1, 30)
    return float(values.min()), float(values.max())


def fit_windows(
    ranges: Mapping[str, Sequence[Range] | np.ndarray], stored: tuple[Window, ...], source: object
) -> tuple[Window, ...]:
    """Return the `stored` windows, and new ones for the storage types that they lack.

    `ranges` holds `compute_value_range` of the training images, by storage type.
    """
    windows = stored
    for storage, found in ranges.items():
        if _get_scales(stored, storage):
            try:
                select_window(storage, tuple(np.median(found, axis=0)), stored, strict=True)
            except InputError as error:
                raise InputError(f"{source} cannot be used: {error}") from error
        else:
            known = [*_get_scales(stored), *USUAL_SCALES[storage]]
            scales = _fit_scales(storage, np.array(found), known)
            windows += tuple((storage, *scale) for scale in scales)
    return windows


def select_window(
    storage: str, span: Range, windows: tuple[Window, ...] | None, strict: bool
) -> Range:
    """Return the scale of an image whose values have this `span`.

    If none fits, that is an error with `strict`, and otherwise the last scale is returned.
    """
    low, high = span
    usual = USUAL_SCALES[storage]
    # Format 1 kept no windows, and read masks of zeros and ones as black and white.
    fitted = _get_scales(windows, storage) if windows is not None else [UNIT, BYTE]
    if storage == BYTES:
        return UNIT if UNIT in fitted and high <= 1 and (windows or low == 0) else BYTE
    # Each candidate is a scale, and how far the span may exceed it.
    candidates = [(scale, OVERSHOOT) for scale in fitted] + [(scale, 2) for scale in fitted[-1:]]
    for black, white in [*_get_scales(windows or ()), *usual]:
        if high - black >= MIN_FILL_FRACTION * (white - black):
            candidates.append(((black, white), MIN_FILL_FRACTION))
    if not fitted:  # for a dark image
        candidates += [(s, OVERSHOOT) for s in usual if s == usual[0] or high > s[1] / 64]
    for scale, tolerance in candidates:
        if _contains_range(scale, span, tolerance):
            return scale
    if strict:
        scales = " or ".join(f"{black:g} to {white:g}" for black, white in fitted or usual)
        raise InputError(
            f"its values run from {low:g} to {high:g}, "
            f"but the stored run takes {storage} images with values from {scales}"
        )
    return (fitted or usual)[-1]


def to_levels(images: np.ndarray, scale: Range) -> np.ndarray:
    """Map `scale` to 0 to 255, for one image or for a batch without NaN. Some overshoot stays."""
    black, white = scale
    if not (finite := np.isfinite(images)).all():
        images = np.where(np.isnan(images), np.median(images[finite]), images)
    with np.errstate(over="ignore"):
        levels = (images - np.float64(black) if black else images).astype(np.float32)
        levels *= np.float32(255 / (white - black))
    return levels.clip(-255 * OVERSHOOT, 255 * (1 + OVERSHOOT), out=levels)


def convert_batch_to_levels(
    images: np.ndarray, windows: tuple[Window, ...] | None, strict: bool, name: str
) -> np.ndarray:
    storage = get_storage_type(images)
    fitted = [UNIT] if windows is None else _get_scales(windows, storage)
    if storage == BYTES and UNIT not in fitted:
        return images
    flat = images.reshape(len(images), -1)
    spans = flat.min(1), flat.max(1)
    if storage == BYTES:
        scales = (select_window(BYTES, span, windows, strict) for span in zip(*spans, strict=True))
        factors = np.array([255 if scale == UNIT else 1 for scale in scales], np.uint8)
        return images * factors.reshape(-1, 1, 1, 1)
    levels, is_on_scale = np.empty(images.shape, np.float32), np.zeros(len(images), bool)
    # Most images are on the first scale, and need no search for outliers.
    if fitted and (is_on_scale := _contains_range(fitted[0], spans, OVERSHOOT)).any():
        levels[is_on_scale] = to_levels(images[is_on_scale], fitted[0])
    for row in np.flatnonzero(~is_on_scale):
        try:
            scale = select_window(storage, compute_value_range(images[row]), windows, strict)
        except InputError as error:
            raise InputError(f"{name}[{row}] cannot be read as an image: {error}") from error
        levels[row] = to_levels(images[row], scale)
    return levels


def _fit_scales(storage: str, ranges: np.ndarray, known: list[Range]) -> list[Range]:
    if storage == BYTES:
        return [UNIT] if ranges.max() == 1 else []
    if storage == "float":
        # Images on both usual scales, with almost none in between, come from two programs.
        fractions = [np.mean([_is_range_filled(s, span) for span in ranges]) for s in (UNIT, BYTE)]
        if min(fractions) >= 0.05 and sum(fractions) >= 0.9:
            return [UNIT, BYTE]
    low = np.quantile(ranges[:, 0], 0.05, method="higher")
    high = np.quantile(ranges[:, 1], 0.95, method="lower")
    inliers = ranges[_contains_range((low, high), ranges.T, 10)] if low < high else ranges
    low, high = float(inliers.min()), float(inliers.max())
    own_scale = low, (high if high > low else low + 1)
    scale = next((s for s in known if _is_range_filled(s, (low, high))), own_scale)
    widths = np.ptp(ranges, axis=1) / (scale[1] - scale[0])
    if (fraction := np.mean((widths > 0) & (widths < 1 / 128))) >= 0.1:
        emit_warning(
            f"{fraction:.0%} of the {storage} images are almost blank beside the others, "
            f"which run from {low:g} to {high:g}; if their units differ, save them alike",
            DataWarning,
        )
    return [scale]


def _get_scales(windows: Sequence[Window], storage: str | None = None) -> list[Range]:
    return [(black, white) for kind, black, white in windows if storage in (kind, None)]


def _contains_range(scale: Range, span: Any, tolerance: float) -> Any:
    """`span` is one range, or a row of lows and a row of highs. `tolerance` is in widths."""
    margin = np.float64(tolerance * (scale[1] - scale[0]))
    return (span[0] >= scale[0] - margin) & (span[1] <= scale[1] + margin)


def _is_range_filled(scale: Range, span: Range) -> bool:
    used = (span[1] - span[0]) / (scale[1] - scale[0])
    return bool(used >= MIN_FILL_FRACTION and _contains_range(scale, span, min(used, 1) / 10))


def select_inliers(values: np.ndarray, tail: float, reach: float) -> np.ndarray:
    """Return the values within `reach` widths of the central range of the distinct values.

    That range omits the fraction `tail` on each side. Counting each value once keeps a background,
    or a no-data marker, from becoming the central range.
    """
    distinct = np.unique(values)
    skipped = int(tail * len(distinct))
    low, high = float(distinct[skipped]), float(distinct[-1 - skipped])
    return values[(values >= low - reach * (high - low)) & (values <= high + reach * (high - low))]
