"""Checkpoints, kept in one file beside the run folder until the run is whole."""

import io
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from riskzoo_core import RiskzooError, atomic
from riskzoo_gradients import launch
from riskzoo_training.format_1 import upgraded_state
from riskzoo_training.loop import Loop

FORMAT_VERSION = 2
SECONDS_BETWEEN = 1.0
TRAINING_PER_WRITING = 50


def checkpoint_path(out: Path) -> Path:
    return Path(f"{out.resolve()}.checkpoint")


def require_same(saved: Mapping[str, Any], wanted: Mapping[str, Any], path: Path) -> None:
    """Refuse to go on from a run that was started with other data or options."""
    changes = [
        f"{key} was {saved.get(key)!r} and is now {value!r}"
        for key, value in wanted.items()
        if saved.get(key) != value
    ]
    if saved.get("data_digest") != wanted["data_digest"]:
        changes = ["its training, validation or test rows were not these (data_digest differs)"]
    if changes:
        raise RiskzooError(f"Cannot resume {path}: {'; '.join(changes)}.")


class Checkpoints:
    """A callback that saves the loop after an epoch, while that takes under 2% of the time.

    Attributes:
        saved: The checkpoint to continue from. A run that was stopped before its first has none.
        format: That of the checkpoint that the run began with.
        identity: The options and the fingerprint of the data, which are saved with the loop.
    """

    def __init__(self, out: Path, resume: bool) -> None:
        self.path = checkpoint_path(out)
        self.saved = launch.on_first(self._read) if resume else None
        self.format = self.saved["format"] if self.saved else FORMAT_VERSION
        self.identity: dict[str, Any] = {}
        self._due = time.monotonic() + SECONDS_BETWEEN

    def __call__(self, loop: Loop) -> None:
        start = time.monotonic()
        if launch.on_first(lambda: start >= self._due):
            state = loop.state_dict()
            launch.on_first(lambda: self._write(state))
            spent = time.monotonic() - start
            self._due = start + max(SECONDS_BETWEEN, TRAINING_PER_WRITING * spent)

    def restore(self, loop: Loop) -> None:
        if self.saved:
            loop.load_state_dict(upgraded_state(self.saved.pop("loop")))

    def _write(self, state: dict[str, Any]) -> None:
        # Through memory, because torch hides the cause when its own write meets a full disk.
        buffer = io.BytesIO()
        torch.save({"format": self.format, "identity": self.identity, "loop": state}, buffer)
        with atomic(self.path) as draft:
            draft.write_bytes(buffer.getbuffer())

    def _read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            saved: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
            version = saved["format"]
        except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
            raise RiskzooError(
                f"{self.path} is not a readable checkpoint. Start again with --overwrite."
            ) from error
        if version not in (1, FORMAT_VERSION):
            raise RiskzooError(f"{self.path} has format {version}; it needs a newer riskzoo.")
        return saved
