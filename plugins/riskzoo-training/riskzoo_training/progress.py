"""A progress bar for long work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_DISPLAY: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Give a function of the work done and the total, which draws a bar only on a terminal."""
    if not sys.stderr.isatty() or os.environ.get("RANK", "0") != "0":
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with ExitStack() as stack:
        # Work within other work gets a further line of the same display.
        if (bar := _DISPLAY.get()) is None:
            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            stack.callback(_DISPLAY.reset, _DISPLAY.set(stack.enter_context(bar)))
        stack.callback(bar.remove_task, task := bar.add_task(description, total=None))
        yield lambda done, total: bar.update(task, completed=done, total=total)
