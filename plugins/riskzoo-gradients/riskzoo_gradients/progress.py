"""Showing how far long work has come, and the time left, on a terminal."""

import math
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

SECONDS_UNSEEN = 1.0
_MOST_SECONDS_LEFT = 10**7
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
        task = display.add_task(description, total=None, time_left=(time_left := _TimeLeft()))
        stack.callback(display.remove_task, task)

        def advance(done: float, total: float) -> None:
            time_left.update(done, total)
            display.update(task, completed=done, total=total)

        yield advance


class _TimeLeft:
    """Counts down at the pace since the first report, as resumed work does not start from 0.

    Rich's own estimate needs two finished steps, and there may be only a few.
    """

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None
        self._end: float | None = None

    def update(self, done: float, total: float) -> None:
        now = time.monotonic()
        start, done_before = self._first = self._first or (now, done)
        if done > done_before:
            self._end = now + (now - start) * (total - done) / (done - done_before)

    def __str__(self) -> str:
        seconds = 0 if self._end is None else self._end - time.monotonic()
        known = 0 < seconds < _MOST_SECONDS_LEFT
        return f"{timedelta(seconds=math.ceil(seconds))} left" if known else ""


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
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    class Display(Progress):
        def get_renderables(self) -> Iterator[Any]:
            lasting = [task for task in self.tasks if (task.elapsed or 0) >= SECONDS_UNSEEN]
            yield self.make_tasks_table(lasting)

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), "{task.fields[time_left]}"
    display = Display(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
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
