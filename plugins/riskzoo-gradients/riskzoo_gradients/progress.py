"""Showing how far long work has come, and the time left, on a terminal."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

SECONDS_UNSEEN = 1.0
_SECONDS_TO_MEASURE_SPEED = 3600
_DISPLAY: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float, float], None]]:
    """Give a function to call with the work done and the total, which may change.

    The bar appears on a terminal once the work has lasted a second, and goes when it ends. Work
    within other work gets a further line.

    >>> with progress_bar("Counting") as advance:
    ...     for done in range(1, 4):
    ...         advance(done, 3)
    """
    with ExitStack() as stack:
        if (display := _DISPLAY.get()) is None:
            if not _may_draw():
                yield lambda done, total: None
                return
            display = stack.enter_context(_new_display())
        task = display.add_task(description, total=None)
        stack.callback(display.remove_task, task)
        yield lambda done, total: display.update(task, completed=done, total=total)


def _may_draw() -> bool:
    """Workers share the terminal, and would draw over one another."""
    return (
        sys.stderr is not None
        and sys.stderr.isatty()
        and os.environ.get("RANK", "0") == "0"
        and multiprocessing.parent_process() is None
        and threading.current_thread() is threading.main_thread()
    )


@contextmanager
def _new_display() -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import Progress

    class Display(Progress):
        def get_renderables(self) -> Iterator[Any]:
            lasting = [task for task in self.tasks if (task.elapsed or 0) >= SECONDS_UNSEEN]
            yield self.make_tasks_table(lasting)

    display = Display(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=_SECONDS_TO_MEASURE_SPEED,
    )
    timer = threading.Timer(SECONDS_UNSEEN, display.start)
    token = _DISPLAY.set(display)
    timer.start()
    try:
        yield display
    finally:
        timer.cancel()
        timer.join()
        display.live.stop()
        _DISPLAY.reset(token)
