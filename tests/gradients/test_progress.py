"""The progress bar, on a stream that says it is a terminal."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from riskzoo_gradients import progress, progress_bar


class Terminal(io.StringIO):
    def __init__(self, awaited=""):
        super().__init__()
        self.awaited, self.seen = awaited, threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if self.awaited in text:
            self.seen.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "SECONDS_UNSEEN", 0)


def test_work_within_work_is_drawn_with_its_share_and_the_time_left(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal("0:00:20 left"))
    monkeypatch.setattr(progress, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    with progress_bar("Outer"), progress_bar("Inner") as advance:
        advance(1, 4)
        clock.monotonic = lambda: 10
        advance(2, 4)
        assert terminal.seen.wait(60)
    assert all(text in terminal.getvalue() for text in ("Outer", "Inner", "50%"))
    assert sys.stderr is terminal


def test_short_work_draws_nothing(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_UNSEEN", 600)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress_bar("Quick") as advance:
        advance(1, 2)
    assert not terminal.getvalue()


def test_only_the_main_thread_of_the_first_process_draws_and_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr(progress, "_new_display", pytest.fail)

    def work():
        with progress_bar("Unseen") as advance:
            advance(1, 2)

    monkeypatch.setattr(sys, "stderr", io.StringIO())
    work()
    monkeypatch.setattr(sys, "stderr", Terminal())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    monkeypatch.setenv("RANK", "1")
    work()
