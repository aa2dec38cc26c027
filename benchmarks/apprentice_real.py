"""The Apprentice's model average against a GLM, a GAM and boosting, on real tables' held-out rows.

    peers/bin/python benchmarks/apprentice_real.py HALF --methods glm gam boosting
    python benchmarks/apprentice_real.py HALF

real_tables.py picks the tables, and apprentice_peers.py says what to install for the peers. Each
result is kept in --out and not run again. The summary is of all that is there. Scores are log
densities per held-out row, so higher is better, and coverage is by the randomised PIT.
"""

import argparse
import json
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from real_tables import HALVES, Case, cases
from scipy import optimize, special, stats

PEERS = ("glm", "gam", "boosting")
BAND = (0.05, 0.95)


def outcome(case: Case) -> tuple[np.ndarray, np.ndarray, str]:
    """The training and held-out targets, and their kind. Only a real one is scored by a density."""
    y = pd.concat([case.training, case.test])[case.target]
    if y.nunique() == 2:
        y, kind = y == y.max(), "binary"
    else:
        kind = "count" if ((y >= 0) & (y % 1 == 0)).all() else "real"
    return *np.split(y.to_numpy(float), [len(case.training)]), kind


def mixture_scores(predictive, y: np.ndarray, kind: str) -> dict:
    """Each row's log density or mass, and the probabilities of less and of no more than it."""
    half = 0 if kind == "real" else 0.5
    if kind == "real":
        terms = predictive.logpdf(y)
    elif isinstance(predictive.dist, stats.rv_discrete):
        terms = predictive.logpmf(y)
    else:  # it is symmetric, and the lower tail keeps its precision
        mirrored = predictive.median() - np.abs(y - predictive.median())
        upper, lower = predictive.logcdf(mirrored + half), predictive.logcdf(mirrored - half)
        terms = upper + np.log(-np.expm1(lower - upper))
    return {
        "log_density": (special.logsumexp(terms, axis=0) - np.log(len(terms))).tolist(),
        "below": predictive.cdf(y - half).mean(axis=0).tolist(),
        "up_to": predictive.cdf(y + half).mean(axis=0).tolist(),
    }


def run_peer(method: str, case: Case) -> dict:
    import apprentice_peers

    y, held_out, kind = outcome(case)
    predictive, details = getattr(apprentice_peers, method)(case, y, kind)
    return mixture_scores(predictive, held_out, kind) | details


def run_apprentice(agents: list[str], case: Case) -> dict:
    """As `boxlab discover --test`. A held-out row that it leaves out has the score NaN."""
    import boxlab
    from boxlab.discovery.scoring import coverage, log_scores

    with tempfile.TemporaryDirectory() as folder:
        training, test = Path(folder, "training.csv"), Path(folder, "test.csv")
        case.training.to_csv(training, index=False)
        case.test.to_csv(test, index=False)
        roles = {"time": case.time} if case.time else {}
        result = boxlab.discover(training, target=case.target, test=test, agents=agents, **roles)
    job, found = result._job, result._found
    try:
        if "apprentice" in found.failures:
            raise RuntimeError(found.failures["apprentice"])
        data, first = job.test.data, found.programs[0]
        if (data.outcomes[0].kind == "real") != (outcome(case)[2] == "real"):
            raise RuntimeError(f"A {data.outcomes[0].kind} is not scored as the peers score it.")
        scores = np.full((2, len(case.test)), np.nan)
        rows = np.subtract(job.test.lines, 2)  # the header is line 1
        scores[:, rows] = log_scores(found.average, data), coverage(found.average, data)[:, 0]
    finally:
        job.close()  # so that its workers' time counts
    (diagnostics,) = first.details["outcomes"].values()
    return {
        "log_density": scores[0].tolist(),
        "covered": scores[1].tolist(),
        "summary": first.summary,
        "expected_nlpd": first.validation and first.validation.nlpd,
        "r_hat": diagnostics.get("r_hat"),
        "divergences": diagnostics.get("divergences"),
        "equation": first.equation,
        "models": [(model.weight, model.summary) for model in found.programs],
        "notes": [*job.notes, *first.cautions],
    }


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def keep(path: Path, run: Callable[[], dict]) -> None:
    wall, cpu = time.perf_counter(), cpu_seconds()
    try:
        result = run()
    except Exception as error:  # noqa: BLE001 - a failure is a result
        traceback.print_exc()
        result = {"failure": f"{type(error).__name__}: {error}"}
    result |= {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result))


