"""The tools of a challenge: running code, and functions of the user's own."""

import hashlib
import inspect
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from boxlab.core.chat import Tool
from boxlab.errors import InputError
from boxlab.process.sandbox import Limits, run_code
from boxlab.registry import TOOLS
from boxlab.suites.challenges.asking import EXECUTE, SUBMIT
from boxlab.suites.challenges.grading import usable_cores
from boxlab.suites.challenges.source import LIBRARIES

LONGEST_OUTPUT = 16_000  # characters that go back to the model

# Dozens of episodes overlap. A script waits for a core before its time starts.
_CORES = threading.Semaphore(usable_cores())


def code_tool(limits: Limits, quota: int) -> Tool:
    description = (
        f"Run a Python script, and see what it prints. It may import {', '.join(LIBRARIES)}. "
        "Each script starts afresh, with no network and no variables or files from earlier ones. "
        f"It may take {limits.seconds:,g} s and {limits.memory_mb:,} MB."
    )
    parameters = {"code": {"type": "string", "description": "The whole script."}}
    return Tool(EXECUTE, description, parameters, partial(_execute, limits), quota, slow=True)


def _execute(limits: Limits, code: str) -> str:
    with _CORES:
        outcome = run_code(code, limits, returns=None)
    parts = [outcome.stdout.rstrip(), outcome.stderr.rstrip()]
    if not outcome.ok and not (outcome.verdict == "error" and outcome.stderr):
        parts.append(f"The script was stopped ({outcome.verdict}). {outcome.detail}")
    return clipped("\n".join(filter(None, parts))) or "The script printed nothing. Use print()."


def clipped(text: str, limit: int = LONGEST_OUTPUT) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def own_tool(name: str) -> Tool:
    """A `Tool`, or a function whose docstring and annotations describe it to the model."""
    found = TOOLS.load(name)
    tool = found if isinstance(found, Tool) else _from_function(found, name)
    if tool.name in (EXECUTE, SUBMIT) or not re.fullmatch(r"[A-Za-z_][\w-]{0,63}", tool.name):
        raise InputError(f"A tool of your own cannot be called {tool.name!r}.")
    return tool


def tool_file(name: str) -> Path | None:
    found = TOOLS.load(name)
    with suppress(TypeError):
        file = Path(
            inspect.getfile(inspect.unwrap(found.run if isinstance(found, Tool) else found))
        )
        return file if file.is_file() else None
    return None


def tool_version(name: str) -> str:
    """A hash of its file, whatever the line ends, so that an edited tool is run again."""
    if (file := tool_file(name)) is None:
        return ""
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def _from_function(function: Any, name: str) -> Tool:
    if not inspect.isfunction(function) or not (description := inspect.getdoc(function)):
        raise InputError(f"The tool {name!r} must be a function with a docstring, or a Tool.")
    try:
        parameters = {
            key: TypeAdapter(str if p.annotation is p.empty else p.annotation).json_schema()
            for key, p in inspect.signature(function, eval_str=True).parameters.items()
            if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
    except (PydanticUserError, NameError):
        raise InputError(f"The arguments of the tool {name!r} must have JSON types.") from None
    return Tool(function.__name__, description, parameters, partial(_call, function), slow=True)


def _call(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Only the kind of error is passed on, since its text may hold an address with a key."""
    try:
        return function(**arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The tool failed with {type(error).__name__}.") from error
