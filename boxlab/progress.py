"""Progress and messages, on standard error."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from rich.console import Console
from rich.text import Text

from boxlab.text import tidy

_Show: TypeAlias = Callable[[str], None]

# Without markup, a name such as "[red]" from a user's file stays text.
messages = Console(markup=False, highlight=False, emoji=False, stderr=True, force_jupyter=False)

_BEFORE_SPINNING, _BETWEEN_LINES = 1.0, 10.0  # seconds
_showing = ContextVar[_Show | None]("progress", default=None)


@contextmanager
def showing_progress(log_steps: bool = True) -> Iterator[_Show]:
    """A spinner on a terminal. In a log, a line for each step, or else one now and then.

    Quick work shows nothing, and work within other work adds to that one's display.
    """
    if outer := _showing.get():
        yield outer
        return
    # A notebook's kernel asks for colour, which Rich takes for a terminal.
    can_spin = messages.is_terminal and messages.file.isatty()
    with _spinner() if can_spin else _log(0 if log_steps else _BETWEEN_LINES) as show:
        token = _showing.set(show)
        try:
            yield show
        finally:
            _showing.reset(token)


def report(message: str) -> None:
    """Adds to the display, if there is one."""
    if show := _showing.get():
        show(message)


@contextmanager
def _spinner() -> Iterator[_Show]:
    status = messages.status("Starting")
    timer = threading.Timer(_BEFORE_SPINNING, status.start)
    timer.start()
    try:
        yield lambda message: status.update(Text(tidy(message)))
    finally:
        timer.cancel()
        timer.join()
        status.stop()


@contextmanager
def _log(interval: float) -> Iterator[_Show]:
    start = last = time.monotonic()

    def show(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= interval:
            last = time.monotonic()
            clock = f"[{last - start:.0f} s] " if interval else ""
            messages.print(clock + tidy(message), soft_wrap=True)

    yield show
