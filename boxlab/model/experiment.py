"""A user's model as one experiment: a NumPyro function of a design, and its `Program`."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.ops.provenance import eval_provenance

from boxlab.errors import InputError, Unsupported
from boxlab.model.censoring import with_limits
from boxlab.model.decision import decision_of
from boxlab.model.distributions import traceable
from boxlab.model.labels import Label, combinations_of, with_labels
from boxlab.model.marginal import program_with
from boxlab.model.program import DESIGN, Program
from boxlab.model.simulator import JaxSimulator, PythonSimulator, Simulator, draws_hidden_noise
from boxlab.model.sites import outline, sites_of
from boxlab.model.source import Model, Source, required_arguments, takes
from boxlab.model.spaces import Choices, DeclaredSpace, is_whole
from boxlab.model.validity import (
    changed_since_loading,
    require_independent_rows,
    require_plain_observation,
    require_valid,
)
from boxlab.model.whole_numbers import require_exact_integers, running_program, with_integers


def needs_table(source: Source) -> bool:
    return not source.fields or (source.builds and not source.read_data)


class Experiment:
    """`data` is a table for a source that needs one and has none of its own."""

    program: Program  # once it is traced, unless it has a `simulator`

    def __init__(self, source: Source, data: Any = None, **reading: Any) -> None:
        self.source, self.outcomes = source, source.outcomes
        self.has_changed: Callable[[], bool] = lambda: False
        self._integers: Collection[str] = ()
        self._takes_columns = False  # as for `plate("rows", len(x))`
        self._levels: dict[str, tuple[str, ...]] = {}  # of the table's columns
        if source.model.data is not None:
            data, reading = source.model.data, {}
        table = None if data is None or not needs_table(source) else source.table(data, **reading)
        with source.running(), redirect_stdout(sys.stderr):
            for name in source.unreached:
                raise InputError(f"It stops at its own pm.sample. Define `{name}` before that.")
            design, rows = (source.fields, None) if table is None else self._read(table)
            if not design or (source.builds and rows is None and not source.read_data):
                raise InputError(_lacking(source))
            self.cost = self._rule("cost", source.model.cost)
            constraint, grouped = source.model.constraint, source.model.per_group
            groups = tuple(grouped) if isinstance(grouped, Mapping) else ()
            self.space = DeclaredSpace(design, self._rule("constraint", constraint), groups)
            self.decision, self.simulator = decision_of(source), self._simulator()
            if self.simulator:
                self.outcomes = tuple(self.simulator.sizes)
            self._stated = no_likelihood if self.simulator else self._in_numpyro(rows)
        labels = {name: source.labels(name) or self._levels.get(name) for name in self.outcomes}
        self.labels = {name: each for name, each in labels.items() if each}

    def function(self, **inputs: Array) -> None:
        self._limited(with_integers(self._stated, self._integers))(**inputs)

    def __call__(self, **inputs: Array) -> None:
        self._run(self._integers, inputs)

    def trace(self) -> None:
        if self.simulator:
            return
        example = self.space.inputs(self.space.example)

        def make(integers: Collection[str]) -> Program:
            def model(**inputs: Array) -> None:
                self._run(integers, inputs)

            with self.source.blamed():
                own = self.source.model.per_experiment, self.source.model.per_group
                return program_with(model, self.space.columns, example, self.outcomes, *own)

        self._integers, self.program = running_program(make, self.space)

    def check(self) -> None:
        """Refuses a model whose program would not mean what its library says."""
        if self.simulator:
            return
        with self.source.blamed():
            latents = require_valid(self.program, self.space)
            require_exact_integers(self.program, self.space, self._integers)
            if hasattr(self._stated, "require_agreement"):
                self._stated.require_agreement(latents)
            elif self._takes_columns or not self.source.fields:
                require_independent_rows(
                    self.function, self.program, self.space, latents, self._takes_columns
                )
            if self.source.is_numpyro:
                for name, each in inspect.signature(self.source.model.model).parameters.items():
                    if each.default is None and name not in self.space.fields:
                        given = partial(self._observing, name)
                        require_plain_observation(given, self.program, self.space, latents, name)

    def _observing(self, argument: str, **inputs: Any) -> None:
        """The model with one of its optional arguments, which its wrappers would not pass on."""
        value = inputs.pop(argument)
        value = jnp.atleast_1d(value) if self._takes_columns else value
        function = self._wrapped(partial(self.source.model.model, **{argument: value}))
        self._limited(with_integers(function, self._integers))(**inputs)

    def _limited(self, model: Callable[..., object]) -> Callable[..., object]:
        return with_limits(model, self.source.model.limits, self.outcomes)

    def _wrapped(self, model: Callable[..., object]) -> Callable[..., object]:
        function, levels = _in_arrays(model) if self._takes_columns else model, _levels(self.space)
        return (
            with_labels(function, levels, self.outcomes, self.space.example) if levels else function
        )

    def _run(self, integers: Collection[str], inputs: Mapping[str, Array]) -> None:
        with self.source.running():
            if self.has_changed():
                raise changed_since_loading()
            self._limited(with_integers(self._stated, integers))(**inputs)

    def _read(self, table: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The design, by default over the table's ranges, and the columns as `build` takes them."""
        from boxlab.model.arrays import arrays_for
        from boxlab.model.columns import ModelColumns

        source = self.source
        if not source.builds:
            labels = {name: source.labels(name) for name in _inputs_of(source)}
            columns = ModelColumns(table, {name: each for name, each in labels.items() if each})
            needed = required_arguments(source.model.model) if source.is_numpyro else []
            return columns.fields([n for n in labels if n in needed or n in columns]), {}
        from boxlab.model.pymc.build import observed_columns

        table = table.without_bounds(name for name in table.columns if table.is_numeric(name))
        rows = arrays_for(columns := ModelColumns(table, source.declared), source.build)
        model = source.build(rows)
        used = {columns.name_of(header): columns[header] for header in list(columns.used)}
        self._levels = {columns.name_of(h): values.levels for h, values in columns.used.items()}
        self.outcomes = self.outcomes or tuple(observed_columns(model, used))
        skipped = set(map(table.find, self.outcomes))
        inputs = [name for name in used if table.find(name) not in skipped]
        return source.fields or columns.fields(inputs), rows

    def _simulator(self) -> Simulator | None:
        """`simulate` is only a helper beside a model that has the outcome itself."""
        source, space, model = self.source, self.space, self.source.model.model
        if source.builds:
            return None
        fits = takes(source.model.simulate, 0, 0, **space.fields)
        if callable(source.model.simulate) and (fits or self.outcomes):
            if (priors := self._priors(fits)) is not None:
                return PythonSimulator(source, space, priors)
            if isinstance(source.given, Model) and source.given.simulate:
                raise InputError("Beside `simulate`, the model must give only the priors.")
        if source.is_numpyro and draws_hidden_noise(model, space):
            return JaxSimulator(source, space)
        return None

    def _priors(self, is_meant: bool) -> Callable[..., object] | None:
        """The model as a function of the design, if it has no outcome."""
        space, model = self.space, self.source.model.model
        if not self.source.is_numpyro:
            from boxlab.model.pymc.translation import as_numpyro, last_sites

            last = last_sites(model, space.fields)
            if set(self.outcomes) & set(model.named_vars) or any(last.values()):
                return None
            data = {variable.name for variable in model.data_vars}
            return as_numpyro(
                model, {n: is_whole(f) for n, f in space.fields.items() if n in data}, ()
            )
        priors, levels = self._rule("model", model), _levels(space)
        assert priors is not None
        if not _runs(priors, space.example, levels):
            return priors if is_meant and not takes(model, **space.fields) else None
        last = _last_sites(priors, space.example, levels)
        return None if set(self.outcomes) & set(last) or any(last.values()) else priors

    def _in_numpyro(self, rows: Mapping[str, Any] | None) -> Callable[..., object]:
        source, space, model = self.source, self.space, self.source.model.model
        if source.builds:
            from boxlab.model.pymc.build import from_build

            if rows is None and source.read_data:
                rows = {name: np.asarray(x) for name, x in dict(source.read_data()).items()}
            if not self.outcomes:
                raise InputError("It does not define `outcome`.")
            return from_build(source.build, rows or {}, space, self.outcomes)
        if not source.is_numpyro:
            from boxlab.model.pymc.translation import as_numpyro, last_sites

            self.outcomes = self.outcomes or _only(last_sites(model, space.fields))
            whole = {name: is_whole(field) for name, field in space.fields.items()}
            return as_numpyro(model, whole, self.outcomes)
        try:
            inspect.signature(model).bind(**space.fields)
        except TypeError as error:
            names = ", ".join(space.fields)
            raise InputError(f"`model` must take the design by name ({names}): {error}.") from None
        levels = _levels(space)
        function: Callable[..., object] = model
        if not _runs(function, space.example, levels):
            self._takes_columns = _runs(one_row := _in_arrays(function), space.example, levels)
            function = one_row if self._takes_columns else function
        self.outcomes = self.outcomes or _only(_last_sites(function, space.example, levels))
        for name in set(self.outcomes).intersection(space.fields):
            raise InputError(f"{name!r} is both chosen and measured. Give it the default None.")
        return self._wrapped(model)

    def _rule(self, name: str, function: Any) -> Callable[..., Any] | None:
        """A rule gets those of the design's values that it names."""
        if function is None:
            return None
        if not callable(function):
            raise InputError(f"`{name}` must be a function of the design's variables.")
        wanted = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())

        def call(**design: Any) -> Any:
            with self.source.running():
                return function(**{k: v for k, v in design.items() if takes_all or k in wanted})

        return call


