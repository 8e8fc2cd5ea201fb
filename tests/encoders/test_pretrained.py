"""Pretrained encoders, through a tiny timm network with random weights."""

import os
import shutil
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
from glyphs import draw_glyph, write_classes
from safetensors.torch import save_file

import caml
from caml.data import examples
from caml.encoders import precision, pretrained
from caml.encoders.timm_network import TimmEncoder
from caml.errors import InputError

TINY, CLASSES = "test_convnext.r160_in1k", {"a": 0, "b": 1, "c": 2}


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("CAML_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)
    save_file(timm.create_model(TINY).state_dict(), tmp_path / "tiny.safetensors")
    return f"encoder=timm:{TINY}", "encoder_weights=tiny.safetensors", "encoder_size=64"


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that the encoder takes."""
    sizes, real = [], TimmEncoder.compute_parts

    def track_parts(module, pixels):
        sizes.extend([len(pixels)] * bool(pixels.any()))
        return real(module, pixels)

    monkeypatch.setattr(TimmEncoder, "compute_parts", track_parts)
    return sizes


def write_photos(name, classes=CLASSES, drawings=range(8)):
    write_classes(Path(name), classes, drawings, side=90, wobble=0.005)
    return "experiment=photos", f"dataset.path={name}"


def test_two_sittings_equal_one_and_need_neither_weights_nor_cache(cli, tiny):
    everything = "dataset.test_fraction=0"
    first = cli.train(*write_photos("first", {"a": 0, "b": 1}), *tiny, everything)
    at_once = caml.run(*write_photos("all"), *tiny, everything).trained
    Path("tiny.safetensors").unlink()
    shutil.rmtree("cache")
    second = cli.train(f"from_run={first.path}", *write_photos("second", {"c": 2}), everything)
    unseen = sorted(write_classes(Path("new"), CLASSES, [50], side=70, wobble=0.005).glob("*/*"))
    run = caml.load_run(second.path)
    assert run.predict(unseen) == ["a", "b", "c"]
    np.testing.assert_allclose(run.assess(unseen)[0], at_once.assess(unseen)[0], atol=1e-3)
    np.testing.assert_allclose(run.novelty(unseen), at_once.novelty(unseen), atol=0.01)


def test_a_directory_that_is_learned_again_adds_only_its_new_photos(cli, tiny):
    first = cli.train(*write_photos("data"), *tiny)
    assert "already learned" in cli.refuse(f"from_run={first.path}", *write_photos("data"))
    second = cli.train(f"from_run={first.path}", *write_photos("data", {"a": 0}, range(8, 14)))
    before, after = caml.load_run(first.path), caml.load_run(second.path)
    assert "so they are skipped" in second.err
    assert before.learner.example_count < after.learner.example_count == len(after.example_log)
    assert after.learner.example_count + after.held_out.totals.sum() == 30
    assert after.novelty(sorted(Path("data/b").iterdir())).mean() < 0.5


def test_a_renamed_directory_and_moved_or_deleted_photos_are_corrected(cli, tiny):
    everything = "dataset.test_fraction=0"
    data = *write_photos("data"), everything
    first = cli.train(*data, *tiny)
    Path("data/a").rename("data/cans")
    Path("data/b/0.png").rename("data/c/moved.png")
    second = cli.train(f"from_run={first.path}", *data)
    assert "9 examples" in second.err and "removes the classes 'a'" in second.err
    Path("data/c/1.png").rename("erase.png")
    cli.succeed("edit", f"run={second.path}", "output=third", "delete_examples=erase.png")
    actual, expected = caml.load_run("third"), caml.run(*data, *tiny).trained
    files, order = sorted(Path("data").glob("*/*")), np.argsort(actual.classes)
    assert sorted(actual.classes) == expected.classes == ["b", "c", "cans"]
    outputs = [
        run.learner.compute_outputs(run.transform_inputs(files)) for run in (actual, expected)
    ]
    np.testing.assert_allclose(outputs[0][:, order], outputs[1], atol=0.01)


def test_only_new_content_is_encoded_and_an_interrupted_encoding_goes_on(
    tiny, encoded, monkeypatch
):
    monkeypatch.setattr(pretrained, "BATCH_PIXELS", 5 * 64**2)
    real = TimmEncoder.crop_image

    def frame(module, image):
        if len(encoded) == 2:
            raise KeyboardInterrupt
        return real(module, image)

    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr(TimmEncoder, "crop_image", frame)
        caml.run(*write_photos("data"), *tiny)
    caml.run(*write_photos("data"), *tiny)
    assert encoded == [5, 5, 5, 5, 4]
    Path("data").rename("moved")
    caml.run(*write_photos("moved", {"a": 0}, [8, 9]), *tiny, "learner=caml", "seed=1")
    assert sum(encoded) == 26
    caml.run("experiment=photos", "dataset.path=moved", *tiny, "encoder_size=32")
    assert sum(encoded) == 52


def test_fewer_blocks_come_from_the_cache_and_equal_a_new_encoding(tiny, encoded):
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    pictures = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype="B")
    for blocks, so_far in ((2, 3), (None, 3), (1, 3), (3, 6), (2, 6)):
        encoder = pretrained.PretrainedEncoder.from_name(
            "test_vit", 32, "vit.safetensors", blocks, 1
        )
        features = encoder.features(examples.wrap_unlabelled(pictures, encoder.spec), exact=True)
        assert sum(encoded) == so_far
        # With a crop of 1 and the same size, framing leaves the pixels as they are.
        expected = encoder.module(torch.from_numpy(pictures).float())
        encoded.pop()
        np.testing.assert_allclose(features, expected, atol=1e-5)


def test_the_memory_limit_applies_only_to_the_features(tiny, monkeypatch):
    monkeypatch.setattr("caml.errors.MAX_DATA_BYTES", 24 * 64 * 64)
    assert caml.run(*write_photos("data"), *tiny).metrics["ra"] == 1
    monkeypatch.setattr("caml.errors.MAX_DATA_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        caml.run(*write_photos("data"), *tiny)


def test_rounding_to_bfloat16_is_recorded_and_decides_no_label(tiny, monkeypatch):
    run = caml.run(*write_photos("data"), *tiny).trained
    first, second = (np.array(draw_glyph(character, 0, 90), float) for character in (0, 1))
    blends = np.linspace(first, second, 40).astype("B")
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    exact = run.predict(blends), run.probabilities(blends)
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    assert run.predict(blends) == exact[0] and {"a", "b"} <= set(exact[0])
    assert 0 < np.abs(run.probabilities(blends) - exact[1]).max() < 0.1
    assert caml.run(*write_photos("data"), *tiny).results["encoder_precision"] == "bf16-mixed"


def test_what_cannot_be_loaded_gets_one_message(cli, tiny, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        huggingface_hub.constants, "HF_HUB_CACHE", str(Path("no models").absolute())
    )
    data = write_photos("data")
    assert "Did you mean resnet18" in cli.refuse(*data, "encoder=timm:resnet18x")
    assert "encoder_weights=FILE" in cli.refuse(*data, tiny[0])
    assert "does not fit resnet18" in cli.refuse(*data, *tiny, "encoder=timm:resnet18")
    assert "is not a file" in cli.refuse(*data, tiny[0], "encoder_weights=nowhere")
    assert "encoder_size=2" in cli.refuse(*data, *tiny, "encoder_size=2")
    assert "stream learner" in cli.refuse("learner=mrcl", *tiny)


def test_a_default_run_on_large_photos_points_to_the_preset(cli):
    def count_advice(side):
        directory = write_classes(Path(str(side)), CLASSES, range(2), side=side)
        out = cli.train("learner=online", "dataset=image_folder", f"dataset.path={directory}").err
        return out.count("experiment=photos")

    assert (count_advice(300), count_advice(32)) == (1, 0)


@pytest.mark.skipif(not os.environ.get("CAML_TEST_HUB"), reason="it downloads a model")
def test_a_real_encoder_tells_shapes_apart_from_three_examples():
    for name, character in CLASSES.items():
        Path("data", name).mkdir(parents=True)
        for drawing in range(8):
            picture = draw_glyph(character, drawing, 96, 0.01).rotate(
                0, translate=(3 * drawing - 12, 0)
            )
            picture.save(f"data/{name}/{drawing}.png")
    settings = ("experiment=photos", "dataset.path=data", "dataset.test_fraction=0.6")
    result = caml.run(*settings, "encoder_size=112")
    noise = np.random.default_rng(0).integers(256, size=(3, 96, 96, 3), dtype="B")
    assert result.metrics["ra"] > 0.9 and result.trained.novelty(noise).min() > 0.95
