"""Picks the cheapest rule that agrees with a much finer one, on the outcomes that it is for."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from boxlab.core.data import Floats
from boxlab.errors import Unsupported
from boxlab.model import cubature
from boxlab.model.cubature import Modes, Rule
from boxlab.model.integral import Integral, Samples
from boxlab.model.lanes import repeated
from boxlab.model.program import Latents
from boxlab.model.unrolling import SMALL_LOOPS

TRIALS = 256
# Mean errors of a log-density. Errors hardly vary with the latents, so the effect on a posterior
# and on EIG is of the second order in them.
TOLERANCE, _WORST = 0.02, 0.1
_GROSS = 5.0  # what one error counts at most: a single missed mode among the trials is too much
_CHEAP = 700  # densities of single readings
_COARSE = 512  # points
_BLOCK = 64  # nodes in one compiled call
_SEARCHES = (1, 1), (3, 1), (3, 2), (7, 2), (15, 4), (31, 12)  # starts, and modes
_ORDERS, _POINTS = (2, 3, 5, 7, 11, 21), (64, 128, 256, 512, 1024, 4096)


class Trials:
    """A multiple of `TRIALS` sets of latents, samples and outcomes.

    `truth` has the effects that gave the outcomes, if they are known: one more place to search.
    """

    def __init__(
        self,
        integral: Integral,
        inner: Rule | None,
        latents: Latents,
        x: Any,
        y: Any,
        truth: Floats | None = None,
    ) -> None:
        self._integral, self._inner, self._data = integral, inner, Samples(latents, x, y)
        self._search, self._exact = cache(self._searched), cache(self._reference)
        steps = Rule().steps
        known = [] if truth is None else [self._mapped(_search, truth, steps)]
        # The true effects lie in each mode as often as it matters, so few more searches are needed.
        for starts in (3 if known else 7, _SEARCHES[-1][0]):
            found = [self._search(number, steps) for number in range(starts)] + known
            best = cubature.best_modes(_joined(found), len(found))  # more than any rule keeps
            self._starts, self._mass = starts, logsumexp(best.log_mass, axis=(1, 2))
            if self._missed(1, 1) < TOLERANCE / 20:
                break
        with np.errstate(invalid="ignore"):
            count = max(1, np.sum(best.log_mass > best.log_mass[..., :1] - 7, axis=-1).max())
        self._modes = Modes(*(part[:, :, :count] for part in best))

    def error(self, rule: Rule) -> float:
        """Its mean, over the trials that are possible."""
        dim = self._integral.dim
        total = self._total(self._found(rule), cubature.fixed_points(rule.order, rule.points, dim))

        def against(exact: Floats) -> float:
            errors = np.fmin(np.abs(total[np.isfinite(exact)] - exact[np.isfinite(exact)]), _GROSS)
            return float(errors.mean()) if len(errors) else 0.0

        if rule.size(dim) <= _COARSE // 8:  # a coarse reference settles the clear cases
            error = against(self._exact(_COARSE))
            if error < self.allowed(rule, TOLERANCE / 2) or error > 2 * TOLERANCE:
                return error
        cost = max(1, self._modes.mean.shape[2] // 2) * len(self._integral.effects.picks)
        size = (1024 if dim == 1 else 4096) // (cost * (4 if self._inner else 1))
        return against(self._exact(max(_COARSE, 1 << size.bit_length() >> 1)))

    def allowed(self, rule: Rule, tolerance: float) -> float:
        """Less, where a finer rule would still be cheap."""
        work = self._integral.cost(rule) * self._data.y[0].size
        return tolerance * float(np.clip(work / _CHEAP, 0.1, 1))

    def cheapest(self, tolerance: float = TOLERANCE) -> Rule:
        """Or one that is nearly as good as any, if none is good enough."""
        errors: dict[Rule, float] = {}
        for rule in sorted(self._ladder(), key=self._integral.cost):
            errors[rule] = self.error(rule)
            if errors[rule] <= self.allowed(rule, tolerance):
                return rule
        least = min(errors.values())
        if least > _WORST:
            raise Unsupported(
                f"The latents {', '.join(self._integral.effects.names)} cannot be integrated out: "
                f"the finest rule is off by {least:.2g} in the log-density. One subject's or "
                "experiment's outcomes confine them to a region too thin or too scattered. Take "
                "more samples of each, use fewer such latents, or narrow the priors."
            )
        return next(rule for rule, error in errors.items() if error <= max(1.5 * least, tolerance))

    def _ladder(self) -> Iterator[Rule]:
        """More searches are tried only where they find more."""
        dim, least = self._integral.dim, np.inf
        for starts, modes in _SEARCHES:
            if starts > self._starts:
                break
            missed = self._missed(starts, modes)
            if missed < least - TOLERANCE / 4 and (missed < 4 * _WORST or starts == 1):
                least, rule = missed, Rule(starts, modes, inner=self._inner)
                rules = [rule._replace(order=order) for order in _ORDERS]
                rules += [rule._replace(points=points) for points in _POINTS]
                yield from (each for each in rules if each.size(dim) <= cubature.MOST_NODES)

    def _missed(self, starts: int, modes: int) -> float:
        """The mean error that the modes which are not found would cause."""
        mass = logsumexp(self._found(Rule(starts, modes)).log_mass, axis=(1, 2))
        with np.errstate(invalid="ignore"):
            return float(np.nan_to_num(self._mass - mass).clip(0, _GROSS).mean())

    def _found(self, rule: Rule) -> Modes:
        found = _joined([self._search(number, rule.steps) for number in range(rule.starts)])
        return cubature.best_modes(found, rule.modes)

    def _reference(self, size: int) -> Floats:
        return self._total(self._modes, cubature.fixed_points(0, size, self._integral.dim, 1))

    def _searched(self, number: int, steps: int) -> Modes:
        start = cubature.starts(number + 1, self._integral.dim)[-1]
        found: Modes = self._mapped(_search, np.tile(start, (len(self._data[1]), 1)), steps)
        return found

    def _total(self, modes: Modes, points: cubature.Points) -> Floats:
        total = np.full(len(modes.mean), -np.inf)
        with np.errstate(all="ignore"):
            for part in points.parts(2 * _BLOCK):
                u, terms = cubature.nodes(modes, part, self._integral.effects.reach)
                for start in range(0, u.shape[-1], _BLOCK):
                    places = np.arange(start, min(start + _BLOCK, u.shape[-1]))
                    block = self._mapped(_at_nodes, u.take(np.resize(places, _BLOCK), axis=-1))
                    terms[..., start : start + _BLOCK] += block[..., : len(places)]
                total = np.logaddexp(total, logsumexp(terms, axis=(1, 2)))
        return total

    def _mapped(self, compiled: Any, each: Floats, *common: Any) -> Any:
        parts = []
        for start in range(0, len(each), TRIALS):
            some = jax.tree.map(lambda leaf, s=start: leaf[s : s + TRIALS], (self._data, each))
            parts.append(compiled(self._integral, self._inner, *some, *common))
        return jax.tree.map(lambda *leaves: np.concatenate([*map(np.asarray, leaves)]), *parts)


def rule_within(integral: Integral, latents: Latents, x: Floats) -> Rule | None:
    """For each sample's own effects, where the samples also share some."""
    if integral.inner is None:
        return None
    latents, x = jax.tree.map(lambda leaf: leaf[:TRIALS], (latents, x))
    placed = jax.tree.map(np.asarray, _with_effects(integral, latents, x))
    one = x[np.arange(TRIALS), np.arange(TRIALS) % x.shape[1], None]
    y, truth = simulated(integral.inner, placed, one)
    return Trials(integral.inner, None, placed, one, y, truth).cheapest(TOLERANCE)


