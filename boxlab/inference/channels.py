"""EIG when one number, such as a mean or a rate, carries all that the latents do to the outcome.

The particles are binned on that number, and each bin becomes one overdispersed component with the
bin's mean and variance. The chain rule, I(latents; y) = I(bin; y) + I(latents; y | bin), then needs
only a sum over bins and outcomes, so the cost is linear in the particles.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from boxlab.inference.distributions import BINOMIAL
from boxlab.inference.jackknife import Estimate, entropy, group_of, jackknife, leave_out
from boxlab.inference.priors import unwrap
from boxlab.inference.quadrature import GROUPS

_EVEN_REACH = 8.0  # in noise widths: bins are even this near the median, and widen further out
_TAIL = 7.0  # in noise widths: how far outcomes are followed beyond the particles
_NO_SPREAD = 1e5  # the concentration at which a bin counts as a single point


class Family(Protocol):
    """A one-parameter family of outcomes."""

    @property
    def is_discrete(self) -> bool: ...

    def stabilise(self, parameter: Array) -> Array:
        """The parameter on the scale where the noise has width 1."""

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
        density = -((y - mean) ** 2) / (2 + 2 * variance)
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
        exact = gammaln(y + shape) - gammaln(y + 1) - y * jnp.log1p(shape / mean)
        # For huge counts the log-gammas cancel to noise, and the normal limit is exact enough.
        limit = -((y - mean) ** 2) / (2 * (mean + variance))
        return jnp.where(mean < 1e5, exact, limit), mean


class BinomialFamily(NamedTuple):
    """A bin of probabilities gives a beta-binomial."""

    trials: Array
    is_discrete: bool = True

    def stabilise(self, parameter: Array) -> Array:
        return 2 * jnp.sqrt(self.trials) * jnp.arcsin(jnp.sqrt(parameter))

    def outcome_at(self, stabilised: Array) -> Array:
        angle = stabilised / (2 * jnp.sqrt(jnp.maximum(self.trials, 1)))
        return jnp.round(self.trials * jnp.sin(jnp.clip(angle, 0, jnp.pi / 2)) ** 2)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        n, mean = self.trials, jnp.clip(mean, 1e-14, 1 - 1e-14)
        total = jnp.clip(mean * (1 - mean) / variance - 1, 1e-6, _NO_SPREAD * (1 + n))
        exact = gammaln(y + mean * total) + gammaln(n - y + (1 - mean) * total)
        exact -= gammaln(y + 1) + gammaln(n - y + 1)
        noise = mean * (1 - mean) * total / (total + 1) / n
        limit = -((y / n - mean) ** 2) / (2 * (noise + variance))
        return jnp.where(n * mean * (1 - mean) < 1e5, exact, limit), noise


def split_channel(outcome: Any) -> tuple[type, Array, Array] | None:
    """A site's family, the parameter that may vary, and the one that may not. Or else None."""
    outcome = unwrap(outcome)
    if isinstance(outcome, dist.LogNormal):  # a one-to-one map of the outcome changes no EIG
        outcome = unwrap(outcome.base_dist)
    if isinstance(outcome, dist.Normal):
        return dist.Normal, outcome.loc / outcome.scale, outcome.scale
    if isinstance(outcome, dist.FoldedDistribution):
        base = unwrap(outcome.base_dist)
        if isinstance(base, dist.Normal):
            return dist.FoldedDistribution, jnp.abs(base.loc) / base.scale, base.scale
    if isinstance(outcome, dist.Poisson):
        return dist.Poisson, outcome.rate, jnp.zeros(())
    if isinstance(outcome, BINOMIAL):
        return dist.BinomialProbs, outcome.probs, outcome.total_count
    return None


def family_of(kind: type, fixed: Array) -> Family:
    if kind is dist.Poisson:
        return PoissonFamily()
    if kind is dist.BinomialProbs:
        return BinomialFamily(fixed.astype(float))
    return NormalFamily(folded=kind is dist.FoldedDistribution)


def channel_information(family: Family, parameter: Array, weights: Array, bins: int) -> Estimate:
    """I(parameter; y) for weighted particles, whose parameters must be finite."""
    stride = max(1, len(weights) // 128)
    pivot = _weighted_median(parameter[::stride], weights[::stride] + 1e-300)
    # A particle of no weight must not stretch the grid.
    parameter = jnp.where(weights > 1e-7 / len(weights), parameter, pivot)
    centre = family.stabilise(pivot)
    warped = jnp.arcsinh((family.stabilise(parameter) - centre) / _EVEN_REACH)
    low, high = jnp.min(warped), jnp.max(warped)

    position = (warped - low) / jnp.maximum(high - low, 1e-9) * (bins - 1)
    moments = _bin_moments(position, parameter - pivot, weights, bins)
    mass, first, second = jnp.maximum(moments[..., 0].sum(0), 1e-300), *moments[..., 1:].sum(0).T
    variance = jnp.maximum(second / mass - (first / mass) ** 2, 1e-300)

    ends = centre + _EVEN_REACH * jnp.sinh(jnp.stack([low, high])) + jnp.array([-_TAIL, _TAIL])
    y, log_width = _outcome_grid(family, centre, ends, 2 * bins + 32)
    density, noise = family.component((pivot + first / mass)[:, None], variance[:, None], y)
    table = jax.nn.softmax(density + log_width, axis=1)
    within = 0.5 * jnp.log1p(variance / noise[:, 0])

    shares = leave_out(moments[..., 0])
    shares /= shares.sum(axis=1, keepdims=True)
    return jackknife(entropy(shares @ table) + shares @ (within - entropy(table)))


def _weighted_median(values: Array, weights: Array) -> Array:
    below = (values[:, None] >= values) @ weights
    return jnp.min(jnp.where(below >= weights.sum() / 2, values, jnp.inf))


def _bin_moments(position: Array, values: Array, weights: Array, bins: int) -> Array:
    """Weight, first and second moment by group and bin.

    Each particle is shared between its two nearest bins, so that the components overlap smoothly.
    """
    left = jnp.clip(position.astype(jnp.int32), 0, bins - 2)
    to_right = weights * jnp.clip(position - left, 0, 1)
    to_left = weights - to_right
    rows = [share * values**power for share in (to_left, to_right) for power in range(3)]
    cell = group_of(len(weights)) * bins + left
    sums = jax.ops.segment_sum(jnp.stack(rows, 1), cell, GROUPS * bins).reshape(GROUPS, bins, 6)
    return sums[..., :3] + jnp.roll(sums[..., 3:], 1, axis=1)


def _outcome_grid(family: Family, centre: Array, ends: Array, size: int) -> tuple[Array, Array]:
    """Outcomes between two stabilised values, and the log of the width that each stands for."""
    if not family.is_discrete:
        ends = family.outcome_at(ends)
    first, last = jnp.arcsinh((ends - centre) / _EVEN_REACH)
    warped = jnp.linspace(first, last, size)
    y = family.outcome_at(centre + _EVEN_REACH * jnp.sinh(warped))
    margin = 0.5 if family.is_discrete else 0.0
    edges = jnp.concatenate([y[:1] - margin, (y[1:] + y[:-1]) / 2, y[-1:] + margin])
    return y, jnp.log(jnp.diff(edges))
