import json
import runpy
import sys

import pytest
from flit_core import buildapi


@pytest.fixture
def scaffold(cli, tmp_path, monkeypatch, fresh_registry):
    """Write a plugin and put it on the path, with the metadata that its own backend builds."""

    def write(kind):
        assert cli("new-plugin", tmp_path / "my-thing", "--kind", kind).exit_code == 0
        monkeypatch.chdir(tmp_path / "my-thing")
        buildapi.prepare_metadata_for_build_wheel(".")
        monkeypatch.syspath_prepend(tmp_path / "my-thing")
        fresh_registry.catalog.cache_clear()

    yield write
    sys.modules.pop("riskzoo_my_thing", None)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("risk", ["minority_group", "--risk", "my_thing:c=0.5"]),
        ("loss", ["minority_group", "--loss", "my_thing:under=2"]),
        ("optimizer", ["minority_group", "--optimizer", "my_thing"]),
        ("dataset", ["my_thing:shift=2"]),
        ("model", ["minority_group", "--model", "my_thing"]),
    ],
)
def test_a_new_plugin_passes_its_tests_and_trains(cli, scaffold, kind, arguments):
    scaffold(kind)
    assert "my_thing" in cli("list", kind).stdout
    (cases,) = runpy.run_path("tests/test_my_thing.py")["test_conformance"].pytestmark
    assert len(cases.args[1]) >= 2
    assert cli("check", "my_thing").exit_code == 0
    first = json.loads(cli("train", *arguments, "--epochs", 20, "--json").stdout)[0]
    assert first["low"] < first["value"] < first["high"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("cvar", "taken"), ("models", "taken"), ("2fast", "cannot name"), ("mine", "already exists")],
)
def test_an_unusable_name_is_refused(cli, tmp_path, name, cause):
    (tmp_path / "mine").mkdir()
    result = cli("new-plugin", tmp_path / name)
    assert result.exit_code == 2
    assert cause in result.stderr
