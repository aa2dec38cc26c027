"""From the fields that any file form gives to a checked `Problem`."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.reading import quote
from boxlab.core.settings import build
from boxlab.errors import InputError, unknown_name
from boxlab.suites.challenges.problems import Problem
from boxlab.suites.challenges.source import answer_function, defines_answer, fill, gaps, parse

_ID = re.compile(r"[^\x00-\x1f/\\.][^\x00-\x1f/\\]{0,119}")  # it names a file
_SETTINGS = ("error", "absolute_error", "domain")
_DOMAINS = ("positive", "negative", "real", "integer", "natural", "complex")


@dataclass
class Draft:
    problem_id: str
    challenge: str
    index: int | None = None
    setup: str = ""
    question: str = ""
    template: str = ""
    answer_code: str = ""  # a whole function
    answer_lines: str = ""  # that fill the template, or a whole function
    answer_prose: str = ""
    test_cases: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    tag: str = ""

    def finish(self, notes: list[str]) -> Problem:
        try:
            return self._problem(notes)
        except InputError as error:
            raise InputError(f"{self.problem_id[:120]!r}: {error}") from None

    def _problem(self, notes: list[str]) -> Problem:
        if not _ID.fullmatch(self.problem_id):
            raise InputError("An id has up to 120 characters, no slash, and no dot at its start.")
        if not (template := self.template.strip()):
            raise InputError("It has no code template.")
        answer_function(template)
        if self.test_cases.strip():
            parse(self.test_cases.strip(), "The test cases")
        reference = self._reference(template)
        settings = {name.strip().lower(): value for name, value in self.settings.items()}
        if others := sorted(settings.keys() - _SETTINGS):
            notes.append(f"{self.problem_id} has settings that are not used: {', '.join(others)}.")
        shown = (self.answer_lines.strip() or reference) if reference else self.answer_prose
        values: dict[str, Any] = {
            "problem_id": self.problem_id,
            "challenge": self.challenge,
            "index": self.index,
            "setup": self.setup.strip(),
            "question": self.question.strip(),
            "template": template,
            "reference": reference,
            "shown_answer": shown.strip(),
            "test_cases": self.test_cases.strip() or None,
            "tag": self.tag.strip().strip('"'),
        }
        values |= {name: _read_setting(settings[name]) for name in _SETTINGS if name in settings}
        problem = build(Problem, values, "its settings")
        for kind in problem.domain.values():
            if isinstance(kind, str) and kind not in _DOMAINS:
                raise unknown_name("domain", kind, _DOMAINS)
            if not isinstance(kind, str) and not kind[0] < kind[1]:
                raise InputError(f"The domain {kind} must run from low to high.")
        return problem

    def _reference(self, template: str) -> str | None:
        """None where the answer code is only the empty template, as in the public challenges."""
        for code in (self.answer_code, self.answer_lines):
            code = re.sub(r"\breal_answer(?=\s*\()", "answer", code)
            if code.strip():
                whole = code.strip() if defines_answer(code) else fill(template, code)
                if not gaps(answer_function(whole, "The answer code")):
                    return whole
        return None


def read_settings(settings: object) -> dict[str, Any]:
    """From a mapping, its text, or `name = value` lines. A number alone is the tolerance."""
    if isinstance(settings, str):
        settings = literal(settings)
    if isinstance(settings, Mapping):
        return {str(name): value for name, value in settings.items() if value is not None}
    if not isinstance(settings, str):
        return {} if settings in (None, []) else {"error": settings}
    found = {}
    for line in settings.splitlines():
        line = line.partition("#")[0].strip("`$*- \t")
        if named := re.fullmatch(r"(\w+)\s*[=:](.*)", line):
            found[named[1]] = named[2].strip("`$ \t")
        elif re.match(r"[\d.]", line):
            found["error"] = line
        elif line and line != "python":
            raise InputError(f"The setting {quote(line)} is not `name = value`.")
    return found


def _read_setting(value: object) -> object:
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    return literal(value)


def literal(text: str) -> object:
    """What the text spells in Python, or else the text."""
    try:
        return ast.literal_eval(text.strip()[:100_000].replace(": null", ": None"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
