"""What each distribution may import. ``lint-imports`` holds the directions and the cycles."""

import ast
import re
import sys
from importlib import import_module
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "riskzoo_core", *sorted(ROOT.glob("plugins/*/riskzoo_*"))]
each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)


def imports(folder):
    """Yield each file with the dotted name of everything that it imports, at any depth."""
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def names_in(requirements):
    return {re.match(r"[\w-]+", line)[0].lower() for line in requirements}


@each_package
def test_every_exported_name_loads(package):
    module = import_module(package.name)
    for name in getattr(module, "__all__", ()):
        assert getattr(module, name) is not None


@each_package
def test_a_distribution_declares_what_it_imports(package):
    extras = (line for line in requires("riskzoo") if "extra" in line)
    declared = names_in([*requires(package.name.replace("_", "-")), *extras])
    providers = packages_distributions() | {p.name: [p.name] for p in PACKAGES}
    for file, name in imports(package):
        top = name.partition(".")[0]
        if top in providers and top not in (*sys.stdlib_module_names, package.name):
            wanted = {provider.lower().replace("_", "-") for provider in providers[top]}
            assert declared & wanted, f"{file} imports {top}"


def test_the_light_install_needs_six_libraries():
    light = {"riskzoo-core", "riskzoo-functionals", "riskzoo-gradients"}
    needed = names_in(line for name in light for line in requires(name))
    # Typer needs Rich anyway.
    assert needed - light == {"numpy", "pluggy", "pyyaml", "rich", "torch", "typer"}
