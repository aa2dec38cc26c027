"""Sends the engine's warnings to the record, where the scores that they concern are."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from boxlab.errors import InferenceWarning

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def routing_doubts() -> Iterator[None]:
    """Round a whole run, because the warning filters are shared by all its threads."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def route(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if issubclass(category, InferenceWarning) and (listen := _listener.get()):
                listen(str(message))
            else:
                show(message, category, *where)

        warnings.simplefilter("always", InferenceWarning)
        warnings.showwarning = route  # type: ignore[assignment]
        yield


@contextmanager
def doubts_to(listen: Callable[[str], None]) -> Iterator[None]:
    """Round one episode, in its own thread."""
    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)
