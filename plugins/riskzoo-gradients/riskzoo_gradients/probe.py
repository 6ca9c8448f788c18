"""Finding out how a model behaves by running it on a few rows, and leaving no trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor

from riskzoo_core import RiskzooError, cause
from riskzoo_gradients.batch import Batch, agree, take_rows, unmarked
from riskzoo_gradients.dropout import RowDropout
from riskzoo_gradients.snapshot import Snapshot
from riskzoo_gradients.trace import CommunicationError, Trace

ROWS = 4
_MOST_GUESSES = 16
_TF32_EPSILON = 2.0**-10


@dataclass
class Profile:
    """What the trial passes showed. Work is in floating-point operations an input element.

    Attributes:
        independent: A row's losses and their gradient are the same in any batch, and a pass
            changes nothing. Only then may rows be left out.
        dropout: The elements that ``nn.Dropout`` layers get, an input element. Those layers were
            switched off, as their masks can be repeated for any rows.
        settles: Only the first pass changed something, as when a layer fills a cache.
        tolerance: The relative difference that rounding can explain.
        channels_last: Images give the same losses in the layout that a CPU convolves fastest.
        skippable_work: The backward work in which rows of zero weight are still zero.
        widest: The bytes of the largest activation, an input element.
        operations: How many tensor operations a forward pass makes.
        shared: The arguments that have the length of the batch by chance, and must not be cut.
        failure: The model's error, if it ran on no part of the batch.
        settings: The checksums of the criterion's and the model's settings at that time.
    """

    independent: bool = False
    dropout: float = 0.0
    settles: bool = False
    communicates: bool = False
    overwrites: bool = False
    criterion_mixes: bool = False
    channels_last: bool = False
    tolerance: float = 0.05
    forward_work: float = 0.0
    backward_work: float = 0.0
    skippable_work: float = 0.0
    widest: float = 0.0
    operations: int = 0
    shared: list[Any] = field(default_factory=list)
    failure: str = ""
    settings: list[int] = field(default_factory=list)


def probe(batch: Batch, most_rows: int | None) -> Profile:
    """Try the model on no more than ``most_rows`` rows at a time, if that is given."""
    profile, dropout = Profile(), RowDropout(batch.model)
    try:
        with torch.compiler.set_stance("force_eager"), dropout.switched_off():
            _find_shared(batch, most_rows, profile)
            batch = batch.sharing(profile.shared)
            _examine(batch, min(ROWS, most_rows or ROWS, batch.rows), most_rows is None, profile)
    except CommunicationError:
        profile.communicates = True
    except Exception:
        # Some models need their whole batch, or gradients. A real fault recurs in the real pass.
        pass
    profile.dropout = sum(dropout.widths.values()) * batch.rows / max(batch.elements, 1)
    profile.channels_last &= not profile.dropout
    return profile


def _find_shared(batch: Batch, most_rows: int | None, profile: Profile) -> None:
    """Find the fewest arguments that must stay whole for the model to run on part of the rows.

    A causal mask has the length of the batch whenever a sequence has.
    """
    tensors = {key: x for key, x in batch.arguments().items() if isinstance(x, Tensor)}
    keys = [key for key, x in tensors.items() if x.shape[:1] == (batch.rows,)]
    if len(keys) < 2:
        return
    size = min(most_rows or ROWS, ROWS)
    if size == 1 and any(batch.rows in x.shape[1:] for x in tensors.values()):
        # A single row of a mask would broadcast, and pass for the whole.
        size = 3 if batch.rows == 2 else 2
    guesses = (some for count in range(len(keys)) for some in combinations(keys[::-1], count))
    for guess in islice(guesses, _MOST_GUESSES):
        try:
            with _undone(batch) as (_, trace), trace:
                batch.sharing(guess).losses(torch.arange(size) % batch.rows)
        except (CommunicationError, RiskzooError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            profile.failure = profile.failure or cause(error)
        else:
            profile.shared, profile.failure = list(guess), ""
            return


def _examine(batch: Batch, size: int, whole: bool, profile: Profile) -> None:
    kept = max(size // 2, 1)
    rows = torch.arange(size)
    others = torch.cat([rows[:kept], batch.rows - 1 - rows[: size - kept]])
    with _undone(batch) as (before, trace), torch.no_grad():
        with trace:
            first = batch.losses(rows)
        profile.tolerance = _tolerance(trace.epsilon, first.device)
        profile.overwrites = bool(trace.overwritten)
        pure = _is_pure(before, trace)
        with _undone(batch) as (between, again):
            with again:
                part = batch.take(others)
                outputs = part.outputs()
                second = part.criterion(outputs, unmarked(part.targets))
            profile.settles = not pure and _is_pure(between, again)
            with again:
                profile.criterion_mixes = _criterion_mixes(part, outputs, kept, profile.tolerance)

    among = _Trial(batch, rows, rows[:kept])
    elements = batch.elements / batch.rows
    profile.skippable_work = among.backward.skippable / (size * elements)
    profile.operations = among.forward.operations
    alone = _Trial(batch, rows[:kept].flip(0), rows[:kept].flip(0))
    # The difference between two sizes leaves out the work that does not grow with the rows.
    added = max(size - kept, 1) * elements
    profile.forward_work = (among.forward.work - alone.forward.work) / added
    profile.backward_work = (among.backward.work - alone.backward.work) / added
    growing = [n for n in among.forward.sizes if n * kept // size in alone.forward.sizes]
    profile.widest = max(growing, default=0) / (size * elements)

    own, other = (losses.reshape(size, -1)[:kept] for losses in (first, second))
    # Values can agree where gradients do not, as behind a gate that starts at zero.
    pairs = [(own, among.losses), (own, alone.losses), (among.norms, alone.norms)]
    if pure and whole:
        # Some layers mix rows only in a large batch, as experts of limited capacity do.
        with _undone(batch), torch.no_grad():
            everything = batch.losses(torch.arange(batch.rows))
        pairs.append((second, everything.reshape(batch.rows, -1)[others]))
    profile.independent = (
        pure
        # In a batch of the same shape the arithmetic is the same, so the faintest mixing shows.
        and torch.equal(own.nan_to_num(), other.nan_to_num())
        and all(agree(*pair, profile.tolerance) for pair in pairs)
        and bool(among.norms.isfinite().all())
    )
    if profile.independent and trace.convolves and first.is_cpu:
        with _undone(batch), torch.no_grad():
            turned = batch.losses(rows, channels_last=True)
        profile.channels_last = bool(agree(first, turned, profile.tolerance / 10))


class _Trial:
    """The losses at some places of a small batch, and the norm of each parameter's gradient."""

    def __init__(self, batch: Batch, rows: Tensor, places: Tensor) -> None:
        parameters = [weight for weight in batch.model.parameters() if weight.requires_grad]
        self.backward = Trace()
        with _undone(batch) as (_, self.forward), torch.enable_grad():
            with self.forward:
                losses = batch.losses(rows)
            self.losses = losses.reshape(len(rows), -1)[places]
            total = self.losses.nansum()
            with self.backward, torch.autocast(losses.device.type, enabled=False):
                # The criterion may hold part of a graph that the real pass still needs.
                gradients = torch.autograd.grad(
                    total, parameters, retain_graph=True, materialize_grads=True
                )
        self.losses = self.losses.detach()
        wide = torch.promote_types(losses.dtype, torch.float32)
        self.norms = torch.stack([g.to_dense().norm().to(losses.device, wide) for g in gradients])


