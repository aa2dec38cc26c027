"""Challenges as CritPt's JSON, or as the rows of its Hugging Face table."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boxlab.errors import InputError
from boxlab.suites.challenges.drafts import Draft, literal, read_settings
from boxlab.suites.challenges.notebooks import HEADING, markdown_cells, name_of

Row = Mapping[str, Any]

_ID = re.compile(r"(?P<challenge>.+)_(main|sub_(?P<index>\d{1,4}))")


def read_rows(
    rows: Sequence[Any], notebook_of: Callable[[str], list[Draft]], notes: list[str]
) -> list[Draft]:
    """`notebook_of` gives a challenge's problems from its notebook, if there is one."""
    challenges = defaultdict(list)
    for number, row in enumerate(rows, 1):
        try:
            draft = _draft(row)
        except InputError as error:
            raise InputError(f"Problem {number}: {error}") from None
        challenges[draft.challenge].append(draft)
    for name, drafts in challenges.items():
        given = next((draft.setup for draft in drafts if draft.setup), "")
        tag = next((draft.tag for draft in drafts if draft.tag), "")
        for draft in drafts:
            draft.setup, draft.question = _split(draft.question, draft.setup or given)
            if not draft.question and draft.index is None:  # it is all under one heading
                draft.setup, draft.question = "", draft.setup
            draft.tag = _without_heading(draft.tag or tag)
        checkpoints = {draft.index: draft for draft in drafts if draft.index is not None}
        if 0 in checkpoints and not checkpoints[0].question:
            notes.append(_realign(checkpoints, notebook_of(name)))
    return [draft for drafts in challenges.values() for draft in drafts]


def _draft(row: object) -> Draft:
    if not isinstance(row, Mapping):
        raise InputError("It is not an object with fields.")
    fields = {re.sub(r"[\s.-]+", "_", str(key).strip().lower()): item for key, item in row.items()}
    metadata = fields.get("metadata")
    metadata = literal(metadata) if isinstance(metadata, str) else metadata
    if isinstance(metadata, Mapping):
        fields |= {f"metadata_{key}": value for key, value in metadata.items()}

    def text(name: str, is_required: bool = False) -> str:
        value = fields.get(name)
        if not isinstance(value, str | None):
            raise InputError(f"Its {name} is not text.")
        if is_required and not (value or "").strip():
            raise InputError(f"It has no {name}.")
        return re.sub(r"\r+\n?", "\n", value or "").encode(errors="replace").decode()

    problem_id = text("problem_id", True).strip()
    named = _ID.fullmatch(problem_id)
    cases = fields.get("testcases")
    return Draft(
        problem_id,
        challenge=named["challenge"] if named else problem_id,
        index=int(named["index"]) if named and named["index"] else None,
        setup=text("metadata_problem_setup"),
        question=text("problem_description", True),
        template=text("code_template", True),
        answer_code=text("answer_code"),
        answer_lines=text("answer_only_code"),
        test_cases=_test_cases(cases),
        settings=read_settings(fields.get("metadata_settings")),
        tag=text("metadata_tag"),
    )


def _test_cases(cases: object) -> str:
    if isinstance(cases, str):
        return "" if cases.strip() in ("None", "null") else cases.replace("\r\n", "\n")
    return repr(cases) if cases else ""


def _split(description: str, setup: str) -> tuple[str, str]:
    """The setup, and this problem's own question: no earlier one, and no answer."""
    if setup.strip():
        description = description.replace(setup.strip(), "", 1)
    setup = _without_heading(setup)
    opening, *sections = (cell.text for cell in markdown_cells(description))
    question = opening
    for section in sections:
        name = name_of(heading) if (heading := HEADING.match(section)) else ""
        if name == "problemsetup":
            setup = _without_heading(section)
        elif name in ("mainproblem", "subproblem"):
            setup, question = setup or opening, _without_heading(section)
    return setup, question.strip()


def _without_heading(text: str) -> str:
    heading = HEADING.match(text := text.strip())
    return text[heading.end() :].strip() if heading else text


def _realign(checkpoints: dict[int, Draft], from_notebook: list[Draft]) -> str:
    """CritPt's converter gives each checkpoint its predecessor's question, and the first none."""
    fault = f"The checkpoints of {checkpoints[0].challenge} each hold their predecessor's question"
    twins = {(draft.index, draft.template.strip()): draft for draft in from_notebook}
    keys = [(index, draft.template.strip()) for index, draft in checkpoints.items()]
    if all(key in twins for key in keys):
        for key in keys:
            checkpoints[key[0]].question = twins[key].question
        return f"{fault}, so their questions were read from the notebook."
    for index in sorted(checkpoints):
        following = checkpoints.get(index + 1)
        checkpoints[index].question = following.question if following else ""
    return f"{fault}. They were moved back, and the last is lost: use the notebook to ask it."
