"""Challenges as notebooks, or as Markdown with the same headings."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from boxlab.errors import InputError
from boxlab.suites.challenges.drafts import Draft, read_settings
from boxlab.suites.challenges.source import code_blocks, fenced, marked_lines

_NAMES = (
    r"tags?|problem set-?up|main problem|sub-?problems|sub-?problem ?(?P<number>\d{1,4})"
    r"|(?:detailed )?solution|parsing template|answer code|test ?cases|answer|settings|error"
)
HEADING = re.compile(
    rf"^[ \t]*(?P<depth>#{{1,6}})[ \t]*\**(?P<name>{_NAMES})\**[ \t]*(:\**|(?=\n)|$)", re.I
)
_ANY_HEADING = re.compile(r"(#{1,6})\s")
_CODE_FIELDS = {
    "parsingtemplate": "template",
    "answercode": "answer_lines",
    "testcases": "test_cases",
}


class Cell(NamedTuple):
    is_code: bool
    text: str


def name_of(heading: re.Match[str]) -> str:
    """In lower case, without spaces or a number."""
    return re.sub(r"[^a-z]", "", heading["name"].lower())


def notebook_cells(notebook: dict[str, Any]) -> Iterator[Cell]:
    if not isinstance(notebook["cells"], list):
        raise InputError("Its `cells` is not a list.")
    for cell in notebook["cells"]:
        source = cell.get("source") if isinstance(cell, dict) else None
        lines = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise InputError("One of its cells has no source text.")
        text = "".join(map(str, lines)).replace("\r\n", "\n")
        if cell.get("cell_type") == "code":
            yield Cell(True, text)
        else:
            yield from markdown_cells(text)


def markdown_cells(markdown: str) -> Iterator[Cell]:
    """Each known heading opens a cell, so that an answer never hides in a question's."""
    lines: list[str] = []
    for line, role in marked_lines(markdown):
        if role == "prose" and HEADING.match(line):
            yield Cell(False, "\n".join(lines))
            lines = []
        lines.append(line)
    yield Cell(False, "\n".join(lines))


def read_cells(cells: Iterable[Cell], name: str) -> list[Draft]:
    """The problems of the challenge `name`. Empty if it has none of the headings."""
    shared = Draft("", name)
    drafts: dict[str, Draft] = {}
    owner, part, depth = shared, "", 0  # where the next cell belongs, if `part` is a field
    in_solution = False
    settings: dict[str, str] = {}
    for is_code, text in cells:
        if not (text := text.strip("\n")).strip():
            continue
        if not is_code and (heading := HEADING.match(text)):
            title, text = name_of(heading), text[heading.end() :].strip()
            if in_solution and len(heading["depth"]) > depth:
                continue
            depth, in_solution = len(heading["depth"]), title == "detailedsolution"
            if title in ("mainproblem", "subproblem"):
                owner, part = _new_draft(name, heading["number"], drafts), "question"
            elif title in ("tag", "tags", "problemsetup"):
                owner, part = shared, "setup" if title == "problemsetup" else "tag"
            elif title in ("subproblems", "detailedsolution"):
                owner, part = shared, ""
            elif title == "solution":
                part = ""
            elif owner is shared and title in _CODE_FIELDS:
                raise InputError(f"{heading['name']!r} is under no Main problem or Subproblem.")
            elif title in _CODE_FIELDS and getattr(owner, _CODE_FIELDS[title]):
                raise InputError(
                    f"{owner.problem_id} has {heading['name']!r} twice. A problem's heading is "
                    "'Main problem' or 'Subproblem N', with any further words after a colon."
                )
            else:
                part = _CODE_FIELDS.get(title, "answer_prose" if title == "answer" else "settings")
        elif not is_code and (other := _ANY_HEADING.match(text.lstrip())):
            part = part if len(other[1]) > depth else ""
        if part == "settings":
            settings[owner.problem_id] = f"{settings.get(owner.problem_id, '')}\n{text}"
        elif part:
            if part in _CODE_FIELDS.values():
                text = text if is_code else "\n".join(code_blocks(text))
            elif is_code:
                text = fenced(text)
            setattr(owner, part, f"{getattr(owner, part)}\n\n{text}".strip("\n"))
    for draft in drafts.values():
        draft.setup, draft.tag = shared.setup, shared.tag
        for key in ("", draft.problem_id):  # the challenge's, and then its own
            draft.settings |= read_settings(settings.get(key, ""))
    return list(drafts.values())


def _new_draft(name: str, number: str | None, drafts: dict[str, Draft]) -> Draft:
    index = None if number is None else int(number) - 1
    if index == -1:
        raise InputError("Subproblems are numbered from 1.")
    draft = Draft(f"{name}_main" if index is None else f"{name}_sub_{index}", name, index)
    if drafts.setdefault(draft.problem_id, draft) is not draft:
        raise InputError(f"It has {f'Subproblem {number}' if number else 'Main problem'} twice.")
    return draft
