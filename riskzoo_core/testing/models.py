"""The promises of a model."""

import math

import torch
from torch import Tensor, nn

from riskzoo_core.components import build_model
from riskzoo_core.errors import RiskzooError
from riskzoo_core.testing.fixtures import Promise, require, require_close


def promises(spec: str) -> list[Promise]:
    _build(spec)
    return [gives_a_row_of_outputs, reloads_from_its_weights]


def _build(spec: str) -> tuple[nn.Module, Tensor]:
    """Build for a table or, if the model refuses one, for small images."""
    try:
        return build_for(spec, (5,)), torch.rand(2, 5)
    except RiskzooError:
        return build_for(spec, (3, 32, 32)), torch.rand(2, 3, 32, 32)


def build_for(spec: str, shape: tuple[int, ...], outputs: int = 3) -> nn.Module:
    context = {"input_shape": shape, "in_features": math.prod(shape), "out_features": outputs}
    classes = tuple("abc") if outputs > 1 else None
    return build_model(spec, context | {"classes": classes, "pretrained": False}).eval()


def gives_a_row_of_outputs(spec: str) -> None:
    model, inputs = _build(spec)
    outputs = model(inputs)
    require(outputs.shape == (2, 3), f"2 rows of 3 classes gave {tuple(outputs.shape)}")
    require(outputs.requires_grad, "its outputs have no gradient")


def reloads_from_its_weights(spec: str) -> None:
    (model, inputs), (copy, _) = _build(spec), _build(spec)
    copy.load_state_dict(model.state_dict())
    require_close(copy(inputs), model(inputs), "a copy with the same state_dict differs", 1e-6)
