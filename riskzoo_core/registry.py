"""Components by name.

>>> get("cvar", alpha=0.1)
cvar:alpha=0.1
>>> get("cvar:alpha=0.1")
cvar:alpha=0.1
"""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any, TypeVar

from riskzoo_core.arguments import construct, parameters_of
from riskzoo_core.catalog import Catalog, kind_named
from riskzoo_core.discovery import Entry, installed_entries
from riskzoo_core.errors import RiskzooError
from riskzoo_core.specs import format_spec, parse_spec

Function = Callable[..., Any]
Factory = TypeVar("Factory", bound=Callable[..., Any])


@cache
def catalog() -> Catalog:
    """Return this process's catalog. ``catalog.cache_clear()`` forgets it."""
    return Catalog(*installed_entries())


def entries(kind: str | None = None) -> list[Entry]:
    """List the components, of one kind or of all, without importing them."""
    wanted = kind and kind_named(kind)
    found = [entry for entry in catalog().entries if wanted in (None, entry.kind)]
    return sorted(found, key=lambda entry: entry.name)


def names(kind: str | None = None) -> list[str]:
    """List the names that :func:`get` accepts, qualified where two providers share one."""
    found = entries(kind)
    plain = [entry.name for entry in found]
    return [entry.name if plain.count(entry.name) == 1 else entry.full_name for entry in found]


def problems() -> list[str]:
    """Describe what is wrong with the installed plugins, as far as shows without importing them."""
    counts = Counter((entry.kind, entry.name) for entry in entries())
    clashes = [
        f"{entry.name!r} has several providers. For this one, write {entry.full_name}."
        for entry in entries()
        if counts[entry.kind, entry.name] > 1
    ]
    return [*catalog().problems, *clashes]


def load(name: str, kind: str | None = None) -> Any:
    """Import a component's class or factory, and nothing else."""
    return _find(name, kind).loaded


def get(spec: str, /, **parameters: Any) -> Any:
    """Build a component from a name or a spec. Keywords win over the spec's values."""
    name, given = parse_spec(spec)
    return _build(name, None, given | parameters, {})


def resolve(component: Any, kind: str, context: Mapping[str, Any] | None = None) -> Any:
    """Build a spec of the given kind, and pass an object through.

    The constructor also receives those items of ``context`` that it names.
    """
    if not isinstance(component, str):
        return component
    name, given = parse_spec(component)
    return _build(name, kind, given, context or {})


def as_risk(risk: Function | str) -> Function:
    """Return the risk itself, or the one that a spec stands for, cheaply enough for every step."""
    if isinstance(risk, str):
        return _shared(risk, "functionals", catalog())
    if isinstance(risk, type) or not callable(risk):
        raise RiskzooError(
            f"A risk is a spec such as 'cvar:alpha=0.1' or a callable, not {risk!r}."
        )
    return risk


def new_risk(risk: Function | str) -> Function:
    """Build a spec anew, or copy an object, so that no state passes from one run to the next."""
    return as_risk(resolve(risk, "functionals") if isinstance(risk, str) else deepcopy(risk))


def as_loss(loss: Function | str) -> Function:
    """Return the loss itself, or the one that a spec stands for."""
    if isinstance(loss, str):
        return _shared(loss, "losses", catalog())
    if isinstance(loss, type) or not callable(loss):
        raise RiskzooError(f"A loss is a spec or a function of outputs and targets, not {loss!r}.")
    return loss


def provided_by(distribution: str, spec: str) -> str:
    """Return a spec that means this distribution's component, even if another shares its name."""
    name = parse_spec(spec)[0]
    shared = sum(entry.name == name for entry in catalog().entries) > 1
    return f"{distribution}/{spec}" if shared else spec


def register(kind: str, name: str, factory: Factory) -> Factory:
    """Add a component to this process, as in a notebook. Registering it again replaces it."""
    entry = Entry(kind_named(kind), name, "local", factory)
    catalog().entries = [*(other for other in catalog().entries if other != entry), entry]
    _shared.cache_clear()
    return factory


def spec_of(component: object) -> str:
    """Name a component for tables and run folders, by a spec where it has one."""
    if isinstance(component, str):
        return component
    if isinstance(spec := getattr(component, "spec", None), str):
        return spec
    kind: Any = getattr(component, "plain_class", type(component))
    for entry in catalog().entries:
        if entry.target in (kind, f"{kind.__module__}:{kind.__qualname__}"):
            values = {key: getattr(component, key, None) for key in parameters_of(kind)}
            plain = {k: v for k, v in values.items() if isinstance(v, str | float | int | tuple)}
            return format_spec(entry.name, plain)
    return str(getattr(component, "__name__", kind.__name__))


def _find(name: str, kind: str | None) -> Entry:
    if ":" in name:
        raise RiskzooError(f"Cannot read {name!r}. Write name:key=value, as in cvar:alpha=0.1.")
    return catalog().find(name, kind and kind_named(kind))


def _build(
    name: str, kind: str | None, given: Mapping[str, Any], context: Mapping[str, Any]
) -> Any:
    entry = _find(name, kind)
    component = construct(name, entry.loaded, given, context)
    if entry.kind != "functionals":
        return component
    from riskzoo_core.keywords import with_mask_and_dim

    return with_mask_and_dim(as_risk(component))


@lru_cache(maxsize=256)
def _shared(spec: str, kind: str, _: Catalog) -> Function:
    component: Function = resolve(spec, kind)
    return component
