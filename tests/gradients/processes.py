"""Real processes that talk over gloo on the loopback interface."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist


def run_in_processes(function, count, folder):
    """Call ``function(rank, count)`` in each process, and raise the first failure here."""
    torch.multiprocessing.spawn(_join, (function, count, folder), count)


def _join(rank, function, count, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(count)}
    os.environ["LOCAL_WORLD_SIZE"] = str(count)
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    os.chdir(folder)
    torch.set_num_threads(1)
    meeting = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), count, rank)
    function(rank, count)
    dist.barrier()
    dist.destroy_process_group()
