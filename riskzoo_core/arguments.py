"""Calling a constructor with values that came from text, guided by its annotations."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from riskzoo_core.errors import MissingParameterError, RiskzooError, unknown

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NOTHING = ("none", "null")
_WANTED = {float: "a number", int: "a whole number", bool: "true or false"}


@cache
def parameters_of(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters that can be passed by name, with their annotations evaluated."""
    function = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    scope = getattr(function, "__globals__", None) or vars(sys.modules[factory.__module__])
    found = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            annotation = parameter.annotation
            # One at a time: a name imported for type checking alone must not hide the others.
            if isinstance(annotation, str):
                with suppress(NameError, AttributeError):
                    annotation = eval(annotation, scope)
            found[name] = parameter.replace(annotation=annotation)
    return found


def construct(
    name: str, factory: Callable[..., Any], given: Mapping[str, Any], context: Mapping[str, Any]
) -> Any:
    """Call ``factory`` with all that is ``given`` and with what it names of the ``context``."""
    parameters = parameters_of(factory)
    arguments = {key: value for key, value in context.items() if key in parameters}
    for key, value in given.items():
        if key not in parameters:
            raise unknown(f"parameter of {name}:", key, (p for p in parameters if p not in context))
        try:
            arguments[key] = convert(value, parameters[key].annotation)
        except ValueError as error:
            raise RiskzooError(f"{name}: {key} must be {error}, not {value!r}.") from None
    missing = [
        key for key, p in parameters.items() if p.default is p.empty and key not in arguments
    ]
    if missing:
        raise MissingParameterError(f"{name} needs a value for {' and '.join(missing)}.")
    try:
        return factory(**arguments)
    except RiskzooError:
        raise
    except ValueError as error:
        raise RiskzooError(f"{name}: {error}") from error


def convert(value: Any, annotation: Any) -> Any:
    """Convert text, or a list of it. A ``ValueError`` holds a phrase for what was expected."""
    if not isinstance(value, str | list):
        return value
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return _convert_union(value, members)
    if origin in (list, tuple, Sequence):
        items = value if isinstance(value, list) else [value]
        converted = [convert(item, members[0] if members else Any) for item in items]
        return tuple(converted) if origin is tuple else converted
    if origin is Literal:
        for member in members:
            if str(member) == value:
                return member
        raise ValueError(f"one of {', '.join(map(str, members))}")
    if origin in (Any, inspect.Parameter.empty):
        return _convert_union(value, (int, float, NoneType, bool, list, str))
    return _convert_scalar(value, origin)


def _convert_union(value: str | list[Any], members: Sequence[Any]) -> Any:
    if NoneType in members and isinstance(value, str) and value.lower() in _NOTHING:
        return None
    wanted = []
    for member in members:
        if member is NoneType or (member is list and isinstance(value, str)):
            continue
        try:
            return convert(value, member)
        except ValueError as error:
            wanted.append(str(error))
    raise ValueError(" or ".join(wanted))


def _convert_scalar(value: str | list[Any], kind: Any) -> Any:
    if kind not in (bool, int, float, str, Path):
        return value
    if isinstance(value, str):
        with suppress(KeyError, ValueError):
            return _TRUTH[value.lower()] if kind is bool else kind(value)
    raise ValueError(_WANTED.get(kind, "one piece of text"))


def takes(function: Callable[..., Any], name: str) -> bool:
    """Tell whether a function or module accepts a keyword, by name or through ``**keywords``."""
    if inspect.isbuiltin(function):
        return False
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
