"""A file of laws or of systems: its entries, and which of them a run takes."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BeforeValidator

from boxlab.errors import InputError, unknown_name

MAX_PROBLEMS = 10_000

Problem = TypeVar("Problem")


@dataclass(frozen=True)
class Entry(Generic[Problem]):
    """A problem, or else why it cannot be run, which costs that problem alone."""

    digest: str
    problem: Problem | None
    fault: str = ""


def named_entries(
    values: list[Any], marks: Collection[str], plural: str, needs: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each id with its fields, from a file's one list or from its lines.

    A file of the right kind has an entry with one of the keys `marks`.
    """
    listed = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not any(isinstance(each, dict) and each.keys() & marks for each in listed):
        raise InputError(f"It must be a list of {plural}, each with {needs}.")
    if len(listed) > MAX_PROBLEMS:
        raise InputError(f"It has more than {MAX_PROBLEMS:,} {plural}, the limit.")
    names = set()
    for place, each in enumerate(listed, start=1):
        fields = each if isinstance(each, dict) else {}
        name = str(fields.get("id", f"entry{place}")).strip().removesuffix(".0")
        if not name or name in names:
            raise InputError(f"The id {name!r} of entry {place} is empty or is used twice.")
        names.add(name)
        yield name, fields


def _listed(value: Any) -> list[str]:
    return list(map(str, [] if value is None else value if type(value) is list else [value]))


Names = Annotated[list[str], BeforeValidator(_listed)]  # a key that takes one, a list or none


def chosen(names: Collection[str], ids: Sequence[str]) -> list[str]:
    """In the file's order. An id may be a range, as 10-99, and none means all."""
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
