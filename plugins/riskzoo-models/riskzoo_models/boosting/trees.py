"""Fitted trees: predicting with them, and keeping them as plain data."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_models.boosting.levels import Effects, effect_scores
from riskzoo_models.boosting.pairs import Pair, with_pairs
from riskzoo_models.boosting.trend import Trend

Array = NDArray[np.float64]
Item = TypeVar("Item")
Result = TypeVar("Result")

_MANY_CLASSES = 10
_REMEMBERED = 3
_ROWS_A_JOB = 16_384


def import_lightgbm() -> Any:
    """Import LightGBM, which only boosted models need, or say what to install."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        remedy = "Install it: pip install lightgbm"
        if isinstance(error, OSError):
            remedy = "It needs OpenMP: brew install libomp on macOS, apt install libgomp1 on Debian"
        problem = f"Boosted trees need LightGBM, which cannot load ({error})."
        raise RiskzooError(f"{problem} {remedy}") from error
    return lightgbm


def map_on_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over as many threads as torch may use.

    LightGBM's own threads crash on macOS, where torch loads a second OpenMP, so each call gets one.
    """
    if (threads := torch.get_num_threads()) == 1:
        return list(map(function, items))
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads, initializer=_silence_lightgbm) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)


def _silence_lightgbm() -> None:
    """Each thread has its own verbosity, and would log to stdout until a call has set it."""
    parameters = {"verbosity": -1, "num_threads": 1}
    import_lightgbm().Dataset(np.zeros((1, 1)), params=parameters).construct()


def digest(*arrays: NDArray[Any]) -> bytes:
    """Hash arrays by their content."""
    found = hashlib.sha256()
    for array in arrays:
        found.update(repr(array.shape).encode())
        found.update(np.ascontiguousarray(array).data)
    return found.digest()


def has_many_classes(width: int) -> bool:
    """Whether a round grows so many trees, one a class, that each must be kept cheap."""
    return width >= _MANY_CLASSES


def directions(width: int) -> Array:
    """Return what each tree of a round adds to the outputs. Two classes need only one tree."""
    return np.array([[-0.5, 0.5]]) if width == 2 else np.eye(width)


@dataclass(frozen=True, eq=False)
class Stage:
    """The average of several boosters, plus a constant, a trend and the effects of levels.

    It never changes, so models share it.

    Attributes:
        boosters: In LightGBM's text format; empty for one without trees.
        pairs: The features that the trees read after the given ones.
        held_out: The outputs for each training row from a booster that did not see it, or NaN.
    """

    start: Array
    boosters: Sequence[str] = ()
    pairs: Sequence[Pair] = ()
    held_out: Array = field(default_factory=lambda: np.empty((0, 0)))
    trend: Trend | None = None
    effects: Effects = field(default_factory=dict)
    _known: dict[bytes, Array] = field(default_factory=dict, repr=False)

    def outputs(self, features: Array) -> Array:
        """Predict. The latest answers are kept, as every model that shares the stage asks."""
        outputs, along = np.tile(self.start, (len(features), 1)), directions(len(self.start))
        if self.trend:
            outputs += self.trend.scores(features) @ along
        if not (any(self.boosters) or self.effects) or not len(features):
            return outputs
        if (known := self._known.get(digest(features))) is not None:
            return known
        columns = with_pairs(features, self.pairs)
        scores = effect_scores(self.effects, columns, len(along))
        parts = np.array_split(columns, -(-len(columns) // _ROWS_A_JOB))
        jobs = [(booster, part) for booster in self._loaded for part in parts]
        found = map_on_threads(lambda job: job[0].predict(job[1], num_threads=1), jobs)
        if found:
            scores += np.concatenate(found).reshape(-1, *scores.shape).sum(0) / len(self.boosters)
        return self.remember(features, outputs + scores @ along)

    def remember(self, features: Array, outputs: Array) -> Array:
        """Keep outputs that are already known, and return them."""
        self._known[digest(features)] = outputs
        for key in list(self._known)[:-_REMEMBERED]:
            self._known.pop(key, None)
        return outputs

    @cached_property
    def _loaded(self) -> list[Any]:
        return [import_lightgbm().Booster(model_str=text) for text in self.boosters if text]

    @cached_property
    def packed(self) -> bytes:
        """The stage as a compressed archive of arrays, which holds no pickle."""
        pairs, trend = [astuple(pair) for pair in self.pairs], self.trend and astuple(self.trend)
        text = json.dumps([self.boosters, pairs, trend])
        trees, file = np.frombuffer(text.encode(), np.uint8), io.BytesIO()
        effects: dict[str, Any] = {str(column): each for column, each in self.effects.items()}
        np.savez_compressed(file, start=self.start, held_out=self.held_out, trees=trees, **effects)
        return file.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Stage:
        key = hashlib.sha256(packed).digest()
        if (stage := _UNPACKED.get(key)) is None:
            try:
                with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
                    boosters, pairs, trend = json.loads(arrays["trees"].tobytes())
                    pairs = [Pair(*pair) for pair in pairs]
                    stage = _UNPACKED[key] = cls(
                        arrays["start"],
                        boosters,
                        pairs,
                        arrays["held_out"],
                        trend and Trend(*trend),
                        {int(name): arrays[name] for name in arrays if name.isdigit()},
                    )
            except Exception as error:
                raise ValueError(f"its trees are damaged ({error})") from error
        return stage

    def __deepcopy__(self, _: Any) -> Stage:
        return self


_UNPACKED: WeakValueDictionary[bytes, Stage] = WeakValueDictionary()
