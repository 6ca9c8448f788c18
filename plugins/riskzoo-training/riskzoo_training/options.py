"""The options of every command that trains."""

from pathlib import Path
from typing import Annotated

from riskzoo_core import option

Shifts = Annotated[
    list[str] | None, option("SPEC", "Corrupt the training rows, as in label_noise:rate=0.4.")
]

Model = Annotated[
    str | None,
    option("SPEC", "A model, or module:Class [default: linear; convnet for images]."),
]
Epochs = Annotated[int | None, option("N", "Passes over the data; 0 only assesses the model.")]
BatchSize = Annotated[int | None, option("N", "Rows a step, over all processes.")]
MicroBatchSize = Annotated[
    int | None, option("N", "Rows in memory at once; the gradient stays exact.")
]
TorchOptimizer = Annotated[str, option("SPEC", "A class in torch.optim, as in sgd:momentum=0.9.")]
Precision = Annotated[str, option("float32|bfloat16", "Of training.")]
Anneal = Annotated[float | None, option("X", "The share of steps spent moving from the mean.")]
Lr = Annotated[float | None, option("X", "The first learning rate.")]
L2 = Annotated[float | None, option("X", "Add (X/2)|w|^2, sparing intercepts.", "--l2")]


def unused_folder(stem: str) -> Path:
    """Return ``runs/<stem>-N`` for the first N that nothing has taken, checkpoints included."""
    number = 1
    while Path("runs", f"{stem}-{number}").exists() or any(Path("runs").glob(f"{stem}-{number}.*")):
        number += 1
    return Path("runs", f"{stem}-{number}")
