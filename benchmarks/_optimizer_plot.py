"""Draw docs/images/optimizers.png: ``python -m benchmarks._optimizer_plot``."""

import time
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from riskzoo_core import Data, Split, registry, train

RISK = "cvar:alpha=0.1"
EPOCHS = (4, 8, 16, 32, 64)
FLOOR = 1e-8
# Each line's risk, optimizer, colour and marker. The colours are Okabe and Ito's.
LINES = {
    "mean loss": ("mean", "first_order", "#888888", "x"),
    "first_order": (RISK, "first_order", "#0072B2", "o"),
    "rolling": (RISK, "rolling", "#56B4E9", "v"),
    "trunc_cvar": (RISK, "trunc_cvar", "#009E73", "s"),
    "soft_cvar": (RISK, "soft_cvar", "#E69F00", "^"),
    "ada_cvar": (RISK, "ada_cvar", "#D55E00", "D"),
}
SOLVERS = {"prospect": (RISK, "prospect", "#CC79A7", "P"), "newton": (RISK, "newton", "black", "*")}


def curved_data() -> Data:
    """A smooth function with a rare hard region, and a little noise."""
    generator = torch.Generator().manual_seed(7)
    x, noise = torch.randn(6000, 6, generator=generator), torch.randn(6000, generator=generator)
    y = (2 * x[:, 0]).sin() + x[:, 1] * x[:, 2] + 2 * (x[:, 3] - 1.5).relu() * x[:, 4]
    return Data({"train": Split(x, y + 0.1 * noise)})


def measure(data: Data, risk: str, optimizer: str, **options: object) -> tuple[float, float]:
    """Return the CPU seconds of a whole run, and the CVaR that it ends at."""
    start = time.process_time()
    run = train(data, risk, optimizer, confidence=None, device="cpu", **options)
    return time.process_time() - start, float(registry.get(RISK)(run.outcomes["train"].losses))


def panel(axes: Axes, title: str, data: Data, best: float, lines: dict, **options: object) -> None:
    targets = data.splits["train"].targets
    blank = float(registry.get(RISK)((targets - targets.mean()).square()))
    for label, (risk, optimizer, colour, marker) in lines.items():
        # The first run pays for imports.
        measure(data, risk, optimizer, epochs=1, **options)
        budgets = [None] if optimizer == "newton" else EPOCHS
        runs = [measure(data, risk, optimizer, epochs=epochs, **options) for epochs in budgets]
        seconds = [spent for spent, _ in runs]
        gaps = [max((reached - best) / (blank - best), FLOOR) for _, reached in runs]
        print(f"{title}: {label}:", *(f"{gap:.1e}" for gap in gaps), flush=True)
        axes.loglog(seconds, gaps, color=colour, marker=marker, label=label, linewidth=1.3)
    axes.set(title=title, xlabel="CPU seconds")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    torch.set_num_threads(1)
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)

    data = Data({"train": registry.get("minority_group").load(0).splits["train"]})
    _, best = measure(data, RISK, "newton:tol=1e-10")
    panel(left, "Linear model, batches of 64", data, best, LINES | SOLVERS, batch_size=64)

    data, options = curved_data(), {"model": "mlp", "batch_size": 128}
    _, best = measure(data, RISK, "ada_cvar", epochs=4 * EPOCHS[-1], **options)
    panel(right, "Network, batches of 128", data, best, LINES, **options)

    left.set_ylabel("Suboptimality in CVaR 0.1")
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center", frameon=False)
    path = Path(__file__).parent.parent / "docs" / "images" / "optimizers.png"
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
