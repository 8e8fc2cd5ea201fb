"""An image gives the same inputs in every storage type and file format."""

import io
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from caml.data import Arrays, ImageFolder
from caml.inference.trained import load_run
from caml.io.images.decoding import decode_images

Y = np.arange(32) // 8


def make_spot(label, index):
    """Return values from 0 to 1, with a bright spot whose position depends on `label`."""
    rng = np.random.default_rng([label, index])
    y, x = np.mgrid[0:1:16j, 0:1:24j]
    cx, cy = 0.5 + 0.3 * np.array([np.sin(label * np.pi / 2), np.cos(label * np.pi / 2)])
    values = np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 0.02) + rng.uniform(0, 0.1, x.shape)
    return (values - values.min()) / np.ptp(values)


IMAGES = np.array([make_spot(label, index) for index, label in enumerate(Y)])


def encode_image(values, low, high, dtype):
    values = low + values * (high - low)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def make_grey_image(values):
    return Image.fromarray(encode_image(values, 0, 255, "B"))


def save_plain(values, stem):
    make_grey_image(values).save(f"{stem}.png")


def make_scaled_writer(low, high, dtype, suffix="tif", first_pixel=None):
    def save(values, stem):
        values = encode_image(values, low, high, dtype)
        values[0, 0] = values[0, 0] if first_pixel is None else first_pixel
        Image.fromarray(values).save(f"{stem}.{suffix}")

    return save


def save_white_on_transparent(values, stem):
    image = Image.new("RGBA", values.shape[::-1], "white")
    image.putalpha(make_grey_image(values))
    image.save(f"{stem}.png")


def make_rotated_writer(save_as):
    def save(values, stem):
        exif = Image.Exif()
        exif[274] = 6
        save_as(np.rot90(values)).save(f"{stem}.tif", exif=exif)

    return save


def save_mistyped_exif(values, stem):
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    make_grey_image(np.rot90(values)).save(f"{stem}.jpg", exif=exif, quality=100)


