"""Which of a file's problems a run takes."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from boxlab.errors import InputError, unknown_name


def _listed(value: Any) -> list[str]:
    return list(map(str, [] if value is None else value if type(value) is list else [value]))


Ids = Annotated[list[str], BeforeValidator(_listed)]  # or ranges of them, as 10-99; none means all


def chosen(names: Collection[str], ids: Sequence[str]) -> list[str]:
    """In the file's order."""
    wanted = {name for choice in ids for name in _matching(names, choice)}
    return [name for name in names if name in wanted or not ids]


def _matching(names: Collection[str], choice: str) -> list[str]:
    if choice in names:
        return [choice]
    if not (ends := re.fullmatch(r"(\d{1,18})-(\d{1,18})", choice)):
        raise unknown_name("problem", choice, names)
    numbered = (name for name in names if re.fullmatch(r"\d{1,18}", name))
    if not (found := [n for n in numbered if int(ends[1]) <= int(n) <= int(ends[2])]):
        raise InputError(f"No problem has an id from {ends[1]} to {ends[2]}.")
    return found
