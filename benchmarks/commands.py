"""Whole commands in new processes, start-up included."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Case, memory

# The console script, which here also leaves its memory use behind.
RISKZOO = """
import atexit, pathlib, sys
from riskzoo_core.cli.app import main
if sys.platform == "linux":
    status = pathlib.Path("/proc/self/status")
    atexit.register(lambda: pathlib.Path("status").write_text(status.read_text()))
main()
"""
PLAIN_TRAINING = """
import pandas as pd, torch
frame = pd.read_csv("table.csv")
y = torch.tensor(frame.pop("cost").to_numpy(), dtype=torch.float32)
x = torch.tensor(pd.get_dummies(frame).to_numpy("float32"))
x, y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
model = torch.nn.Linear(x.shape[1], 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2000)
for _ in range(2000):
    rows = torch.randint(len(x), (500,))
    optimizer.zero_grad()
    (model(x[rows])[:, 0] - y[rows]).square().topk(50).values.mean().backward()
    optimizer.step()
    schedule.step()
torch.save(model.state_dict(), "plain.pt")
"""
PLAIN_PREDICTION = """
import pandas as pd, torch
x = torch.tensor(pd.get_dummies(pd.read_csv("table.csv").drop(columns="cost")).to_numpy("float32"))
model = torch.nn.Linear(x.shape[1], 1)
pd.DataFrame(model((x - x.mean(0)) / x.std(0)).detach().numpy()).to_csv("plain.csv", index=False)
"""


def write_files(folder: Path, rows: int) -> None:
    random = np.random.default_rng(rows)
    frame = pd.DataFrame(random.normal(size=(rows, 10)).round(4)).add_prefix("x")
    frame["cost"] = (frame.sum(axis=1) + random.lognormal(size=rows)).round(4)
    frame["region"] = random.choice(list("abcdefgh"), rows)
    frame.to_csv(folder / "table.csv", index=False)
    pd.DataFrame({"loss": random.lognormal(size=rows)}).to_csv(folder / "losses.csv", index=False)


def command_case(folder: Path, job: str, size: str, line: str, peer: str, code: str, target=1):
    def run(*arguments: str) -> None:
        subprocess.run(
            [sys.executable, "-c", *arguments],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    ours = partial(run, RISKZOO, *line.split())
    peak = partial(memory, "VmHWM", folder / "status") if sys.platform == "linux" else lambda: None
    return Case(job, size, ours, peer, partial(run, code), target, peak_bytes=peak)


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        case = partial(command_case, folder)
        yield case("riskzoo list", "all built-ins", "list", "import torch", "import torch", 4)
        for rows in (1_000, 50_000, 500_000):
            write_files(folder, rows)
            size = f"{rows:,} rows"
            yield case(
                "riskzoo evaluate, with intervals",
                size,
                "evaluate losses.csv",
                "import torch and pandas, read_csv",
                "import torch, pandas; pandas.read_csv('losses.csv')",
            )
            training = case(
                "riskzoo train, cvar, exact, with intervals",
                size,
                "train table.csv --target cost --risk cvar --out run --overwrite",
                "script of 2,000 Adam steps",
                PLAIN_TRAINING,
            )
            yield training
            if not (folder / "run").exists():
                training.ours()
            yield case(
                "riskzoo predict",
                size,
                "predict run table.csv --out predictions.csv --overwrite",
                "pandas and torch script",
                PLAIN_PREDICTION,
            )
