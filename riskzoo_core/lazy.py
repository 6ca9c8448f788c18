"""Package attributes that load on first use, from a module or from a plugin's entry point."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from riskzoo_core.discovery import installed_entries
from riskzoo_core.errors import MissingDistributionError

_SUPPLIED = "riskzoo_core.supplied"


def lazy_names(package: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return ``__getattr__`` and ``__dir__`` for the ``globals()`` of a package.

    Each name loads as the package imports it under ``if TYPE_CHECKING``.
    """
    own, homes = package["__name__"], _imports_in(Path(package["__file__"]))

    def load(name: str) -> Any:
        home = homes.get(name)
        if home == own:
            found = import_module(f"{own}.{name}")
        elif home == _SUPPLIED:
            found = _supplied(name)
        elif home is None:
            raise AttributeError(f"module {own!r} has no attribute {name!r}")
        else:
            found = getattr(import_module(home), name)
        return package.setdefault(name, found)

    def names() -> list[str]:
        supplied = {entry.name for entry in installed_entries()[0] if entry.kind == "api"}
        return [n for n in package["__all__"] if homes[n] != _SUPPLIED or n in supplied]

    return load, names


def _imports_in(file: Path) -> dict[str, str]:
    nodes = (n for n in ast.walk(ast.parse(file.read_bytes())) if isinstance(n, ast.ImportFrom))
    return {alias.name: str(node.module) for node in nodes for alias in node.names}


def _supplied(name: str) -> Any:
    for entry in installed_entries()[0]:
        if (entry.kind, entry.name) == ("api", name):
            return entry.loaded
    package = _imports_in(Path(__file__).with_name("supplied.pyi"))[name]
    raise MissingDistributionError(
        f"{name} comes from {package.replace('_', '-')}, which is not installed. In a clone of "
        "riskzoo, 'pip install .' installs it with all the rest."
    )
