"""The log prior and the log-likelihood of a whole table, compiled once for tables of any length."""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.model.kept import remembered, stored
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import SMALL_LOOPS

BLOCK = 1024  # particles in one compiled call
_DEAR = 4000  # readings' densities behind one point, where latents are integrated out
_PAGE = 4096  # distinct rows in one compiled call


class _Rows(NamedTuple):
    values: Array  # (_PAGE + 1, inputs + outcome size + 1): the last is how often the row occurs
    length: Array
    factor: Array


class Labels(NamedTuple):
    """The matrix latents whose rows may be swapped at no change of density, as sources may.

    Each mode then has a mirror image for every order of the rows. Points are columns.
    """

    groups: tuple[NDArray[np.intp], ...] = ()  # of coordinates, each shaped as its matrix is

    @classmethod
    def of(
        cls, program: Program, density: Callable[[Floats], tuple[Floats, Floats]], z: Floats
    ) -> "Labels":
        """`density` gives the log prior and the log-likelihood, which are tried at `z`."""
        masks, groups = program.neighbourhoods, []
        for name in program.latent_names:
            own = np.array(program.coordinates_of([name]), np.intp)
            count = np.count_nonzero(masks[:, own].any(axis=1))
            if 1 < count < len(own):
                swapped = cls((own.reshape(count, -1),)).shuffled(z, np.random.default_rng(0))
                if np.allclose(density(swapped), density(z), rtol=1e-9, atol=1e-6):
                    groups.append(own.reshape(count, -1))
        return cls(tuple(groups))

    def sorted(self, z: Floats) -> Floats:
        """With the rows in the order of their first numbers."""
        return self._ordered_by(z, lambda firsts: firsts)

    def shuffled(self, z: Floats, rng: np.random.Generator) -> Floats:
        return self._ordered_by(z, lambda firsts: rng.random(firsts.shape))

    @property
    def log_copies(self) -> float:
        return sum(math.lgamma(len(rows) + 1) for rows in self.groups)

    def log_folding(self, z: Floats) -> Floats:
        """What moves all of a density's mass onto the sorted points."""
        is_sorted = [np.diff(z[rows[:, 0]], axis=0).min(axis=0) >= 0 for rows in self.groups]
        return np.where(np.all(is_sorted, axis=0), self.log_copies, -np.inf)

    def _ordered_by(self, z: Floats, keys: Callable[[Floats], Floats]) -> Floats:
        z = z.copy()
        for rows in self.groups:
            order = np.argsort(keys(z[rows[:, 0]]), axis=0)
            z[rows] = np.take_along_axis(z[rows], order[:, None], axis=0)
        return z


class Density:
    """Points are columns. Rows are sorted and repeats merged, so their order changes no digit."""

    def __init__(self, program: Program, inputs: Floats, outcomes: Floats, factor: int) -> None:
        rows, counts = sorted_rows(np.hstack([inputs, outcomes]))
        self.program, self.factor, self.num_rows = program, np.int64(factor), len(inputs)
        self._pages: list[Any] = []
        for start in range(0, max(len(rows), 1), _PAGE):
            page = np.column_stack([rows, counts])[start : start + _PAGE]
            values = np.zeros((_PAGE + 1, page.shape[1]))
            values[: len(page)] = page
            self._pages.append(jax.device_put(_Rows(values, np.int64(len(page)), self.factor)))  # type: ignore[arg-type]
        self._cost = len(rows) * program.cost + 50  # of one point; the rest is the sampler's own
        self.is_dear = program.cost > 1 and self._cost * program.outcome_size > _DEAR
        self.block = BLOCK // 4 if self.is_dear else BLOCK
        self.work = 0  # rows evaluated so far: a measure of time that is the same on every machine
        self.labels = Labels()

    def folded(self, labels: Labels) -> "Density":
        """With one of each set of mirror modes, which holds the mass of all."""
        twin = copy.copy(self)
        twin.labels = labels
        return twin

    def __call__(self, z: Floats, count_impossible: bool = False) -> tuple[Floats, Floats]:
        """The normalised log prior, and the log-likelihood or minus the impossible rows' number."""
        self.work += z.shape[1] * self._cost
        both = self._summed(_values, z, count_impossible)
        log_prior, log_likelihood = np.where(
            np.isfinite(both) & np.isfinite(both[0]), both, -np.inf
        )
        log_prior += self.program.log_prior_constant + self.labels.log_folding(z)
        return log_prior, log_likelihood

    def gradients(self, z: Floats) -> Floats:
        """Of the log prior and of the log-likelihood. They are 0 where they are undefined."""
        self.work += 3 * z.shape[1] * self._cost
        both = self._summed(_gradients, z)
        return np.where(np.isfinite(both), both, 0.0)

    @property
    def is_differentiable(self) -> bool:
        return not self.is_dear and _is_differentiable(self.program)

    def _summed(self, compiled: Callable[..., Array], z: Floats, *options: object) -> Floats:
        """The prior's part, and the likelihood's over all pages of rows."""
        total, *others = (
            _in_blocks(partial(compiled, self.program, page, *options), z, self.block)
            for page in self._pages
        )
        with np.errstate(invalid="ignore"):
            total[1] += sum(each[1] for each in others)
        return total


