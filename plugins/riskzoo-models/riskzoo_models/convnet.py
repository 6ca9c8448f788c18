"""Convolutional networks for small images."""

from collections.abc import Sequence
from math import gcd
from typing import Literal

from torch import nn

from riskzoo_core import RiskzooError

MAX_WIDTH = 1024

Norm = Literal["group", "batch", "none"]


class ConvNet(nn.Sequential):
    """A small convolutional network with group normalisation.

    Each stage is a 3 x 3 convolution and a pooling that halves the image, until at most 4 x 4 is
    left. The first has ``width`` channels, which double up to eight times as many. Unlike batch
    normalisation, group normalisation keeps each example's loss independent of its batch, so that
    a risk's gradient is exact with micro-batches and across processes.
    """

    def __init__(
        self, input_shape: tuple[int, ...], out_features: int, width: int = 32, dropout: float = 0.0
    ) -> None:
        channels, height, breadth = image_shape("convnet", input_shape, least=1)
        if not 1 <= width <= MAX_WIDTH:
            raise RiskzooError(f"convnet: width must be from 1 to {MAX_WIDTH}, not {width}.")
        if not 0 <= dropout < 1:
            raise RiskzooError(f"convnet: dropout must be in [0, 1), not {dropout}.")
        layers: list[nn.Module] = []
        after = width
        while not layers or max(height, breadth) > 4:
            layers += _stage(channels, [after], "group")
            channels, after = after, min(2 * after, 8 * width)
            height, breadth = (height + 1) // 2, (breadth + 1) // 2
        head = nn.Linear(channels * height * breadth, out_features)
        # With thousands of inputs, the default weights start far from uniform predictions.
        nn.init.normal_(head.weight, std=0.1 * head.in_features**-0.5)
        super().__init__(*layers, nn.Flatten(), nn.Dropout(dropout), head)


class VGG11(nn.Sequential):
    """VGG-11 for 32 x 32 images, as in the paper's CIFAR-10 experiment.

    Eight convolutions (Simonyan and Zisserman, 2015) and one linear layer. ``norm`` is ``group``,
    ``batch`` or ``none``; with ``batch`` an example's loss depends on the rest of its batch.
    """

    def __init__(
        self, input_shape: tuple[int, ...], out_features: int, norm: Norm = "group"
    ) -> None:
        channels = image_shape("vgg11", input_shape, least=17)[0]
        layers: list[nn.Module] = []
        for widths in [(64,), (128,), (256, 256), (512, 512), (512, 512)]:
            layers += _stage(channels, widths, norm)
            channels = widths[-1]
        super().__init__(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, out_features)
        )


def image_shape(model: str, shape: Sequence[int], least: int) -> tuple[int, int, int]:
    """Return channels, height and width, or refuse inputs that are not images."""
    if len(shape) != 3:
        raise RiskzooError(
            f"{model} needs images, and the inputs have shape {tuple(shape)}. Use linear or mlp."
        )
    if min(shape[1:]) < least:
        raise RiskzooError(f"{model} needs images of at least {least} x {least}. Use convnet.")
    return shape[0], shape[1], shape[2]


def _stage(channels: int, widths: Sequence[int], norm: Norm) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in widths:
        convolution = nn.Conv2d(channels, width, 3, padding=1, bias=norm == "none")
        if norm == "none":
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            layers += [convolution, nn.ReLU()]
        else:
            scale = nn.GroupNorm(gcd(8, width), width) if norm == "group" else nn.BatchNorm2d(width)
            layers += [convolution, scale, nn.ReLU()]
        channels = width
    # Pooling commutes with ReLU, which then has a quarter of the work.
    layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
    return layers
