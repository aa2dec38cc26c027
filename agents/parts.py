"""Designers, proposers and critics, as a config or a caller gives them."""

import inspect
from collections.abc import Mapping
from typing import Any

from boxlab.core.agent import Designer
from boxlab.core.settings import build, taken_by
from boxlab.design.policies.choices import as_designer
from boxlab.errors import InputError
from boxlab.registry import DESIGNERS, Registry


def make_part(registry: Registry, contract: type, choice: Any, **offered: Any) -> Any:
    """From a name, an import path, a mapping of `name` and options, or an object.

    Its constructor is lent those of `offered` that it names.
    """
    if isinstance(choice, contract):
        return choice
    options = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    if not isinstance(name := options.pop("name", None), str):
        raise InputError(
            f"The {registry.what} must be a name, a mapping with the key 'name', or a "
            f"{contract.__name__}, not {choice!r}."
        )
    factory = registry.load(name)
    if not callable(factory) or (isinstance(factory, type) and not issubclass(factory, contract)):
        raise InputError(f"{name!r} is not a {contract.__name__}.")
    options = taken_by(factory, **offered) | options
    chat = inspect.signature(factory).parameters.get("chat")
    if chat is not None and chat.default is chat.empty and options.get("chat") is None:
        raise InputError(
            f"The {registry.what} {name!r} needs a language model. Set llms.model_name, or "
            "pass `chat`."
        )
    return build(factory, options, f"the {registry.what} {name!r}")


def make_designer(choice: Any, **offered: Any) -> Designer:
    """Also from a list of designs, or from a function `(history, rng)` or its import path."""
    found = DESIGNERS.load(choice) if isinstance(choice, str) else choice
    return as_designer(found, offered) or make_part(DESIGNERS, Designer, choice, **offered)


def takes_chat(part: object) -> bool:
    return "chat" in inspect.signature(type(part)).parameters
