import json
import subprocess
import sys

import pytest
import torch

from riskzoo_core import RiskFunctional, RiskzooError

MAXIMUM = '''
class Maximum:
    """The largest loss."""

    def __init__(self, offset: float = 0.0):
        self.offset = offset

    def __call__(self, losses):
        return losses.max() + self.offset
'''


@pytest.fixture
def install(tmp_path, monkeypatch, fresh_registry):
    """Lay a one-module distribution on the path, as pip would."""

    def write(name, source, entry_points):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        fresh_registry.catalog.cache_clear()

    yield write
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


def test_a_plugin_is_listed_without_being_imported(install, cli, fresh_registry):
    install("one", MAXIMUM, "[riskzoo.functionals]\nmaximum = one:Maximum\n")
    rows = json.loads(cli("list", "risks", "--json").stdout)
    assert {row["name"]: row["summary"] for row in rows}["maximum"] == "The largest loss."
    assert "one" not in sys.modules

    risk = fresh_registry.get("maximum:offset=1")
    assert isinstance(risk, RiskFunctional)
    assert risk(torch.tensor([1.0, 3.0])) == 4
    assert fresh_registry.spec_of(risk) == "maximum:offset=1"


def test_each_faulty_plugin_affects_only_itself_and_is_named(install, cli, fresh_registry):
    group = "[riskzoo.functionals]\n"
    install("raises", "import not_installed", group + "bad = raises:Bad\n")
    install("exits", "raise SystemExit(3)", group + "quits = exits:Q\n[riskzoo.hooks]\nh = exits\n")
    install("one", MAXIMUM, group + "maximum = one:Maximum\n")
    install("two", MAXIMUM, group + "maximum = two:Maximum\n")
    install("garbled", "", group + "no equals sign\n")
    install("unrelated", "", "[console_scripts]\nno equals sign\n")
    install("future", "class F:\n    interface_version = 99", group + "newer = future:F\n")

    listed = cli("list")
    assert listed.exit_code == 0
    for text in ("one/maximum", "two/maximum", "garbled has a malformed", "exits/h failed"):
        assert text in listed.stderr
    assert cli("train", "minority_group", "--epochs", 0, "--out", sys.path[0] + "/r").exit_code == 0
    assert fresh_registry.get("two/maximum")(torch.tensor([1.0, 3.0])) == 3
    for name, cause in {
        "bad": "No module named 'not_installed'",
        "quits": "tried to exit with 3",
        "maximum": "one/maximum",
        "newer": "interface 99",
        "lost": "garbled has a malformed",
    }.items():
        result = cli("show", name)
        assert result.exit_code == 2
        assert cause in result.stderr


def test_hooks_add_components_commands_and_callbacks(install, cli, tmp_path):
    hooks = """
from riskzoo_core.hookspecs import hookimpl

def say_hello():
    print("hello")

@hookimpl
def riskzoo_commands():
    return [say_hello]

@hookimpl
def riskzoo_components():
    return [("functionals", "generated", "family:Maximum")]

@hookimpl
def riskzoo_callbacks():
    return [lambda loop: print("epoch", len(loop.history))]
"""
    install("family", MAXIMUM + hooks, "[riskzoo.hooks]\nfamily = family\n")
    faulty = hooks.replace("return [say_hello]", "1 / 0").split("@hookimpl\ndef riskzoo_comp")[0]
    install("faulty", faulty, "[riskzoo.hooks]\nfaulty = faulty\n")

    assert cli("say-hello").stdout == "hello\n"
    assert "faulty/faulty failed in riskzoo_commands" in cli("list").stderr
    options = ["--risk", "generated", "--model", "mlp", "--epochs", 2, "--out", tmp_path / "run"]
    assert "epoch 1\nepoch 2\n" in cli("train", "minority_group", *options).stdout


def test_unknown_names_suggest_the_nearest(fresh_registry):
    with pytest.raises(RiskzooError, match="Did you mean 'cvar'"):
        fresh_registry.get("cvr")
    with pytest.raises(RiskzooError, match="Did you mean 'alpha'"):
        fresh_registry.get("cvar", alhpa=0.1)


def test_registering_again_replaces_a_notebook_component(fresh_registry):
    losses = torch.tensor([1.0, 3.0])
    fresh_registry.register("risk", "mine", lambda: torch.max)
    assert fresh_registry.as_risk("mine")(losses) == 3
    fresh_registry.register("risk", "mine", lambda: torch.min)
    assert fresh_registry.as_risk("mine")(losses) == 1


@pytest.mark.parametrize("arguments", [["list"], ["--help"], ["train", "--help"]])
def test_browsing_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "riskzoo_core", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "numpy", "scipy", "matplotlib"}


def test_a_name_in_another_case_is_suggested(fresh_registry):
    with pytest.raises(RiskzooError, match="Did you mean 'cvar'"):
        fresh_registry.get("CVaR")
