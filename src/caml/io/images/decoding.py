"""Decoding image files to upright 8-bit arrays of one size."""

import re
import struct
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin
from pillow_heif import register_heif_opener
from rich.console import Console
from rich.progress import track

from caml.errors import InputError, check_size
from caml.io.images import pixels
from caml.io.images.listing import check_link
from caml.io.images.pixels import Window, compute_value_range, get_storage_type

MAX_PIXELS = 150_000_000
MIN_CONTRAST = 32  # grey levels
# Pillow's own limit of 1 MiB is below the size of a printer's colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
register_heif_opener()

_TRANSPOSES = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))  # by EXIF value
_DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, struct.error)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


class UnreadableImagesError(InputError):
    def __init__(self, failures: dict[Path, str]) -> None:
        self.failures = failures  # `args` holds them too, so the error can be pickled

    def __str__(self) -> str:
        first, *rest = self.failures.values()
        others = ", ".join(map(str, list(self.failures)[1:10])) + ", …" * (len(rest) > 9)
        return first + f"; {len(rest):,} more cannot be read: {others}" * bool(rest)


def open_image(
    path: Path, side: int, windows: tuple[Window, ...] | None, strict: bool = False
) -> Image.Image:
    """Return the image upright, opaque, in 8 bits, and large enough to resize to `side` pixels."""
    with _open_image_file(path) as file:
        file.draft(None, (4 * side, 4 * side))
        reads_all_bits = windows is not None or file.mode[0] in "IF"
        values = _read_high_bit_depth(file, path) if reads_all_bits else None
        file.load()
        image: Image.Image = file
        if values is not None:
            storage, scale = get_storage_type(values), pixels.WORD  # as format 1 read integers
            if windows is not None or storage == "float":
                scale = pixels.select_window(storage, compute_value_range(values), windows, strict)
            levels = pixels.to_levels(values, scale)
            image = Image.fromarray(levels.round().clip(0, 255).astype("B"))
            if file.mode == "RGBA":
                image.putalpha(file.getchannel("A"))
        upright = _apply_exif_orientation(image, file)
        return _remove_transparency(upright, always_white=windows is None)


def convert_image_to_array(image: Image.Image) -> np.ndarray:
    """Return a Pillow image as its file would be read: upright, opaque and channels first."""
    image.load()
    upright = _apply_exif_orientation(image, image)
    opaque = upright if image.mode[0] in "IF" else _remove_transparency(upright)
    return np.atleast_3d(np.asarray(opaque)).transpose(2, 0, 1)


def to_image(levels: np.ndarray) -> Image.Image:
    """Convert an array of up to four channels, as if it had been saved to a file and opened."""
    values = levels[0] if len(levels) == 1 else np.moveaxis(levels, 0, -1)
    return _remove_transparency(Image.fromarray(values.round().clip(0, 255).astype("B")))


def resize_array(levels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return _resize_image(to_image(levels), shape)


def read_image_size(path: Path) -> tuple[int, int]:
    with _open_image_file(path) as file:
        return file.size


def decode_images(
    paths: Sequence[Path],
    shape: Sequence[int],
    windows: tuple[Window, ...] | None,
    strict: bool = False,
) -> np.ndarray:
    """With `strict`, an image whose values are far outside the `windows` is an error."""
    check_size(len(paths) * int(np.prod(shape)), f"{len(paths):,} images of this size")

    def decode_image(path: Path) -> np.ndarray:
        return _resize_image(open_image(path, max(shape), windows, strict), shape)

    return read_images_into(np.empty((len(paths), *shape), np.uint8), paths, decode_image)


def profile_images(paths: Sequence[Path]) -> np.ndarray:
    """Return each file's `storage` type, and the `range` of its values."""
    out = np.empty(len(paths), [("storage", "U8"), ("range", "f8", 2)])
    return read_images_into(out, paths, _profile_image)


def read_images_into(
    out: np.ndarray, paths: Sequence[Any], read: Callable[[Any], Any], show_progress: bool = True
) -> np.ndarray:
    """Fill a row of `out` from each file. One error lists all files that cannot be read."""
    console, failures = Console(stderr=True), {}
    is_hidden = not (show_progress and console.is_terminal)
    tracked = track(paths, "Reading images", console=console, transient=True, disable=is_hidden)
    for row, path in enumerate(tracked):
        try:
            out[row] = read(path)
        except InputError as error:
            failures[path] = str(error)
    if failures:
        raise UnreadableImagesError(failures)
    return out


def _profile_image(path: Path) -> tuple[str, pixels.Range]:
    with _open_image_file(path) as file:
        if (values := _read_high_bit_depth(file, path)) is None:
            return pixels.BYTES, pixels.BYTE
        return get_storage_type(values), compute_value_range(values)


def _apply_exif_orientation(image: Image.Image, source: Image.Image) -> Image.Image:
    # Not `exif_transpose`, which rewrites all tags and fails on a mistyped one.
    with suppress(KeyError, *_DECODE_ERRORS):
        return image.transpose(_TRANSPOSES[source.getexif()[ExifTags.Base.Orientation]])
    return image


def _resize_image(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    channels, height, width = shape
    image = image.resize((width, height), Image.Resampling.LANCZOS)
    values = np.asarray(image.convert("L" if channels == 1 else "RGB"))
    return np.atleast_3d(values).transpose(2, 0, 1)


@contextmanager
def _open_image_file(path: Path) -> Iterator[ImageFile.ImageFile]:
    check_link(path)
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and misreads a rotated one.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as f, Image.open(f) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except InputError as error:
        raise InputError(f"{path} cannot be used: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is damaged or not a supported image") from error
    except _DECODE_ERRORS as error:
        raise InputError(f"{path} is damaged or not a supported image: {error}") from error


def _read_high_bit_depth(file: ImageFile.ImageFile, path: Path) -> np.ndarray | None:
    """Return the values of an image with more than 8 bits per channel, or else None."""
    if file.mode[0] in "IF":
        return np.asarray(file)
    if not (file.tile and _DEEP_COLOUR.search(str(file.tile[0].args))):
        return None

    # Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one.
    def swap_byte_order(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(swap_byte_order, argument))
        if not (match := _DEEP_COLOUR.fullmatch(str(argument))):
            return argument
        return match[1] + {"B": "L", "L": "B", "N": "BL"[sys.byteorder == "big"]}[match[2]]

    with path.open("rb") as f, Image.open(f) as again:
        again.tile = [tile._replace(args=swap_byte_order(tile.args)) for tile in again.tile]
        return (np.asarray(file).astype(np.uint16) << 8 | np.asarray(again))[..., :3]


def _remove_transparency(image: Image.Image, always_white: bool = False) -> Image.Image:
    """Composite onto white, or onto black if the contrast on white is too low."""
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")

    def flatten_onto(colour: str) -> tuple[Image.Image, int]:
        background = Image.new("RGBA", image.size, colour)
        flat = Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
        return flat, int(np.ptp(flat.getextrema(), axis=1).max())

    on_white, contrast = flatten_onto("white")
    if contrast >= MIN_CONTRAST or always_white:
        return on_white
    on_black, other_contrast = flatten_onto("black")
    return on_black if other_contrast > contrast else on_white
