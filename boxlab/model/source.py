"""A user's model as it was given: a live object, or a file, which runs in this process."""

import builtins
import dis
import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro import handlers

from boxlab.errors import BoxlabError, InputError
from boxlab.files import decode
from boxlab.model.imports import Imports
from boxlab.model.spaces import Choices, DeclaredSpace
from boxlab.reads import Reads, recording

if TYPE_CHECKING:
    from boxlab.data.table import Table

_MAX_BYTES = 10**6
_NAMES = (
    *("design", "outcome", "cost", "constraint", "labels"),
    *("per_experiment", "per_group", "limits", "simulate", "utility", "decisions"),
)
# What shows that a common name has our meaning, in a part of a file that does not run.
_SIGNS = {
    "limits": r"^limits\s*=\s*(\{|dict\b)",
    **dict.fromkeys(("utility", "decisions"), r"^def utility\(\s*latents\b"),
}


@dataclass(frozen=True, eq=False)
class Model:
    """A live model, with what a model file would define beside it.

    `model` is a NumPyro function of the design, a `pm.Model`, or a function of a table that returns
    one. `data` is the table of measurements so far. It also gives the `design`, if that is left
    out. The `outcome` may be left out where the model has only one reading. Beside `simulate`, the
    model gives only the priors.
    """

    model: Any
    _: KW_ONLY
    design: Any = None
    outcome: str | Sequence[str] | None = None
    cost: Callable[..., float] | None = None
    constraint: Callable[..., bool] | None = None
    labels: Mapping[str, Sequence[str]] | None = None
    per_experiment: Sequence[str] | None = None
    per_group: Mapping[str, Sequence[str]] | None = None
    limits: Mapping[str, tuple[float | None, float | None]] | None = None
    simulate: Callable[..., Any] | None = None
    utility: Callable[..., Any] | None = None
    decisions: Any = None
    data: Any = None


class _Stop(BaseException):
    """Ends the user's code early, whatever it catches."""


