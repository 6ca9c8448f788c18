"""The directions in which code may depend on other code; docs/architecture.md gives the reasons."""

import ast
import re
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "riskzoo_core", *sorted(ROOT.glob("plugins/*/riskzoo_*"))]


def imports(folder):
    """Yield each file with the dotted name of everything that it imports, at any depth."""
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_a_package_imports_no_plugin_and_only_public_names_of_the_core(package):
    for file, name in imports(package):
        top = name.partition(".")[0]
        if top.startswith("riskzoo") and top != package.name:
            assert top == "riskzoo_core", f"{file} imports {name}"
            assert "._" not in name, f"{file} imports {name}"


@pytest.mark.parametrize(
    ("layer", "later"),
    [
        ("tables", ["training", "assessment", "runs", "cli"]),
        ("training", ["cli", "testing"]),
        ("assessment", ["cli", "testing", "training.train", "training.loop"]),
    ],
)
def test_data_flows_one_way_through_the_core(layer, later):
    forbidden = tuple(f"riskzoo_core.{name}." for name in later)
    for file, name in imports(ROOT / "riskzoo_core" / layer):
        assert not name.startswith(forbidden), f"{file} imports {name}"


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_a_distribution_declares_the_libraries_that_it_imports(package):
    own = "riskzoo" if package.name == "riskzoo_core" else package.parent.name
    lines = [*requires(own), *(line for line in requires("riskzoo") if "extra" in line)]
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in lines}
    providers = packages_distributions()
    for file, name in imports(package):
        top = name.partition(".")[0]
        if top in providers and top not in sys.stdlib_module_names and "riskzoo" not in top:
            assert declared & {p.lower() for p in providers[top]}, f"{file} imports {top}"