def no_likelihood(**inputs: Array) -> NoReturn:
    raise Unsupported(
        "The model is a simulator, and this needs a likelihood. A simulator works in `boxlab "
        "design`, `Lab` and `boxlab.eig`."
    )


def _levels(space: DeclaredSpace) -> dict[str, tuple[str, ...]]:
    fields = space.fields.items()
    return {name: f.values for name, f in fields if isinstance(f, Choices) and f.are_labels}


def _inputs_of(source: Source) -> list[str]:
    """What a model that is no function of a table could take as its design."""
    if source.is_numpyro:  # an optional argument that names a site is for its `obs=`
        function = source.model.model
        sites = {*source.outcomes, *getattr(getattr(function, "__code__", None), "co_consts", ())}
        optional = set(inspect.signature(function).parameters) - sites
        needed = required_arguments(function)
        return needed + sorted(optional - {*needed, *getattr(function, "keywords", ())})
    from boxlab.model.pymc.graphs import input_data

    return [variable.name for variable in input_data(source.model.model)]


def _lacking(source: Source) -> str:
    if source.builds:
        return (
            "A function of a table needs one, with a column that can be chosen. Give it as "
            "boxlab.Model(build, data=table) or with --data, or define `read_data` and `design`."
        )
    names = _inputs_of(source)
    example = "{" + ", ".join(f'"{name}": (0, 10)' for name in names or ["x"]) + "}"
    where = f"design = {example}" if source.imports else f"boxlab.Model(model, design={example})"
    holder = "" if names or source.is_numpyro else " Each variable must be in a pm.Data."
    return f"It does not define `design`. Say what can be chosen, as in {where}.{holder}"


