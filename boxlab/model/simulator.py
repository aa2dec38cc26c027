"""Models with no likelihood: a prior, and code that draws an outcome under it."""

import dis
import inspect
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from numpyro import handlers
from numpyro.ops.provenance import eval_provenance
from numpyro.primitives import Messenger

from boxlab.core.data import Floats
from boxlab.core.reading import quote
from boxlab.core.space import Design
from boxlab.errors import InputError, unknown_name
from boxlab.model.distributions import draw, traceable
from boxlab.model.labels import Label, with_labels
from boxlab.model.lanes import in_chunks
from boxlab.model.program import Latents, Program
from boxlab.model.sites import Site, outline, sites_of
from boxlab.model.source import Source, takes
from boxlab.model.spaces import DeclaredSpace, is_whole
from boxlab.model.validity import trial_designs
from boxlab.model.whole_numbers import needed_integers, with_integers
from boxlab.text import spelled

Sites = Mapping[str, Any]  # arrays whose first axis is the draws

_CHUNK = 512  # draws in one compiled call
_PROBES = 16


class Simulator(ABC):
    """`prior` is a program with no outcome. Draws are rows of its coordinates."""

    prior: Program
    sizes: dict[str, int]  # the numbers in each outcome

    def __init__(self, source: Source, space: DeclaredSpace) -> None:
        self.source, self.space = source, space
        self._levels = {name: labels for name in space.fields if (labels := source.labels(name))}
        for name in ("per_experiment", "per_group", "limits"):
            if (given := getattr(source.model, name)) and (
                name != "limits" or isinstance(given, Mapping)
            ):
                raise InputError(
                    f"A simulator cannot have `{name}`. Draw each experiment's own noise in the "
                    "simulator, and clip its outcome there."
                )

    @abstractmethod
    def run(self, sites: Sites, design: Design, seed: int) -> Floats:
        """One finite outcome under each draw, shaped (draws, numbers)."""

    def start(self, normal: Floats, seed: int) -> Floats:
        """Draws from the prior, as evenly spread as `normal` is where the prior allows."""
        seeds = np.random.default_rng(seed).integers(2**31, size=len(normal))
        return np.asarray(in_chunks(partial(_starts, self.prior), _CHUNK, normal, seeds))

    def sites_at(self, z: Floats) -> tuple[dict[str, Any], Floats]:
        """The latents and the deterministic sites, and the log prior of `z` up to a constant."""
        sites, log_prior = in_chunks(partial(_sites, self.prior), _CHUNK, z)
        return sites | {n: sites[n].astype(int) for n in self.prior.discrete_latents}, log_prior

    def _program(self, model: Callable[..., object], integers: Collection[str]) -> Program:
        space = self.space
        model = with_labels(model, self._levels, (), space.example) if self._levels else model

        def prior(**inputs: Array) -> None:
            with self.source.running():
                with_integers(model, integers)(**inputs)

        return Program(prior, space.columns, space.inputs(space.example), ())

    def _whole(self) -> list[str]:
        return [n for n, f in self.space.fields.items() if is_whole(f) and n not in self._levels]

    def _where(self, sites: Sites, place: int, design: Design) -> str:
        with np.printoptions(precision=6, threshold=12, linewidth=200):
            values = ((name, sites[name][place]) for name in self.prior.latent_names)
            latents = ", ".join(f"{n} = {v if v.ndim else format(v, '.6g')}" for n, v in values)
        return f"This was at the design {spelled(design)}, with the latents {latents}."


