"""Rules that integrate a density of a few coordinates whose prior is about standard normal.

Fisher scoring finds the modes. Nodes are then laid over a Gaussian at each: Gauss-Hermite's, or
quasi-random ones, some of which come from a heavy-tailed copy and some from the prior.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from scipy import special
from scipy.stats import qmc

from boxlab.core.data import Floats

MOST_NODES = 4096
_UNROLLED = 5  # dimensions up to which a factorisation is faster written out
_SETTLED = 1e-4  # the squared distance to the mode, in standard deviations
_FIRST_RADIUS = 3.0
_FAR = 15.0  # the excess of a squared distance from the prior's centre over its mean
_DISTINCT = 4.0  # the squared distance beyond which a mode is another
_FREEDOM, _WIDE = 2, 1.5  # of the heavy-tailed copy, a Student t
_SHARES = 0.6, 0.25, 0.15  # of the Gaussians, their copies and the prior


class Rule(NamedTuple):
    starts: int = 1  # searches. With none, the prior stands for the mode
    modes: int = 1  # that are kept
    steps: int = 48  # the most in one search
    order: int = 0  # Gauss-Hermite nodes in each dimension; 2 is the rule of 2 × dim nodes
    points: int = 0  # or else so many quasi-random ones for each mode
    inner: "Rule | None" = None  # for each sample's own effects, within a group's

    def size(self, dim: int) -> int:
        each = {0: self.points, 2: 2 * dim}.get(self.order, self.order**dim)
        return self.modes * int(each)

    def cost(self, dim: int) -> int:
        """In evaluations of the density. A search takes some eight steps."""
        return self.size(dim) + 8 * (1 + dim) * self.starts


class Modes(NamedTuple):
    """NumPy or JAX arrays, whose first axes may be a batch, and then count the modes."""

    mean: Any
    precision: Any
    root: Any  # of the covariance
    log_volume: Any  # the log determinant of `root`
    log_mass: Any  # by Laplace's approximation, up to a constant


class Points(NamedTuple):
    """Nodes before they are laid over the modes. They are columns."""

    near: Any
    log_weights: Any  # of `near`, which sum to 1
    wide: Any = None
    prior: Any = None  # these two have half as many points, of twice the weight

    def parts(self, size: int) -> list["Points"]:
        """With about so many `near` points each. Their sums add up to the whole's."""
        count = max(1, len(self.log_weights) // size)
        split = ([None] * count if a is None else np.array_split(a, count, -1) for a in self)
        return [Points(*part) for part in zip(*split, strict=True)]


class _Search(NamedTuple):
    u: Array
    value: Array
    precision: Array
    direction: Array
    decrement: Array  # the slope along `direction`, and the squared distance to the mode
    length: Array  # of the next step, in directions
    radius: Array
    steps: Array


def search(
    evaluate: Callable[[Array], tuple[Array, Array, Array]], start: Array, most: Any
) -> Modes:
    """The mode near `start`. `evaluate` gives the log-density, its gradient and its information.

    These have a last axis of lanes, each of which is a search. The modes have it first.
    """

    def advance(now: _Search) -> _Search:
        size = jnp.sqrt(sum(now.direction**2))
        is_held = now.length * size > now.radius
        length = jnp.where(is_held, now.radius / size, now.length)
        u = now.u + length * now.direction
        value, gradient, precision = evaluate(u)
        direction = _solve(precision, gradient)
        decrement = jnp.asarray(sum(direction * gradient))
        is_better = (value > now.value) & jnp.isfinite(value + decrement)
        # The top of a parabola through both points, in steps. It corrects a poor curvature.
        slope, gain = length * now.decrement, value - now.value
        top = jnp.clip(jnp.where(gain >= slope, 4.0, slope / (2 * (slope - gain))), 0.1, 4.0)
        top = jnp.where(jnp.isnan(top), 0.1, top)
        is_plain = is_held | jnp.isneginf(now.value) | (jnp.abs(top * length - 1) < 0.3)
        wider = jnp.maximum(now.radius, jnp.where(top > 0.7, 3.0, 1.0) * length * size)
        moved = _Search(
            *(u, value, precision, direction, decrement),
            length=jnp.where(is_plain, 1.0, jnp.maximum(top * length, 0.2)),
            radius=wider,
            steps=now.steps + 1,
        )
        kept = now._replace(radius=jnp.minimum(top, 0.5) * length * size, steps=now.steps + 1)
        return _either(goes_on(now), _either(is_better, moved, kept), now)

    def goes_on(now: _Search) -> Array:
        is_stuck = now.radius**2 * now.decrement <= _SETTLED * sum(now.direction**2) / 100
        return jnp.asarray(
            (now.decrement * jnp.maximum(now.length, 1) > _SETTLED) & ~is_stuck & (now.steps < most)
        )

    one = jnp.ones(start.shape[1])
    eye = jnp.eye(len(start))[..., None] * one
    first = _Search(start, -jnp.inf * one, eye, 0 * start, one, one, _FIRST_RADIUS * one, 0 * one)

    def step(state: tuple[_Search, _Search]) -> tuple[_Search, _Search]:
        """A mode that the prior makes very unlikely gets a second try, from the other side."""
        now, before = advance(state[0]), state[1]
        distance = sum(now.u**2)
        is_far = ~goes_on(now) & (distance > len(start) + _FAR) & (before.steps == 0)
        again = first._replace(u=-2 * now.u * lax.rsqrt(distance), steps=now.steps)
        return _either(is_far, again, now), _either(is_far, now, before)

    last, before = lax.while_loop(lambda state: goes_on(state[0]).any(), step, (first, first))
    end = _either(before.value > last.value, before, last)
    root, log_volume = _inverse_root(end.precision)
    mean = end.u + jnp.where(end.decrement < _SETTLED, end.direction, 0.0)
    parts = mean, end.precision, root, log_volume, end.value + log_volume
    return Modes(*(jnp.moveaxis(part, -1, 0) for part in parts))


def _either(is_first: Array, first: _Search, second: _Search) -> _Search:
    return _Search(*(jnp.where(is_first, *pair) for pair in zip(first, second, strict=True)))


def prior_modes(count: int, dim: int) -> Modes:
    parts = np.zeros(dim), np.eye(dim), np.eye(dim), 0.0, 0.0
    return Modes(*(jnp.broadcast_to(part, (count, 1, *np.shape(part))) for part in parts))


@cache
def starts(count: int, dim: int) -> Floats:
    """The prior's centre, and then opposite pairs. Fewer are the first of more."""
    cube = qmc.Sobol(dim, rng=np.random.default_rng(1)).random_base2(5)
    spread = 1.5 * special.ndtri(cube)
    spread *= np.maximum(1, 1 / np.linalg.norm(spread[0]))
    return np.vstack([np.zeros(dim), np.stack([spread, -spread], 1).reshape(-1, dim)])[:count]


def best_modes(found: Modes, count: int) -> Modes:
    """The heaviest that differ. Where there are too few, the rest have no mass."""
    xp, left, chosen = found.mean.__array_namespace__(), found.log_mass, []
    if left.shape[-1] == 1:
        return found
    for _ in range(count):
        place = xp.argmax(left, axis=-1, keepdims=True)
        best = Modes(
            *(
                xp.take_along_axis(
                    part, place[(..., *[None] * (part.ndim - left.ndim))], left.ndim - 1
                )
                for part in found._replace(log_mass=left)
            )
        )
        chosen.append(best)
        distances = _distances(best, found.mean.mT)[..., 0, :]
        left = xp.where(distances < _DISTINCT, -np.inf, left)
    return Modes(*(xp.concatenate(parts, left.ndim - 1) for parts in zip(*chosen, strict=True)))


@cache
def fixed_points(order: int, count: int, dim: int, seed: int = 0) -> Points:
    if order == 2:
        axes = math.sqrt(dim) * np.eye(dim)
        return Points(np.hstack([axes, -axes]), np.full(2 * dim, -math.log(2 * dim)))
    if order:
        nodes, weights = np.polynomial.hermite_e.hermegauss(order)
        grid = np.array(list(itertools.product(range(order), repeat=dim))).T
        return Points(nodes[grid], np.log(weights / weights.sum())[grid].sum(axis=0))
    rng = np.random.default_rng(seed)

    def cube(size: int) -> Floats:
        """In opposite pairs, which integrate what is odd. The last row sets a Student t's scale."""
        half = qmc.Sobol(dim + 1, rng=rng).random(size // 2).T + 2.0**-31
        half = (half * size // 2 + 0.5) / (size // 2)  # one in the middle of each stratum
        half[0] /= 2
        return np.hstack([half, np.vstack([1 - half[:-1], half[-1]])])

    near, wide, prior = (cube(count // part) for part in (2, 4, 4))
    heavy = special.ndtri(wide[:-1]) / np.sqrt(special.chdtri(_FREEDOM, wide[-1]) / _FREEDOM)
    heavy = heavy if dim > 1 else special.stdtrit(_FREEDOM, wide[:-1])
    even = np.full(count // 2, -math.log(count // 2))
    return Points(special.ndtri(near[:-1]), even, heavy, special.ndtri(prior[:-1]))


def random_points(key: Array, count: int, dim: int) -> Points:
    normal = jax.random.normal(key, (dim + _FREEDOM, count), jnp.float32).astype(float)
    near, wide, prior = jnp.split(normal, [count // 2, 3 * count // 4], axis=1)
    heavy = wide[:dim] / jnp.sqrt(sum(wide[dim:] ** 2) / _FREEDOM)
    return Points(near[:dim], np.full(count // 2, -math.log(count // 2)), heavy, prior[:dim])


def nodes(modes: Modes, points: Points, reach: float) -> tuple[Any, Any]:
    """As columns, and the logs of the weights by which the density is summed over them.

    Each part of a mixture integrates the density's ratio to the whole mixture. No node lies more
    than `reach` further out than the modes, since an ODE may be stiff without end there.
    """
    xp, (*batch, count, dim) = modes.mean.__array_namespace__(), modes.mean.shape
    log_normal = -dim * math.log(2 * math.pi) / 2

    def laid(standard: Any) -> Any:
        u = modes.mean[..., None] + _product(modes.root, standard[..., None, :, :])
        return xp.moveaxis(u, -3, -2).reshape(*batch, dim, -1)

    if count == 1 and points.wide is None:
        log_weights = points.log_weights + sum(points.near**2) / 2 - log_normal
        return laid(points.near), log_weights + modes.log_volume
    log_mass = xp.maximum(modes.log_mass, -1e300)
    shares = xp.exp(log_mass - log_mass.max(axis=-1, keepdims=True))[..., None] + 1e-30
    shares = shares / shares.sum(axis=-2, keepdims=True)
    near, wide, prior = (1.0, 0.0, 0.0) if points.wide is None else _SHARES
    each = xp.exp(points.log_weights)[..., None, :]
    u, weights = laid(points.near), (near * shares * each).reshape(*batch, -1)
    if points.wide is not None:
        each = 2 * each[..., ::2]
        rest = xp.broadcast_to(points.prior, (*batch, dim, each.shape[-1]))
        u = xp.concatenate([u, laid(_WIDE * points.wide), rest], -1)
        others = xp.concatenate([wide * shares, xp.full_like(shares[..., :1, :], prior)], -2) * each
        weights = xp.concatenate([weights, others.reshape(*batch, -1)], -1)
    bound = reach + abs(modes.mean).max(axis=-2)[..., None]
    is_inside, u = (abs(u) <= bound).all(axis=-2), xp.clip(u, -bound, bound)
    distances = _distances(modes, u)
    densities = near * xp.exp(log_normal - distances / 2)
    if points.wide is not None:
        log_t = math.lgamma((_FREEDOM + dim) / 2) - math.lgamma(_FREEDOM / 2)
        log_t -= dim * math.log(_FREEDOM * math.pi * _WIDE**2) / 2
        inverse = 1 / xp.sqrt(1 + distances / (_FREEDOM * _WIDE**2))
        densities += wide * math.exp(log_t) * inverse ** (_FREEDOM + dim)
    densities *= shares * xp.exp(-modes.log_volume)[..., None]
    mixture = sum(densities[..., mode, :] for mode in range(count))
    if points.wide is not None:
        mixture += prior * xp.exp(log_normal - sum(u[..., k, :] ** 2 for k in range(dim)) / 2)
    return u, xp.log(xp.where(is_inside, weights / mixture, 0.0))


def _product(matrix: Any, columns: Any) -> Any:
    if (dim := matrix.shape[-1]) > _UNROLLED:
        return matrix @ columns
    return sum(matrix[..., k, None] * columns[..., k, None, :] for k in range(dim))


def _distances(modes: Modes, u: Any) -> Any:
    """Squared, from each mode to each column."""
    gaps, dim = u[..., None, :, :] - modes.mean[..., None], u.shape[-2]
    if dim > _UNROLLED:
        return (gaps * (modes.precision @ gaps)).sum(axis=-2)
    return sum(
        (1 + (i > j)) * modes.precision[..., i, j, None] * gaps[..., i, :] * gaps[..., j, :]
        for i in range(dim)
        for j in range(i + 1)
    )


def _solve(precision: Array, vector: Array) -> Array:
    root = _inverse_root(precision)[0]
    white: Any = sum(row * each for row, each in zip(root, vector, strict=True))
    return jnp.asarray(sum(root.swapaxes(0, 1) * white[:, None]))


def _inverse_root(precision: Array) -> tuple[Array, Array]:
    """R with R Rᵀ the inverse, and its log determinant. The precision is at least the identity."""
    dim = len(precision)
    if dim > _UNROLLED:
        lower = jnp.linalg.cholesky(precision.T)
        inverse = solve_triangular(lower, jnp.broadcast_to(np.eye(dim), lower.shape), lower=True)
        return inverse.T, jnp.log(inverse.diagonal(axis1=1, axis2=2)).sum(axis=1)
    rows = [[*row, *map(float, unit)] for row, unit in zip(precision, np.eye(dim), strict=True)]
    volume = jnp.ones(())
    for k in range(dim):
        scale = lax.rsqrt(jnp.maximum(rows[k][k], 1.0))
        rows[k], volume = [scale * each for each in rows[k]], volume * scale
        for i in range(k + 1, dim):
            rows[i] = [a - rows[k][i] * b for a, b in zip(rows[i], rows[k], strict=True)]
    return jnp.array([row[dim:] for row in rows]).swapaxes(0, 1), jnp.log(volume)
