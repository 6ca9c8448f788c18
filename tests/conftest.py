import gc
import os
from pathlib import Path

import pytest
import simulated_gpu
import torch
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from riskzoo_core import registry

settings.register_profile(
    "riskzoo",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("riskzoo")

# Tests run in parallel processes, whose thread pools would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)
# TRL would report each trainer that a test builds.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--simulate-gpu", action="store_true", help="run on tests/simulated_gpu.py")


def pytest_configure(config):
    if config.getoption("--simulate-gpu"):
        simulated_gpu.install()


def pytest_collection_finish():
    # Each Trainer collects garbage, and would go through every imported library's objects.
    gc.freeze()


def pytest_runtest_setup(item):
    simulated = item.config.getoption("--simulate-gpu") and "gpu" in item.fixturenames
    if item.get_closest_marker("gpu") and not (simulated or torch.cuda.is_available()):
        pytest.skip("needs a CUDA device")


@pytest.fixture
def gpu(request):
    """The name of the GPU. A test marked ``gpu`` that does not ask for it needs real CUDA."""
    return simulated_gpu.NAME if request.config.getoption("--simulate-gpu") else "cuda"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, gpu):
    """Runs a test on the CPU and on the GPU."""
    return gpu if request.param == "gpu" else "cpu"


@pytest.fixture
def cli():
    from riskzoo_core.cli.app import build_app

    def invoke(*arguments):
        words = [str(argument) for argument in arguments]
        return CliRunner().invoke(build_app(), words, catch_exceptions=False)

    return invoke


@pytest.fixture(scope="session")
def data_dir():
    if "RISKZOO_DATA" not in os.environ:
        pytest.skip("set RISKZOO_DATA to the folder of real data sets")
    return Path(os.environ["RISKZOO_DATA"])


@pytest.fixture
def fresh_registry():
    registry.catalog.cache_clear()
    yield registry
    registry.catalog.cache_clear()
