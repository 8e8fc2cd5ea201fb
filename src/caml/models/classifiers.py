"""Networks that map an example to class logits."""

from itertools import pairwise
from math import prod

from pydantic import NonNegativeInt, PositiveInt
from torch import nn
from torchvision.models.resnet import BasicBlock

from caml.errors import InputError, checked
from caml.models.layers import Classifier, CosineHead, Residual


class MLP(Classifier):
    """Hidden ReLU layers, with Xavier-uniform weights and zero biases.

    Parameters
    ----------
    input_shape : tuple of int, default=(784,)
    classes : int, default=10
        The number of outputs.
    width, depth : int, default=100 and 2
        The units in a hidden layer, and the number of those layers.
    """

    has_batch_norm = False

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (784,),
        classes: PositiveInt = 10,
        width: PositiveInt = 100,
        depth: NonNegativeInt = 2,
    ) -> None:
        layers: list[nn.Module] = [nn.Flatten()]
        for fan_in, fan_out in pairwise([prod(input_shape), *[width] * depth, classes]):
            layers += [_init_xavier(nn.Linear(fan_in, fan_out)), nn.ReLU()]
        super().__init__(*layers[:-1])
        self.input_shape = input_shape


class CNN(Classifier):
    """Two strided convolutions, then a hidden dense layer.

    Parameters
    ----------
    input_shape : tuple of int, default=(1, 28, 28)
    classes : int, default=10
    channels : int, default=16
        Of the first convolution. The second has twice as many.
    width : int, default=100
        Units in the dense layer.
    """

    has_batch_norm = False

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (1, 28, 28),
        classes: PositiveInt = 10,
        channels: PositiveInt = 16,
        width: PositiveInt = 100,
    ) -> None:
        _require_images(input_shape, "cnn")
        positions = prod(-(-side // 4) for side in input_shape[1:])
        super().__init__(
            nn.Conv2d(input_shape[0], channels, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * channels * positions, width),
            nn.ReLU(),
            _init_xavier(nn.Linear(width, classes)),
        )
        self.input_shape = input_shape
        for layer in (self[0], self[2], self[5]):
            assert isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)


class ResNet18(Classifier):
    """The CIFAR form: a 3×3 first convolution, no first pooling, and four stages of two blocks.

    Parameters
    ----------
    input_shape : tuple of int, default=(3, 32, 32)
    classes : int, default=100
    width : int, default=20
        Channels of the first stage: 20 in the slim network, 64 in the full one.
    """

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (3, 32, 32),
        classes: PositiveInt = 100,
        width: PositiveInt = 20,
    ) -> None:
        _require_images(input_shape, "resnet18")
        layers = _build_conv_norm_relu(input_shape[0], width, 3)
        layers += [BasicBlock(width, width), BasicBlock(width, width)]
        for channels in (2 * width, 4 * width, 8 * width):
            shortcut = nn.Sequential(*_build_conv_norm(channels // 2, channels, 1, 2))
            layers += [BasicBlock(channels // 2, channels, 2, shortcut)]
            layers += [BasicBlock(channels, channels)]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes)
        super().__init__(*layers, *head)
        self.input_shape = input_shape


class PooledResNet(Classifier):
    """A shallow network that learns quickly from small images.

    Parameters
    ----------
    input_shape : tuple of int, default=(3, 32, 32)
    classes : int, default=100
    width : int, default=32
        Its three pooled stages have two, four and eight times as many channels.
    features : int, default=1024
        Channels under the cosine head.
    """

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...] = (3, 32, 32),
        classes: PositiveInt = 100,
        width: PositiveInt = 32,
        features: PositiveInt = 1024,
    ) -> None:
        _require_images(input_shape, "pooled_resnet")
        layers = _build_conv_norm_relu(input_shape[0], width, 3)
        for channels, depth in ((2 * width, 1), (4 * width, 2), (8 * width, 2)):
            widening, *rest = _build_conv_norm_relu(channels // 2, channels, 3)
            block = [
                layer
                for _ in range(depth)
                for layer in _build_conv_norm_relu(channels, channels, 3)
            ]
            layers += [widening, nn.MaxPool2d(2, ceil_mode=True), *rest, Residual(*block)]
        layers += [
            *_build_conv_norm_relu(8 * width, features, 1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        ]
        super().__init__(*layers, CosineHead(features, classes))
        self.input_shape = input_shape


def _require_images(input_shape: tuple[int, ...], name: str) -> None:
    if len(input_shape) != 3:
        raise InputError(f"model={name} takes images, not feature vectors; use model=mlp")


def _build_conv_norm_relu(fan_in: int, fan_out: int, kernel: int) -> list[nn.Module]:
    return [*_build_conv_norm(fan_in, fan_out, kernel, 1), nn.ReLU(inplace=True)]


def _build_conv_norm(fan_in: int, fan_out: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(fan_in, fan_out, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(fan_out)]


def _init_xavier(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
