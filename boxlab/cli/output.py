"""Results, on standard output."""

import json
import sys
from typing import Any

from rich.console import Console

# Without markup, a name such as "[red]" from a user's file stays text.
results = Console(markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