def stderr(values) -> float:
    return np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan


def covered(result: dict) -> np.ndarray:
    """For each scored row, the chance that its randomised PIT is in the band."""
    if "covered" in result:
        return np.array(result["covered"])[~np.isnan(result["covered"])]
    below, up_to = np.array(result["below"]), np.array(result["up_to"])
    point = ((below >= BAND[0]) & (below <= BAND[1])).astype(float)
    inside = up_to.clip(*BAND) - below.clip(*BAND)
    return np.divide(inside, up_to - below, out=point, where=up_to > below)


def mean_score(result: dict, peer: dict | None = None) -> tuple[float, float]:
    """Per scored row, less the peer's if there is one, with its standard error."""
    scores = np.array(result["log_density"])
    gains = (scores - (peer["log_density"] if peer else 0))[~np.isnan(scores)]
    return gains.mean(), stderr(gains)


def share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})"


def describe(results: dict[str, dict]) -> Iterator[str]:
    """One method's results, by table."""
    good = {name: each for name, each in results.items() if "failure" not in each}
    yield f"{len(results)} tables, of which {len(results) - len(good)} failed"
    if not good:
        return
    rows = [covered(each) for each in good.values()]
    means = [each.mean() for each in rows]
    yield (
        f"90% bands cover {np.mean(means):.1%} ± {stderr(means):.1%} over tables, "
        f"and {np.concatenate(rows).mean():.1%} over rows"
    )
    if left_out := sum(np.isnan(each["log_density"]).sum() for each in good.values()):
        yield f"{left_out} held-out rows were not scored"
    if sampled := [each for each in good.values() if each.get("r_hat") is not None]:
        yield (
            f"of {len(sampled)} posteriors, {sum(each['r_hat'] > 1.05 for each in sampled)} have "
            f"R-hat over 1.05, and {sum(bool(each['divergences']) for each in sampled)} divergences"
        )
    for clock in ("cpu", "wall"):
        seconds = [each[clock] for each in results.values()]
        yield (
            f"{clock} seconds: median {np.median(seconds):.1f}, most {max(seconds):.1f}, "
            f"{sum(seconds):.0f} in all"
        )


def honesty(results: dict[str, dict]) -> Iterator[str]:
    """The held-out NLPD less `expected_nlpd`, which is positive if too much was promised."""
    promised = [each for each in results.values() if each.get("expected_nlpd") is not None]
    if not promised:
        return
    scores, errors = np.transpose([mean_score(each) for each in promised])
    gaps = -scores - [each["expected_nlpd"] for each in promised]
    errors = np.nan_to_num(errors, nan=1e3).clip(1e-9, 1e3)
    noise = optimize.brentq(lambda gap: stats.halfnorm.cdf(gap / errors).mean() - 0.5, 0, 1e4)
    yield (
        f"held-out NLPD less expected_nlpd, on {len(gaps)} tables: median {np.median(gaps):+.3f}, "
        f"median size {np.median(np.abs(gaps)):.3f} (target under 0.05); "
        f"the held-out rows' noise alone gives a median size of {noise:.3f}"
    )


