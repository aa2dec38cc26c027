"""A set of challenges from a file or a folder, in any of its forms."""

import csv
import hashlib
import io
import re
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from boxlab.errors import InputError
from boxlab.files import MAX_BYTES, decode, json_values, read_bytes
from boxlab.suites.challenges.drafts import Draft
from boxlab.suites.challenges.files import files_in
from boxlab.suites.challenges.notebooks import markdown_cells, notebook_cells, read_cells
from boxlab.suites.challenges.problems import ChallengeSet, Problem, natural_order
from boxlab.suites.challenges.rows import read_rows

_SUFFIXES = (".json", ".jsonl", ".ipynb", ".md", ".parquet", ".arrow", ".csv", ".tsv")
_ID_COLUMN = re.compile(r"problem[ _-]id", re.I)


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
