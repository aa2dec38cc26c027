"""EIG when one number, such as a mean or a rate, carries all that the latents do to the outcome.

The particles are binned on that number, and each bin becomes one overdispersed component with the
bin's mean and variance. The chain rule, I(latents; y) = I(bin; y) + I(latents; y | bin), then needs
only a sum over bins and outcomes, so the cost is linear in the particles.

XLA repeats whatever it fuses into a larger loop, and may then fail to vectorise it. Each barrier
here prevents that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.lax import optimization_barrier
from jax.scipy.linalg import block_diag

from boxlab.design.eig.jackknife import Jackknifed, group_of, jackknife, leave_out
from boxlab.inference.quadrature import GROUPS
from boxlab.model.distributions import BINOMIAL
from boxlab.model.priors import unwrap

_HUGE_COUNT = 1e9  # from which deviances cancel to noise, and the normal limit is exact enough
_EVEN_REACH = 8.0  # in noise widths: bins are even at least this near the median
_TAIL = 7.0  # in noise widths: how far outcomes are followed beyond the particles
_QUICK_TAIL = 4.5
_EDGE = 1.0  # in nats: the most of what lies within a bin that an edge in it can take away


class OutcomeFamily(Protocol):
    """A one-parameter family of outcomes."""

    @property
    def is_discrete(self) -> bool: ...

    @property
    def limits(self) -> tuple[Array | float, Array | float]:
        """Of the outcomes, on the scale of `stabilise`."""

    def stabilise(self, parameter: Array) -> Array:
        """The parameter on the scale where the noise has a width of about 1."""

    def outcome_at(self, stabilised: Array) -> Array:
        """The possible outcome nearest to a point on that scale."""

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        """A bin's log-density at `y`, up to a constant, and its mean noise variance."""


class NormalFamily(NamedTuple):
    """Normal noise of width 1, and then the absolute value if `folded`."""

    folded: bool
    is_discrete: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0 if self.folded else -np.inf, np.inf

    def stabilise(self, parameter: Array) -> Array:
        return parameter

    def outcome_at(self, stabilised: Array) -> Array:
        return stabilised

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        density = (y - mean) ** 2 * (-0.5 / (1 + variance))
        if self.folded:
            density += jax.nn.softplus(-2 * y * mean / (1 + variance))
        return density, jnp.ones_like(mean)


class PoissonFamily(NamedTuple):
    """A bin of rates gives a double Poisson (Efron, 1986): the deviance over a dispersion."""

    is_discrete: bool = True
    limits: tuple[float, float] = 0.0, np.inf

    def stabilise(self, parameter: Array) -> Array:
        return 2 * jnp.sqrt(parameter)

    def outcome_at(self, stabilised: Array) -> Array:
        return jnp.round(stabilised**2 / 4)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        mean = jnp.maximum(mean, 1e-12)
        own, log_base = _saturated(y)
        precision, log_mean = optimization_barrier((mean / (mean + variance), jnp.log(mean)))
        deviance, limit = own - y * log_mean + (mean - y), (y - mean) ** 2 * (0.5 / mean)
        return log_base - precision * jnp.where(mean < _HUGE_COUNT, deviance, limit), mean


class BinomialFamily(NamedTuple):
    """A bin of probabilities gives a double binomial."""

    trials: Array
    is_discrete: bool = True

    @property
    def limits(self) -> tuple[Array, Array]:
        return -jnp.sqrt(2 * self.trials), jnp.sqrt(2 * self.trials)

    def stabilise(self, parameter: Array) -> Array:
        # Near enough to the arcsine, and several times quicker.
        gap = jnp.sqrt(parameter) - jnp.sqrt(1 - parameter)
        return self.limits[1].astype(gap.dtype) * gap

    def outcome_at(self, stabilised: Array) -> Array:
        gap = jnp.clip(stabilised / jnp.sqrt(2 * jnp.maximum(self.trials, 1)), -1, 1)
        return jnp.round(self.trials * (1 + gap * jnp.sqrt(2 - gap**2)) / 2)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        n, mean = jnp.maximum(self.trials, 1), jnp.clip(mean, 1e-14, 1 - 1e-14)
        own, log_base = (each.sum(axis=0) for each in _saturated(jnp.stack([y, n - y])))
        single = mean * (1 - mean)  # the variance of one trial
        logs = jnp.log(n * jnp.stack([mean, 1 - mean]))
        precision, logs = optimization_barrier((single / (single + (n - 1) * variance), logs))
        deviance = own - y * logs[0] - (n - y) * logs[1]
        limit = (y - n * mean) ** 2 * (0.5 / (n * single))
        density = log_base - precision * jnp.where(n * single < _HUGE_COUNT, deviance, limit)
        return density, jnp.maximum(single - variance, 1e-6 * single) / self.trials