def latents_at(program: Program, z: Floats, factor: np.int64) -> dict[str, Floats]:
    """Here the points are rows, as in an SMC state."""
    blocks = [_latents(program, z[at : at + BLOCK], factor) for at in range(0, len(z), BLOCK)]
    return {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}


@stored()
@partial(jax.jit, static_argnames="program")
def _latents(program: Program, z: Array, factor: Array) -> Latents:
    return program.all_latents(z, factor)[0]


def sorted_rows(rows: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """The distinct ones, and how often each occurs. A lost reading equals another."""
    rows, counts = np.unique(
        np.where(np.isnan(rows), np.inf, rows + 0.0), axis=0, return_counts=True
    )
    return np.where(np.isposinf(rows), np.nan, rows), counts


def _in_blocks(compiled: Callable[[Floats], Array], z: Floats, size: int) -> Floats:
    blocks = [compiled(z[:, start : start + size]) for start in range(0, z.shape[1], size)]
    return np.concatenate([np.asarray(block) for block in blocks], axis=-1)


def _row_term(program: Program, factor: Array, latents: Latents, row: Array) -> Array:
    """Each particle's log-density of one row. The particles lie along the last axis."""
    inputs, outcome = row[: len(program.inputs)], row[len(program.inputs) : -1]
    return jax.vmap(
        lambda one: program.log_density(program.outcomes(one, inputs, factor), outcome), -1
    )(latents)


def _sum_over(rows: _Rows, term: Callable[[Array], Any], zeros: Any) -> Any:
    # The row travels in the loop's state: XLA would not vectorise a body that indexes the table.
    def add(index: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        total, row = state
        total = jax.tree.map(lambda old, new: old + row[-1] * new, total, term(row))
        return total, rows.values[index + 1]

    return lax.fori_loop(0, rows.length, add, (zeros, rows.values[0]))[0]


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _values(program: Program, rows: _Rows, count_impossible: Array, z: Array) -> Array:
    latents, log_prior = jax.vmap(program.latents, (1, None), -1)(z, rows.factor)

    def term(row: Array) -> Array:
        value = _row_term(program, rows.factor, latents, row)
        return jnp.where(count_impossible, jnp.where(jnp.isfinite(value), 0.0, -1.0), value)

    return jnp.stack([log_prior, _sum_over(rows, term, jnp.zeros(z.shape[1]))])


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _gradients(program: Program, rows: _Rows, z: Array) -> Array:
    """Row by row, since JAX cannot differentiate a loop of open length in reverse."""

    def place(z: Array) -> tuple[tuple[Latents, Array], Latents]:
        latents, log_prior = jax.vmap(program.latents, (1, None), -1)(z, rows.factor)
        real = {n: v for n, v in latents.items() if jnp.issubdtype(v.dtype, jnp.floating)}
        return (real, log_prior.sum()), latents

    traced: Any = jax.vjp(cast(Any, place), z, has_aux=True)
    (real, _), pull_back, latents = traced

    def term(real: Latents, row: Array) -> Array:
        return _row_term(program, rows.factor, latents | real, row).sum()

    zeros = jax.tree.map(jnp.zeros_like, real)
    total = _sum_over(rows, partial(jax.grad(term), real), zeros)
    return jnp.stack([*pull_back((zeros, 1.0)), *pull_back((total, 0.0))])


@cache
@remembered
def _is_differentiable(program: Program) -> bool:
    """A model's own loop of open length, or a call out of JAX, has no reverse derivative."""
    values = np.zeros((2, len(program.inputs) + program.outcome_size + 1))
    rows = _Rows(values, np.int64(0), np.int64(0))  # type: ignore[arg-type]
    try:
        jax.eval_shape(partial(_gradients, program), rows, np.zeros((program.dim, BLOCK)))
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True
