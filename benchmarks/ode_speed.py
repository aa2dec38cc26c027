"""The cost of a new system's path with its derivatives: boxlab's interpreter, and diffrax.

    uv pip install diffrax && python benchmarks/ode_speed.py

A search meets hundreds of systems and solves each about ten times, so the first call counts most.
"""

import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from boxlab.agents.apprentice.dynamics.theories import read_theory
from boxlab.core.courses import Courses, Run, steady
from boxlab.core.data import Column
from boxlab.discovery.dynamics.paths import Pieces, Tolerance
from boxlab.discovery.dynamics.system import System

jax.config.update("jax_enable_x64", True)
TIMES, THETA, START = np.linspace(0, 10, 512), np.array([1.1, 0.4, 0.1, 0.6]), np.array([5.0, 2])


def ours(power):
    run = Run("1", TIMES, np.ones((len(TIMES), 2)), steady(0), START)
    courses = Courses((Column("x"), Column("y")), (), Column("t"), (run,))
    theory = read_theory(f"x' = a*x - b*x*y**{power}; y' = c*x*y - d*y", courses, {})
    system, pieces, tolerance = (
        System(tuple(theory.rates), (1, 1)),
        Pieces([run]),
        Tolerance(1e-5, np.full(2, 0.01)),
    )
    return lambda: pieces.solve(system, THETA[None], START[None, None], tolerance, True).slopes[0]


def theirs(power):
    def rates(t, z, p):
        return jnp.array(
            [p[0] * z[0] - p[1] * z[0] * z[1] ** power, p[2] * z[0] * z[1] - p[3] * z[1]]
        )

    def path(point):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            diffrax.Dopri5(),
            0,
            10,
            None,
            point[4:],
            point[:4],
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(1e-5, 1e-7),
            adjoint=diffrax.ForwardMode(),
        ).ys

    derived = jax.jit(jax.jacfwd(path))
    return lambda: np.asarray(derived(np.r_[THETA, START]))


def main():
    print(f"The derivatives agree to {np.abs(ours(1)() - theirs(1)()).max():.0e}.")
    print("| solver | first call, CPU ms | later calls |\n|---|---|---|")
    for name, make in {"boxlab": ours, "diffrax": theirs}.items():
        spans = []
        for power in (2, 3, 4):
            began = time.process_time()
            (solve := make(power))()
            first = time.process_time()
            for _ in range(50):
                solve()
            spans.append([first - began, (time.process_time() - first) / 50])
        print(
            f"| {name} | {' | '.join(f'{1000 * each:.2f}' for each in np.median(spans, axis=0))} |"
        )


if __name__ == "__main__":
    main()
