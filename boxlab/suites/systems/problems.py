"""A file of systems: ODEBench's own, or one with only `id`, `equations` and `starts`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, FiniteFloat

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError
from boxlab.files import decode, json_values, read_bytes
from boxlab.formulas import parse
from boxlab.formulas.arrays import is_computable
from boxlab.formulas.pulses import TIME
from boxlab.suites import digest_of
from boxlab.suites.pinned import PinnedFile
from boxlab.suites.problem_files import Entry, named_entries
from boxlab.suites.systems.bench import Problem

ODEBENCH = PinnedFile(
    "ODEBench",
    "https://raw.githubusercontent.com/sdascoli/odeformer/"
    "c9193012ad07a97186290b98d8290d1a177f4609/odeformer/odebench/strogatz_extended.json",
    "b11f8bda01ceee5c5c9445521ac74c8819361af4251bb90c0be398aaeb1a1136",
    alternative="dynamical_systems",
)
MOST_STATES = 8
_DESCRIPTION = re.compile(r"\b(x_\d+)\s*:\s*(.*?)[\s,;]*(?=\bx_\d+\s*:|$)", re.DOTALL)


class _Listed(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    equations: list[str] = Field(min_length=1, max_length=MOST_STATES)  # of x_0, x_1 and so on
    starts: list[list[FiniteFloat]] = Field(min_length=1, max_length=100)
    eq_description: str = ""
    var_description: str = ""


def load_systems(path: Path) -> Mapping[str, Entry[Problem]]:
    """By id, in the file's order."""
    try:
        return _entries(read_bytes(path))
    except InputError as error:
        raise InputError(f"Cannot read the file of systems {path}. {error}") from None


@lru_cache(maxsize=2)
def _entries(content: bytes) -> dict[str, Entry[Problem]]:
    values, marks = json_values(decode(content)), {"equations", "substituted"}
    entries: dict[str, Entry[Problem]] = {}
    for name, fields in named_entries(values, marks, "systems", "`equations` and `starts`"):
        given = _in_our_keys(fields)
        digest = digest_of(given)[:16]
        try:
            entries[name] = Entry(digest, _problem(name, build(_Listed, given, f"system {name}")))
        except InputError as error:
            entries[name] = Entry(digest, None, str(error))
    return entries


def _in_our_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    """ODEBench has the equations once for each set of constants, and its stored solutions."""
    filled = fields.get("substituted")
    theirs = {"equations": filled[0] if filled and type(filled) is list else None}
    every = theirs | {"starts": fields.get("init")} | dict(fields)
    return {key: every[key] for key in _Listed.model_fields if every.get(key) is not None}


def _problem(name: str, listed: _Listed) -> Problem:
    states = [f"x_{place}" for place in range(len(listed.equations))]
    if any(len(start) != len(states) for start in listed.starts):
        raise InputError(f"Each start of system {name} must have a number for each equation.")
    try:
        rates = [parse(text, [*states, TIME]) for text in listed.equations]
    except InputError as error:
        raise InputError(f"An equation of system {name} cannot be read. {error}") from None
    if not all(map(is_computable, rates)):
        raise InputError(f"System {name} has a function that cannot be evaluated on arrays.")
    return Problem(
        name,
        dict(zip(states, rates, strict=True)),
        starts=listed.starts,
        descriptions=dict(_DESCRIPTION.findall(listed.var_description)),
        statement=listed.eq_description,
    )
