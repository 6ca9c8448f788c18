"""Writing to the terminal, where users' text must stay text."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

# Control characters, which start escape sequences, and those that reverse the writing direction.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would obey. Line breaks stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def tell(message: str) -> None:
    """Say something on stderr, once a machine, so that stdout holds results alone."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(printable(message), file=sys.stderr)


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _warn_once(record.getMessage())


@cache
def _warn_once(message: str) -> None:
    tell(f"Warning: {message}")


def tell_logged_warnings() -> None:
    """Show what libraries log as the command's own warnings, which may quote users' text."""
    logging.lastResort = _Teller(logging.WARNING)


def write_utf8() -> None:
    """Make stdout UTF-8 in any locale, as results may hold any text and may be read back."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def to_json(records: Iterable[Mapping[str, Any]]) -> str:
    """Write strict JSON, one record a line."""
    return "[\n" + ",\n".join(json.dumps(row, allow_nan=False) for row in records) + "\n]"