def save_dim_colour(values, stem):
    """Pillow cannot write 16-bit colour."""
    rows = encode_image(values, 150, 350, ">u2").repeat(3, axis=1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path(f"{stem}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


FILES = {
    "plain": save_plain,
    "dim 16 bits": make_scaled_writer(150, 350, "u2", "png"),
    "dim 16-bit colour": save_dim_colour,
    "decibels": make_scaled_writer(-80, -10, "f4"),
    "bytes in 32 bits": make_scaled_writer(0, 255, "i4"),
    "a NaN": make_scaled_writer(0, 1, "f4", first_pixel=np.nan),
    "a mark for no data": make_scaled_writer(-80, -10, "f4", first_pixel=-9999),
    "white on transparent": save_white_on_transparent,
    "sideways tiff": make_rotated_writer(make_grey_image),
    "sideways 16-bit tiff": make_rotated_writer(
        lambda v: Image.fromarray(encode_image(v, 0, 4095, "u2"))
    ),
    "mistyped exif": save_mistyped_exif,
    "large profile": lambda v, stem: make_grey_image(v).save(
        f"{stem}.png", icc_profile=bytes(1_500_000)
    ),
}


def write_images(*savers):
    directory = Path(tempfile.mkdtemp(dir="."))
    for index, (label, values) in enumerate(zip(Y, IMAGES, strict=True)):
        (directory / str(label)).mkdir(exist_ok=True)
        savers[index % len(savers)](values, directory / str(label) / str(index))
    return directory


def write_npz(x):
    np.savez("data.npz", x=x, y=Y)
    return Path("data.npz")


def read_inputs(source):
    tasks = source.stream(0).tasks
    return np.concatenate([part.inputs() for task in tasks for part in (task.train, task.test)])


def assert_equals_reference(source):
    """Except for the first pixel, and to within a fifteenth of the images' contrast."""
    expected = read_inputs(Arrays(write_npz(encode_image(IMAGES, 0, 255, "B"))))
    found = read_inputs(source() if callable(source) else source)
    assert found.shape == expected.shape
    assert np.abs(found - expected).reshape(len(Y), -1)[:, 1:].max() < np.ptp(expected) / 15


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("others", [[], [save_plain]], ids=["alone", "mixed"])
def test_file_format_does_not_change_the_inputs(form, others):
    assert_equals_reference(ImageFolder(write_images(FILES[form], *others)))


def test_directory_of_mixed_storage_types_equals_the_reference():
    floats = make_scaled_writer(0, 1, "f4"), make_scaled_writer(0, 255, "f4")
    assert_equals_reference(
        ImageFolder(
            write_images(
                save_plain, *floats, FILES["dim 16 bits"], make_scaled_writer(-5000, 9e5, "i4")
            )
        )
    )


@settings(max_examples=25)
@given(st.sampled_from(["B", "u2", "i4", "f4"]), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_dtype_and_value_range_do_not_change_the_inputs(dtype, size, offset, as_files):
    if dtype == "f4":
        width = 10 ** (24 * size - 12)
        low = width * 200 * (offset - 0.5)
    else:
        limits = np.iinfo(dtype)
        width = 64 * (limits.max / 64) ** size
        low = limits.min + offset * (limits.max - limits.min - width)
    if as_files:
        assert_equals_reference(
            ImageFolder(write_images(make_scaled_writer(low, low + width, dtype)))
        )
    else:
        assert_equals_reference(
            lambda: Arrays(write_npz(encode_image(IMAGES, low, low + width, dtype)))
        )


@pytest.mark.parametrize("pixel", [np.nan, -np.inf, -9999, 1e30])
def test_outlier_pixel_does_not_affect_other_pixels(pixel):
    x = encode_image(IMAGES, -80, -10, "f4")
    x[::5, 0, 0] = pixel
    assert_equals_reference(lambda: Arrays(write_npz(x)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(orientation):
    exif, content = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    make_grey_image(IMAGES[0]).save(content, "png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(content))
    for name in ("tagged", "upright"):
        for label in "ab":
            Path(name, label).mkdir(parents=True)
        Path(name, "a", "0.png").write_bytes(content.getvalue())
        ImageOps.invert(upright).save(Path(name, "b", "0.png"))
    upright.save("upright/a/0.png")
    np.testing.assert_equal(
        *(read_inputs(ImageFolder(Path(name))) for name in ("tagged", "upright"))
    )


def train_run(cli, path):
    dataset = "arrays" if path.suffix else "image_folder"
    return load_run(
        cli.train("learner=class_means", f"dataset={dataset}", f"dataset.path={path}").path
    )


@pytest.mark.parametrize(("low", "high", "dtype"), [(150, 350, "u2"), (-80, -10, "f4")])
def test_run_reuses_the_value_range_of_its_training_data(cli, low, high, dtype):
    directory = write_images(make_scaled_writer(low, high, dtype))
    run, files = train_run(cli, directory), sorted(directory.glob("*/*"))
    assert run.predict(files) == [file.parent.name for file in files]
    expected = run.probabilities(encode_image(IMAGES / 2, 0, 255, "B"))
    for input_dtype in (dtype, "f8"):
        dimmer = encode_image(IMAGES / 2, low, high, input_dtype)
        np.testing.assert_allclose(run.probabilities(dimmer), expected, atol=0.02)
    with pytest.raises(ValueError, match=f"values from {low} to {high}"):
        run.predict(encode_image(IMAGES, 1000, 2000, dtype))


@pytest.mark.parametrize(("high", "dtype"), [(255, "B"), (255, "f4"), (1, "f4"), (1, "B")])
def test_image_scaling_is_independent_of_the_batch(cli, high, dtype):
    x = encode_image(IMAGES, 0, high, dtype)
    run = load_run(cli.train("dataset=arrays", f"dataset.path={write_npz(x)}").path)
    ones = np.ones_like(x[:1])
    others = run.probabilities(np.concatenate([ones, encode_image(IMAGES[:1], 0, 255, dtype)]))
    np.testing.assert_allclose(run.probabilities(ones)[0], others[0], atol=1e-5)
    equivalent = np.full_like(ones, 255 // high, "B")
    np.testing.assert_allclose(run.probabilities(equivalent)[0], others[0], atol=1e-5)


def test_uint8_run_accepts_tensors_floats_and_transparency(cli):
    run, names = train_run(cli, write_images(save_plain)), list(map(str, Y))
    tensor = torch.tensor(IMAGES, requires_grad=True)
    ink = np.full((*IMAGES.shape, 4), 255, "B")
    ink[..., 3] = encode_image(IMAGES, 0, 255, "B")
    for inputs in (tensor.bfloat16(), list(tensor), 255 * IMAGES, ink):
        assert run.predict(inputs) == names


def test_images_are_read_without_a_writable_cache(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("CAML_CACHE_DIR", str(Path("file/cache").absolute()))
    assert_equals_reference(ImageFolder(write_images(save_plain)))


def test_a_heic_photo_is_read_upright():
    pixels = np.zeros((32, 64, 3), "B")
    pixels[:, :32] = 200, 40, 40
    exif = Image.Exif()
    exif[0x0112] = 6  # its left half is the top
    Image.fromarray(pixels).save("a.heic", exif=exif.tobytes(), quality=95)
    (decoded,) = decode_images([Path("a.heic")], (3, 64, 32), ())
    np.testing.assert_allclose(decoded[:, [8, 56], 16].T, [[200, 40, 40], [0, 0, 0]], atol=8)
