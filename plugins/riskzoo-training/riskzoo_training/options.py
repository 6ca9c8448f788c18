"""The options of every command that trains."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from riskzoo_core import option, options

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


def unused_folder(stem: str) -> Path:
    """Return ``runs/<stem>-N`` for the first N that nothing has taken, checkpoints included."""
    number = 1
    while Path("runs", f"{stem}-{number}").exists() or any(Path("runs").glob(f"{stem}-{number}.*")):
        number += 1
    return Path("runs", f"{stem}-{number}")
