from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from caml.data import examples
from caml.encoders import pretrained

TINY = "test_convnext.r160_in1k"


@pytest.mark.parametrize("name", [TINY, "test_vit.r160_in1k"])
def test_features_are_timms_own(name):
    network = timm.create_model(name, num_classes=0).eval()
    save_file(network.state_dict(), "weights.safetensors")
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(170, 240, 3), dtype="B"))
    picture.save("picture.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = torch.nn.functional.normalize(network(transform(picture)[None])).detach()
    encoder = pretrained.PretrainedEncoder.from_name(name, None, "weights.safetensors")
    for raw in (np.array([Path("picture.png")]), np.array(picture).transpose(2, 0, 1)[None]):
        features = encoder.features(examples.wrap_unlabelled(raw, encoder.spec), exact=True)
        np.testing.assert_allclose(features / pretrained.LENGTH, expected, atol=1e-5)


def test_a_transformers_blocks_end_in_its_usual_features():
    save_file(timm.create_model("test_vit").state_dict(), "weights.safetensors")
    pixels = 255 * torch.rand(2, 3, 32, 32)
    usual, deep = (
        pretrained.PretrainedEncoder.from_name(
            "test_vit", 32, "weights.safetensors", blocks
        ).module(pixels)
        for blocks in (None, 3)
    )
    torch.testing.assert_close(2 * deep.view(2, 4, -1)[:, 2], usual)
    torch.testing.assert_close(deep.norm(dim=1), usual.norm(dim=1))
