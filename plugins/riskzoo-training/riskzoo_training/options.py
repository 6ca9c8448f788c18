"""The options of every command that trains."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from glob import escape
from itertools import count
from pathlib import Path
from typing import Annotated

from riskzoo_core import RiskzooError, option, options, tell

Shifts = Annotated[
    list[str] | None, option("SPEC", "Corrupt the training rows, as in label_noise:rate=0.4.")
]

Model = Annotated[
    str | None,
    option("SPEC", "A model, or module:Class [default: linear; convnet for images]."),
]
MicroBatchSize = Annotated[
    int | None, option("N", "Rows in memory at once; the gradient stays exact.")
]


@dataclass(frozen=True)
class TrainingOptions:
    """The fields of ``Settings`` that every such command takes, as a group of options."""

    loss: options.Loss = None
    epochs: Annotated[int | None, option("N", "Passes over the data.")] = None
    batch_size: Annotated[int | None, option("N", "Rows a step, over all processes.")] = None
    micro_batch_size: MicroBatchSize = None
    torch_optimizer: Annotated[
        str, option("SPEC", "A class in torch.optim, as in sgd:momentum=0.9.")
    ] = "adam"
    clip: Annotated[float | None, option("X", "The largest gradient norm.")] = None
    precision: Annotated[str, option("float32|bfloat16", "Of training.")] = "float32"
    anneal: Annotated[
        float | None, option("X", "The share of steps spent moving from the mean.")
    ] = None
    seed: options.Seed = 0
    device: options.Device = "auto"


@contextmanager
def new_folder(stem: Path) -> Iterator[Path]:
    """Reserve ``<stem>-N`` for the first N that is free, and release it if it stays empty."""
    had_parent = stem.parent.exists()
    for number in count(1):
        folder = stem.with_name(f"{stem.name}-{number}")
        if _has_files_beside(folder):
            continue
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise RiskzooError(f"Cannot write {folder}: {error.strerror}.") from error
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            if not had_parent:
                stem.parent.rmdir()


@contextmanager
def output_folder(out: Path | None, command: str, needed: bool) -> Iterator[Path | None]:
    """Give ``out``, or else a new folder under ``runs`` that no other command will take."""
    # Under torchrun only the first process writes, and the others need only some name.
    if out is None and needed and os.environ.get("RANK", "0") != "0":
        out = Path("runs", command)
    with new_folder(Path("runs", command)) if out is None and needed else nullcontext(out) as out:
        try:
            yield out
        except KeyboardInterrupt:
            if out and _has_files_beside(out):
                tell(f"Stopped. To continue, repeat the command with --out {out} --resume")
            raise


def _has_files_beside(folder: Path) -> bool:
    """Unfinished work, such as a checkpoint, is named after its folder."""
    return any(folder.parent.glob(f"{escape(folder.name)}.*"))