@contextmanager
def _undone(batch: Batch) -> Iterator[tuple[Snapshot, Trace]]:
    before, trace = Snapshot([batch.model, batch.criterion]), Trace()
    try:
        yield before, trace
    finally:
        trace.undo()
        before.restore()
        torch.clear_autocast_cache()


def _is_pure(before: Snapshot, trace: Trace) -> bool:
    return not (trace.generators or trace.overwritten or before.changed())


def _criterion_mixes(part: Batch, outputs: object, kept: int, tolerance: float) -> bool:
    """Tell whether a criterion that changes nothing gives a row another loss in another batch."""
    before = Snapshot([part.criterion])
    whole = part.criterion(outputs, unmarked(part.targets))
    if before.changed() or whole.shape[:1] != (part.rows,):
        return False
    few = [take_rows(value, torch.arange(kept), part.rows) for value in (outputs, part.targets)]
    try:
        alone = part.criterion(*map(unmarked, few))
    except Exception:
        # Outputs need not be laid out in rows, and then nothing can be told.
        return False
    return alone.shape == whole[:kept].shape and not agree(whole[:kept], alone, tolerance)


def _tolerance(epsilon: float, device: torch.device) -> float:
    if epsilon < 1e-10:
        return 1e-11
    if device.type == "cuda":
        # Convolutions on float32 tensors round as TF32 by default.
        epsilon = max(epsilon, _TF32_EPSILON)
    return max(1e-4, 8 * epsilon)
