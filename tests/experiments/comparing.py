"""Data for ``compare``, and a look-up in its results."""

import numpy as np
import torch

from riskzoo_core import Data, Split, registry

TAIL, TRIMMED = "cvar:alpha=0.1", "trimmed:alpha=0.1"


def halves(x, y, classes=None, **columns):
    rows, order = Split(torch.as_tensor(x), torch.as_tensor(y), **columns), np.arange(len(y))
    return Data({"train": rows.take(order[::2]), "test": rows.take(order[1::2])}, classes)


def table(frame, **options):
    return registry.get("table", path=frame, target="y", **options)


def on_test(result, model=None, metric=None):
    return result.on_test((model or result.winner).name, metric or result.goal.name)["value"]
