"""Errors as one short message, with the line of the program that caused them."""

import traceback

from boxlab.errors import BoxlabError

FILE_NAME = "<program>"


def explain(error: BaseException, source: str) -> str:
    cause, number = str(error), None
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == FILE_NAME:
            number = frame.lineno
    if isinstance(error, SyntaxError) and error.filename == FILE_NAME:
        cause, number = error.msg, error.lineno
    if not isinstance(error, BoxlabError):
        first = " ".join(cause.split("\nApply node")[0].strip().split("\n")[:2])
        cause = f"{type(error).__name__}: {first[:300]}"
    return at_line(number, source, cause)


def at_line(number: int | None, source: str, cause: str) -> str:
    lines = source.split("\n")
    if not number or number > len(lines):
        return cause
    return f"Line {number}, `{lines[number - 1].strip()[:120]}`: {cause}"
