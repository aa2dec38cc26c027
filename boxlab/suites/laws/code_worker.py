"""Runs a problem's `env_function`, inside the sandbox."""

import contextlib
import functools
import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np


def handle(request: dict[str, Any]) -> list[float | str]:
    """For each row its value, or "invalid", "complex", "infinite" or "undefined"."""
    if not request["rows"]:
        return []
    with np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO()):
        function = _function(request["code"])
        return [_value(function, request["names"], row) for row in request["rows"]]


@functools.cache
def _function(code: str) -> Callable[..., Any]:
    scope: dict[str, Any] = {"np": np, "math": math}
    exec(code, scope)
    if not callable(function := scope.get("env_function")):
        raise NameError("The code defines no env_function.")
    return function  # type: ignore[no-any-return]


def _value(function: Callable[..., Any], names: list[str], row: list[float]) -> float | str:
    # Some functions insist on an int, and an agent cannot know that 3.0 is not 3.
    whole = [int(x) if x.is_integer() and abs(x) < 1e6 else x for x in row]
    for attempt in (row, whole) if int in map(type, whole) else (row,):
        try:
            value = complex(function(**dict(zip(names, attempt, strict=True))))
        except (OverflowError, ZeroDivisionError):
            return "infinite"
        except (NameError, ImportError):
            raise  # a fault of the code, whatever the inputs
        except Exception:  # noqa: BLE001  (its message could give a name away)
            continue
        if math.isnan(value.real) or math.isinf(value.real):
            return "undefined" if math.isnan(value.real) else "infinite"
        return "complex" if value.imag else value.real
    return "invalid"
