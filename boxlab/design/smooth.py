"""One experiment's linearised EIG, compiled to score thousands of designs and to be climbed."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from boxlab.core.data import Floats
from boxlab.core.space import Design
from boxlab.design.ascent import fields_of
from boxlab.design.eig.linearised import DRAWS, Linearised
from boxlab.design.eig.sampled import Aim
from boxlab.design.exchange import Guide
from boxlab.design.inquiry import Inquiry, WorldInquiry
from boxlab.model.fisher import fisher_root
from boxlab.model.kept import remembered, stored
from boxlab.model.program import Program
from boxlab.model.unrolling import SMALL_LOOPS, hoisted

_BLOCK = 256  # rows in one compiled call
_SETS = 8  # of draws, in a finer guide
_MOST_MAPS = 4  # of the predictions, that one draw stands for
_UNROLLED = 6  # the largest matrix that is factored term by term
_FEW_REALS = 3  # up to which differences cost less than compiling a gradient
_TURNS = 200  # assumed of a loop whose length is not known
_OVERHEAD = 40  # of an operation, in numbers that it could have worked on
_MOST_CONSTANTS = 512


def smooth_objective(inquiry: Inquiry, cost: Callable[[Design], float | None]) -> Guide | None:
    """What `search` takes as its `guide`. Nothing is compiled until it is used."""
    return _Smooth(inquiry, cost, DRAWS) if isinstance(inquiry, WorldInquiry) else None


class _Term(NamedTuple):
    """`DRAWS` draws of one model. Its `row` holds a design's inputs, and what else a unit needs."""

    program: Program
    row: Floats
    arguments: tuple[Array, ...]  # as `_gain` takes them


