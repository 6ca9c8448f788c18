"""Whole training steps: `backward` against sqwash, mean-loss training and the ordinary step."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import cycle

import torch
from sqwash import SuperquantileReducer
from torch import nn

from benchmarks.harness import Case
from riskzoo_core import backward, registry

CLASSES = 10
WORDS = 1000
AT_MOST_5_PERCENT_MORE = round(1 / 1.05, 3)
criterion = nn.CrossEntropyLoss(reduction="none")


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, width)
        self.places = nn.Parameter(0.02 * torch.randn(length, width))
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.words(tokens) + self.places).mean(1))


def mlp(features: int, hidden: tuple[int, ...], dropout: float = 0.0):
    sizes = {"in_features": features, "out_features": CLASSES, "hidden": hidden}
    return registry.get("mlp", **sizes, dropout=dropout), lambda n: torch.randn(n, features)


def images(name: str, shape: tuple[int, ...], **options):
    model = registry.get(name, input_shape=shape, out_features=CLASSES, **options)
    return model, lambda n: torch.randn(n, *shape)


def in_channels_last(build):
    """`backward` may run its first pass in this layout, so a case gives it to the peers too."""
    model, draw = build()
    layout = {"memory_format": torch.channels_last}
    return model.to(**layout), lambda n: draw(n).to(**layout)


def transformer(width: int, layers: int, length: int):
    return Transformer(width, layers, length), lambda n: torch.randint(WORDS, (n, length))


HEADLINE = {
    "MLP 784-1024-1024-1024": partial(mlp, 784, (1024,) * 3),
    "group-norm convnet, 32 x 32": partial(images, "convnet", (3, 32, 32)),
    "transformer 128 x 2, 32 tokens": partial(transformer, 128, 2, 32),
}


def ours(risk, model, inputs, targets, micro_batch_size=None):
    backward(risk, model, criterion, inputs, targets, micro_batch_size)


def ordinary(risk, model, inputs, targets):
    risk(criterion(model(inputs), targets)).backward()


def steps(build, rows: int, *gradients: Callable, device: str = "cpu") -> list[Callable[[], None]]:
    """Return for each way to the gradient a whole SGD step, on its own copy of one model."""
    torch.manual_seed(0)
    model, draw = build()
    batches = [
        (draw(rows).to(device), torch.randint(CLASSES, (rows,)).to(device)) for _ in range(2)
    ]

    def step(fill_gradient, model, optimizer, batches):
        optimizer.zero_grad()
        fill_gradient(model, *next(batches))
        optimizer.step()

    copies = [deepcopy(model).to(device) for _ in gradients]
    return [
        partial(step, fill, copy, torch.optim.SGD(copy.parameters(), 1e-3), cycle(batches))
        for fill, copy in zip(gradients, copies, strict=True)
    ]


def against_peers(name, build, rows, target, alpha=0.1, device="cpu") -> Iterator[Case]:
    peers = {"sqwash": SuperquantileReducer(alpha), "mean-loss step": torch.mean}
    ways = [partial(ordinary, peer) for peer in peers.values()]
    mine, *theirs = steps(build, rows, partial(ours, f"cvar:alpha={alpha}"), *ways, device=device)
    for peer, step in zip(peers, theirs, strict=True):
        size = f"{name}, batch {rows}, {device}"
        yield Case(f"CVaR {alpha} step", size, mine, peer, step, target)


def against_ordinary(name, build, rows, spec) -> Case:
    risk = registry.get(spec)
    mine, plain = steps(build, rows, partial(ours, risk), partial(ordinary, risk))
    size = f"{name}, batch {rows}"
    return Case(f"{spec} step", size, mine, "ordinary step", plain, AT_MOST_5_PERCENT_MORE)


def cases() -> Iterator[Case]:
    for name, build in HEADLINE.items():
        yield from against_peers(name, build, 512, target=2)
    yield from against_peers("MLP 784-2048-2048", partial(mlp, 784, (2048, 2048)), 512, target=2)
    yield from against_peers("MLP 300-512-512", partial(mlp, 300, (512, 512)), 4096, target=2)
    turned = partial(in_channels_last, HEADLINE["group-norm convnet, 32 x 32"])
    yield from against_peers("the convnet, all in channels-last", turned, 512, target=2)
    grey = partial(images, "convnet", (1, 28, 28), width=16)
    yield from against_peers("narrow convnet, 28 x 28", grey, 128, target=1, alpha=0.3)
    yield from against_peers(
        "transformer 64 x 3, 96 tokens", partial(transformer, 64, 3, 96), 64, 1
    )

    yield against_ordinary("MLP 8-16", partial(mlp, 8, (16,)), 32, "cvar:alpha=0.1")
    yield against_ordinary("MLP 20-64-64", partial(mlp, 20, (64, 64)), 128, "cvar:alpha=0.1")
    yield against_ordinary("MLP 100-256", partial(mlp, 100, (256,)), 256, "cvar:alpha=0.1")
    middling = partial(mlp, 256, (256, 256))
    yield against_ordinary("MLP 256-256-256", middling, 512, "entropic:t=1")
    yield against_ordinary("MLP 256-256-256", middling, 512, "trimmed:alpha=0.1")
    yield against_ordinary("MLP with dropout", partial(middling, 0.1), 512, "cvar:alpha=0.1")
    normed = partial(images, "vgg11", (3, 32, 32), norm="batch")
    yield against_ordinary("VGG-11 with batch norm", normed, 16, "cvar:alpha=0.1")

    in_parts = partial(ours, "cvar:alpha=0.1", micro_batch_size=100)
    (step,) = steps(partial(images, "vgg11", (3, 32, 32)), 5000, in_parts)
    yield Case("CVaR 0.1 step, micro-batches of 100", "VGG-11, batch 5000", step, rounds=1)
