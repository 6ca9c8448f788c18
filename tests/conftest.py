import os
from pathlib import Path

import pytest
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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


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
