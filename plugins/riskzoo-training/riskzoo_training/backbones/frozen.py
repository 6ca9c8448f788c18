"""Building a backbone, and computing the features that its cache lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from riskzoo_core import RiskzooError, cause, construct, model_factory, parse_spec
from riskzoo_gradients import choose_device, progress_bar
from riskzoo_tables.images import Member, Source, read_image
from riskzoo_training.backbones.cache import FeatureCache
from riskzoo_training.loading import as_bytes

Item = Source | str
"""An image or a text."""

# Raise it when images are decoded to other pixels than before, so that no old features are used.
_DECODING = 1
_ITEMS_A_PASS = 32
_ITEMS_A_WRITE = 256


@dataclass(frozen=True)
class Frozen:
    """A backbone that is never trained. docs/reference/plugins.md says what one must offer."""

    backbone: Any

    @classmethod
    def build(cls, spec: str, **context: Any) -> Frozen:
        """Build the backbone of a model's spec, which receives what it names of the context."""
        name, given = parse_spec(spec)
        factory = getattr(model_factory(name), "backbone", None)
        if factory is None:
            raise RiskzooError(f"{name} is no backbone. Use timm, torchvision or transformers.")
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            backbone: nn.Module = construct(name, factory, given, context)
        return cls(backbone.eval().requires_grad_(False))

    @cached_property
    def digest(self) -> str:
        """Hash all that decides the features: layers, weights and preprocessing."""
        digest = hashlib.sha256(f"{_DECODING} {self.backbone} {self.backbone.settings}".encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(as_bytes(tensor))
        return digest.hexdigest()[:16]

    def width(self) -> int:
        """Count the features of a made-up item."""
        item = "a" if self.backbone.reads == "text" else read_image(np.zeros((32, 32), np.uint8))
        return len(self._forward([self.backbone.prepare(item)], torch.device("cpu"))[0])

    def features(self, items: Sequence[Item], device: str, place: Callable[[int], str]) -> Tensor:
        """Return a row of features for each item, on the CPU.

        Args:
            place: Starts a message about the item at a position.
        """

        def read(position: int) -> Item:
            item = items[position]
            try:
                return Member(str(item), item.read_bytes()) if isinstance(item, Path) else item
            except OSError as error:
                raise RiskzooError(f"{place(position)}Cannot read {item}: {error}.") from error

        def prepare(position: int) -> Any:
            item = read(position)
            if _key(item) != keys[position]:
                raise RiskzooError(f"{place(position)}The image changed meanwhile. Start again.")
            decoded = item if isinstance(item, str) else read_image(item, place(position))
            return self.backbone.prepare(decoded)

        cache, keys = FeatureCache(self.digest), [_key(read(k)) for k in range(len(items))]
        first = {key: position for position, key in reversed(list(enumerate(keys)))}
        known = cache.read(first)
        # Texts of like length share a batch, which then needs little padding.
        missing = sorted(position for key, position in first.items() if key not in known)
        missing.sort(key=lambda k: len(text) if isinstance(text := items[k], str) else 0)
        fresh: dict[bytes, NDArray[np.float32]] = {}
        try:
            for k, row in zip(missing, self._compute(missing, prepare, device), strict=True):
                if not np.isfinite(row).all():
                    raise RiskzooError(f"{place(k)}The backbone gives no finite features.")
                known[keys[k]] = fresh[keys[k]] = row
                if len(fresh) == _ITEMS_A_WRITE:
                    cache.write(fresh)
                    fresh.clear()
        finally:
            cache.write(fresh)
        return torch.from_numpy(np.stack([known[key] for key in keys]))

    def _compute(
        self, positions: Sequence[int], prepare: Callable[[int], Any], device_name: str
    ) -> Iterator[NDArray[np.float32]]:
        """Threads decode the next batch while the network works on this one."""
        if not positions:
            return
        self.backbone.to(device := choose_device(device_name))
        with (
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
            progress_bar(f"Computing the features of {len(positions):,} rows") as advance,
        ):
            coming = pool.map(prepare, positions[:_ITEMS_A_PASS])
            for done in range(0, len(positions), _ITEMS_A_PASS):
                advance(done, len(positions))
                batch, start = list(coming), done + _ITEMS_A_PASS
                coming = pool.map(prepare, positions[start : start + _ITEMS_A_PASS])
                yield from self._forward(batch, device)

    @torch.inference_mode()
    def _forward(self, batch: list[Any], device: torch.device) -> NDArray[np.float32]:
        try:
            with torch.autocast(device.type, enabled=False):
                features: Tensor = self.backbone(batch)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise RiskzooError(f"The backbone cannot take these rows: {cause(error)}") from error
        return features.flatten(1).float().cpu().numpy()


def _key(item: Any) -> bytes:
    """Hash what an item holds, whatever its file is called."""
    if isinstance(item, np.ndarray):
        return hashlib.sha256(repr(item.shape).encode() + item.tobytes()).digest()
    content = item.encode(errors="replace") if isinstance(item, str) else item.content
    return hashlib.sha256(content).digest()
