"""Reading users' folders and arrays."""

import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from glyphs import draw_glyph, write_classes
from PIL import Image

from caml.data import Arrays, ImageFolder
from caml.errors import InputError

CLASSES = {"café au lait": 0, "class 2": 1, "class 10": 2}


def read_contents(source):
    stream = source.stream(0)
    parts = [part for task in stream.tasks for part in (task.train, task.test)]
    inputs = np.concatenate([part.inputs() for part in parts])
    return stream.classes, np.concatenate([part.labels for part in parts]).tolist(), inputs


@pytest.fixture
def directory(tmp_path):
    return write_classes(tmp_path / "my data", CLASSES, range(5))


def save_with_alpha(image, path):
    ink = Image.new("RGBA", image.size, "black")
    ink.putalpha(Image.eval(image, lambda value: 255 - value))
    ink.save(path)


def save_with_transparent_palette(image, path):
    indexed = Image.fromarray((np.asarray(image) > 0).astype("B")).convert("P")
    indexed.putpalette([0, 0, 0, 255, 0, 0])
    indexed.save(path, transparency=1)


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, exif=exif)


SAVED_AS = {
    "upper-case extension": lambda image, path: image.save(path.with_suffix(".PNG")),
    "bmp": lambda image, path: image.save(path.with_suffix(".bmp")),
    "tiff": lambda image, path: image.save(path.with_suffix(".tif")),
    "gif": lambda image, path: image.save(path.with_suffix(".gif")),
    "float tiff": lambda image, path: Image.fromarray(np.asarray(image, "f") / 255).save(
        path.with_suffix(".tif")
    ),
    "rgb": lambda image, path: image.convert("RGB").save(path),
    "one bit": lambda image, path: image.convert("1").save(path),
    "palette": lambda image, path: image.convert("P").save(path),
    "transparent palette": save_with_transparent_palette,
    "alpha": save_with_alpha,
    "exif": save_with_exif_rotation,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_an_image_saved_another_way_reads_the_same(directory, form):
    clean = read_contents(ImageFolder(directory))
    for path in directory.glob("*/[13].png"):
        image = Image.open(path).copy()
        path.unlink()
        SAVED_AS[form](image, path)
    np.testing.assert_equal(read_contents(ImageFolder(directory)), clean)


def test_sixteen_bits_are_scaled_and_not_clipped(directory):
    ramp = np.arange(1024).reshape(32, 32) // 4
    Image.fromarray(ramp.astype("B")).save(directory / "class 2" / "0.png")
    clean = read_contents(ImageFolder(directory))
    Image.fromarray((257 * ramp).astype("H")).save(directory / "class 2" / "0.png")
    np.testing.assert_equal(read_contents(ImageFolder(directory)), clean)


def test_other_sizes_and_jpeg_read_nearly_the_same(directory):
    clean = read_contents(ImageFolder(directory))[2]
    for path in directory.glob("*/1.png"):
        Image.open(path).resize((640, 480), Image.NEAREST).save(path.with_suffix(".JPG"))
        path.unlink()
    mixed = read_contents(ImageFolder(directory))[2]
    assert np.corrcoef(mixed.ravel(), clean.ravel())[0, 1] > 0.99


def test_system_files_and_decomposed_accents_change_nothing(directory):
    clean = read_contents(ImageFolder(directory))
    assert clean[0] == ["café au lait", "class 2", "class 10"]
    litter = [".DS_Store", "notes.txt", "class 2/Thumbs.db", "class 2/._0.png", "__MACOSX/a/b.png"]
    for name in [*litter, ".git/x.png", "class 2/.ipynb_checkpoints/0.png"]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"\0\5\26\7")
    (directory / "café au lait").rename(directory / unicodedata.normalize("NFD", "café au lait"))
    np.testing.assert_equal(read_contents(ImageFolder(directory)), clean)


def test_a_changed_directory_is_read_again(directory):
    before = ImageFolder(directory).stream(0).fingerprint
    draw_glyph(9, 9).save(directory / "class 2" / "0.png")
    assert ImageFolder(directory).stream(0).fingerprint != before


def test_size_and_channels_come_from_the_data(tmp_path):
    for name in ("red", "blue"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (200, 100), name).save(tmp_path / name / "0.png")
    assert ImageFolder(tmp_path).stream(0).spec.shape == (3, 16, 32)
    assert ImageFolder(tmp_path, max_size=500).stream(0).spec.shape == (3, 100, 200)


def test_tasks_come_in_natural_order_with_the_given_test_images(tmp_path):
    for task in ("task10", "task2"):
        write_classes(tmp_path / "Train" / task, CLASSES, range(3))
        write_classes(tmp_path / "test" / task, CLASSES, range(3, 5))
    tasks = ImageFolder(tmp_path).stream(0).tasks
    assert [(t.name, len(t.train), len(t.test)) for t in tasks] == [
        ("task2", 9, 6),
        ("task10", 9, 6),
    ]


def test_a_class_called_train_is_a_class(tmp_path):
    write_classes(tmp_path, {"train": 0, "truck": 1})
    assert ImageFolder(tmp_path).stream(0).classes == ["train", "truck"]


def test_the_hold_out_parts_are_the_same_for_every_seed_and_never_trained_on(directory):
    def list_rows(seed, **settings):
        tasks = ImageFolder(directory, **settings).stream(seed).tasks
        return [{row for t in tasks for row in getattr(t, part).rows} for part in ("train", "test")]

    assert list_rows(0) == list_rows(1)
    train, validation = list_rows(0, split="validation")
    assert (len(train), len(validation), len(train | validation | list_rows(0)[1])) == (9, 3, 15)