class PythonSimulator(Simulator):
    """`simulate(latents, rng, **design)`, which is called once for each outcome."""

    def __init__(self, source: Source, space: DeclaredSpace, priors: Callable[..., object]) -> None:
        super().__init__(source, space)
        function = source.model.simulate
        if function is None or not takes(function, None, None, **space.fields):
            raise InputError(f"Write it as simulate(latents, rng, {', '.join(space.fields)}).")
        self._function = function
        self.prior = self._program(priors, self._whole())
        normal = np.random.default_rng(0).normal(size=(_PROBES, self.prior.dim))
        sites, design = self.sites_at(self.start(normal, 0))[0], space.example
        self.sizes = self._layout(self._results(sites, design, 0)[0])
        self._labels = {name: source.labels(name) for name in self.sizes}
        if not np.array_equal(self.run(sites, design, 0), self.run(sites, design, 0)):
            raise InputError(
                "`simulate` gave other outcomes from the same seed. Draw all noise from its `rng`, "
                "as in rng.normal() or scipy's rvs(random_state=rng), and keep no state."
            )

    def run(self, sites: Sites, design: Design, seed: int) -> Floats:
        results, size = self._results(sites, design, seed), sum(self.sizes.values())
        if len(self.sizes) == 1:
            with suppress(TypeError, ValueError):  # the usual case, all at once
                found = np.array(results).reshape(len(results), size)
                if found.dtype.kind in "biuf" and np.isfinite(found).all():
                    return found.astype(float)
        rows = np.empty((len(results), size))
        for place, result in enumerate(results):
            try:
                rows[place] = self._row(result)
            except InputError as error:
                raise self._fault(str(error), sites, place, design, seed) from None
        for place in np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            what = "NaN" if np.isnan(rows[place]).any() else "an infinite number"
            raise self._fault(f"`simulate` returned {what}.", sites, place, design, seed)
        return rows

    def _calls(self, sites: Sites, design: Design, seed: int) -> Iterator[Any]:
        rng, arguments = np.random.default_rng(seed), _arguments(self.space, design)
        for values in zip(*map(np.copy, sites.values()), strict=True):
            result = self._function(dict(zip(sites, values, strict=True)), rng, **arguments)
            # It may fill one buffer again and again.
            yield result.copy() if isinstance(result, np.ndarray | list | dict) else result

    def _results(self, sites: Sites, design: Design, seed: int) -> list[Any]:
        results = list[Any]()
        with (
            self.source.running(lambda: self._where(sites, len(results), design)),
            redirect_stdout(sys.stderr),
            np.errstate(all="ignore"),
        ):
            for result in self._calls(sites, design, seed):
                results.append(result)
        return results

    def _layout(self, result: Any) -> dict[str, int]:
        names = self.source.outcomes or (tuple(result) if isinstance(result, Mapping) else ("y",))
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError("A dict that `simulate` returns must have the outcomes' names.")
        parts = zip(names, _parts(result, names), strict=True)
        return {name: max(1, np.size(np.array(part, object))) for name, part in parts}

    def _row(self, result: Any) -> Floats:
        numbers = []
        for (name, size), part in zip(self.sizes.items(), _parts(result, self.sizes), strict=True):
            if isinstance(part, str) and part in self._labels[name]:
                part = self._labels[name].index(part)
            try:
                values = np.ravel(part)
            except ValueError:  # it is ragged
                values = np.array([None])
            if values.dtype.kind not in "biuf":
                raise InputError(f"`simulate` returned {quote(part)} for {name!r}: no number.")
            if len(values) != size:
                raise InputError(
                    f"`simulate` changed its shape: {name!r} had {size} number(s), and now has "
                    f"{len(values)}."
                )
            numbers.append(values)
        return np.concatenate(numbers)

    def _fault(self, cause: str, sites: Sites, place: int, design: Design, seed: int) -> Exception:
        """It runs that call again, to find the line at which NumPy first met a bad number."""
        lines = list[int]()

        def note(kind: str, flag: int) -> None:
            own = [each for each in inspect.stack(0) if each.filename == self.source.file]
            lines.extend(each.lineno for each in own[:1])

        calls = self._calls(sites, design, seed)
        with self.source.running(), redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            list(islice(calls, place))
            with np.errstate(invalid="call", divide="call", over="call", call=note):
                next(calls)
        code = getattr(self._function, "__code__", None)
        if code and code.co_filename == self.source.file:
            ends = (s.positions for s in dis.get_instructions(code) if "RETURN" in s.opname)
            returns = {end.lineno for end in ends if end and end.lineno}
            lines.append(returns.pop() if len(returns) == 1 else code.co_firstlineno)
        return self.source.fault(f"{cause} {self._where(sites, place, design)}", *lines[:1])