class Source:
    """The `Model` that a file or an object spells, and the means to run its code.

    `retyped` names the `pm.Data` of a file whose placeholders become vectors, and of what type.
    """

    def __init__(self, given: Any, retyped: Mapping[str, str] | None = None) -> None:
        self.given, self._retyped = given, retyped or {}
        self.text, self.description, self.reads = "", "", Reads()
        self.imports: Imports | None = None
        self.read_data: Callable[[], Mapping[str, Any]] | None = None
        self.unreached: list[str] = []  # names that a file defines after its own `pm.sample`
        self._sampled: Any = None
        self.name, self.file, self.builds = title_of(given), _file_of(given), False
        if isinstance(path := given.model if isinstance(given, Model) else given, str | PathLike):
            module = self._run(fspath(path))
            given = replace(given, model=module) if isinstance(given, Model) else module
        with self.running(), redirect_stdout(sys.stderr):
            self.model = model = self._resolved(given)
            is_open = model.design is None or model.design == {}
            self.fields = {} if is_open else DeclaredSpace(model.design).fields
            self.outcomes = _outcomes(model.outcome)
            self.builds = self.builds or _takes_table(model.model, self.fields)

    @property
    def is_numpyro(self) -> bool:
        return not (self.builds or is_pymc(self.model.model))

    @property
    def holds_observations(self) -> bool:
        """Whether it is a live `pm.Model` whose observed values look like measurements."""
        if self.imports or not is_pymc(model := self.model.model):
            return False
        from pymc.pytensorf import extract_obs_data

        observed = (extract_obs_data(model.rvs_to_values[site]) for site in model.observed_RVs)
        return any(np.unique(values).size > 1 for values in observed)

    @property
    def declared(self) -> dict[str, tuple[str, ...]]:
        """The design's variables, with their labels if any, and the outcomes that have labels."""
        labels = {name: self.labels(name) for name in (*self.fields, *self.outcomes)}
        return {name: each for name, each in labels.items() if each or name in self.fields}

    def table(self, data: Any, **reading: Any) -> "Table":
        """`reading` is for a table in a file."""
        from boxlab.data.frames import as_table

        if isinstance(data, Mapping):
            from pandas import DataFrame

            with self.blamed():
                data = DataFrame(dict(data))
        return as_table(data, expected=[*self.fields, *self.outcomes], **reading)

    def labels(self, name: str) -> tuple[str, ...]:
        field, given = self.fields.get(name), self.model.labels
        if isinstance(field, Choices) and field.are_labels:
            return field.values
        return tuple(map(str, given.get(name, ()))) if isinstance(given, Mapping) else ()

    def build(self, data: Mapping[str, Any]) -> Any:
        """The `pm.Model` of a source that `builds` one."""
        with suppress(_Stop), self.running(), redirect_stdout(sys.stderr):
            if not is_pymc(built := self.model.model(data)):
                raise InputError(
                    f"A function of the table must return a pm.Model, not {type(built).__name__}."
                )
            return built
        return self._sampled

    @contextmanager
    def running(self, where: Callable[[], str] | None = None) -> Iterator[None]:
        """For whenever the user's own code runs."""
        with self.blamed(where), self.imports.active() if self.imports else nullcontext():
            yield

    @contextmanager
    def blamed(self, where: Callable[[], str] | None = None) -> Iterator[None]:
        """Turns whatever goes wrong into one message that names the model, and its line.

        `where` gives a last sentence, on the values at which it happened.
        """
        try:
            yield
        except _Blamed:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self.file]
            cause = str(error).strip().split("\n")[0]
            if isinstance(error, SyntaxError) and error.filename == self.file:
                lines, cause = [error.lineno], error.msg
            if not isinstance(error, BoxlabError):
                cause = f"{type(error).__name__}: {cause}"
            if "Tracer" in type(error).__name__ or "Concretization" in type(error).__name__:
                cause += " Use jax.numpy on designs and latents, and jnp.where in place of `if`."
            if where:
                cause = f"{cause.rstrip('.')}. {where()}"
            raise self.fault(cause, *lines[-1:]) from error

    def fault(self, cause: str, line: int | None = None) -> InputError:
        return _Blamed(f"{Path(self.name).name}{f', line {line}' if line else ''}: {cause}")

    def _run(self, path: str) -> ModuleType:
        content, file = _read(path), Path(path).expanduser().resolve()
        self.sha256, self.file, self.imports = _digest(content), str(file), Imports(file.parent)
        module = ModuleType(f"boxlab_model_{self.sha256[:12]}")
        sys.modules[module.__name__], module.__file__ = module, self.file
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        with recording(self.reads), self.running(), redirect_stdout(sys.stderr):
            self.text = decode(content)
            code = compile(self.text, self.file, "exec")
            try:
                exec(code, vars(module))
            except _Stop as stop:
                end = stop.__traceback__.tb_next.tb_lasti  # type: ignore[union-attr]
                later = (step for step in dis.get_instructions(code) if step.offset > end)
                stored = (step.argval for step in later if step.opname == "STORE_NAME")
                meant = {"model", *_NAMES} - {"labels", "simulate"}  # by then, for a plot
                meant -= {n for n, sign in _SIGNS.items() if not re.search(sign, self.text, re.M)}
                self.unreached = sorted(meant.intersection(stored))
        return module

    def _import(self, name: str, *arguments: Any, **options: Any) -> Any:
        """A file gets a PyMC of its own, which takes older spellings and ends it at `pm.sample`."""
        pymc = builtins.__import__(name, *arguments, **options)
        if getattr(pymc, "__name__", None) != "pymc":
            return pymc

        def data(name: str, value: Any, *arguments: Any, mutable: Any = None, **keys: Any) -> Any:
            if name in self._retyped:
                value = np.atleast_1d(value).astype(self._retyped[name])
            return pymc.Data(name, value, *arguments, **keys)

        def sample(*_: Any, model: Any = None, **keys: Any) -> None:
            self._sampled = pymc.modelcontext(model)
            raise _Stop

        own = ModuleType("pymc")
        vars(own).update(vars(pymc), __getattr__=partial(getattr, pymc), sample=sample)
        vars(own).update(dict.fromkeys(("Data", "MutableData", "ConstantData"), data))
        return own

    def _resolved(self, given: Any) -> Model:
        """With a function or a `pm.Model` inside. An outer name overrides an inner one."""
        if isinstance(given, Model):
            stated = {n: v for n in (*_NAMES, "data") if (v := getattr(given, n)) is not None}
            return replace(self._resolved(given.model), **stated)
        is_bare = is_pymc(given) or (callable(given) and not hasattr(given, "design"))
        return Model(given) if is_bare else self._resolved(self._spelled(given))

    def _spelled(self, names: Any) -> Model:
        """By a module, or any object with the names of a model file."""
        if isinstance(names, ModuleType):
            self.description = inspect.cleandoc(names.__doc__ or "")
        stated = {name: getattr(names, name, None) for name in _NAMES}
        model, build = getattr(names, "model", None), getattr(names, "build", None)
        has_model = is_pymc(model) or callable(model) or isinstance(model, Model)
        read_data = getattr(names, "read_data", None)
        # Beside a `model` and its `design`, `build` is only a helper.
        if callable(build) and (read_data or not has_model or stated["design"] is None):
            self.builds, self.read_data = True, read_data
            return Model(build, **stated)
        values = (*getattr(names, "__dict__", {}).values(), self._sampled)
        models = [model] if has_model else list({id(v): v for v in values if is_pymc(v)}.values())
        if len(models) == 1:
            return Model(models[0], **stated)
        if isinstance(names, ModuleType) or stated["design"] is not None:
            raise InputError(
                "It does not define `model`, a pm.Model or a NumPyro function, or else "
                "`build(data)`, which returns a pm.Model."
            )
        raise InputError(
            "A model is a world's name, a file, a boxlab.Model, a pm.Model, a NumPyro function, or "
            "a function of a table that returns a pm.Model."
        )


