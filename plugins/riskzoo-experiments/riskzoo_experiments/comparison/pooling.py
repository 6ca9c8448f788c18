"""Training and validation rows as one split, for a last layer that learns from both."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from riskzoo_core import Data, Split


def pooled(data: Data) -> Data:
    """Append the validation rows to the training rows."""
    first, second = data.splits["train"], data.splits["validation"]

    def joined(name: str) -> Any:
        parts = getattr(first, name), getattr(second, name)
        if any(part is None for part in parts):
            return None
        return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)

    groups = {
        name: np.concatenate([first.groups[name], second.groups[name]]) for name in first.groups
    }
    names = ("inputs", "targets", "clusters", "weights", "exposure")
    rows = Split(groups=groups, **{name: joined(name) for name in names})
    return replace(data, splits={"train": rows})