class _Smooth:
    """Among rivals it is each one's gain about its own latents, which shows where they respond."""

    def __init__(
        self, inquiry: WorldInquiry, cost: Callable[[Design], float | None], draws: int
    ) -> None:
        self._inquiry, self._draws, self.cost = inquiry, draws, cost
        space = inquiry.searched
        reals = {name: field for name, field in fields_of(space).items() if field.is_real}
        self._reals = [place for place, c in enumerate(space.columns) if c.name in reals]
        self._ends = np.reshape([reals[space.columns[i].name].ends for i in self._reals], (-1, 2))
        self._by_differences = len(reals) <= _FEW_REALS

    @cached_property
    def work(self) -> float:
        return sum(_work(t.program, t.arguments[1].shape, len(t.row)) for t in self._terms)

    @cached_property
    def _terms(self) -> list[_Term]:
        inquiry, terms = self._inquiry, []
        aim = inquiry.aim if len(inquiry.beliefs) == 1 else Aim()
        for belief in inquiry.beliefs.values():
            if (linearised := belief.linearised(aim, self._draws)) is None:
                continue
            program, (row,) = belief.each_alone([inquiry.space.example], checked=False)
            (roots, weights), draws = _covariance_roots(linearised), linearised.draws
            if not np.isfinite(roots).all():
                continue
            for start in range(0, len(draws), DRAWS):
                picks = np.arange(start, start + DRAWS) % len(draws)
                arguments = draws[picks], roots[:, picks], weights, linearised.factor
                terms.append(_Term(program, row, jax.device_put(arguments)))
        return terms

    @cached_property
    def landmarks(self) -> Floats:
        found = [np.empty(0)]
        for belief in self._inquiry.beliefs.values():
            found.append(_constants(belief.sampler.program))
        for draws in self._inquiry.hints():
            columns = np.reshape(draws, (len(draws), -1))[:, :64]
            found.append(np.median(columns[:: 1 + len(columns) // 256], axis=0))
        return np.unique(np.concatenate(found))

    def values(self, inputs: Floats) -> Floats:
        return self._in_blocks(_values, inputs)[:, 0]

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        if not self._by_differences:
            try:
                found = self._in_blocks(_gradients, inputs)
                if np.isfinite(found[:, 1:][:, self._reals]).all():
                    return found[:, 0], found[:, 1:]
            except Exception:  # noqa: BLE001  (a `while_loop`, for one, has no reverse mode)
                self._by_differences = True
        return self._differences(inputs)

    def finer(self) -> Guide:
        return _Smooth(self._inquiry, self.cost, _SETS * DRAWS)

    def _differences(self, inputs: Floats) -> tuple[Floats, Floats]:
        (low, high), x = self._ends.T, inputs[:, self._reals]
        steps = 1e-7 * np.minimum(high - low, np.abs(x) + 1e-6 * (high - low))
        steps = (x + np.where(x + steps > high, -steps, steps)) - x
        rows = np.repeat(inputs[:, None], 1 + len(low), axis=1)
        rows[:, 1 + np.arange(len(low)), self._reals] += steps
        values = self.values(rows.reshape(-1, inputs.shape[1])).reshape(len(inputs), -1)
        gradients = np.zeros_like(inputs)
        with np.errstate(all="ignore"):
            gradients[:, self._reals] = (values[:, 1:] - values[:, :1]) / steps
        return values[:, 0], gradients

    def _in_blocks(self, compiled: Any, inputs: Floats) -> Floats:
        width, totals = inputs.shape[1], []
        for program, row, arguments in self._terms:
            rows, parts = np.tile(row, (_BLOCK, 1)), []
            for start in range(0, len(inputs), _BLOCK):
                block = inputs[start : start + _BLOCK]
                rows[: len(block), :width] = block
                found = np.asarray(compiled(program, *arguments, rows, len(block)))
                parts.append(found[: len(block), : 1 + width])
            totals.append(np.concatenate(parts))
        return np.asarray(np.mean(totals, axis=0))


def _covariance_roots(linearised: Linearised) -> tuple[Floats, Floats]:
    """Shaped (terms, draws, dim, dim), with the terms' weights.

    The gain about a target is that about everything, less that which is left once it is known.
    """
    count = len(linearised.draws)
    scales = np.sqrt(np.abs(np.diag(linearised.precision)))
    sizes, axes = np.linalg.eigh(np.nan_to_num(linearised.precision / np.outer(scales, scales)))
    root = axes / np.sqrt(sizes.clip(1e-14)) / scales[:, None]
    root = np.broadcast_to(root, (count, *root.shape[-2:]))
    if (maps := linearised.maps) is None:
        return root[None], np.ones(1)
    terms = min(len(maps), _MOST_MAPS)
    picks = (np.arange(count) + np.arange(terms)[:, None] * len(maps) // terms) % len(maps)
    seen = maps[picks, np.arange(count)] @ root
    sizes, axes = np.linalg.eigh(seen.mT @ seen)
    if linearised.noise:
        left = np.sqrt(linearised.noise / (linearised.noise + sizes.clip(0)))
    else:
        left = sizes <= 1e-14 * sizes[..., -1:]
    roots = np.concatenate([root[None], root @ (axes * left[..., None, :])])
    return roots, np.array([1.0] + [-1 / terms] * terms)


def _gain(
    program: Program, draws: Array, roots: Array, weights: Array, factor: Array, row: Array
) -> Array:
    def at(z: Array, roots: Array) -> Array:
        if type(program).fisher is not Program.fisher:
            return _log_det(roots.mT @ program.fisher(z, row, factor) @ roots)

        def sites_at(z: Array) -> list[Any]:
            return program.outcomes(program.latents(z, factor)[0], row, factor)

        seen = fisher_root(sites_at, z, program.outcome_shapes) @ roots
        seen = seen if seen.shape[-2] < seen.shape[-1] else seen.mT
        return _log_det(seen @ seen.mT)

    gains = jax.vmap(at, (0, 1))(draws, roots) @ weights / 2
    return jnp.mean(jnp.where(jnp.isfinite(gains), gains, 0.0))


def _log_det(gram: Array) -> Array:
    """Of I + gram. Small terms keep their digits, so the far tail of a peak still has a slope."""
    size = gram.shape[-1]
    if size > _UNROLLED:
        ridge = 1 + 1e-14 * jnp.trace(gram, axis1=-2, axis2=-1)[..., None, None]
        lower = jnp.linalg.cholesky(gram + ridge * jnp.eye(size))
        return 2 * jnp.log(jnp.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
    total = jnp.zeros(gram.shape[:-2])
    for _ in range(size):
        pivot, rest = jnp.maximum(gram[..., 0, 0], 0.0), gram[..., 1:, 0]
        total += jnp.log1p(pivot)
        gram = gram[..., 1:, 1:] - rest[..., None] * (rest / (1 + pivot[..., None]))[..., None, :]
    return total


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _values(program: Program, *arguments: Array) -> Array:
    *fixed, rows, count = arguments
    gain = hoisted(partial(_gain, program, *fixed), rows[0])
    empty = jnp.zeros((len(rows), 1))
    return jnp.asarray(lax.fori_loop(0, count, lambda i, to: to.at[i].set(gain(rows[i])), empty))


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _gradients(program: Program, *arguments: Array) -> Array:
    """Each row holds a value, and then its gradient."""
    *fixed, rows, count = arguments
    both = jax.value_and_grad(partial(_gain, program, *fixed))
    empty = jnp.zeros((len(rows), 1 + rows.shape[1]))
    return jnp.asarray(
        lax.fori_loop(0, count, lambda i, to: to.at[i].set(jnp.hstack(both(rows[i]))), empty)
    )


@lru_cache(maxsize=16)
@remembered
def _work(program: Program, shape: tuple[int, ...], width: int) -> float:
    """Counted and not timed, so that a seed gives one answer on every machine."""
    roots, gain = np.zeros(shape), jax.make_jaxpr(partial(_gain, program))
    traced = gain(roots[0, :, 0], roots, np.zeros(len(roots)), 0, np.zeros(width))
    return sum(
        turns * (_OVERHEAD + sum(math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars))
        for equation, turns in _equations(traced.jaxpr)
    )


@lru_cache(maxsize=16)
@remembered
def _constants(program: Program) -> Floats:
    """The numbers that are written in a model, such as the place of a line."""
    found: list[Any] = []
    with suppress(Exception):
        row = np.zeros(len(program.inputs))
        traced = jax.make_jaxpr(lambda z, x, i: program.outcomes(program.latents(z, i)[0], x, i))
        closed = traced(np.zeros(program.dim), row, 0)
        found += closed.consts
        for equation, _ in _equations(closed.jaxpr):
            found += [atom.val for atom in equation.invars if isinstance(atom, core.Literal)]
            found += [c for inner in equation.params.values() for c in getattr(inner, "consts", ())]
    found = [each for each in found if jnp.issubdtype(getattr(each, "dtype", float), jnp.number)]
    small = (np.ravel(each).real for each in found if np.size(each) <= _MOST_CONSTANTS)
    numbers = np.concatenate([[], *small])
    return np.union1d(numbers := numbers[np.isfinite(numbers)], -numbers)


def _equations(jaxpr: Any, turns: float = 1.0) -> Iterator[tuple[Any, float]]:
    """Those within loops and calls too, with how often each runs."""
    for equation in jaxpr.eqns:
        yield equation, turns
        name = equation.primitive.name
        inner = {"scan": equation.params.get("length", 1), "while": _TURNS}.get(name, 1)
        for part in jax.tree.leaves(equation.params):
            if hasattr(part, "eqns"):
                yield from _equations(part, turns * inner)
