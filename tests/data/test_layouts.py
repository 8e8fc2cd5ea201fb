"""Inferring parts, tasks and classes from directory names."""

from pathlib import Path

import pytest
from glyphs import draw_glyph, write_classes

from caml.data import ImageFolder

ANIMALS = {"cat": 0, "dog": 1}
DATA = ("dataset=image_folder", "dataset.path=data")


def write_layout(layout, count=5, classes=ANIMALS):
    for name, character in classes.items():
        directory = Path("data", layout.format(name))
        directory.mkdir(parents=True)
        for drawing in range(count):
            draw_glyph(character, drawing).save(directory / f"{drawing}.png")


def read_layout(**settings):
    stream = ImageFolder(Path("data"), **settings).stream(0)
    return stream.classes, [(t.name, len(t.train), len(t.test)) for t in stream.tasks]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training/{}", "testing/{}"),
        ("train/{}", "eval/{}"),
        ("Training Set/{}", "TestSet/{}"),
        ("seg_train/{}", "seg_test/{}"),
        ("trainset/{}", "held-out/{}"),
        ("{}/train", "{}/test"),
        ("train/{}/images", "test/{}"),
    ],
)
def test_common_directory_names_are_recognised_as_parts(train, test):
    write_layout(train)
    write_layout(test, 3)
    assert read_layout() == (["cat", "dog"], [("cat", 5, 3), ("dog", 5, 3)])


def test_eval_beside_test_is_the_validation_part():
    for part, count in (("train", 5), ("eval", 2), ("test", 3)):
        write_layout(f"monday/{part}/{{}}", count)
    assert read_layout()[1] == [("monday", 10, 6)]
    assert read_layout(split="validation")[1] == [("monday", 10, 4)]


@pytest.mark.parametrize(
    "top_names", [("train", "unseen"), ("monday", "test"), ("training", "test", "x")]
)
def test_part_directory_is_rejected_as_a_task(cli, top_names):
    for top_name in top_names:
        write_layout(f"{top_name}/{{}}")
    assert "train/" in cli.refuse(*DATA)


def test_error_names_an_extra_directory_beside_the_parts(cli):
    for name in ("train", "test", "spare"):
        write_layout(f"{{}}/{name}")
    assert "also spare/" in cli.refuse(*DATA)


def test_generic_directory_below_a_class_is_skipped():
    write_layout("{}/images")
    assert read_layout() == (["cat", "dog"], [("cat", 4, 1), ("dog", 4, 1)])


def test_day_directories_below_classes_are_reported_as_tasks(cli):
    write_layout("{}/day1")
    write_layout("{}/day2")
    lines = [line.strip() for line in cli.train(*DATA).out.splitlines()[:4]]
    assert lines[1:3] == ["Classes: 'cat', 'dog'", "Tasks: 'day1', 'day2'"]
    assert "tasks in turn" in lines[3]
    assert read_layout(class_level=2)[0] == ["day1", "day2"]


def test_class_level_selects_the_class_directory():
    write_layout("{}/indoor")
    write_layout("{}/outdoor")
    assert read_layout()[0] == ["indoor", "outdoor"]
    assert read_layout(class_level=1) == (["cat", "dog"], [("indoor", 8, 2), ("outdoor", 8, 2)])
    write_layout("{}/outdoor/more")
    draw_glyph(0, 9).save("data/cat/loose.png")
    assert read_layout(class_level=1)[1] == [("cat", 13, 3), ("dog", 12, 3)]


def test_class_may_lack_test_images(cli):
    write_layout("train/{}")
    write_classes(Path("data/test"), {"cat": 0}, range(5, 8))
    Path("data/test/dog").mkdir()
    assert cli.train(*DATA, "learner=class_means").results["metrics"]["ra"] == 1


@pytest.mark.parametrize("link", ["data/bird", "data/cat/gone.png"])
def test_error_names_a_dangling_link(cli, link):
    write_layout("{}")
    Path(link).symlink_to("moved away")
    assert f"{link} is a link to moved away" in cli.refuse(*DATA)
