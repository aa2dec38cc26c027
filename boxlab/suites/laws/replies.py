"""A JSON object among a language model's other words."""

import json
import re
from collections.abc import Collection
from typing import Any

_MOST_TRIES = 2000


def last_object(text: str, keys: Collection[str]) -> dict[str, Any] | None:
    """The last that has one of `keys` and lies inside no other."""
    decoder, found, end = json.JSONDecoder(strict=False), None, 0
    for start in [match.start() for match in re.finditer(r'\{\s*"', text)][-_MOST_TRIES:]:
        if start < end:
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if any(key in value for key in keys):
            found = value
    return found
