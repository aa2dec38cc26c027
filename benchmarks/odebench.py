"""`discover --dynamics` on ODEBench, beside PySINDy and PySR.

    python benchmarks/odebench.py SYSTEMS.json OUT --noise 0.03 --methods apprentice pysr
    peers/bin/python benchmarks/odebench.py SYSTEMS.json OUT --noise 0.03 --methods weak ensemble

A case is one path of 512 points, of a system with at most three states. It passes if the printed
equations, solved by SciPy, have a variance-weighted R² above 0.9: from the start that was seen
(reconstruction), or from the other one (generalisation). Results are added to the file OUT, and a
run goes on from those. The table is of all of them.
"""

import argparse
import json
import math
import resource
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

TIMES = np.linspace(0, 10, 512)
HALVES = {"odd": 1, "even": 0}


def read_systems(path, half):
    """ODEBench's own file, or one with only `id`, `equations` and `starts`."""
    listed = json.loads(path.read_text())
    for each in listed["systems"] if isinstance(listed, dict) else listed:
        equations = each.get("equations") or each["substituted"][0]
        if len(equations) <= 3 and (half is None or each["id"] % 2 == HALVES[half]):
            yield each["id"], equations, np.array(each.get("starts") or each["init"], float)


def rates_of(equations):
    names = sympy.symbols(f"x_:{len(equations)}")
    return sympy.lambdify([sympy.Symbol("t"), names], [sympy.sympify(each) for each in equations])


@np.errstate(all="ignore")
def solved(equations, start, times=TIMES):
    """NaN if it blows up or takes too long."""
    rates, calls, path = (
        rates_of(equations),
        iter(range(200_000)),
        np.full((len(times), len(start)), np.nan),
    )

    def counted(t, x):
        next(calls)
        if not np.abs(slopes := np.array(rates(t, x), float)).max() < 1e12:
            raise StopIteration
        return slopes

    try:
        y = solve_ivp(counted, (0, times[-1]), start, t_eval=times, rtol=1e-9, atol=1e-11).y
    except (StopIteration, ArithmeticError, TypeError):
        return path
    path[: np.shape(y)[-1]] = np.transpose(y)
    return path


def r_squared(path, truth):
    return float(
        np.nan_to_num(
            1 - ((path - truth) ** 2).sum() / (truth.var(axis=0).sum() * len(truth)), nan=-1
        ).clip(-1)
    )


def apprentice(y, seconds):
    import pandas as pd

    import boxlab

    table = pd.DataFrame(y, columns=(names := [f"x_{i}" for i in range(y.shape[1])]))
    found = boxlab.discover(table.assign(t=TIMES), target=names, time="t", dynamics=True)
    return list(found.equations.values())


def pysr(y, seconds):
    """On smoothed derivatives, for the CPU time that the Apprentice took."""
    from boxlab.agents.symbolic.pysr import PySR

    x, slopes = (savgol_filter(y, 25, 3, order, TIMES[1], axis=0)[::2] for order in (0, 1))
    search = PySR(seconds=math.ceil(seconds / y.shape[1]), functions=["sin", "cos", "exp", "log"])
    names = {f"x{i}": sympy.Symbol(f"x_{i}") for i in range(y.shape[1])} | {
        "square": lambda v: v**2
    }
    fronts = [
        [sympy.sympify(text, names) for text in search.search(x, each, 0)] for each in slopes.T
    ]
    # Of the fronts' formulas of each size, those whose path is nearest to the readings.
    systems = (
        [
            str([f for f in front if sympy.count_ops(f) <= size or f is front[0]][-1])
            for front in fronts
        ]
        for size in (2, 4, 6, 9, 13, 20)
    )
    return best_of(systems, x[0], y)


