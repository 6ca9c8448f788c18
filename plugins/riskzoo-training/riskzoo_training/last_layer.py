"""Fitting the last layer of the user's own network again, under a risk."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Data, RiskFunctional, RiskzooError, Split, format_spec, registry, traits_of
from riskzoo_training.runs import Run
from riskzoo_training.trainer import train

_ROWS_A_PASS = 64


def refit_last_layer(
    network: nn.Module,
    rows: Iterable[Any],
    risk: RiskFunctional | str | None = None,
    optimizer: str | None = None,
    **options: Any,
) -> Run:
    """Fit a network's last linear layer under a risk, in place, and leave the rest as it is.

    Give it rows that the network was not trained on, as it has fitted the tail of those already.

    Args:
        rows: Batches of ``(inputs, targets)`` or ``(inputs, targets, groups)``, as from a
            DataLoader, or one such tuple of tensors. Inputs may be a dict of keyword arguments.
            The targets are class numbers. For a layer with one output they are amounts, unless
            all are 0 or 1 and no ``loss`` for amounts is named.
        risk, optimizer, options: As in :func:`~riskzoo_core.train`, such as ``l2`` or ``loss``.

    Returns:
        The run of the layer alone, with its diagnostics and its results on these rows.

    >>> network = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    >>> x = torch.arange(8.0)[:, None]
    >>> _ = refit_last_layer(network, (x, 3 * x + 1), "cvar:alpha=0.5", l2=0)
    >>> round(network(torch.tensor([10.0])).item(), 2)
    31.0
    """
    layer, split, gives_shares = _features(network, rows)
    classes = _classes(layer, split.targets, options.get("loss"))
    if gives_shares and not classes:
        raise RiskzooError(
            "The network ends in a softmax or sigmoid, so the targets must be classes."
        )
    split = replace(split, targets=split.targets.long() if classes else split.targets.double())
    bias = layer.bias is not None
    linear = registry.provided_by("riskzoo-models", format_spec("linear", {"bias": bias}))
    # Centred features would need an intercept.
    options = options if bias else {"standardize": False, **options}
    run = train(Data({"train": split}, classes), risk, optimizer, linear, **options)
    fitted: Any = run.predictor.model.cpu()
    weights, intercepts = run.predictor.scaling.coefficients(fitted)
    if len(weights) > layer.out_features:
        # One logit for two classes is the difference of two.
        weights, intercepts = weights.diff(dim=0), intercepts.diff()
    with torch.no_grad():
        layer.weight.copy_(weights)
        if bias:
            layer.bias.copy_(intercepts)
    return run


def _classes(layer: nn.Linear, targets: Tensor, loss: Any) -> tuple[str, ...] | None:
    count = max(layer.out_features, 2)
    numbered = bool(torch.isin(targets.double(), torch.arange(count).double()).all())
    if layer.out_features == 1:
        asked = numbered if loss is None else "classification" in traits_of(registry.as_loss(loss))
        if not asked:
            return None
    if not numbered or targets.numel() != len(targets):
        raise RiskzooError(f"Each target must be one class number, from 0 to {count - 1}.")
    return tuple(map(str, range(count)))


def _features(network: nn.Module, rows: Iterable[Any]) -> tuple[nn.Linear, Split, bool]:
    """Return the linear layer that runs last, what enters it, and whether a function follows."""
    calls: list[tuple[Any, Tensor, Tensor]] = []
    hooks = [
        module.register_forward_hook(
            lambda m, inputs, out: calls.append((m, inputs[0], out.clone()))
        )
        for module in network.modules()
        if isinstance(module, nn.Linear)
    ]
    modes = {module: module.training for module in network.modules()}
    device = next(network.parameters(), torch.empty(0)).device
    features, targets, groups = [], [], []
    try:
        network.eval()
        for inputs, batch_targets, *batch_groups in _batches(rows):
            calls.clear()
            with torch.no_grad():
                outputs = _call(network, inputs, device)
            layer, entering, gives_shares = _last_call(network, calls, outputs)
            features.append(entering.to("cpu", torch.promote_types(entering.dtype, torch.float32)))
            targets.append(torch.as_tensor(batch_targets).cpu())
            groups += [
                np.asarray(g.cpu() if isinstance(g, Tensor) else g) for g in batch_groups[:1]
            ]
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if not features:
        raise RiskzooError("There are no rows to fit the last layer on.")
    labels = {"group": np.concatenate(groups).astype(str)} if groups else {}
    return layer, Split(torch.cat(features), torch.cat(targets), labels), gives_shares


def _batches(rows: Iterable[Any]) -> Iterator[Any]:
    if isinstance(rows, tuple) and isinstance(rows[0], Tensor):
        columns, starts = rows, range(0, max(map(len, rows)), _ROWS_A_PASS)
        rows = ([column[k : k + _ROWS_A_PASS] for column in columns] for k in starts)
    for batch in rows:
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise RiskzooError("Each batch must be (inputs, targets) or (inputs, targets, groups).")
        yield batch


def _call(network: nn.Module, inputs: Any, device: torch.device) -> Any:
    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    if isinstance(inputs, Mapping):
        return network(**{name: moved(value) for name, value in inputs.items()})
    return network(*map(moved, inputs if isinstance(inputs, tuple | list) else [inputs]))


def _last_call(
    network: nn.Module, calls: list[tuple[Any, Tensor, Tensor]], outputs: Any
) -> tuple[nn.Linear, Tensor, bool]:
    """Refuse a layer whose new weights would not give the network the outputs that were fitted."""
    outputs = getattr(outputs, "logits", outputs)
    if not calls or not isinstance(outputs, Tensor):
        raise RiskzooError("The network must end in an nn.Linear, and return its output.")
    layer, entering, leaving = calls[-1]
    forms = (leaving, leaving.softmax(-1), leaving.log_softmax(-1), leaving.sigmoid())
    ends = [
        outputs.numel() == form.numel()
        and torch.allclose(outputs.reshape(form.shape).to(form), form, atol=1e-6)
        for form in forms
    ]
    if not any(ends) or entering.ndim != 2:
        raise RiskzooError(
            "The network must return the output of its last nn.Linear, one row for each example. "
            "Only a softmax, its logarithm or a sigmoid may follow that layer."
        )
    owners = sum(p is layer.weight for _, p in network.named_parameters(remove_duplicate=False))
    if owners != 1 or sum(call[0] is layer for call in calls) > 1:
        raise RiskzooError(
            "The last layer's weights are shared with another part of the network, or computed "
            "from other parameters. Give it weights of its own."
        )
    return layer, entering, not ends[0]