class _Blamed(InputError):
    """An error that already names the model."""


def is_pymc(model: object) -> bool:
    """Without importing PyMC, which takes seconds."""
    return "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model)


def title_of(model: Any) -> str:
    if isinstance(model, str | PathLike):
        return str(model)
    if isinstance(model, Model | partial):
        return title_of(model.model if isinstance(model, Model) else model.func)
    if is_pymc(model):
        return str(model.name or "pm.Model")
    return str(getattr(model, "__name__", type(model).__name__))


def sha256_of(path: str) -> str:
    return _digest(_read(path))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _read(path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            source = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from None
    if len(source) > _MAX_BYTES:
        raise InputError(f"The model file {path} is larger than {_MAX_BYTES:,} bytes.")
    return source


def required_arguments(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, p in inspect.signature(function).parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def takes(function: Any, /, *arguments: Any, **named: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **named)
    except (TypeError, ValueError):
        return False
    return True


def _file_of(model: Any) -> str:
    if isinstance(model, Model) and model.simulate:
        return _file_of(model.simulate)
    if isinstance(model, Model | partial):
        return _file_of(model.model if isinstance(model, Model) else model.func)
    if inspect.isroutine(model) or inspect.ismodule(model):
        with suppress(TypeError):
            return inspect.getfile(model)
    return ""


def _outcomes(given: object) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else () if given is None else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError("`outcome` must be a site's name, or a list of names.")
    return tuple(dict.fromkeys(names))


def _takes_table(model: Any, fields: Mapping[str, Any]) -> bool:
    """Whether it is a function of one argument that is no design variable, and not NumPyro's."""
    if is_pymc(model) or len(names := required_arguments(model)) != 1 or names[0] in fields:
        return False

    def stop(site: object) -> None:
        raise _Stop

    try:
        with suppress(Exception):  # a table is no number
            handlers.substitute(model, substitute_fn=stop)(np.int64(1))
    except _Stop:
        return False
    return True
