"""An image gets the same prediction as a file, an array, a tensor or a Pillow image."""

import logging
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

import caml
from caml.errors import InputError


def make_image(label, seed, size=(48, 32)):
    pixels = np.random.default_rng(seed).integers(60, 100, (size[1], size[0], 3)).astype("B")
    pixels[slice(10) if label else slice(-10, None)] += 120
    return Image.fromarray(pixels)


def write_photos(root):
    for label in (0, 1):
        Path(root, f"c{label}").mkdir(parents=True)
        for seed in range(10):
            make_image(label, seed + 50 * label).save(f"{root}/c{label}/{seed}.png")
    return "learner=ridge", "dataset=image_folder", f"dataset.path={root}"


def write_random_weights(name, directory=Path()):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), directory / "weights.safetensors")
    return f"encoder=timm:{name}", f"encoder_weights={directory / 'weights.safetensors'}"


@pytest.fixture(scope="module", params=["pixels", "timm"])
def run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    encoder = (*write_random_weights("test_convnext", directory), "encoder_size=64")
    return caml.run(*write_photos(directory / "data"), *encoder * (request.param == "timm")).trained


def test_single_image_equals_its_file(run):
    image = make_image(1, 99)
    image.save("one.png")
    pixels, expected = np.array(image), run.probabilities(["one.png"])
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for inputs in (pixels, tensor, image, [image], [pixels], "one.png", Path("one.png")):
        np.testing.assert_allclose(run.probabilities(inputs), expected, atol=1e-5)
    assert len(run.predict(pixels[..., 0])) == 1


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_pillow_image_is_rotated_like_its_file(run, orientation, suffix):
    exif, path = Image.Exif(), f"turned.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    make_image(1, 99).save(path, exif=exif)
    with Image.open(path) as unread, Image.open(path) as decoded:
        decoded.load()
        probabilities = run.probabilities([path, unread, decoded])
    np.testing.assert_allclose(probabilities[1:], probabilities[[0, 0]], atol=1e-5)


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGBA", "LA", "L", "1"])
def test_pillow_images_of_any_mode_and_size_equal_their_files(run, mode):
    images = [make_image(i, 99, size).convert(mode) for i, size in enumerate([(48, 32), (70, 50)])]
    for index, image in enumerate(images):
        image.save(f"{index}.tiff")
    expected = run.probabilities(["0.tiff", "1.tiff"])
    np.testing.assert_allclose(run.probabilities(images), expected, atol=1e-5)


def test_three_grey_images_are_three_examples():
    images = np.array([make_image(i % 2, i).convert("L") for i in range(40)])
    for encoder in ((), (*write_random_weights("test_convnext"), "encoder_size=64")):
        classifier = caml.Classifier(("learner=ridge", *encoder)).fit(images, np.arange(40) % 2)
        assert classifier.predict(images[:3]).tolist() == [0, 1, 0]
        assert classifier.predict(images[1]).tolist() == [1]


def test_classifier_starts_from_pillow_images_of_several_sizes():
    images = [make_image(i % 2, i, (40 + i, 32)) for i in range(20)]
    for first in (np.array(images[0]), [images[0].convert(mode) for mode in "PL"]):
        caml.Classifier().partial_fit(first, [0, 1][: len(first) if isinstance(first, list) else 1])
    classifier = caml.Classifier("learner=ridge").fit(images, np.arange(20) % 2)
    assert classifier.predict(make_image(1, 99)).tolist() == [1]


def test_tiny_imagenet_is_read_as_distributed(cli):
    annotations = []
    for directory in ("train/n0/images", "train/n1/images", "val/images", "test/images"):
        Path("tiny", directory).mkdir(parents=True)
    for index in range(26):
        label, is_training = index % 2, index < 20
        path = f"train/n{label}/images" if is_training else "val/images"
        make_image(label, index, (64, 64)).save(f"tiny/{path}/{index}.JPEG")
        annotations += [f"{index}.JPEG\tn{label}\t0\t0\t63\t63\n"] * (not is_training)
    make_image(0, 99, (64, 64)).save("tiny/test/images/test_0.JPEG")
    Path("tiny/train/n0/n0_boxes.txt").write_text("0.JPEG\t0\t0\t63\t63\n")
    Path("tiny/val/val_annotations.txt").write_text("".join(annotations))
    run = cli.train("learner=ridge", "dataset=image_folder", "dataset.path=tiny")
    assert "64×64 images with 3 channels, 2 classes, 2 tasks, 20 training and 6 eval" in run.out
    assert run.results["metrics"]["final_accuracy"] == 1
    assert "1.000 on 6 examples" in cli.succeed("evaluate", f"run={run.path}", "inputs=tiny").out


@pytest.mark.parametrize(
    ("name", "width"),
    [("vit_small_patch16_dinov3", 384), ("vit_small_patch16_rope_224", 384), ("test_vit3", 96)],
    ids=["eva", "eva_rope", "no_class_token"],
)
@pytest.mark.slow
def test_encoder_blocks_widen_the_features_of_any_vision_transformer(name, width):
    overrides = *write_photos("data"), *write_random_weights(name), "encoder_size=32"
    run = caml.run(*overrides, "encoder_blocks=2").trained
    assert run.spec.shape == (3 * width,)
    first_block, last_block, _ = np.split(run.transform_inputs([make_image(0, 99)])[0], 3)
    assert not np.allclose(first_block, last_block)
    assert run.predict([make_image(label, 99) for label in (0, 1)]) == ["c0", "c1"]


def test_timm_name_without_weights_is_rejected():
    name = min(set(timm.list_models()) - {n.split(".")[0] for n in timm.list_pretrained()})
    with pytest.raises(InputError, match="no pretrained weights"):
        caml.run(*write_photos("data"), f"encoder=timm:{name}")


def test_failed_download_names_the_hub_id_and_leaves_the_hubs_log_on(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"huggingface\.co/timm/resnet18\.a1_in1k"):
        caml.run(*write_photos("data"), "encoder=timm:resnet18")
    assert logging.getLogger("huggingface_hub").isEnabledFor(logging.WARNING)
