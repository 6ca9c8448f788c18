import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from riskzoo_core import load_run

pytestmark = pytest.mark.slow
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]


def torchrun(*arguments, machines=1, processes=2):
    """Start one launcher for each pretended machine, and return the records that they print."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shape = ["--master-port", port, "--nnodes", machines, "--nproc-per-node", processes]
    commands = [
        [*TORCHRUN, *shape, "--node-rank", node, "-m", "riskzoo_core", *arguments, "--json"]
        for node in range(machines)
    ]
    launchers = [subprocess.Popen(map(str, each), stdout=subprocess.PIPE) for each in commands]
    printed = b"".join(launcher.communicate(timeout=300)[0] for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [0] * machines
    return json.loads(printed)


@pytest.mark.parametrize(
    ("method", "machines", "processes"),
    [
        (["--risk", "cvar:alpha=0.1", "--optimizer", "ada_cvar"], 1, 3),
        (["--risk", "worst_group", "--optimizer", "group_dro"], 2, 1),
    ],
)
def test_processes_train_the_model_that_one_would(cli, people, method, machines, processes):
    people[:2].to_csv("two.csv", index=False)
    command = ["train", "people.csv", "--target", "cost", "--group", "smoker", "--test", "two.csv"]
    command += [*method, "--model", "mlp", "--epochs", 3, "--batch-size", 67, "--device", "cpu"]
    alone = json.loads(cli(*command, "--out", "alone", "--json").stdout)
    together = torchrun(*command, "--out", "together", machines=machines, processes=processes)
    assert [row["n"] for row in together] == [row["n"] for row in alone]
    for split, rows in load_run("together").outcomes.items():
        expected = load_run("alone").outcomes[split].predictions
        np.testing.assert_allclose(rows.predictions, expected, rtol=1e-4)


def test_evaluation_counts_each_row_once(cli, people):
    people[:5].to_csv("five.csv", index=False)
    cli("train", "people.csv", "--target", "cost", "--out", "run")
    command = ["evaluate", "run", "--data", "five.csv", "--risk", "mean", "--device", "cpu"]
    (record,) = torchrun(*command)
    errors = load_run("run").predict("five.csv").prediction - people.cost[:5]
    assert (record["n"], record["value"]) == (5, pytest.approx((errors**2).mean(), rel=1e-4))


def test_processes_call_an_optimizers_own_step():
    script = Path(__file__).with_name("own_step_on_ranks.py")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [*TORCHRUN, "--master-port", port, "--nproc-per-node", 2, script]
    subprocess.run(list(map(str, command)), check=True, timeout=300)
