"""What differs between the library versions of Python 3.11 and of 3.12."""

from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boxlab.core.data import Floats

OLD_ARVIZ = version("arviz").startswith("0.")

if OLD_ARVIZ:
    try:
        import arviz as stats
    except FileNotFoundError:  # processes raced to write its once-a-day notice, and another won
        import arviz as stats

    stats.Numba.disable_numba()  # compiling its helpers takes longer than running them
else:
    from arviz_stats.base import array_stats as stats


def inference_data(groups: dict[str, dict[str, Any]]) -> Any:
    """An InferenceData in ArviZ 0.x, and a DataTree in ArviZ 1."""
    import arviz

    return arviz.from_dict(**groups) if OLD_ARVIZ else arviz.from_dict(groups)


def r_hat(chains: Floats) -> float:
    """Rank-normalised split R-hat of one quantity, shaped (chains, draws)."""
    return float(stats.rhat(chains))


def effective_size(chains: Floats) -> float:
    """Bulk effective sample size of one quantity, shaped (chains, draws)."""
    return float(stats.ess(chains))


def leave_out_weights(log_likelihood: Floats, efficiency: float) -> tuple[Floats, float]:
    """Normalised, Pareto-smoothed log weights that remove one row, and their Pareto k."""
    try:
        # ArviZ 1 negates its argument itself.
        weights, k = stats.psislw(-log_likelihood if OLD_ARVIZ else log_likelihood, efficiency)
    except ValueError:  # ArviZ 1 refuses a flat tail, where 0.x gives an infinite k
        return np.full(len(log_likelihood), -np.log(len(log_likelihood))), np.inf
    return weights, float(k)


@cache
def compiler_options(optimise: bool) -> dict[str, Any]:
    """The options for quick compilation that this version of XLA knows."""
    wanted = {
        "xla_backend_optimization_level": int(optimise),
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_use_fusion_emitters": False,
    }
    known = {}
    for name, value in wanted.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value})()
            known[name] = value
    return known


def scaled_erfc(x: jax.Array) -> jax.Array:
    """exp(x²) erfc(x), which the JAX of Intel Macs lacks. Far out, its asymptotic series."""
    near, far = jnp.minimum(x, 25.0), jnp.maximum(x, 25.0)
    step = -0.5 / far**2
    series = 1 + step * (1 + 3 * step * (1 + 5 * step * (1 + 7 * step * (1 + 9 * step))))
    direct = jnp.exp(near**2) * jax.scipy.special.erfc(near)
    return jnp.where(x < 25, direct, series / (far * jnp.sqrt(jnp.pi)))


def erfcx(x: jax.Array) -> jax.Array:
    """PyMC's normal distribution function calls it on both sides of a switch, so it is capped."""
    return getattr(jax.scipy.special, "erfcx", scaled_erfc)(jnp.maximum(x, -25.0))