def compare(ours: dict[str, dict], theirs: dict[str, dict]) -> Iterator[str]:
    """A table on which the Apprentice failed is not within a standard error, and has no gain."""
    names = [name for name in ours if "log_density" in theirs.get(name, {})]
    pairs = [mean_score(ours[name], theirs[name]) for name in names if "failure" not in ours[name]]
    if not pairs:
        return
    gains, errors = np.transpose(pairs)
    medians = np.median(np.random.default_rng(0).choice(gains, (2000, len(gains))), axis=1)
    yield f"within one standard error, or better: {share((gains >= -errors).sum(), len(names))}"
    yield (
        f"gain per row: mean {gains.mean():+.3f} ± {stderr(gains):.3f}, "
        f"median {np.median(gains):+.3f} ± {medians.std():.3f}, "
        f"10% trimmed mean {stats.trim_mean(gains, 0.1):+.3f}"  # an exact identity swamps a mean
    )
    yield (
        f"{(gains > 0).sum()} wins and {(gains < 0).sum()} losses; beyond one standard error, "
        f"{(gains > errors).sum()} and {(gains < -errors).sum()}"
    )


def table_line(case: Case, results: dict[str, dict[str, dict]]) -> str:
    ours = results["apprentice"][case.name]
    rows, columns = case.training.shape
    cells = [f"{case.name}, {outcome(case)[2]}, {rows} by {columns - 1}"]
    if "failure" in ours:
        return f"{cells[0]} | FAILED {ours['failure']}"
    cells.append(f"NLPD {-mean_score(ours)[0]:.3f} ± {mean_score(ours)[1]:.3f}")
    if ours["expected_nlpd"] is not None:
        cells[-1] += f", expected {ours['expected_nlpd']:.3f}"
    for peer in PEERS:
        if "log_density" in (theirs := results[peer].get(case.name, {})):
            gain, error = mean_score(ours, theirs)
            cells.append(f"{peer} {gain:+.3f} ± {error:.3f}" + " BEHIND" * int(gain < -error))
    cells += [f"covers {covered(ours).mean():.0%}", f"{ours['cpu']:.0f} s", ours["summary"]]
    return " | ".join(cells)


def summarise(results: dict[str, dict[str, dict]]) -> None:
    for method, own in results.items():
        lines = [*describe(own), *honesty(own)] if own else []
        if method in PEERS:
            lines += [f"the Apprentice, {line}" for line in compare(results["apprentice"], own)]
        if lines:
            print(f"\n{method}", *lines, sep="\n  ")
    print(
        "\nTargets: within one standard error of the GLM on 90% of tables; gains over the GLM and "
        "the GAM; coverage of 87% to 93%, and of at least 75% in forecasts."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("--series", action="store_true", help="forecasts, in place of tables")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as Stat2Data/Sparrows")
    parser.add_argument(
        "--methods",
        nargs="*",
        choices=["apprentice", *PEERS],
        default=["apprentice"],
        help="what to run; with none, only summarise",
    )
    parser.add_argument("--no-baseline", action="store_true", help="as --with apprentice")
    parser.add_argument("--again", action="store_true", help="replace these methods' results")
    parser.add_argument("--out", type=Path, default=Path("runs/apprentice_real"))
    parser.add_argument("--verbose", action="store_true", help="a line for each table")
    options = parser.parse_args()
    chosen = cases(options.half, options.series)
    if unknown := set(options.only or ()) - {case.name for case in chosen}:
        parser.error(f"Not in this half: {', '.join(unknown)}.")

    runs = {"apprentice": partial(run_apprentice, ["apprentice"] * options.no_baseline)}
    runs |= {peer: partial(run_peer, peer) for peer in PEERS}
    results = {method: {} for method in runs}
    for case in chosen:
        if options.only and case.name not in options.only:
            continue
        for method, run in runs.items():
            folder = "alone" if method == "apprentice" and options.no_baseline else method
            path = (
                options.out / folder / ("series" if case.time else "tables") / f"{case.name}.json"
            )
            if method in options.methods and (options.again or not path.exists()):
                keep(path, partial(run, case))
            if path.exists():
                results[method][case.name] = json.loads(path.read_text())
        if options.verbose and case.name in results["apprentice"]:
            print(table_line(case, results), flush=True)
    summarise(results)


if __name__ == "__main__":
    main()
