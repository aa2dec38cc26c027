"""PopED's warfarin study: its linearised errors, beside those of simulating and refitting.

Usage: python benchmarks/population.py [SUBJECTS [REFITS]]

The parameters are logarithms, so their standard deviations are relative errors. `evaluate` averages
over vague priors. Each refit tells a `Lab` one whole study, simulated at PopED's values.
"""

import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import boxlab

NAMES = "CL", "V", "ka", "var CL", "var V", "var ka", "var error"
VALUES = np.array([0.15, 8.0, 1.0, 0.07, 0.02, 0.6, 0.01])
PRIOR_SDS = np.array([0.5] * 3 + [0.7] * 4)
TIMES = 0.5, 1, 2, 6, 24, 36, 72, 120
POPED = np.array([4.738, 2.756, 13.926, 25.627, 30.344, 25.777, 11.171])  # in %, of 32 subjects
POPED_LOG_DET = 52.44799


def concentration(time, cl, v, ka, exp=jnp.exp):
    return 70 * ka / (v * ka - cl) * (exp(-cl / v * time) - exp(-ka * time))


def warfarin(time):
    theta = jnp.exp(numpyro.sample("log_theta", dist.Normal(np.log(VALUES), PRIOR_SDS)))
    eta = numpyro.sample("eta", dist.Normal(0, jnp.sqrt(theta[3:6])))
    mean = concentration(time, *theta[:3] * jnp.exp(eta))
    numpyro.sample("conc", dist.Normal(mean, jnp.sqrt(theta[6]) * mean))


MODEL = boxlab.Model(warfarin, design={"time": (0.1, 120.0)}, per_group={"subject": ["eta"]})


def show(title, percents):
    print(f"{title:<32}" + "".join(f"{value:>10.3f}" for value in percents), flush=True)


def spent(title, started):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{title}: {time.process_time() - started:.0f} CPU s, peak {peak:.2f} GB", flush=True)


def refit(plan, seed):
    rng, lab = np.random.default_rng(seed), boxlab.Lab(MODEL, seed=seed)
    effects = rng.normal(0, np.sqrt(VALUES[3:6]), (len(plan) // len(TIMES), 3))
    for run in plan:
        own = VALUES[:3] * np.exp(effects[int(run["subject"])])
        lab.tell(run, concentration(run["time"], *own, np.exp) * rng.normal(1, VALUES[6] ** 0.5))
    return lab.posterior().posterior["log_theta"].values.reshape(-1, len(NAMES))


def main(subjects=32, refits=3):
    inquiry = boxlab.Lab(MODEL)._inquiry
    plan = [{"time": t, "subject": str(subject)} for subject in range(subjects) for t in TIMES]
    designs = inquiry.space.read_all(plan)
    program, rows = inquiry.units(designs)
    information = subjects * np.asarray(jax.jit(program.fisher)(np.zeros(len(NAMES)), rows[0], 0))
    scales = PRIOR_SDS * VALUES
    log_det = np.linalg.slogdet(32 / subjects * information / np.outer(scales, scales))[1]
    print(f"ln det of 32 subjects: {log_det:.5f}, PopED {POPED_LOG_DET}")
    print(f"{'relative error, %':<32}" + "".join(f"{name:>10}" for name in NAMES))
    show("PopED", POPED * np.sqrt(32 / subjects))
    for title, prior in ("linearised", 0), ("linearised, with the priors", np.eye(len(NAMES))):
        show(title, 100 * PRIOR_SDS * np.sqrt(np.diag(np.linalg.inv(information + prior))))
    started = time.process_time()
    found = inquiry.evaluate(designs, None)
    show("evaluate", 100 * found.sd["log_theta"])
    spent(f"EIG {found.eig:.2f} ± {found.stderr:.2f} nats", started)
    for seed in range(refits):
        started = time.process_time()
        draws = refit(plan, seed)
        show(f"refit {seed}", 100 * draws.std(axis=0))
        show("  its mean's distance, in sds", (draws.mean(axis=0) - np.log(VALUES)) / draws.std(0))
        spent("  told and fitted", started)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
