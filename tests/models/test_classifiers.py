import pytest
import torch

from caml import models
from caml.models import MLP, PooledResNet, ResNet18
from caml.models.layers import CosineHead


def test_a_network_can_be_sliced_for_its_features():
    assert MLP(width=7)[:3](torch.zeros(2, 784)).shape == (2, 7)


def test_resnet18_has_its_published_sizes():
    sizes = [sum(p.numel() for p in ResNet18(width=w).parameters()) for w in (20, 64)]
    assert sizes == [1_109_240, 11_220_132]


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 3, 3), (3, 21, 50)])
def test_the_pooled_network_takes_images_of_any_size(shape):
    assert PooledResNet(shape, 7, width=2, features=8)(torch.randn(2, *shape)).shape == (2, 7)


def test_a_cosine_head_sees_only_directions():
    head = CosineHead(2, 3)
    head.weight.data = torch.tensor([[30.0, 40.0], [0.1, 0.0], [-4.0, 3.0]])
    assert head(torch.tensor([6.0, 8.0])).tolist() == pytest.approx([12, 7.2, 0], abs=1e-5)


@pytest.mark.parametrize("kind", [models.MLP, models.CNN, models.ResNet18, models.PooledResNet])
def test_features_and_head_compose_to_the_model_and_the_head_can_be_reset(kind):
    model, x = kind((3, 8, 8), 5, width=4).eval(), torch.randn(2, 3, 8, 8)
    features = model.forward_features(x)
    torch.testing.assert_close(model.forward_head(features), model(x))
    assert model.forward_head(features, pre_logits=True).shape == (
        2,
        model.get_classifier().in_features,
    )
    model.reset_classifier(7)
    assert model(x).shape == (2, 7) and torch.equal(model.forward_features(x), features)
