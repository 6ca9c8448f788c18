"""Finding what installed distributions offer, without importing their components."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from riskzoo_core.errors import RiskzooError

INTERFACE_VERSION = 1
"""A component that sets ``interface_version`` to another number is refused."""

_GROUP_PREFIX = "riskzoo."


@dataclass(frozen=True)
class Entry:
    """One offer: a component, a hook module (kind ``hooks``) or a core name (kind ``api``)."""

    kind: str
    name: str
    distribution: str
    target: str | Callable[..., Any] = field(compare=False)

    @property
    def full_name(self) -> str:
        return f"{self.distribution}/{self.name}"

    @cached_property
    def loaded(self) -> Any:
        """The imported target. Whatever goes wrong becomes an error that names this entry."""
        try:
            loaded = resolve_name(self.target) if isinstance(self.target, str) else self.target
        except (Exception, SystemExit) as error:
            raise RiskzooError(f"{self.full_name} failed to load: {cause(error)}") from error
        version = getattr(loaded, "interface_version", INTERFACE_VERSION)
        if version != INTERFACE_VERSION:
            raise RiskzooError(
                f"{self.full_name} was written for plugin interface {version}, and this riskzoo "
                f"has interface {INTERFACE_VERSION}. Upgrade whichever is older."
            )
        return loaded

    def summary(self) -> str:
        """Return the first line of the docstring, read from the source."""
        if isinstance(self.target, str):
            docstring = _docstring_in_source(self.target)
        else:
            docstring = inspect.getdoc(self.target)
        return (docstring or "").partition("\n")[0]


def cause(error: BaseException) -> str:
    """Describe a plugin's failure in one line."""
    if isinstance(error, SystemExit):
        return f"it tried to exit with {error.code!r}"
    return f"{type(error).__name__}: {error}"


def installed_entries() -> tuple[list[Entry], list[str]]:
    """Return the entries of every distribution, and a line for each one that is unreadable."""
    entries, problems, seen = [], [], set()
    for distribution in metadata.distributions():
        try:
            if _GROUP_PREFIX not in (distribution.read_text("entry_points.txt") or ""):
                continue
            name = distribution.name
            # Of two copies on the path, Python imports the first.
            if name not in seen:
                seen.add(name)
                entries += [
                    Entry(point.group.removeprefix(_GROUP_PREFIX), point.name, name, point.value)
                    for point in distribution.entry_points
                    if point.group.startswith(_GROUP_PREFIX)
                ]
        except Exception as error:
            problems.append(
                f"{distribution.name} has a malformed entry_points.txt ({cause(error)})."
            )
    return entries, problems


def _docstring_in_source(target: str) -> str | None:
    module, _, attribute = target.partition(":")
    top, *rest = module.strip().split(".")
    try:
        # find_spec on a dotted name would import the parent packages.
        spec = find_spec(top)
        for part in rest:
            spec = spec and PathFinder.find_spec(part, spec.submodule_search_locations or [])
        if spec is None or spec.origin is None:
            return None
        tree = ast.parse(Path(spec.origin).read_bytes())
    except (ImportError, OSError, SyntaxError, ValueError):
        return None
    for node in tree.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == attribute.strip():
            return ast.get_docstring(node)
    return None