def write_huge_png(path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0)
    content = path.read_bytes()
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


DIRECTORY_FAULTS = {
    "0.png is damaged": lambda path: path.write_bytes(path.read_bytes()[:60]),
    "0.png is over the limit": write_huge_png,
    "0.heic is damaged or not a supported": lambda path: path.with_suffix(".heic").write_text("x"),
    "empty is an empty class": lambda path: (path.parents[1] / "empty").mkdir(),
    "0.png does not fit the layout": lambda path: shutil.copy(path, path.parents[1]),
    "loop is a link": lambda path: (path.parent / "loop").symlink_to(path.parents[1]),
    "cannot read the folder": lambda path: shutil.rmtree(path.parents[1]),
}


@pytest.mark.parametrize("message", DIRECTORY_FAULTS)
def test_a_faulty_directory_is_named(cli, directory, message):
    DIRECTORY_FAULTS[message](directory / "class 2" / "0.png")
    assert message in cli.refuse("dataset=image_folder", f"dataset.path={directory}")


def write_npz(**arrays):
    np.savez("data.npz", **arrays)
    return Arrays(Path("data.npz"))


def test_data_past_the_limit_is_refused(directory, monkeypatch):
    monkeypatch.setattr("caml.errors.MAX_DATA_BYTES", 1000)
    for source in (ImageFolder(directory), write_npz(x=np.ones((100, 9)), y=np.arange(100))):
        with pytest.raises(InputError, match="the limit is"):
            source.stream(0)


def test_bytes_floats_and_channel_orders_read_the_same():
    x, y = np.random.default_rng(0).integers(0, 256, (20, 8, 6, 3), "B"), np.arange(20) % 2
    clean = read_contents(write_npz(x=x, y=y))[2]
    assert clean.shape == (20, 3, 8, 6)
    for other in (
        x / 255,
        x.astype("i8"),
        x.astype("f"),
        np.asfortranarray(x.transpose(0, 3, 1, 2)),
    ):
        np.testing.assert_allclose(read_contents(write_npz(x=other, y=y))[2], clean, atol=1e-5)


def test_a_slight_overshoot_does_not_change_an_images_scale():
    x, y = np.random.default_rng(0).random((20, 6, 6)), np.arange(20) % 2
    overshot = x.copy()
    overshot[0, 0, :2] = 1.05, -0.05
    task = (
        write_npz(x=x, y=y, task=0 * y, x_test=overshot, y_test=y, task_test=0 * y)
        .stream(0)
        .tasks[0]
    )
    assert task.test.inputs().std() == pytest.approx(task.train.inputs().std(), rel=0.02)
    with pytest.raises(InputError, match="float images with values from 0 to 1"):
        write_npz(x=5 * x, y=y).stream(0, task.train.spec)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([700, -3], ["-3", "700"]),
        ([2.0, 10.0], ["2", "10"]),
        (["dog", "cat"], ["cat", "dog"]),
        (["é".encode(), b"a"], ["a", "é"]),
        ([[1], [0]], ["0", "1"]),
    ],
)
def test_labels_may_be_any_integers_or_text(y, classes):
    assert write_npz(x=np.eye(2), y=y, x_test=np.eye(2), y_test=y).stream(0).classes == classes


def test_scrambled_pixels_are_not_taken_for_an_image():
    x = np.array([draw_glyph(i % 2, i) for i in range(20)])
    scrambled = x.reshape(20, -1)[:, np.random.default_rng(0).permutation(1024)].reshape(x.shape)
    assert write_npz(x=x, y=np.arange(20) % 2).stream(0).spec.spatial
    assert not write_npz(x=scrambled, y=np.arange(20) % 2).stream(0).spec.spatial


X, Y = np.eye(4), [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.diag([1, 1, np.nan, 1]), "y": Y}, "x[2] holds a NaN"),
        ({"x": X, "y": Y[:3]}, "y has 3 entries, but x has 4"),
        ({"x": X, "y": np.array(Y, object)}, "y is a pickled array"),
        ({"x": X}, "no array named 'y'"),
        ({"x": X, "y": Y, "x_test": X}, "no array named 'y_test'"),
        ({"x": X, "y": Y, "task_test": Y, "x_test": X, "y_test": Y}, "no array named 'task'"),
        ({"x": X, "y": Y, "x_test": X[:, :2], "y_test": Y}, "differ in shape"),
        ({"x": X, "y": Y, "x_test": X, "y_test": [0, 1, 1, 5]}, "class '5' has no training"),
        ({"x": X, "y": [0, 0.5, 1.2, 1]}, "continuous values"),
        ({"x": X, "y": X}, "one label an example"),
        ({"x": X.astype(str), "y": Y}, "of numbers"),
        ({"x": X, "y": [1] * 4}, "only one class"),
    ],
)
def test_a_faulty_array_is_named(cli, arrays, message):
    write_npz(**arrays)
    refusal = cli.refuse("dataset=arrays", "dataset.path=data.npz")
    assert "data.npz" in refusal and message in refusal


def test_a_file_that_is_no_npz_is_named(cli):
    Path("data.npz").write_text("x,y\n1,2\n")
    assert "not a readable .npz" in cli.refuse("dataset=arrays", "dataset.path=data.npz")
