"""Building an optimizer of ``torch.optim`` from its spec."""

import torch
from torch import nn

from riskzoo_core import construct, parse_spec, unknown


def build_torch_optimizer(spec: str, model: nn.Module, lr: float) -> torch.optim.Optimizer:
    name, given = parse_spec(spec)
    # L-BFGS needs a closure and SparseAdam sparse gradients; neither fits a step from losses.
    usable = sorted(set(torch.optim.__all__) - {"LBFGS", "Optimizer", "SparseAdam"})
    classes = {known.lower(): known for known in usable if known[0].isupper()}
    if name.lower() not in classes:
        raise unknown("torch optimizer", name, classes)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    factory = getattr(torch.optim, classes[name.lower()])
    optimizer: torch.optim.Optimizer = construct(
        name, factory, given, {"params": parameters, "lr": lr}
    )
    return optimizer
