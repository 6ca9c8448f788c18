"""Scoring models on a DataLoader, each row once and in the dataset's order."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import data

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import RiskzooError
from riskzoo_gradients import Shared, launch, progress_bar

_MOST_CLASSES_KEPT = 100
_WHOLE_DATASET = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler)


def score_models(
    models: Mapping[Any, nn.Module], loader: Iterable[Any], criterion: Callable[..., Tensor]
) -> dict[Any, Outcomes]:
    """Run every model in evaluation mode on each batch of ``(inputs, targets)``.

    The loader's shuffling, padding and dropped last batch are undone. Processes work together if
    its sampler shares out the rows, and then all of them must call this.
    """
    batches, together, fillers = _each_row_once(loader)
    total = length_hint(batches)
    modes = {part: part.training for model in models.values() for part in model.modules()}
    scored: dict[Any, list[Outcomes]] = {name: [] for name in models}
    try:
        for model in models.values():
            model.eval()
        with torch.no_grad(), progress_bar("Scoring") as advance:
            for done, batch in enumerate(batches, 1):
                for name, model in models.items():
                    scored[name].append(_score(model, batch, criterion, together))
                if total:
                    advance(done, total)
    finally:
        for part, training in modes.items():
            part.training = training
    scored = {name: pairs[: len(pairs) - fillers] for name, pairs in scored.items()}
    shares = launch.from_everyone(scored) if together else [scored]
    return {name: _joined([pair for share in shares for pair in share[name]]) for name in models}


def _each_row_once(loader: Any) -> tuple[Iterable[Any], bool, int]:
    """Return the batches, whether processes share them out, and how many last ones to ignore."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return loader, False, 0
    if loader.batch_sampler is None:
        return loader, False, 0
    sampler = getattr(loader.batch_sampler, "sampler", None)
    together = not isinstance(sampler, (*_WHOLE_DATASET, data.SubsetRandomSampler))
    if isinstance(sampler, (*_WHOLE_DATASET, data.DistributedSampler)):
        rows = torch.arange(len(loader.dataset))  # type: ignore[arg-type]
    else:
        drawn = [int(row) for row in sampler or chain.from_iterable(loader.batch_sampler)]
        shares = launch.from_everyone(drawn) if together else [drawn]
        rows = torch.tensor(sorted(set(chain.from_iterable(shares))), dtype=torch.int64)
    size = loader.batch_size or len(next(iter(loader.batch_sampler), [0]))
    own = launch.own_share(rows) if together else rows
    batches = [part.tolist() for part in own.split(size) if len(part)]
    # A sharded model exchanges weights in every pass, so all processes must make equally many.
    fillers = max(launch.from_everyone(len(batches))) - len(batches) if together else 0
    ordered = data.DataLoader(
        loader.dataset,
        batch_sampler=batches + [rows[:size].tolist()] * fillers,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        generator=torch.Generator(),
    )
    return ordered, together, fillers


def _score(
    model: nn.Module, batch: Any, criterion: Callable[..., Tensor], together: bool
) -> Outcomes:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise RiskzooError("Each batch of the loader must be a pair of inputs and targets.")
    # The wrapper hands out the first process's buffers, for which all the processes must call it.
    if not together and isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    device = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
    inputs, targets = batch[0], batch[1]

    def moved(value: Any) -> Any:
        value = value.value if isinstance(value, Shared) else value
        return value.to(device) if isinstance(value, Tensor) else value

    if isinstance(inputs, Mapping):
        outputs = model(**{key: moved(value) for key, value in inputs.items()})
    else:
        outputs = model(*map(moved, inputs if isinstance(inputs, tuple | list) else [inputs]))
    targets = moved(targets)
    losses = criterion(outputs, targets)
    if losses.ndim == 0 or losses.numel() != len(losses):
        raise RiskzooError(
            f"The criterion must give one loss a row, and it gave shape {tuple(losses.shape)}. "
            "Use reduction='none', and reduce any other dimensions inside it."
        )
    found = Outcomes(losses.reshape(-1).cpu().double().numpy())
    plain = isinstance(outputs, Tensor) and isinstance(targets, Tensor) and targets.ndim == 1
    if not plain or outputs.ndim != 2 or outputs.shape[1] < 2 or targets.is_floating_point():
        return found
    truth, chosen = targets.cpu().numpy(), outputs.argmax(1).cpu().numpy()
    found = replace(found, correct=truth == chosen, targets=truth, predictions=chosen)
    if (
        outputs.shape[1] > _MOST_CLASSES_KEPT
        or not 0 <= truth.min() <= truth.max() < outputs.shape[1]
    ):
        return found
    outputs = outputs.cpu().double()
    shares = bool(outputs.min() >= 0) and torch.allclose(outputs.sum(1), outputs.new_ones(()))
    return replace(found, probabilities=(outputs if shares else outputs.softmax(1)).numpy())


def _joined(batches: list[Outcomes]) -> Outcomes:
    if not batches:
        raise RiskzooError("The loader gave no batches.")
    columns: dict[str, Any] = {}
    for name in ("losses", "correct", "targets", "predictions", "probabilities"):
        parts = [getattr(batch, name) for batch in batches]
        if all(part is not None for part in parts):
            columns[name] = np.concatenate(parts)
    if "probabilities" in columns:
        columns["classes"] = tuple(map(str, range(columns["probabilities"].shape[1])))
    return Outcomes(**columns)