class JaxSimulator(Simulator):
    """A NumPyro model that draws noise from `numpyro.prng_key()`, anew in each experiment."""

    def __init__(self, source: Source, space: DeclaredSpace) -> None:
        super().__init__(source, space)
        if not source.outcomes:
            raise InputError("It does not define `outcome`.")
        self._compiled = cache(self._compile)
        latents: dict[str, Any] = {}

        def attempt(integers: Collection[str], asked: list[str]) -> None:
            asked += self._whole()
            self._integers = integers
            hidden = {*source.outcomes, *self._noisy_sites()}
            self.prior = self._program(_WithoutNoise(source.model.model, hidden), integers)
            shapes = jax.eval_shape(self.prior.latents, np.zeros(self.prior.dim), 0)[0]
            latents.update({name: np.zeros(s.shape, s.dtype) for name, s in shapes.items()})
            labels, numbers = self._split(space.example)
            drawn = jax.eval_shape(partial(self._draw, labels), latents, 0, numbers)
            self.sizes = {
                n: math.prod(y.shape) for n, y in zip(source.outcomes, drawn, strict=True)
            }

        integers = needed_integers(self._whole(), attempt) if self._whole() else frozenset()
        attempt(integers, [])
        if integers:
            self._require_valid_indices()

    def run(self, sites: Sites, design: Design, seed: int) -> Floats:
        latents = {name: sites[name] for name in self.prior.latent_names}
        seeds = np.random.default_rng(seed).integers(2**62, size=len(next(iter(latents.values()))))
        labels, numbers = self._split(design)
        compiled = self._compiled(labels)
        found = np.hstack(
            in_chunks(lambda *draws: compiled(*draws, numbers), _CHUNK, latents, seeds)
        )
        for place in np.flatnonzero(~np.isfinite(found).all(axis=1)).tolist():
            where = self._where(sites, place, design)
            raise self.source.fault(f"The simulated outcome is NaN or infinite. {where}")
        return found

    def _split(self, design: Design) -> tuple[tuple[tuple[str, Label], ...], dict[str, Any]]:
        """Labels, for which it is compiled, and numbers."""
        arguments = _arguments(self.space, design)
        labels = tuple((name, arguments.pop(name)) for name in self._levels)
        kinds = {name: int if name in self._integers else float for name in arguments}
        return labels, {name: np.array(value, kinds[name]) for name, value in arguments.items()}

    def _compile(self, labels: Any) -> Callable[..., Any]:
        return jax.jit(jax.vmap(partial(self._draw, labels), (0, 0, None)))

    def _draw(self, labels: Any, latents: Latents, seed: Array, numbers: Latents) -> list[Array]:
        outcomes, (hidden, own) = self.source.outcomes, jax.random.split(jax.random.key(seed))

        def supply(site: Site) -> Array | None:
            if site["type"] == "sample" and site["name"] in outcomes:
                return draw(site["fn"], jax.random.fold_in(own, outcomes.index(site["name"])))
            return latents.get(site["name"]) if site["type"] == "sample" else None

        with self.source.running():
            model = handlers.seed(self.source.model.model, hidden, hide_types=["sample"])
            sites = sites_of(model, supply, numbers | dict(labels))
            return [jnp.ravel(sites[name]["value"]).astype(float) for name in outcomes]

    def _noisy_sites(self) -> set[str]:
        """The deterministic sites that depend on the hidden noise, or on an outcome."""
        (labels, numbers), outcomes = self._split(self.space.example), self.source.outcomes
        kinds = {}

        def parts(seed: Array, numbers: Latents) -> dict[str, list[Any]]:
            def noisy(site: Site) -> Array | None:
                is_outcome = site["type"] == "sample" and site["name"] in outcomes
                return jnp.full(site["fn"].shape(), seed, float) if is_outcome else None

            model = handlers.seed(self.source.model.model, jax.random.key(seed), ["sample"])
            sites = outline(handlers.substitute(model, substitute_fn=noisy), numbers | dict(labels))
            kinds.update({site["name"]: site["type"] for site in sites})
            return {
                s["name"]: jax.tree.leaves(traceable(s["fn"]) if "fn" in s else s["value"])
                for s in sites
                if s["type"] in ("sample", "deterministic")
            }

        with self.source.running():
            sources = eval_provenance(parts, seed=np.int64(0), numbers=numbers)
        for name in outcomes:
            if name not in sources:
                raise unknown_name("site of the model:", name, sources)
        noisy = {n for n, leaves in sources.items() if any("seed" in each for each in leaves)}
        for name in sorted(noisy - set(outcomes)):
            if kinds[name] == "sample":
                raise InputError(
                    f"The latent {name!r} depends on an experiment's own noise. Draw it from "
                    "numpyro.prng_key() too, or list it in `outcome`."
                )
        return noisy

    def _require_valid_indices(self) -> None:
        """JAX would take the last entry without a word."""
        sites = self.sites_at(self.start(np.zeros((1, self.prior.dim)), 0))[0]
        latents = {name: sites[name][0] for name in self.prior.latent_names}
        checked = checkify.checkify(self._draw, checkify.index_checks)
        compiled = cache(lambda labels: jax.jit(partial(checked, labels)))
        for design in {self.space.format(d): d for d in trial_designs(self.space)}.values():
            labels, numbers = self._split(design)
            if fault := compiled(labels)(latents, 0, numbers)[0].get():
                cause = fault.split(": ", 1)[-1].split(". ")[0]
                raise InputError(f"At {spelled(design)}, {cause}. Positions count from 0.")


