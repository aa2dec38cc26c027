"""A hash of a class that lives in a notebook or a script, where no module's file stands for it."""

import dis
import hashlib
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType

from pydantic import BaseModel

_BOOKKEEPING = ("__", "_abc_")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_OUTDATED = "outdated"  # imported before an edit, so it must not pass for the file's present code


class Fingerprint:
    """Covers the code and the global values that `root` uses, but no comment or line number."""

    def __init__(self, root: object) -> None:
        self.modules: set[str] = set()  # that it leans on
        self._seen: dict[int, object] = {}
        words = "\0".join(self._words(root))
        self.digest = hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]

    def _words(self, value: object) -> Iterator[str]:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            yield repr(value)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            yield value.__name__
            if sys.modules.get(value.__name__) is not value:
                yield _OUTDATED
        elif isinstance(value, type | FunctionType) and value.__module__ != "__main__":
            self.modules.add(str(value.__module__))
            yield f"{value.__module__}.{value.__qualname__}"
            if getattr(sys.modules.get(value.__module__), value.__name__, None) is not value:
                yield _OUTDATED
            if hasattr(value, "__wrapped__"):
                yield from self._words(value.__wrapped__)
        elif isinstance(value, set | frozenset):
            yield from sorted(Fingerprint(item).digest for item in value)
        elif id(value) in self._seen:
            yield "again"
        else:
            if not isinstance(value, tuple):  # equal ones may or may not be one object
                self._seen[id(value)] = value
            yield f"{type(value).__name__}("
            for part in _parts(value):
                yield from self._words(part)
            yield ")"


def _parts(value: object) -> list[object]:
    if isinstance(value, type):
        own = {
            name: member
            for name, member in vars(value).items()
            if inspect.isfunction(member) or not name.startswith(_BOOKKEEPING)
        }
        fields = value.model_fields if issubclass(value, BaseModel) else {}
        defaults = {name: (field.default, field.default_factory) for name, field in fields.items()}
        return [value.__name__, value.__doc__, value.__bases__, own, defaults]
    if isinstance(value, FunctionType):
        names = sorted(_names(value.__code__) & value.__globals__.keys())
        used = {name: value.__globals__[name] for name in names}
        enclosed = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                enclosed.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    with suppress(Exception):
        if callable(wrapped := getattr(value, "__wrapped__", None)):  # staticmethod, jax.jit
            return [wrapped]
        if type(value).__module__ == "__main__":
            return [type(value), vars(value)]
        return [hashlib.sha256(pickle.dumps(value, 4)).digest()]
    return [repr(value)]


def _names(code: CodeType) -> set[str]:
    """The global ones. `co_names` also has attributes, which a notebook's variables may share."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in _LOADS}
    return own.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