def split_channel(outcome: Any) -> tuple[type, Array, Array] | None:
    """A site's family, the parameter that may vary, and the one that may not. Or else None."""
    outcome = unwrap(outcome)
    if isinstance(outcome, dist.LogNormal):  # a one-to-one map of the outcome changes no EIG
        outcome = unwrap(outcome.base_dist)
    if isinstance(outcome, dist.Normal):
        scale = jnp.where(outcome.scale > 0, outcome.scale, jnp.nan)
        return dist.Normal, outcome.loc / scale, scale
    if isinstance(outcome, dist.FoldedDistribution):
        base = unwrap(outcome.base_dist)
        if isinstance(base, dist.Normal):
            return dist.FoldedDistribution, jnp.abs(base.loc) / base.scale, base.scale
    if isinstance(outcome, dist.Poisson):
        return dist.Poisson, outcome.rate, jnp.zeros(())
    if isinstance(outcome, BINOMIAL):
        return dist.BinomialProbs, outcome.probs, outcome.total_count
    return None


def family_of(kind: type, fixed: Array) -> OutcomeFamily:
    if kind is dist.Poisson:
        return PoissonFamily()
    if kind is dist.BinomialProbs:
        return BinomialFamily(fixed.astype(float))
    return NormalFamily(folded=kind is dist.FoldedDistribution)


def _saturated(y: Array) -> tuple[Array, Array]:
    """y log y, and within 1e-4 the log-probability of a count under a Poisson of that mean."""
    some = jnp.maximum(y, 1)
    log = optimization_barrier(jnp.log(some))
    stirling = (log + np.log(2 * np.pi)) / 2 + some / (12 * some**2 + 0.336)
    return y * log, jnp.where(y > 0, -stirling, 0.0)


def channel_information(
    family: OutcomeFamily, parameter: Array, weights: Array, bins: int, is_quick: bool = False
) -> tuple[Jackknifed, Array, Array]:
    """I(parameter; y) for weighted particles. It is NaN unless their parameters are finite.

    Also the error that so few bins may cause, and the part that lies within bins. That part is
    right only if the parameter's density is smooth there.
    """
    tail, size = (_QUICK_TAIL, 2 * bins) if is_quick else (_TAIL, 2 * bins + 16)
    precision = jnp.float32 if is_quick else float
    binned = _bin(family, parameter, weights, bins)
    grid = _outcome_grid(family, binned, tail, size)
    # Where the density is smooth, the error falls quickly with the bins' width, so pairs show it.
    # They follow the bins as further components, which only a last row of shares uses.
    moments = binned.moments.sum(axis=0)
    pairs = moments[::2] + moments[1::2]
    table, spread, within = _components(
        family, binned.pivot, jnp.concatenate([moments, pairs]), grid, precision
    )
    masses = jnp.concatenate([moments[None, :, 0], moments[:, 0] - binned.moments[..., 0]])
    totals = leave_out(weights.reshape(GROUPS, -1).sum(axis=1))[:, None]
    shares = block_diag(jnp.maximum(masses, 0) / totals, pairs[:, 0] / totals[0]).astype(precision)
    terms = _flat(lambda p: p * jnp.log(p + 1e-37), shares @ table)
    values = shares @ (within - spread) - terms.sum(axis=1)
    within *= shares[0]
    # A wide bin at either end may blur a sharp edge, which costs up to half of what lies within it.
    at_ends = jnp.minimum(within, _EDGE * shares[0])
    error = jnp.maximum(jnp.abs(values[-1] - values[0]), at_ends[0] + at_ends[bins - 1]) / 2
    return jackknife(values[:-1].astype(float)), error, within.sum()


class _Binned(NamedTuple):
    pivot: Array  # the parameter that the moments are taken about
    moments: Array  # (groups, bins, 3)
    centre: Array  # the pivot, stabilised
    ends: Array  # the least and the greatest parameter, stabilised
    reach: Array  # from the centre, within which the bins are even


class _Grid(NamedTuple):
    y: Array  # outcomes
    log_width: Array  # that each stands for


