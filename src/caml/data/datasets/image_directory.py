"""A directory of images: [train|test/][<task>/]<class>/<image>."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from caml.data.cache import load_cached_array, load_cached_images
from caml.data.datasets import tiny_imagenet
from caml.data.datasets.layout import Annotation, infer_annotations
from caml.data.holdout import Part
from caml.data.scaling import InputSpec
from caml.data.scenario import Labelled, Scenario
from caml.errors import DataWarning, InputError, checked, emit_warning
from caml.io.images import decoding as images
from caml.io.images.listing import check_link, compute_directory_signature, walk_directory
from caml.io.images.pixels import BYTES, USUAL_SCALES, Window, fit_windows

MAX_SIZE = 32
SIZE_SAMPLE = 51


def list_labelled_images(
    root: Path, class_level: int | None, allow_empty_classes: bool = False
) -> dict[Path, Annotation]:
    """Map each image below `root` to its part, task and class."""
    if tiny_imagenet.has_layout(root):
        return tiny_imagenet.list_images(root)
    directories = walk_directory(root)
    if not any(directories.values()):
        raise InputError(f"{root} holds no images")
    if allow_empty_classes:
        directories = {directory: paths for directory, paths in directories.items() if paths}
    else:
        for path in chain.from_iterable(directories.values()):
            check_link(path)
    found = infer_annotations(root, directories, class_level)
    return {path: found[directory] for directory in found for path in directories[directory]}


class ImageFolder(Scenario):
    """A directory of images: `<class>/<image>` or `<task>/<class>/<image>`.

    Either layout may be below `train/`, `val/` and `test/`. Tiny-ImageNet is read as distributed.

    Parameters
    ----------
    path : Path
        The root directory.
    max_size : int, default=None
        The longest side in pixels. Images are resized to their median size, scaled down to this
        limit. None takes 32, or 64 for Tiny-ImageNet.
    class_level : int, default=None
        The directory level that names the class, counted from 1 without the level of `train/`.
        None infers it.
    **settings
        The order, tasks, hold-out and defects, as in `Scenario`.
    """

    @checked
    def __init__(
        self,
        path: Path,
        max_size: PositiveInt | None = None,
        class_level: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        self.is_benchmark = tiny_imagenet.has_layout(self.path)
        default_size = tiny_imagenet.SIZE if self.is_benchmark else MAX_SIZE
        self.max_size, self.class_level = max_size or default_size, class_level
        self._is_size_default = max_size is None

    def read(self) -> Labelled:
        annotations = list_labelled_images(self.path, self.class_level)
        rows = ((part, task or "", label) for part, task, label in annotations.values())
        parts, tasks, labels = map(np.array, zip(*rows, strict=True))
        load = partial(self._load_images, list(annotations), np.flatnonzero(parts == Part.TRAIN))
        return Labelled(labels, tasks if any(tasks) else None, parts, load)

    def _load_images(
        self, paths: list[Path], unmarked: np.ndarray, train: np.ndarray, stored: InputSpec | None
    ) -> tuple[np.ndarray, InputSpec]:
        """`unmarked` are the rows outside `val/` and `test/`, and `train` those not held out."""
        root, signature = self.path.resolve(), compute_directory_signature(paths)
        files = load_cached_array(f"{root} ranges", signature, lambda: images.profile_images(paths))
        storages, spans = files["storage"][train], files["range"][train]
        ranges = {s: spans[storages == s] for s in USUAL_SCALES if s != BYTES and s in storages}
        windows = stored.windows if stored else ()
        if windows is not None:
            windows = fit_windows(ranges, windows, self.path)
        if stored:
            spec = replace(stored, windows=windows)
            if spec.any_size:
                return np.array(paths, object), spec
            return load_cached_images(root, paths, signature, spec), spec
        signature += f" {windows} {len(unmarked)}"
        decode = partial(self._decode_images, paths, unmarked, windows)
        raw = load_cached_array(f"{root} up to {self.max_size}", signature, decode)
        width, height = images.read_image_size(paths[0])
        if self._is_size_default and min(width, height) >= 4 * self.max_size:
            emit_warning(
                f"images such as {width}×{height} are shrunk to thumbnails; "
                "for photos, experiment=photos is far more accurate",
                DataWarning,
            )
        return raw, InputSpec.fit(raw, train, True, windows or ())

    def _decode_images(
        self, paths: list[Path], unmarked: np.ndarray, windows: tuple[Window, ...] | None
    ) -> np.ndarray:
        sample = [paths[row] for row in unmarked[:: -(-len(unmarked) // SIZE_SAMPLE)]]
        sizes = [images.open_image(path, self.max_size, windows).size for path in sample]
        size = np.median(sizes, axis=0)
        width, height = np.maximum(1, size * min(1, self.max_size / size.max())).round().astype(int)
        raw = images.decode_images(paths, (3, height, width), windows)
        is_coloured = np.array([(image != image[0]).any() for image in raw])
        if is_coloured[unmarked].any():
            return raw
        grey = np.ascontiguousarray(raw[:, :1])
        for row in np.flatnonzero(is_coloured):
            grey[row] = images.resize_array(raw[row], grey.shape[1:])
        return grey