class _WithoutNoise(Messenger):  # type: ignore[misc]
    """Only the prior of a model shows: the `hidden` sites and the keys go no further."""

    def __init__(self, model: Callable[..., object], hidden: Collection[str]) -> None:
        super().__init__(model)
        self._hidden = hidden

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "prng_key":
            msg["value"], msg["stop"] = jax.random.key(0), True
        elif msg["type"] in ("sample", "deterministic") and msg["name"] in self._hidden:
            msg["stop"] = True
            if msg["type"] == "sample":
                msg["value"] = jnp.zeros(msg["fn"].shape(msg["kwargs"]["sample_shape"]))


class _KeyAsked(BaseException):
    """Ends the user's code early, whatever it catches."""


class _StopAtKey(Messenger):  # type: ignore[misc]
    def process_message(self, msg: Site) -> None:
        if msg["type"] == "prng_key":
            raise _KeyAsked


def draws_hidden_noise(model: Callable[..., object], space: DeclaredSpace) -> bool:
    """Whether a NumPyro function calls `numpyro.prng_key()`."""
    arguments = _arguments(space, space.example)
    numbers = {name: x for name, x in arguments.items() if not isinstance(x, Label)}
    try:
        with suppress(Exception):  # it will be raised again, and explained
            jax.eval_shape(lambda x: len(outline(_StopAtKey(model), arguments | x)), numbers)
    except _KeyAsked:
        return True
    return False


def _arguments(space: DeclaredSpace, design: Design) -> dict[str, Any]:
    def given(levels: Sequence[str], value: Any) -> Any:
        return Label(levels.index(value), value) if isinstance(value, str) else value

    return {column.name: given(column.levels, design[column.name]) for column in space.columns}


def _parts(result: Any, names: Collection[str]) -> Sequence[Any]:
    """One for each outcome."""
    if isinstance(result, Mapping):
        for name in (name for name in names if name not in result):
            raise InputError(f"`simulate` returned no {name!r}, but only {quote(list(result))}.")
        return [result[name] for name in names]
    if len(names) == 1:
        return [result]
    with suppress(TypeError):
        if len(result) == len(names):
            return list(result)
    raise InputError(f"`simulate` returned {quote(result)}, not a value for each of {list(names)}.")


@partial(jax.jit, static_argnames="prior")
def _starts(prior: Program, normal: Array, seeds: Array) -> Array:
    return jax.vmap(lambda z, seed: prior.start(jax.random.key(seed), z, jnp.zeros((), int)))(
        normal, seeds
    )


@partial(jax.jit, static_argnames="prior")
def _sites(prior: Program, z: Array) -> tuple[Latents, Array]:
    latents, log_prior = prior.all_latents(z, factor := jnp.zeros((), int))
    return latents | jax.vmap(prior.derived, (0, None))(latents, factor), log_prior