def sindy(y, weak):
    """Cubics, or those with sines and cosines too, at the threshold whose path fits best."""
    import pysindy as ps

    def systems():
        for periodic in (False, True):
            library = ps.PolynomialLibrary(3)
            library = library + ps.FourierLibrary() if periodic else library
            for threshold in (0.003, 0.02, 0.1, 0.3):
                np.random.seed(0)
                optimizer, own = ps.STLSQ(threshold, alpha=1e-5), library
                if weak:
                    own = ps.WeakPDELibrary(
                        function_library=library, spatiotemporal_grid=TIMES, K=100
                    )
                else:
                    optimizer = ps.EnsembleOptimizer(optimizer, bagging=True, n_models=20)
                smoothed = ps.SmoothedFiniteDifference(smoother_kws={"window_length": 25})
                model = ps.SINDy(optimizer, own, smoothed).fit(y, t=TIMES)
                names = library.fit(y).get_feature_names([f"x_{i}" for i in range(y.shape[1])])
                terms = [name.replace(" ", "*").replace("^", "**") for name in names]
                yield [
                    "+".join(f"({c})*{term}" for c, term in zip(row, terms, strict=True) if c)
                    or "0"
                    for row in model.coefficients()
                ]

    with warnings.catch_warnings(action="ignore"):
        return best_of(systems(), savgol_filter(y, 25, 3, axis=0)[0], y)


def best_of(systems, start, y):
    """By BIC, of the path from the smoothed start."""

    def bic(equations):
        numbers = sum(len(sympy.sympify(each).atoms(sympy.Float)) for each in equations)
        return y.size * np.log(1 - r_squared(solved(equations, start), y)) + numbers * np.log(
            y.size
        )

    return min({tuple(each): each for each in systems}.values(), key=bic)


METHODS = {
    "apprentice": apprentice,
    "weak": lambda y, _: sindy(y, True),
    "ensemble": lambda y, _: sindy(y, False),
    "pysr": pysr,
}


def share(values):
    return f"{sum(values)} of {len(values)} ({np.mean(values):.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--noise", type=float, default=0.03)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--starts", type=int, nargs="+", default=[0, 1], choices=[0, 1])
    parser.add_argument("--methods", nargs="*", default=["apprentice"], choices=METHODS)
    options = parser.parse_args()
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    done = {tuple(each["case"]): each for each in map(json.loads, lines)}
    for number, truth, starts in read_systems(options.systems, options.half):
        for seen in options.starts:
            for method in options.methods:
                if (case := (method, options.noise, number, seen)) in done:
                    continue
                paths = [solved(truth, start) for start in starts]
                errors = np.random.default_rng([number, seen]).standard_normal(paths[seen].shape)
                ours, began = (
                    done.get(("apprentice", *case[1:]), {"seconds": 15}),
                    time.process_time(),
                )
                equations = METHODS[method](
                    paths[seen] * (1 + options.noise * errors), ours["seconds"]
                )
                seconds = ours["seconds"] if method == "pysr" else time.process_time() - began
                fits = [r_squared(solved(equations, starts[k]), paths[k]) for k in (seen, 1 - seen)]
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
                done[case] = {
                    "case": case,
                    "equations": equations,
                    "r2": fits,
                    "seconds": seconds,
                    "peak": peak,
                }
                with options.out.open("a") as file:
                    print(json.dumps(done[case]), file=file)
    groups = defaultdict(list)
    for (method, noise, number, _), each in done.items():
        groups[method, noise, "odd" if number % 2 else "even"].append(each)
    print(
        "| method | noise | ids | reconstruction | generalisation | median CPU s | most | peak GB |"
    )
    print("|---" * 8 + "|")
    for (method, noise, half), own in sorted(groups.items()):
        passed, seconds = np.array([each["r2"] for each in own]) > 0.9, [e["seconds"] for e in own]
        cost = f"{np.median(seconds):.1f} | {max(seconds):.0f} | {max(e['peak'] for e in own):.1f}"
        print(f"| {method} | {noise:.0%} | {half} | {' | '.join(map(share, passed.T))} | {cost} |")


if __name__ == "__main__":
    main()
