"""Finds the program in a language model's reply. Nothing is run here."""

import ast
import re
import warnings

from boxlab.text import code_blocks

_TAG = re.compile(r"</?(?:code|answer|program|python)>", re.IGNORECASE)
_FIRST_LINE = re.compile(
    r"^[ \t]*(?:import \w|from [\w.]+ import|def \w+\(|with [\w.]+\(|[\w.]+ *= *\S)", re.MULTILINE
)
_CODE_AHEAD = re.compile(r"^\s+(?:return\b|(?:\w+ = )?pm\.\w+\()", re.MULTILINE)
_LANGUAGES = ("", "py", "python", "python3", "pymc")
LONGEST_REPLY = 100_000  # characters


def extract_code(reply: str) -> str:
    """The code of the last model in `reply`, without fences or prose. Plain code is kept."""
    if len(reply) > LONGEST_REPLY or _bad_line(reply) is None:
        return reply
    reply = _TAG.sub("\n", reply.replace("\r\n", "\n").replace("\xa0", " "))
    blocks = [block.code for block in code_blocks(reply) if block.language in _LANGUAGES]
    models = [place for place, block in enumerate(blocks) if "Model(" in block]
    if not models:
        return _without_prose(reply)
    before = [block for block in blocks[: models[-1]] if "Model(" not in block]
    kept = [block for block in before if _bad_line(block) is None and _prepares(block)]
    kept.append(blocks[models[-1]])
    kept += [block for block in blocks[models[-1] + 1 :] if re.search(r"^with .*\n", block, re.M)]
    return "\n\n".join(block.rstrip() for block in kept) + "\n"


def _prepares(block: str) -> bool:
    return bool(re.search(r"^(?:import|from|def) |\b(?:np|pd|df|data)[.\[]", block, re.MULTILINE))


def _without_prose(reply: str) -> str:
    if not (first := _FIRST_LINE.search(reply)):
        return reply
    lines = reply[first.start() :].split("\n")
    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    lines = [line.removeprefix(indent) for line in lines]
    bad = _bad_line("\n".join(lines))
    # A fault inside the program is left there, to be reported.
    if bad and lines[bad - 1][:1].strip() and not _CODE_AHEAD.search("\n".join(lines[bad:])):
        lines = lines[: bad - 1]
    return "\n".join(lines).rstrip() + "\n"


def _bad_line(code: str) -> int | None:
    """The number of the first line that does not parse, or 0 if that is not known."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        return min(error.lineno or 0, code.count("\n") + 1)
    except (ValueError, RecursionError, MemoryError):
        return 0
    return None
