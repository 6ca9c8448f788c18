"""Convolutional networks for small images."""

from collections.abc import Sequence
from math import gcd
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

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
            layers += _stage(channels, [after], "group", first=not layers)
            channels, after = after, min(2 * after, 8 * width)
            height, breadth = (height + 1) // 2, (breadth + 1) // 2
        head = _head(channels * height * breadth, out_features)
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
            layers += _stage(channels, widths, norm, first=not layers)
            channels = widths[-1]
        super().__init__(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), _head(channels, out_features)
        )


def image_shape(model: str, shape: Sequence[int], least: int) -> tuple[int, int, int]:
    """Return channels, height and width, or refuse inputs that are not images."""
    if len(shape) != 3:
        raise RiskzooError(
            f"{model} needs images, and the inputs have shape {tuple(shape)}. Use linear or mlp, "
            "or timm for a table's --image."
        )
    if min(shape[1:]) < least:
        raise RiskzooError(f"{model} needs images of at least {least} x {least}. Use convnet.")
    return shape[0], shape[1], shape[2]


class _CentredConv(nn.Conv2d):
    """A convolution whose filters each sum to zero.

    Group normalisation does not centre each channel. Without this, Adam's first steps give the
    channels offsets that drown the image, and a deep network ends up predicting a constant.
    """

    def forward(self, images: Tensor) -> Tensor:
        filters = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return functional.conv2d(images, filters, padding=1)


def _head(in_features: int, out_features: int) -> nn.Linear:
    """The default weights would start far from uniform predictions."""
    head = nn.Linear(in_features, out_features)
    nn.init.normal_(head.weight, std=0.1 * in_features**-0.5)
    return head


def _stage(channels: int, widths: Sequence[int], norm: Norm, first: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in widths:
        # The first layer must see brightness, which a centred filter cannot.
        kind = _CentredConv if norm == "group" and not first else nn.Conv2d
        layers.append(convolution := kind(channels, width, 3, padding=1, bias=norm == "none"))
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        if norm != "none":
            layers.append(
                nn.GroupNorm(gcd(8, width), width) if norm == "group" else nn.BatchNorm2d(width)
            )
        layers.append(nn.ReLU())
        channels = width
    # Pooling commutes with ReLU, which then has a quarter of the work.
    layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
    return layers
