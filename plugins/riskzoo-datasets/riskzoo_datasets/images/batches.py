"""What is done to a batch of images on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Normalize:
    """Turn bytes into floats of about zero mean and unit variance."""

    mean: float
    std: float

    def __call__(self, images: Tensor) -> Tensor:
        return (images.float() - 255 * self.mean).div_(255 * self.std)


def shift_and_flip(images: Tensor) -> Tensor:
    """Shift each image by up to an eighth of its height, and mirror half of them."""
    count, channels, height, width = images.shape
    margin, device = height // 8, images.device
    padded = functional.pad(images, (margin,) * 4, mode="reflect")
    top, left = torch.randint(2 * margin + 1, (2, count, 1), device=device)
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    pixels = rows[:, :, None] * (width + 2 * margin) + columns[:, None, :]
    index = pixels.reshape(count, 1, -1).expand(-1, channels, -1)
    return padded.flatten(2).gather(2, index).reshape(images.shape)
