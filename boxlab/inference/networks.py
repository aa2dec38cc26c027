"""Small networks that learn from simulations: a conditional density, and a conditional mean.

Each starts as a linear regression, and keeps only what does better on rows that it did not fit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp, softmax

from boxlab.core.data import Floats
from boxlab.model.lanes import in_chunks

MOST_CORRELATED = 8  # numbers; beyond it all components share their correlations

_HIDDEN, _COMPONENTS, _BATCH = 48, 8, 128
_ROWS = 2048  # in one compiled call
_STAGES = 8

Loss = Callable[[Array, Array], Array]  # of one row's outputs and its target


class Mixture(NamedTuple):
    """Of Gaussians. Each of `roots` turns a deviation from its mean into standard normal ones."""

    log_weights: Floats
    means: Floats
    roots: Floats

    def log_density(self, points: Floats) -> Floats:
        white = (points - self.means[:, None]) @ self.roots.mT
        log_norms = self.log_weights + np.linalg.slogdet(self.roots / np.sqrt(2 * np.pi))[1]
        return np.asarray(logsumexp(log_norms[:, None] - (white**2).sum(axis=-1) / 2, axis=0))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self.draws(rng.random(count), rng.normal(size=(count, self.means.shape[1])))

    def draws(self, uniform: Floats, normal: Floats) -> Floats:
        picks = np.searchsorted(np.cumsum(softmax(self.log_weights))[:-1], uniform)
        points = np.empty(normal.shape)
        for place, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[picks == place] = mean + np.linalg.solve(root, normal[picks == place].T).T
        return points


class _Network:
    """It learns what least squares leaves of the target."""

    def __init__(self, x: Floats, target: Floats) -> None:
        self._centre, self._whitening = x.mean(axis=0), whitening(x)
        self._offset, white = target.mean(axis=0), self.white(x)
        moved = white.T @ (target - self._offset) / len(x)
        # James and Stein's factor: an input that only fits noise gets no weight.
        noise = (target - self._offset - white @ moved).var(axis=0) * len(moved) / len(x)
        self._slopes = moved * (1 - noise / ((moved**2).sum(axis=0) + 1e-300)).clip(0)

    def white(self, x: Floats) -> Floats:
        return np.asarray((x - self._centre) @ self._whitening)

    def _linear(self, x: Floats) -> Floats:
        return np.asarray(self._offset + self.white(x) @ self._slopes)

    def _inputs(self, x: Floats) -> Floats:
        """Of a few widths, since each is compiled."""
        squashed = 2 * np.arcsinh(self.white(x) / 2)
        return np.pad(squashed, [(0, 0), (0, 16 - squashed.shape[1] % 16)]).astype(np.float32)

    def _fit(self, loss: Loss, x: Floats, left: Floats, start: Floats, seed: int) -> None:
        """The number of steps grows with the rows. The last eighth of those picks the stage."""
        rng, inputs, left = np.random.default_rng(seed), self._inputs(x), left.astype(np.float32)
        shapes = (inputs.shape[1], _HIDDEN), (_HIDDEN, _HIDDEN), (_HIDDEN, len(start))
        scales = (1 + self._whitening.shape[1]) ** -0.5, 1.4 * _HIDDEN**-0.5, 0.0
        biases = rng.normal(size=_HIDDEN), np.zeros(_HIDDEN), start
        layers = [
            (s * rng.normal(size=n), b) for n, s, b in zip(shapes, scales, biases, strict=True)
        ]
        self._layers = layers = jax.tree.map(np.float32, layers)
        fitted, calls = len(x) * 7 // 8, _STAGES * -(-len(x) // 512)

        def held_out(layers: Any) -> float:
            return float(
                in_chunks(
                    partial(_losses, loss, layers), _ROWS, inputs[fitted:], left[fitted:]
                ).mean()
            )

        best, zeros = held_out(layers), jax.tree.map(np.zeros_like, layers)
        state = layers, zeros, zeros
        for call in range(calls):
            rows = rng.integers(fitted, size=(_ROWS // _BATCH, _BATCH))
            rate = np.float32(0.004 * min(1, (call + 1) / 8) * (1 + np.cos(np.pi * call / calls)))
            state = _descend(loss, state, inputs[rows], left[rows], rate)
            if (call + 1) % (calls // _STAGES) == 0 and (score := held_out(state[0])) < best:
                best, self._layers = score, state[0]


class ConditionalDensity(_Network):
    """A mixture density network (Bishop 1994). Without inputs it is a plain mixture."""

    def __init__(self, x: Floats, target: Floats, seed: int) -> None:
        super().__init__(x, target)
        left, size = target - self._linear(x), target.shape[1]
        spread = np.atleast_2d(np.cov(left.T)) + np.diag(1e-14 * target.var(axis=0) + 1e-300)
        self._root = np.linalg.inv(np.linalg.cholesky(spread))
        start = np.zeros((_COMPONENTS, 1 + 2 * size + len(_pairs(size)[0])))
        start[:, 1 : 1 + size] = np.random.default_rng(seed).normal(size=(_COMPONENTS, size))
        start = 0.3 / np.sqrt(size) * (start - start.mean(axis=0))
        self._fit(_neg_log_density, x, left @ self._root.T, start.ravel(), seed)

    def log_density(self, x: Floats, target: Floats) -> Floats:
        left = ((target - self._linear(x)) @ self._root.T).astype(np.float32)
        losses = in_chunks(
            partial(_losses, _neg_log_density, self._layers), _ROWS, self._inputs(x), left
        )
        return np.asarray(np.linalg.slogdet(self._root / np.sqrt(2 * np.pi))[1] - losses, float)

    def at(self, x: Floats) -> list[Mixture]:
        size, mixtures = len(self._root), []
        outputs = in_chunks(partial(_outputs, self._layers), _ROWS, self._inputs(x)).astype(float)
        for row, centre in zip(outputs, self._linear(x), strict=True):
            logits, means, log_scales, cross = _components(row, size)
            roots = np.exp(log_scales)[..., None] * np.eye(size)
            roots[:, *_pairs(size)] = cross
            means = centre + np.linalg.solve(self._root, means.T).T
            mixtures.append(Mixture(logits - logsumexp(logits), means, roots @ self._root))
        return mixtures


class ConditionalMean(_Network):
    def __init__(self, x: Floats, target: Floats, seed: int) -> None:
        super().__init__(x, target)
        left = target - self._linear(x)
        self._scale = left.std() or 1.0
        self._fit(_squared_error, x, left / self._scale, np.zeros(target.shape[1]), seed)

    def __call__(self, x: Floats) -> Floats:
        learned = in_chunks(partial(_outputs, self._layers), _ROWS, self._inputs(x))
        return np.asarray(self._linear(x) + self._scale * learned)


def whitening(x: Floats) -> Floats:
    """It maps deviations to uncorrelated ones of variance 1, and drops those that never occur."""
    scales = x.std(axis=0)
    scales[scales <= 1e-13 * np.abs(x).max(axis=0, initial=0)] = np.inf
    standard = (x - x.mean(axis=0)) / scales
    sizes, axes = np.linalg.eigh(standard.T @ standard / len(x))
    return np.asarray((axes / scales[:, None])[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))


def _pairs(size: int) -> tuple[Any, ...]:
    return np.tril_indices(size if size <= MOST_CORRELATED else 1, -1)


def _components(outputs: Any, size: int) -> tuple[Any, Any, Any, Any]:
    rows = outputs.reshape(_COMPONENTS, -1)
    ends = 1 + size, 1 + 2 * size
    return rows[:, 0], rows[:, 1 : ends[0]], rows[:, ends[0] : ends[1]], rows[:, ends[1] :]


def _neg_log_density(outputs: Array, target: Array) -> Array:
    logits, means, log_scales, cross = _components(outputs, len(target))
    rows, columns = (np.eye(len(target), dtype=np.float32)[each] for each in _pairs(len(target)))
    gaps = target - means
    white = jnp.exp(log_scales) * gaps + (cross * (gaps @ columns.T)) @ rows
    terms = jax.nn.log_softmax(logits) + jnp.sum(log_scales - white**2 / 2, axis=1)
    return -jax.nn.logsumexp(terms)


def _squared_error(outputs: Array, target: Array) -> Array:
    return jnp.mean((outputs - target) ** 2)


@jax.jit
def _outputs(layers: Any, x: Array) -> Array:
    for weights, biases in layers[:-1]:
        x = jax.nn.silu(x @ weights + biases)
    return jnp.asarray(x @ layers[-1][0] + layers[-1][1])


@partial(jax.jit, static_argnames="loss")
def _losses(loss: Loss, layers: Any, x: Array, target: Array) -> Array:
    return jax.vmap(loss)(_outputs(layers, x), target)


@partial(jax.jit, static_argnames="loss")
def _descend(loss: Loss, state: Any, x: Array, target: Array, rate: Array) -> Any:
    """Adam, on gradients that are clipped, since one far row can give a huge one."""

    def step(state: Any, batch: tuple[Array, Array]) -> tuple[Any, None]:
        layers, mean, square = state
        slopes = jax.grad(lambda each: _losses(loss, each, *batch).mean())(layers)
        norm = jnp.sqrt(sum(jnp.sum(each**2) for each in jax.tree.leaves(slopes)))
        slopes = jax.tree.map(lambda g: jnp.nan_to_num(g / jnp.maximum(1, norm / 4)), slopes)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slopes)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g**2, square, slopes)
        moved = jax.tree.map(lambda w, m, s: w - rate * m / (s**0.5 + 1e-6), layers, mean, square)
        return (moved, mean, square), None

    return lax.scan(step, state, (x, target))[0]
