"""Challenges from a file or a folder: as notebooks, Markdown, CritPt's JSON or a table's rows."""

import ast
import csv
import hashlib
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from boxlab.core.reading import quote
from boxlab.core.settings import build
from boxlab.errors import InputError, unknown_name
from boxlab.files import MAX_BYTES, decode, json_values, read_bytes
from boxlab.suites.challenges.problems import ChallengeSet, Problem, natural_order
from boxlab.suites.challenges.source import (
    answer_function,
    defines_answer,
    fill,
    gaps,
    parse,
)
from boxlab.text import code_blocks, fenced

_ID = re.compile(r"[^\x00-\x1f/\\.][^\x00-\x1f/\\]{0,119}")  # it names a file
_SETTINGS = ("error", "absolute_error", "domain")
_DOMAINS = ("positive", "negative", "real", "integer", "natural", "complex")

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

Row = Mapping[str, Any]

_PART_ID = re.compile(r"(?P<challenge>.+)_(main|sub_(?P<index>\d{1,4}))")

MAX_FILES = 20_000

_NOT_DATA = ("__MACOSX", "__pycache__", "node_modules", "site-packages")

_SUFFIXES = (".json", ".jsonl", ".ipynb", ".md", ".parquet", ".arrow", ".csv", ".tsv")
_ID_COLUMN = re.compile(r"problem[ _-]id", re.I)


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
    markdown = markdown.replace("\r\n", "\n")
    blocks, place = code_blocks(markdown), 0
    lines: list[str] = []
    for line in markdown.split("\n"):
        if HEADING.match(line) and not any(place in block.span for block in blocks):
            yield Cell(False, "\n".join(lines))
            lines = []
        lines.append(line)
        place += len(line) + 1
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
                text = text if is_code else "\n".join(block.code for block in code_blocks(text))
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
    named = _PART_ID.fullmatch(problem_id)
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


def files_in(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The file itself, or those in and beneath a folder that are not hidden."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [path]
    found = []
    for seen, file in enumerate(_walk(path)):
        if seen == MAX_FILES:
            raise InputError(f"{path} has more than {MAX_FILES:,} files. Name a folder inside it.")
        if file.suffix.lower() in suffixes:
            found.append(file)
    return sorted(found, key=lambda file: natural_order(str(file)))


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_DATA]
        yield from (Path(folder, name) for name in names if name[0] != ".")


def challenges_path(path: str | Path | None) -> Path:
    """That of boxlab's own challenges, if there is none."""
    own = Path(str(files("boxlab.envs"))) / "challenges"
    return own if path is None else Path(path).expanduser()


def load_challenges(path: str | Path | None = None) -> ChallengeSet:
    root = challenges_path(path)
    found = files_in(root, _SUFFIXES)
    return _load(root, tuple((file, _stamp(file)) for file in found))


def _stamp(file: Path) -> tuple[int, int]:
    try:
        status = file.stat()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=16)
def _load(root: Path, stamped: tuple[tuple[Path, object], ...]) -> ChallengeSet:
    problems: dict[str, tuple[Problem, Path]] = {}
    hashes: dict[str, str] = {}
    notes: list[str] = []
    for file, _ in stamped:
        try:
            content = read_bytes(file)
            found = [draft.finish(notes) for draft in _drafts(file, content, notes)]
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        for problem in found:
            first, origin = problems.setdefault(problem.problem_id, (problem, file))
            if first is not problem and not _is_same(first, problem):
                places = f"in {file}" if origin == file else f"in {origin} and in {file}"
                raise InputError(f"There are two different {problem.problem_id}, {places}.")
            if not problem.question and problem.index is None:
                raise InputError(f"{file}: {problem.problem_id} has no question.")
        if found:
            name = file.name if file == root else file.relative_to(root).as_posix()
            hashes[name] = hashlib.sha256(content).hexdigest()
        elif file.suffix == ".ipynb":
            notes.append(f"{file.name} was passed over: it has no Main problem or Subproblem.")
    if not problems:
        raise InputError(
            f"{root} holds no challenge. Expected are JSON with `problems`, a table with "
            "`problem_id` and `code_template`, or a notebook or Markdown with a `# Main problem`."
        )
    ordered = sorted(problems, key=natural_order)
    return ChallengeSet({key: problems[key][0] for key in ordered}, hashes, tuple(notes))


