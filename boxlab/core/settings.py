"""Validated settings, with errors that name the key and suggest the nearest."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from boxlab.core.reading import quote
from boxlab.errors import InputError, unknown_name

Built = TypeVar("Built")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        validate_default=True,
    )


def taken_by(factory: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of `offered` for which `factory` has a parameter."""
    accepted = inspect.signature(factory).parameters
    return {name: value for name, value in offered.items() if name in accepted}


def build(factory: Callable[..., Built], values: Mapping[str, Any], owner: str) -> Built:
    """`factory(**values)`, where a wrong key or value raises `InputError`. `owner` names it."""
    parameters = inspect.signature(factory).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for key in values:
            if key not in parameters:
                raise unknown_name(f"key of {owner}:", key, parameters)
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.default is parameter.empty and not is_variadic and name not in values:
            raise InputError(f"The key {name!r} of {owner} is missing.")
    try:
        return factory(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if not fault["loc"]:
            raise InputError(f"In {owner}, {reason}.") from None
        setting = f"{fault['loc'][0]}={quote(fault['input'])}"
        raise InputError(f"In {owner}, {setting} is not valid. {reason}.") from None


def listed(names: str | Sequence[str]) -> list[str]:
    found = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    for name in found:
        if not isinstance(name, str):
            raise InputError(f"Names are text, and {name!r} is not.")
    return [str(name) for name in found]


def checked_seed(seed: int) -> int:
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**31):
        raise InputError(f"`seed` is a whole number from 0 to {2**31 - 1}, not {seed!r}.")
    return int(seed)
