"""EIG on random histories: boxlab and plain nested Monte Carlo, against dense quadrature.

Usage: python benchmarks/eig_accuracy.py [EIG_REFERENCE.json]
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
from scipy.special import logsumexp

import boxlab

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import brute_force

HISTORY_SIZES = {
    "death_process": (0, 1, 2, 4, 8, 10),
    "hyperbolic_temporal_discount": (0, 1, 2, 4, 8, 10),
    "dugongs": (0, 1, 2, 4, 8, 10),
    "peregrines": (0, 1, 2, 4, 8, 10),
    "location_finding": (0, 1, 2),  # beyond this, the quadrature has too few points that fit
}


def random_cases():
    for name, sizes in HISTORY_SIZES.items():
        for seed, size in enumerate(sizes * 2, start=100):
            source = boxlab.make(name, seed=seed)
            for _ in range(size):
                source.run_experiment(source.sample_random_input())
            data, design = source.observed_data, source.sample_random_input()
            exact = getattr(brute_force, name)(data, design)
            yield {"env": name, "data": data, "design": design, "eig": exact}


def nested_monte_carlo(env, design, outer=1000, inner=10):
    """BoxingGym's estimator at its default sizes, on our posterior draws."""
    program, inputs = env.belief.sampler.program, np.array(env.space.inputs(design))
    draws = env.belief.sampler.draws()
    picks = np.random.default_rng(0).integers(env.world.num_particles, size=(outer, 1 + inner))

    def log_densities(key, latents):
        outcome = program.simulate(key, jax.tree.map(lambda v: v[0], latents), inputs, 0)
        return jax.vmap(lambda one: program.log_density(program.outcomes(one, inputs, 0), outcome))(
            latents
        )

    keys = jax.random.split(jax.random.key(0), outer)
    logs = np.asarray(
        jax.jit(jax.vmap(log_densities))(keys, {k: v[picks] for k, v in draws.items()})
    )
    return np.mean(logs[:, 0] - logsumexp(logs[:, 1:], axis=1) + np.log(inner))


def main():
    cases = json.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else random_cases()
    rows = defaultdict(list)
    for case in cases:
        started = time.perf_counter()
        env = boxlab.make(case["env"])
        for design, outcome in case["data"]:
            env.record(design, outcome)
        value = boxlab.eig(env, [case["design"]]).value[0]
        seconds = time.perf_counter() - started
        peer = nested_monte_carlo(env, case["design"])
        rows[case["env"]].append((abs(value - case["eig"]), seconds, abs(peer - case["eig"])))
    print("| world | cases | largest error | median time | nested Monte Carlo, largest error |")
    print("|---|---|---|---|---|")
    for name, results in rows.items():
        errors, seconds, peer = np.transpose(results)
        figures = f"{errors.max():.4f} | {np.median(seconds):.2f} s | {peer.max():.3g}"
        print(f"| {name} | {len(errors)} | {figures} |")


if __name__ == "__main__":
    main()
