import torch

from caml.models import PaperEncoder, SmallEncoder
from caml.models.encoders import encode_inputs


def test_the_papers_encoder_has_2304_features():
    assert encode_inputs(PaperEncoder(), [torch.zeros(1, 1, 84, 84)]).shape == (1, 2304)


def test_an_images_features_do_not_depend_on_its_batch():
    encoder, images = SmallEncoder(channels=2, features=8).double(), torch.rand(6, 1, 28, 28)
    torch.testing.assert_close(
        encode_inputs(encoder, [images])[:1], encode_inputs(encoder, [images[:1]])
    )
    assert encoder.training