def _bin(family: OutcomeFamily, parameter: Array, weights: Array, bins: int) -> _Binned:
    stride = max(1, len(weights) // min(bins, 32))
    some = optimization_barrier(parameter[::stride])
    shares = weights[::stride].astype(some.dtype) + 1e-30
    pivot = _weighted_median(some, shares)
    centre = family.stabilise(pivot)
    spread = _weighted_median(jnp.abs(family.stabilise(some) - centre), shares)
    reach = jnp.maximum(_EVEN_REACH, spread)
    # A particle of no weight must not stretch the grid.
    parameter = jnp.where(weights > 1e-7 / len(weights), parameter, pivot)
    ends = family.stabilise(jnp.stack([parameter.min(), parameter.max()]))
    low, high = optimization_barrier(_warp((ends - centre) / reach))
    scale, steps = optimization_barrier((1 / reach, (bins - 1) / jnp.maximum(high - low, 1e-6)))
    position = (_warp((family.stabilise(parameter) - centre) * scale) - low) * steps
    moments = _bin_moments(position, (parameter - pivot).astype(float), weights, bins)
    return _Binned(pivot, moments, centre.astype(float), ends, reach.astype(float))


def _components(
    family: OutcomeFamily, pivot: Array, moments: Array, grid: _Grid, precision: type
) -> tuple[Array, Array, Array]:
    """Each bin's probabilities on the grid, their entropy, and I(parameter; y) within the bin."""
    offset, square = moments.T[1:] / jnp.maximum(moments[:, 0], 1e-300)
    mean, variance = optimization_barrier((pivot + offset, jnp.maximum(square - offset**2, 1e-300)))
    density, noise = family.component(mean[:, None], variance[:, None], grid.y)
    density = optimization_barrier(jnp.maximum((density + grid.log_width).astype(precision), -1e35))
    density -= density.max(axis=1, keepdims=True)
    unscaled = _flat(jnp.exp, density)
    total = unscaled.sum(axis=1)
    spread = jnp.log(total) - optimization_barrier(unscaled * density).sum(axis=1) / total
    within = 0.5 * jnp.log1p((variance / noise[:, 0]).astype(precision))
    return unscaled * (1 / total[:, None]), spread, within


def _flat(function: Callable[[Array], Array], table: Array) -> Array:
    """Of each entry, in one loop: a row is too short to be vectorised."""
    values: Array = optimization_barrier(function(optimization_barrier(table.ravel())))
    return values.reshape(table.shape)


def _warp(distance: Array) -> Array:
    """The inverse hyperbolic sine. It only picks bins, so quick single precision will do."""
    size = jnp.minimum(jnp.abs(distance), 1e18).astype(jnp.float32)
    return jnp.copysign(jnp.log(size + jnp.sqrt(1 + size**2)), distance.astype(jnp.float32))


def _weighted_median(values: Array, weights: Array) -> Array:
    below = (values[:, None] >= values) @ weights
    return jnp.min(jnp.where(below >= weights.sum() / 2, values, jnp.inf))


def _bin_moments(position: Array, values: Array, weights: Array, bins: int) -> Array:
    """Weight, first and second moment by group and bin, for positions from 0 to `bins` - 1.

    Particles are dithered between their two nearest bins, so that the components overlap smoothly.
    """
    dither = np.random.default_rng(0).random(len(weights), np.float32)
    nearest = jnp.clip((position + dither).astype(jnp.int32), 0, bins - 1)
    cell = optimization_barrier(group_of(len(weights)) * bins + nearest)
    terms = jnp.stack([weights * values**power for power in range(3)], axis=1)
    return jax.ops.segment_sum(terms, cell, GROUPS * bins).reshape(GROUPS, bins, 3)


def _outcome_grid(family: OutcomeFamily, binned: _Binned, tail: float, size: int) -> _Grid:
    ends = jnp.clip(binned.ends + np.array([-tail, tail]), *family.limits)
    first, last = optimization_barrier(jnp.arcsinh((ends - binned.centre) / binned.reach))
    growth = jnp.exp(first + (last - first) * np.linspace(0, 1, size))
    sinh = (growth - 1 / growth) / 2
    y = optimization_barrier(family.outcome_at(binned.centre + binned.reach * sinh))
    margin = 0.5 if family.is_discrete else 0.0
    edges = jnp.concatenate([y[:1] - margin, (y[1:] + y[:-1]) / 2, y[-1:] + margin])
    widths = jnp.diff(edges)
    return _Grid(y, _flat(jnp.log, (widths / (edges[-1] - edges[0])).astype(jnp.float32)))
