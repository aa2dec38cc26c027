"""Runs a user's model file. It is the user's own code, so it runs in this process."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import pymc as pm

from boxlab.errors import InputError
from boxlab.files import decode
from boxlab.model.imports import Imports
from boxlab.model.loader import blaming, read_source
from boxlab.model.spaces import Choices, DeclaredSpace


class _Sampling(BaseException):
    """The file has reached its own `pm.sample`, so its model is complete."""


class Script:
    """`retyped` names the `pm.Data` whose placeholders must become vectors, and of what type."""

    def __init__(self, path: Path, retyped: Mapping[str, str] | None = None) -> None:
        self.path, self._retyped = path, retyped or {}
        self._sampled: Any = None
        self.source = decode(read_source(str(path)))
        self._module = module = ModuleType("boxlab_criticised_model")
        sys.modules[module.__name__], module.__file__ = module, str(path)
        self._imports: Imports | None = Imports(path.resolve().parent)
        with self._running():
            exec(compile(self.source, str(path), "exec"), vars(module))
        with self.blamed():
            self.description = inspect.cleandoc(module.__doc__ or "")
            design = getattr(module, "design", None)
            self.design = {} if design in (None, {}) else DeclaredSpace(design).fields
            self.outcomes = self._outcomes()

    def labels(self, name: str) -> tuple[str, ...]:
        field, given = self.design.get(name), getattr(self._module, "labels", None)
        if isinstance(field, Choices) and field.are_labels:
            return field.values
        return tuple(map(str, given.get(name, ()))) if isinstance(given, dict) else ()

    @property
    def builds(self) -> bool:
        return callable(getattr(self._module, "build", None))

    @property
    def is_numpyro(self) -> bool:
        model = getattr(self._module, "model", None)
        return not self.builds and callable(model) and not isinstance(model, pm.Model)

    def model(self, data: Any) -> Any:
        """The file's model, which `data` reach only if it `builds` one."""
        found = vars(self._module)
        with self._running():
            if self.builds:
                self._sampled = None
                built = found["build"](data)
                if not isinstance(built, pm.Model):
                    raise InputError(f"`build` must return a pm.Model, not {type(built).__name__}.")
                return built
            models = {id(v): v for v in (*found.values(), self._sampled) if isinstance(v, pm.Model)}
            if isinstance(found.get("model"), pm.Model):
                return found["model"]
            if len(models) == 1:
                return next(iter(models.values()))
            raise InputError(
                "It must define `model`, a pm.Model or a NumPyro function, or `build(data)`, "
                "which returns a pm.Model."
            )
        return self._sampled  # `build` stopped at its own pm.sample

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For work on the file's model: errors name the file, and prints go to standard error."""
        with blaming(str(self.path)), redirect_stdout(sys.stderr):
            yield

    @contextmanager
    def _running(self) -> Iterator[None]:
        """For the file's own code, which may use older spellings, and ends at `pm.sample`."""
        make_data = pm.Data

        def data(name: str, value: Any, *args: Any, **keys: Any) -> Any:
            keys.pop("mutable", None)
            if name in self._retyped:
                value = np.atleast_1d(value).astype(self._retyped[name])
            return make_data(name, value, *args, **keys)

        def sample(*args: Any, model: Any = None, **keys: Any) -> None:
            self._sampled = pm.modelcontext(model)
            raise _Sampling

        stand_ins = {"Data": data, "MutableData": data, "ConstantData": data, "sample": sample}
        with ExitStack() as stack:
            for name, function in stand_ins.items():
                stack.enter_context(patch.object(pm, name, function, create=True))
            if self._imports:
                stack.enter_context(self._imports.active())
            with suppress(_Sampling), self.blamed():
                yield

    def _outcomes(self) -> tuple[str, ...]:
        names = getattr(self._module, "outcome", ())
        names = (names,) if isinstance(names, str) else names
        if not (isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)):
            raise InputError("`outcome` must be a site's name, or a list of names.")
        return tuple(dict.fromkeys(names))


class Function(Script):
    """Stands for a file that defines only `build`."""

    def __init__(self, build: Callable[[Any], Any]) -> None:
        code = getattr(build, "__code__", None)
        self.path, self._retyped = Path(code.co_filename if code else "model"), {}
        self._module, self._imports = ModuleType("boxlab_criticised_model"), None
        vars(self._module)["build"] = build
        self.source, self.description, self.design, self.outcomes = "", "", {}, ()
