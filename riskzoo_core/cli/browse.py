"""``riskzoo list`` and ``riskzoo show``."""

import inspect
from typing import Annotated

from typer import Argument

from riskzoo_core import options, registry
from riskzoo_core.arguments import parameters_of
from riskzoo_core.catalog import KINDS
from riskzoo_core.specs import parse_spec
from riskzoo_core.terminal import printable, tell, to_json


def list_components(
    kind: Annotated[
        str | None, Argument(help="risks, losses, metrics, optimizers, datasets or models.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the installed risks, losses, metrics, optimizers, datasets and models."""
    entries = registry.entries(kind)
    rows = [
        {"kind": e.kind, "name": name, "distribution": e.distribution, "summary": e.summary()}
        for e, name in zip(entries, registry.names(kind), strict=True)
    ]
    if as_json:
        print(to_json(rows))
    else:
        width = max((len(row["name"]) for row in rows), default=0)
        sections = []
        for group, noun in KINDS.items():
            lines = [f"  {r['name']:{width}}  {r['summary']}" for r in rows if r["kind"] == group]
            heading = group if group.startswith(noun) else f"{noun}s"
            sections += ["\n".join([heading.title(), *lines])] if lines else []
        print(printable("\n\n".join(sections)))
    for problem in registry.problems():
        tell(f"Warning: {problem}")


def show(name: Annotated[str, Argument(help="A name from riskzoo list.")]) -> None:
    """Explain one component and its parameters."""
    entry = registry.catalog().find(parse_spec(name)[0])
    factory = entry.loaded
    lines = [f"{entry.name}: {KINDS[entry.kind]} from {entry.distribution}", ""]
    lines += [inspect.getdoc(factory) or "It has no docstring.", ""]
    parameters = [f"  {parameter}" for parameter in parameters_of(factory).values()]
    lines += ["Parameters:", *parameters] if parameters else ["It has no parameters."]
    print(printable("\n".join(lines)))
