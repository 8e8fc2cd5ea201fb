"""The description of a run's inputs, from which its preprocessor is built."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from caml.errors import InputError
from caml.io.images.pixels import Window
from caml.preprocessing.base import compute_length_divisor
from caml.preprocessing.features import FeaturePreprocessor
from caml.preprocessing.images import ImagePreprocessor, has_spatial_structure
from caml.preprocessing.raw_tables import select_table_preprocessor
from caml.preprocessing.tables import TablePreprocessor

MIN_SPREAD = 48.0  # grey levels


@dataclass(frozen=True)
class InputSpec:
    """It is fitted on training rows and stored in the checkpoint.

    `offset`, `divisor`, `bound` and `cap` are the state of the `preprocessor`.
    """

    shape: tuple[int, ...]
    offset: tuple[float, ...] = (0.0,)  # one for all values, or one for each channel or feature
    divisor: tuple[float, ...] = (255.0,)
    pixels: bool = True  # raw values are on an image file's scale, 0 to 255
    spatial: bool = True  # neighbouring pixels are related, so warping makes sense
    bound: float | None = None
    windows: tuple[Window, ...] | None = None  # how images in other storage get onto that scale
    cap: float | None = None
    any_size: bool = False  # images stay as they are, even as files, for an encoder to resize
    table: dict[str, Any] | None = None  # the state of the `TablePreprocessor` that made the rows
    grey_arrays: bool = False  # with `any_size`: it was trained on arrays of one channel
    ignores_model_preprocessing: bool = False  # as runs before format 4 do
    text: dict[str, Any] | None = None  # for strings: the settings that tables are read with

    @property
    def has_distinct_examples(self) -> bool:
        """Whether equal examples are one example, as images and texts are, and rows need not be."""
        return self.pixels or self.text is not None

    @classmethod
    def from_table(cls, table: TablePreprocessor, reading: dict[str, Any]) -> Self:
        """`reading` is empty if the columns have no names."""
        table.reading = reading
        return cls((table.width,), (0.0,), (1.0,), False, False, table=table.state_dict())

    @classmethod
    def fit(
        cls, raw: np.ndarray, rows: np.ndarray, pixels: bool, windows: tuple[Window, ...] = ()
    ) -> Self:
        """Centre and scale by the statistics of the training `rows`."""
        if raw.ndim == 2:
            state = FeaturePreprocessor.fit(raw, rows).state_dict()
            return cls(raw.shape[1:], pixels=False, spatial=False, **state)
        state, spatial = (
            ImagePreprocessor.fit(raw, rows).state_dict(),
            has_spatial_structure(raw, rows),
        )
        return cls(raw.shape[1:], pixels=pixels, spatial=spatial, windows=windows, **state)

    @cached_property
    def preprocessor(self) -> ImagePreprocessor | FeaturePreprocessor:
        if len(self.shape) == 1:
            return FeaturePreprocessor(self.shape[0], self.offset, self.divisor, self.bound)
        clips = self.pixels and self.windows is not None
        return ImagePreprocessor(self.shape, self.offset, self.divisor, self.cap, clips)

    @property
    def reading(self) -> dict[str, Any]:
        return self.table["reading"] if self.table else {}

    def create_table_preprocessor(self) -> TablePreprocessor | None:
        kind = select_table_preprocessor(self.is_raw_table)
        return kind.from_state(self.table) if self.table else None

    @property
    def is_raw_table(self) -> bool:
        return bool(self.table and self.table.get("is_raw"))

    def apply_min_spread(self) -> Self:
        """For a scale fitted on the first few images, which may be blank or dim."""
        minimum = MIN_SPREAD * compute_length_divisor(prod(self.shape))
        return replace(self, divisor=tuple(max(minimum, divisor) for divisor in self.divisor))

    def get_image_shape(self) -> tuple[int, ...]:
        """The shape to decode image files to, for a network that takes this input."""
        if not self.pixels or self.shape[0] not in (1, 3):
            raise InputError(
                f"the stored run learned from arrays ({self.describe()}) that are not grey or "
                "colour pixels, so it cannot take image files"
            )
        return self.shape

    def describe(self) -> str:
        if self.text is not None:
            return "text"
        if self.table:
            return f"{len({column['name'] for column in self.table['columns']}):,} columns"
        if len(self.shape) == 1:
            return f"{self.shape[0]} features"
        channels, height, width = self.shape
        return f"{width}×{height} images with {channels} channel{'s' * (channels > 1)}"
