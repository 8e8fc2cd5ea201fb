"""The order of a stream, and what is held out of it."""

from pathlib import Path

import numpy as np
import pytest
from comparing import assert_same
from glyphs import TINY_META, draw_glyph, write_omniglot
from PIL import Image

from caml.data import Arrays, ImageFolder, Omniglot

Y = np.arange(300) % 10
NOISE = np.random.default_rng(0).normal(size=(300, 16))
PRETRAIN = ("learner=pretrain", *TINY_META, "meta_test.classes=2")
DATA = ("dataset=arrays", "dataset.path=data.npz")


def make_source(arrays, **settings):
    np.savez("data.npz", **arrays)
    return Arrays(Path("data.npz"), **settings)


def list_rows(stream, part):
    return np.concatenate([getattr(task, part).rows for task in stream.tasks])


def test_shuffled_classes_follow_the_seed_and_are_mixed_within_a_task():
    data = make_source({"x": NOISE, "y": 10 * Y}, order="shuffled_classes", classes_per_task=2)
    first, again, second = (data.stream(seed) for seed in (0, 0, 1))
    assert list_rows(first, "train").tolist() == list_rows(again, "train").tolist()
    assert [task.name for task in first.tasks] != [task.name for task in second.tasks]
    assert first.fingerprint == second.fingerprint
    assert {*list_rows(first, "test")} == {*list_rows(second, "test")}
    for task in second.tasks:
        for part in (task.train, task.test):
            assert [second.classes[c] for c in part.labels] == [str(10 * y) for y in Y[part.rows]]
            assert {second.classes[c] for c in part.labels} == set(task.name.split("/"))
        assert np.count_nonzero(np.diff(task.train.labels)) > 10


def test_named_tasks_are_shuffled_whole():
    task_of = np.arange(300) // 60
    stream = make_source({"x": NOISE, "y": Y, "task": task_of}, order="shuffled_classes").stream(1)
    assert [task.name for task in stream.tasks] != list("01234")
    assert all({*task_of[task.train.rows]} == {int(task.name)} for task in stream.tasks)


def test_a_shuffled_stream_mixes_all_classes_and_says_so():
    stream = make_source({"x": NOISE, "y": Y}, order="shuffled").stream(0)
    assert sorted([*list_rows(stream, "train"), *list_rows(stream, "test")]) == list(range(300))
    assert all(len({*task.train.labels}) > 6 and len(task.test) == 6 for task in stream.tasks)
    assert "dataset.order=shuffled" in stream.describe()


def test_an_encoder_is_the_same_whatever_the_test_part_holds(cli):
    def train_encoder(x_test):
        make_source({"x": NOISE[:200], "y": Y[:200], "x_test": x_test, "y_test": Y[200:]})
        return cli.train(*PRETRAIN, *DATA)

    first, second = train_encoder(NOISE[200:]), train_encoder(50 - 9 * NOISE[200:])
    assert first.checkpoint["spec"] == second.checkpoint["spec"]
    assert_same(first.checkpoint["learner"], second.checkpoint["learner"])
    assert first.results["metrics"] == second.results["metrics"]


@pytest.mark.parametrize("split", ["test", "validation"])
def test_what_a_stream_holds_out_never_trained_an_encoder(split):
    trained_on = make_source({"x": NOISE, "y": Y}).class_split().train
    scored = list_rows(Arrays(Path("data.npz"), split=split).stream(0), "test")
    assert len(scored) and not {*scored} & {*np.concatenate(trained_on.members)}


def test_an_encoder_is_not_scored_on_another_hold_out_of_its_data(cli):
    make_source({"x": NOISE, "y": Y})
    encoder = cli.train(*PRETRAIN, *DATA).path
    overrides = ("learner=class_means", f"encoder={encoder}", *DATA)
    assert cli.train(*overrides, "dataset.split=validation").results["metrics"]["ra"] < 0.3
    assert "other examples held out" in cli.refuse(*overrides, "dataset.split_seed=1")


def test_classes_that_only_the_test_part_has_are_the_test_classes():
    known = Y < 7
    parts = {"x": NOISE[known], "y": Y[known], "x_test": NOISE[~known], "y_test": Y[~known]}
    split = make_source(parts).class_split()
    assert split.test.names == ["7", "8", "9"]
    assert sorted(split.train.names + split.validation.names) == list("0123456")


def test_test_images_set_neither_size_nor_channels_nor_scale():
    for part, count in (("train", 3), ("test", 9)):
        for label in range(2):
            Path(part, str(label)).mkdir(parents=True)
            for drawing in range(count):
                image = (
                    draw_glyph(label, drawing)
                    if part == "train"
                    else Image.new("RGB", (9, 5), "red")
                )
                image.save(Path(part, str(label), f"{drawing}.png"))
    assert ImageFolder(Path()).stream(0).spec.shape == (1, 32, 32)


def test_a_class_splits_fingerprint_covers_names_and_parts():
    whole = {"x": NOISE, "y": Y}
    parted = {"x": NOISE[:200], "y": Y[:200], "x_test": NOISE[200:], "y_test": Y[200:]}
    variants = (whole, parted, {"x": NOISE, "y": Y + 1})
    assert len({make_source(arrays).class_split().fingerprint for arrays in variants}) == 3


def test_omniglots_fingerprint_covers_its_pixels(tmp_path):
    write_omniglot(tmp_path)
    before = Omniglot(data_dir=tmp_path).class_split().fingerprint
    draw_glyph(99, 0).save(next(tmp_path.rglob("0.png")))
    after = Omniglot(data_dir=tmp_path).class_split().fingerprint
    assert after != before
    assert after[:16] == before[:16] == "38c64c64c87170c1", "what a checkpoint of format 1 holds"


def test_bytes_keep_the_fingerprint_of_format_1_and_features_do_not():
    pictures = (np.arange(40 * 64) * 37 % 251).astype("B").reshape(40, 8, 8)
    assert make_source({"x": pictures, "y": Y[:40]}).stream(0).fingerprint == "48ed872fe355cc19"
    assert make_source({"x": NOISE.astype("f"), "y": Y}).stream(0).fingerprint != "573217807a966576"
