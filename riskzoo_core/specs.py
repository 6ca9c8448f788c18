"""Spec strings: ``name`` or ``name:key=value,key=value``.

A value is a word, a ``[list, of, values]``, or anything inside parentheses, which is how one spec
holds another: ``label_noise:dataset=(noisy_labels_shift:noise=0.2),rate=0.1``. In place of a name
may stand an import path, ``package.module:Class``.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from riskzoo_core.errors import RiskzooError

MAX_SPEC_LENGTH = 100_000
_MAX_DEPTH = 20
_HEAD = re.compile(r"([^:=,]+(?::[A-Za-z_][\w.]*(?=:|$))?)(?::(.*))?", re.DOTALL)


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Split a spec into its name and its parameters, which are still text.

    >>> parse_spec("mlp:hidden=[64,32],dropout=0.1")
    ('mlp', {'hidden': ['64', '32'], 'dropout': '0.1'})
    """
    if len(spec) > MAX_SPEC_LENGTH:
        raise RiskzooError(f"A spec may hold at most {MAX_SPEC_LENGTH:,} characters.")
    match = _HEAD.fullmatch(spec.strip())
    if match is None:
        raise RiskzooError(f"Cannot read {spec!r}. Write name:key=value, as in cvar:alpha=0.1.")
    name, parameters = match[1].strip(), {}
    for item in _split(match[2] or ""):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals or not key.isidentifier():
            raise RiskzooError(f"Cannot read {item!r} in {spec!r}. Write {name}:key=value.")
        if key in parameters:
            raise RiskzooError(f"{key!r} is given twice in {spec!r}.")
        parameters[key] = _parse_value(value)
    return name, parameters


def format_spec(name: str, parameters: Mapping[str, object]) -> str:
    """Write the spec that :func:`parse_spec` reads back.

    >>> format_spec("entropic", {"t": -1.0})
    'entropic:t=-1'
    """
    items = ",".join(f"{key}={_format_value(value)}" for key, value in parameters.items())
    return f"{name}:{items}" if items else name


def _split(text: str) -> Iterator[str]:
    """Split at the commas that no bracket encloses."""
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "[(") - (character in "])")
        if depth > _MAX_DEPTH:
            raise RiskzooError(f"A spec may nest at most {_MAX_DEPTH} brackets.")
        if character == "," and depth == 0:
            yield text[start:position]
            start = position + 1
    if depth:
        raise RiskzooError(f"The brackets in {text!r} do not match.")
    if text[start:].strip():
        yield text[start:]


def _parse_value(text: str) -> Any:
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item.strip()) for item in _split(text[1:-1])]
    if text.startswith("(") and text.endswith(")"):
        return text[1:-1]
    return text


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    text = str(value)
    return f"({text})" if re.search(r"[,\[(]", text) else text