def simulated(integral: Integral, latents: Latents, x: Floats) -> tuple[Floats, Floats]:
    """Each trial's outcomes, and the effects that gave them."""
    y, truth = _simulated(integral, latents, x)
    return np.array(y), np.asarray(truth)


def _joined(found: list[Modes]) -> Modes:
    """Shaped (trials, picks, searches, ...)."""
    return Modes(*(np.stack(parts, axis=2) for parts in zip(*found, strict=True)))


_compiled = partial(jax.jit, static_argnums=(0, 1), compiler_options=SMALL_LOOPS)


@_compiled
def _search(
    integral: Integral, inner: Rule | None, samples: Samples, u: Array, steps: int
) -> Modes:
    """Here trials come first, and then picks."""
    picks = len(integral.effects.picks)
    lanes = integral.by_pick(_as_lanes(samples))
    found = integral.search(inner, *lanes, repeated(u.T, picks), steps)
    return Modes(*(part.reshape(len(u), picks, *part.shape[1:]) for part in found))


@_compiled
def _at_nodes(integral: Integral, inner: Rule | None, samples: Samples, u: Array) -> Array:
    nodes = _as_lanes(u.reshape(-1, *u.shape[2:]))
    found = integral.log_joint(inner, *integral.by_pick(_as_lanes(samples)), nodes)
    return found.T.reshape(*u.shape[:2], -1)


def _as_lanes(tree: Any) -> Any:
    return jax.lax.optimization_barrier(jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), tree))


@partial(jax.jit, static_argnums=0)
def _simulated(integral: Integral, latents: Latents, x: Array) -> tuple[Array, Array]:
    def one(keys: Array, latents: Latents, x: Array) -> tuple[Array, Array]:
        u, pick = integral.effects.draw(keys[0], latents, x[0])
        return integral.simulate(keys[1], latents, x, u, pick), u

    return jax.vmap(one)(jax.random.split(jax.random.key(0), (len(x), 2)), latents, x)


@partial(jax.jit, static_argnums=0)
def _with_effects(integral: Integral, latents: Latents, x: Array) -> Latents:
    def one(key: Array, latents: Latents, x: Array) -> Latents:
        drawn = integral.effects.draw(key, latents, x[0])
        own: Latents = integral.effects.place(latents, *drawn, x[0])[0]
        return latents | own

    return jax.vmap(one)(jax.random.split(jax.random.key(1), len(x)), latents, x)
