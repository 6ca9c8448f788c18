"""Options that several commands share, for the core's commands and for those of plugins."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from riskzoo_core.errors import RiskzooError, unknown
from riskzoo_core.specs import format_spec
from riskzoo_core.terminal import printable


def _load_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a YAML file's values the defaults, so that flags win."""
    if path is None:
        return None
    from riskzoo_core.config import read_config

    known = {flag.lstrip("-"): p for p in context.command.params for flag in p.opts}
    defaults: dict[str, Any] = {}
    try:
        for key, value in read_config(path).items():
            parameter = known.get(key.replace("_", "-"))
            if parameter is None or key == "config":
                raise unknown(f"option in {path}:", key, known)
            values = [_as_text(key, item) for item in (value if type(value) is list else [value])]
            repeatable = parameter.multiple or parameter.nargs == -1
            if len(values) != 1 and not repeatable:
                raise RiskzooError(f"{key} takes one value, and {path} gives {len(values)}.")
            if value not in ("", "null", "~"):
                defaults[str(parameter.name)] = values if repeatable else values[0]
    except RiskzooError as error:
        raise typer.BadParameter(printable(error)) from error
    context.default_map = defaults
    return path


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return format_spec(value["name"], {k: v for k, v in value.items() if k != "name"})
    if not isinstance(value, str):
        raise RiskzooError(f"{key} must be text, or a spec with a 'name' and its parameters.")
    return value


def option(metavar: str, text: str, *flags: str) -> Any:
    """Describe an option by the kind of its value and its help text."""
    return Option(*flags, metavar=metavar, help=text)


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE.yaml",
        callback=_load_config,
        is_eager=True,
        help="Read these same options from a file. Flags win.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print a list of flat records and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
Device = Annotated[str, option("auto|cpu|cuda|mps", "Where the model runs.")]
Seed = Annotated[int, option("N", "Fixes the split, the first weights and the batches.")]

Loss = Annotated[str | None, option("SPEC", "A per-example loss; see riskzoo list losses.")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Make each field of a parameter that is annotated with a dataclass an option of its own."""
    flat, groups = [], {}
    for name, parameter in signature(command, eval_str=True).parameters.items():
        members = {name: parameter}
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            members = dict(signature(group, eval_str=True).parameters)
            groups[name] = group, list(members)
        flat += [member.replace(kind=member.KEYWORD_ONLY) for member in members.values()]

    @wraps(command)
    def grouped(**values: Any) -> None:
        for name, (group, keys) in groups.items():
            values[name] = group(**{key: values.pop(key) for key in keys})
        command(**values)

    vars(grouped)["__signature__"] = Signature(flat)
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped
