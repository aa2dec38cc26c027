"""EIG when one number, such as a mean or a rate, carries all that the latents do to the outcome.

The particles are binned on that number, and each bin becomes one overdispersed component with the
bin's mean and variance. The chain rule, I(latents; y) = I(bin; y) + I(latents; y | bin), then needs
only a sum over bins and outcomes, so the cost is linear in the particles."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from boxlab.design.eig.jackknife import Jackknifed, entropy, group_of, jackknife, leave_out
from boxlab.inference.quadrature import GROUPS
from boxlab.model.distributions import BINOMIAL
from boxlab.model.priors import unwrap

_NO_SPREAD = 1e5  # the concentration at which a bin counts as a single point

_EVEN_REACH = 8.0  # in noise widths: bins are even at least this near the median
_TAIL = 7.0  # in noise widths: how far outcomes are followed beyond the particles
_QUICK_TAIL = 4.5
_EDGE = 1.0  # in nats: the most of what lies within a bin that an edge in it can take away


class OutcomeFamily(Protocol):
    """A one-parameter family of outcomes."""

    @property
    def is_discrete(self) -> bool: ...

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

    def stabilise(self, parameter: Array) -> Array:
        return parameter

    def outcome_at(self, stabilised: Array) -> Array:
        return jnp.maximum(stabilised, 0) if self.folded else stabilised

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        density = (y - mean) ** 2 * (-0.5 / (1 + variance))
        if self.folded:
            density += jax.nn.softplus(-2 * y * mean / (1 + variance))
        return density, jnp.ones_like(mean)


class PoissonFamily(NamedTuple):
    """A bin of rates gives a negative binomial."""

    is_discrete: bool = True

    def stabilise(self, parameter: Array) -> Array:
        return 2 * jnp.sqrt(parameter)

    def outcome_at(self, stabilised: Array) -> Array:
        return jnp.round(jnp.maximum(stabilised, 0) ** 2 / 4)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        mean = jnp.maximum(mean, 1e-12)
        shape = jnp.minimum(mean**2 / variance, _NO_SPREAD * (1 + mean))
        exact = _log_gamma(y + shape) - _log_factorial(y) - y * jnp.log1p(shape / mean)
        # For huge counts the log-gammas cancel to noise, and the normal limit is exact enough.
        limit = (y - mean) ** 2 * (-0.5 / (mean + variance))
        return jnp.where(mean < 1e5, exact, limit), mean


class BinomialFamily(NamedTuple):
    """A bin of probabilities gives a beta-binomial."""

    trials: Array
    is_discrete: bool = True

    def stabilise(self, parameter: Array) -> Array:
        # Near enough to the arcsine, and several times quicker.
        return jnp.sqrt(2 * self.trials) * (jnp.sqrt(parameter) - jnp.sqrt(1 - parameter))

    def outcome_at(self, stabilised: Array) -> Array:
        gap = jnp.clip(stabilised / jnp.sqrt(2 * jnp.maximum(self.trials, 1)), -1, 1)
        return jnp.round(self.trials * (1 + gap * jnp.sqrt(2 - gap**2)) / 2)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        n, mean = self.trials, jnp.clip(mean, 1e-14, 1 - 1e-14)
        total = jnp.clip(mean * (1 - mean) / variance - 1, 1e-6, _NO_SPREAD * (1 + n))
        exact = _log_gamma(y + mean * total) + _log_gamma(n - y + (1 - mean) * total)
        exact -= _log_factorial(y) + _log_factorial(n - y)
        noise = mean * (1 - mean) * total / (total + 1) / n
        limit = (y / n - mean) ** 2 * (-0.5 / (noise + variance))
        return jnp.where(n * mean * (1 - mean) < 1e5, exact, limit), noise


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


@jax.jit  # so that it is traced once
def _log_gamma(x: Array) -> Array:
    """For x > 0, within 1e-7 and up to a constant: Stirling's series, shifted by four.

    Tables of it rule the cost for counts, and XLA's own takes five times as long.
    """
    shifted = x + 4
    inverse = 1 / shifted
    series = (1 / 12 - (1 / 360 - inverse**2 * (1 / 1260)) * inverse**2) * inverse
    rising = x * (x + 1) * (x + 2) * (x + 3)
    return (shifted - 0.5) * _log(shifted) - shifted + series - _log(rising)


def _log_factorial(y: Array) -> Array:
    """The barrier keeps XLA from working it out again for every bin."""
    return jnp.asarray(lax.optimization_barrier(_log_gamma(y + 1)))


def _log(x: Array) -> Array:
    """For finite x > 0. XLA vectorises this series, but not its own double-precision logarithm."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> 52
    near_one = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio, series = (near_one - 1) / (near_one + 1), jnp.zeros(())
    for odd in range(19, 0, -2):
        series = series * ratio**2 + 2 / odd
    return jnp.asarray(exponent.astype(jnp.int32) * np.log(2) + ratio * series)


def channel_information(
    family: OutcomeFamily, parameter: Array, weights: Array, bins: int, is_quick: bool = False
) -> tuple[Jackknifed, Array, Array]:
    """I(parameter; y) for weighted particles, whose parameters must be finite.

    Also the error that so few bins may cause, and the part that lies within bins. That part is
    right only if the parameter's density is smooth there.
    """
    tail, precision = (_QUICK_TAIL, jnp.float32) if is_quick else (_TAIL, float)

    def parts(binned: _Binned, masses: Array, precision: type) -> tuple[Array, Array]:
        grid = _outcome_grid(family, binned, tail, 2 * masses.shape[1] + (8 if is_quick else 16))
        between, within = _chain_rule(family, binned, masses, grid, precision)
        return between + within.sum(axis=1), within

    binned = _bin(family, parameter, weights, bins)
    masses = leave_out(binned.moments[..., 0])
    values, within = parts(binned, masses, precision)
    # Where the density is smooth, the error falls quickly with the bins' width, so pairs show it.
    pairs = binned.moments.sum(axis=0).reshape(1, bins // 2, 2, 3).sum(axis=2)
    merged, _ = parts(binned._replace(moments=pairs), pairs[..., 0], jnp.float32)
    # A wide bin at either end may blur a sharp edge, which costs up to half of what lies within it.
    at_ends = jnp.minimum(within[0], _EDGE * masses[0] / masses[0].sum())
    error = jnp.maximum(jnp.abs(merged[0] - values[0]), at_ends[0] + at_ends[-1]) / 2
    return jackknife(values), error, within[0].sum()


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
    stride = max(1, len(weights) // 32)
    pivot = _weighted_median(parameter[::stride], weights[::stride] + 1e-300)
    # A particle of no weight must not stretch the grid.
    parameter = jnp.where(weights > 1e-7 / len(weights), parameter, pivot)
    centre, ends = (
        family.stabilise(pivot),
        family.stabilise(jnp.stack([parameter.min(), parameter.max()])),
    )
    distances = family.stabilise(parameter) - centre
    spread = _weighted_median(jnp.abs(distances[::stride]), weights[::stride] + 1e-300)
    reach = jnp.maximum(_EVEN_REACH, spread)
    low, high = _warp((ends - centre) / reach)
    position = (_warp(distances / reach) - low) / jnp.maximum(high - low, 1e-6)
    moments = _bin_moments(position, parameter - pivot, weights, bins)
    return _Binned(pivot, moments, centre, ends, reach)


def _chain_rule(
    family: OutcomeFamily, binned: _Binned, masses: Array, grid: _Grid, precision: type
) -> tuple[Array, Array]:
    """For each row of `masses`: I(bin; y), and each bin's part of I(parameter; y | bin)."""
    mass, first, second = binned.moments.sum(axis=0).T
    offset = first / jnp.maximum(mass, 1e-300)
    variance = jnp.maximum(second / jnp.maximum(mass, 1e-300) - offset**2, 1e-300)
    density, noise = family.component((binned.pivot + offset)[:, None], variance[:, None], grid.y)
    density = lax.optimization_barrier(density + grid.log_width)
    density = (density - density.max(axis=1, keepdims=True)).astype(precision)
    unscaled = jnp.exp(density)
    total = unscaled.sum(axis=1)
    table = unscaled / total[:, None]
    spread = jnp.log(total) - jnp.sum(jnp.where(table > 0, table * density, 0.0), axis=1)
    within = 0.5 * jnp.log1p(variance / noise[:, 0])
    shares = masses / masses.sum(axis=1, keepdims=True)
    return entropy(shares.astype(precision) @ table) - shares @ spread, shares * within


def _warp(distance: Array) -> Array:
    """The inverse hyperbolic sine. It only picks bins, so quick single precision will do."""
    size = jnp.minimum(jnp.abs(distance), 1e18).astype(jnp.float32)
    return jnp.copysign(jnp.log(size + jnp.sqrt(1 + size**2)), distance.astype(jnp.float32))


def _weighted_median(values: Array, weights: Array) -> Array:
    below = (values[:, None] >= values) @ weights
    return jnp.min(jnp.where(below >= weights.sum() / 2, values, jnp.inf))


def _bin_moments(position: Array, values: Array, weights: Array, bins: int) -> Array:
    """Weight, first and second moment by group and bin, for positions from 0 to 1.

    Particles are dithered between their two nearest bins, so that the components overlap smoothly.
    """
    dither = np.random.default_rng(0).random(len(weights), np.float32)
    nearest = jnp.clip((position * (bins - 1) + dither).astype(jnp.int32), 0, bins - 1)
    cell = lax.optimization_barrier(group_of(len(weights)) * bins + nearest)
    sums = [jax.ops.segment_sum(weights * values**power, cell, GROUPS * bins) for power in range(3)]
    return jnp.stack(sums, axis=1).reshape(GROUPS, bins, 3)


def _outcome_grid(family: OutcomeFamily, binned: _Binned, tail: float, size: int) -> _Grid:
    centre, ends = binned.centre, binned.ends + jnp.array([-tail, tail])
    if not family.is_discrete:
        ends = family.outcome_at(ends)
    first, last = jnp.arcsinh((ends - centre) / binned.reach)
    growth = jnp.exp(first + (last - first) * np.linspace(0, 1, size))
    y = family.outcome_at(centre + binned.reach * (growth - 1 / growth) / 2)  # the hyperbolic sine
    margin = 0.5 if family.is_discrete else 0.0
    edges = jnp.concatenate([y[:1] - margin, (y[1:] + y[:-1]) / 2, y[-1:] + margin])
    return _Grid(y, jnp.log(jnp.diff(edges)))
