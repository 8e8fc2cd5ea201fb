import pytest
import timm
import torch
from torch.nn import functional

from caml.backends.kernels.frozen import use_frozen_kernels
from caml.models.placement import has_bfloat16

pytestmark = pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs bfloat16")


def measure_error(value, reference):
    return float((value.float() - reference).norm() / reference.norm())


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("test_vit", 160),
        ("test_convnext", 64),
        ("eva02_tiny_patch14_224", 224),  # computes its biases, and turns its queries
        ("swinv2_cr_tiny_224", 224),  # masks its attention
    ],
)
@torch.no_grad()
def test_a_network_rounds_no_worse_than_under_plain_autocast(name, side):
    torch.manual_seed(0)
    network, passes = timm.create_model(name, num_classes=0).eval(), use_frozen_kernels()
    for count in (2, 1):  # the second pass uses the weights that the first laid out
        images = torch.randn(count, 3, side, side)
        reference = network(images)
        with torch.autocast("cpu", torch.bfloat16):
            plain = network(images)
            with passes:
                quick = network(images)
        assert measure_error(quick, reference) < 2 * measure_error(plain, reference) < 0.2


@pytest.mark.parametrize(
    "options",
    [{}, {"dropout_p": 0.0}, {"is_causal": True}, {"scale": 1.0}, {"attn_mask": torch.eye(9) > 0}],
)
def test_attention_applies_its_options(options):
    torch.manual_seed(0)
    tokens = torch.randn(3, 2, 4, 9, 16)
    with use_frozen_kernels():
        quick = functional.scaled_dot_product_attention(*tokens, **options)
    assert measure_error(quick, functional.scaled_dot_product_attention(*tokens, **options)) < 1e-5


@torch.no_grad()
def test_weights_that_were_loaded_since_the_last_pass_are_used():
    layer, inputs = torch.nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2.0]])
    for weights, expected in (([1.0, 1.0], 3), ([4.0, -1.0], 2)):
        layer.load_state_dict({"weight": torch.tensor([weights])})
        with torch.autocast("cpu", torch.bfloat16), use_frozen_kernels():
            assert layer(inputs).item() == expected