def _is_same(first: Problem, second: Problem) -> bool:
    """JSON has no answer in prose, so its twin may differ in that."""
    blank = {"shown_answer": ""}
    return first.model_copy(update=blank).digest() == second.model_copy(update=blank).digest()


def _drafts(file: Path, content: bytes, notes: list[str]) -> list[Draft]:
    """Empty for a file that holds something else."""
    if content.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        values: list[Any] = _arrow_rows(content)
    elif file.suffix.lower() == ".md":
        return read_cells(markdown_cells(decode(content)), file.stem)
    elif file.suffix.lower() in (".csv", ".tsv"):
        values = _csv_rows(decode(content))
    else:
        values = json_values(decode(content))
    if len(values) == 1 and isinstance(values[0], dict) and "cells" in values[0]:
        return read_cells(notebook_cells(values[0]), file.stem)
    return read_rows(_rows(values), partial(_notebook_beside, file), notes)


def _rows(values: list[Any]) -> list[Any]:
    rows = []
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and isinstance(item.get("problems"), list):
                rows += item["problems"]
            elif isinstance(item, dict) and isinstance(item.get("rows"), list):  # the Hub's viewer
                rows += [row.get("row") for row in item["rows"] if isinstance(row, dict)]
            else:
                rows.append(item)
    names = {str(key).strip().lower() for row in rows if isinstance(row, dict) for key in row}
    return rows if names & {"code_template", "problem_description", "code template"} else []


def _notebook_beside(file: Path, name: str) -> list[Draft]:
    for folder in file.resolve().parents[:2]:
        if (notebook := folder / f"{Path(name).name}.ipynb").is_file():
            return _drafts(notebook, read_bytes(notebook), [])
    return []


def _arrow_rows(content: bytes) -> list[Any]:
    from arro3 import io as arrow

    readers = {b"PAR1": arrow.read_parquet, b"ARRO": arrow.read_ipc}
    if content.startswith(b"PAR1") and not content[8:].endswith(b"PAR1"):
        raise InputError("The table is damaged: its end is missing. Download it again.")
    rows: list[Any] = []
    size = 0
    try:
        for batch in readers.get(content[:4], arrow.read_ipc_stream)(io.BytesIO(content)):
            if (size := size + batch.nbytes) > 4 * MAX_BYTES:
                break
            columns = [column.to_pylist() for column in batch.columns]
            rows += [
                dict(zip(batch.column_names, r, strict=True)) for r in zip(*columns, strict=True)
            ]
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001  (a panic in the library is no Exception)
        raise InputError(f"The table is damaged: {error}") from None
    if size > 4 * MAX_BYTES:
        raise InputError(f"The table unpacks to more than {4 * MAX_BYTES:,} bytes, the limit.")
    return rows


def _csv_rows(text: str) -> list[Any]:
    """Cells hold code, so they are kept exactly, unlike those of a table of data."""
    lines = text.split("\n")
    start = next((n for n, line in enumerate(lines[:20]) if _ID_COLUMN.search(line)), None)
    if start is None:
        return []
    separator = max(",;\t|", key=lines[start].count)
    reader = csv.DictReader(io.StringIO("\n".join(lines[start:])), delimiter=separator, strict=True)
    try:
        return [row for row in reader if any(str(v or "").strip() for v in row.values())]
    except csv.Error as error:
        raise InputError(f"Cannot read line {start + reader.line_num}: {error}.") from None