def _only(last: Mapping[str, bool]) -> tuple[str, ...]:
    """Of the sites that no other depends on, `last` says whether each can only be an outcome."""
    if len(last) != 1 and not (last and all(last.values())):
        names = ", ".join(map(repr, last))
        raise InputError(f"It does not define `outcome`. Say which of {names} are measured.")
    return tuple(last)


def _runs(
    model: Callable[..., object], example: Mapping[str, Any], levels: Mapping[str, tuple[str, ...]]
) -> bool:
    numbers = {name: value for name, value in example.items() if name not in levels}
    labels = combinations_of(levels)[0]
    try:
        jax.eval_shape(lambda given: len(outline(model, given | labels)), numbers)
    except Exception:  # noqa: BLE001  (the user's code may raise anything, and will again)
        return False
    return True


def _in_arrays(model: Callable[..., object]) -> Callable[..., object]:
    def function(**inputs: Any) -> None:
        model(**{n: x if isinstance(x, Label) else jnp.atleast_1d(x) for n, x in inputs.items()})

    return function


def _last_sites(
    model: Callable[..., object], example: Mapping[str, Any], levels: Mapping[str, tuple[str, ...]]
) -> dict[str, bool]:
    """The sample sites that no other depends on, and whether each depends on the design."""
    choices = combinations_of(levels)

    def values(numbers: Mapping[str, Array]) -> dict[str, Array]:
        sites = outline(model, {**numbers, **choices[0]})
        return {site["name"]: site["value"] for site in sites if site["type"] == "sample"}

    def parts(**given: Any) -> list[dict[str, list[Any]]]:
        numbers = given.pop(DESIGN)
        runs = (sites_of(model, lambda s: given.get(s["name"]), numbers | c) for c in choices)
        return [
            {name: jax.tree.leaves(traceable(run[name]["fn"])) for name in given} for run in runs
        ]

    numbers = {name: value for name, value in example.items() if name not in levels}
    shapes = jax.eval_shape(values, numbers)
    runs = eval_provenance(parts, **shapes, **{DESIGN: numbers})
    parents = {name: set().union(*(p for run in runs for p in run[name])) for name in shapes}
    return {n: DESIGN in parents[n] for n in shapes if not any(n in p for p in parents.values())}
