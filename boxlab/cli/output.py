"""The two streams: results on standard output, progress and messages on standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from boxlab.text import tidy

# Without markup, a name such as "[red]" from a user's file stays text.
results = Console(markup=False, highlight=False, emoji=False)
messages = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


@contextmanager
def showing_progress(log_steps: bool = True) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. In a log, a line for each step if `log_steps`."""
    if messages.is_terminal:
        with messages.status("Starting") as status:
            yield lambda message: status.update(Text(tidy(message)))
    else:
        yield lambda message: messages.print(tidy(message), soft_wrap=True) if log_steps else None
