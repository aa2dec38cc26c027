"""A fitted system: its draws, its estimates, and its paths along old runs and new ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from boxlab.core.courses import Courses, Run
from boxlab.core.data import Floats
from boxlab.core.modelling import FittedModel, ParameterSummary
from boxlab.core.posterior import Places, checked_draws
from boxlab.discovery.dynamics.noise import Noise, neighbours
from boxlab.discovery.dynamics.paths import PULSE_STEPS, Pieces, Tolerance
from boxlab.discovery.dynamics.sampling import Sampler, Space, Unknowns
from boxlab.discovery.dynamics.shooting import Mode
from boxlab.discovery.dynamics.system import System
from boxlab.discovery.dynamics.writing import write_program
from boxlab.discovery.fit import GOOD_ESS, GOOD_R_HAT
from boxlab.discovery.regression.equation import plain_name, summarised
from boxlab.errors import InputError
from boxlab.formulas.pulses import TIME, UnresolvedPulse, stops
from boxlab.formulas.tree import symbol
from boxlab.inference.laplace import Laplace

ROUGH_DRAWS, DRAWS = 256, 1000
DIGITS = 7  # in `equations`, enough that they give the fitted path again

Care = Literal["rough", "checked", "careful"]


class FittedSystem(FittedModel):
    """`data` has the time and the run as inputs. `chains` and `laplace` are of points of `space`.

    `divergence` is that of the posterior from `gaussian`, in nats.
    """

    language = "NumPyro"

    def __init__(
        self,
        space: Space,
        chains: Floats,
        laplace: Laplace,
        rtol: float,
        divergence: float,
        diagnostics: Mapping[str, float],
    ) -> None:
        self.space, self.chains, self.laplace = space, chains, laplace
        self.system, self.courses, self.noise = space.system, space.courses, space.noise
        self.divergence, self.diagnostics = divergence, diagnostics
        usual = self.noise.tolerance(np.array(self.system.sizes), 20)
        self.tolerance: Tolerance = usual._replace(relative=rtol)
        self.data = self.courses.table
        self.points = chains.reshape(chains.shape[0] * chains.shape[1], -1)
        self.draws, self.mode = space.unknowns(self.points), space.unknowns(laplace.mode[None])
        self.draw_count, self.details = len(self.points), dict(diagnostics)
        self._names = [plain_name(column.name) for column in self.courses.states]
        self.summary = "; ".join(self.system.lines(self.courses, self.mode.theta[0]))
        self.cautions = tuple(self._cautions())

    @classmethod
    def sampled(
        cls, system: System, courses: Courses, noise: Noise, mode: Mode, seed: int, care: Care
    ) -> "FittedSystem":
        space, rng = Space(system, courses, noise), np.random.default_rng(seed % 2**64)
        sampler, diagnostics = Sampler(space, mode), {}
        start, count = sampler.start, ROUGH_DRAWS if care == "rough" else DRAWS
        if not len(start.mode):  # all was given, and it fits exactly
            return cls(space, np.zeros((4, count // 4, 0)), start, mode.rtol, 0.0, {})
        if care == "rough":
            chains = sampler.rough(count, rng).reshape(4, count // 4, -1)
        else:
            found = sampler.careful(rng, patient=care == "careful")
            chains = found.draws
            diagnostics = {
                "r_hat": float(np.nan_to_num(found.r_hat, nan=99.0, posinf=99.0)),
                "ess": float(np.nan_to_num(min(found.effective_sizes))),
                "divergences": found.divergences,
            }
        points = chains.reshape(-1, chains.shape[-1])
        energies = sampler.potential(points[:: len(points) // 128], False)[0]
        # The search held the weights fixed, which can leave its mode outside the posterior.
        low, high = np.quantile(points[:, : space.count], [0.1, 0.9], axis=0)
        if not ((low <= start.mode[: space.count]) & (start.mode[: space.count] <= high)).all():
            tried = np.r_[[start.mode, points.mean(axis=0)], points[:: len(points) // 128]]
            lowest = np.argmin([*sampler.potential(tried[:2], False)[0], *energies])
            start = start._replace(mode=tried[lowest])
        best = _nearest_gaussian(points, start)
        entropy = energies.mean() + sampler.around(best).log_evidence(rng)
        cross = _cross_entropy(points[:: len(points) // 128], best)
        divergence = float(np.nan_to_num(cross - entropy, nan=1e6).clip(0, 1e6))
        return cls(space, chains, start, mode.rtol, divergence, diagnostics)

    @cached_property
    def gaussian(self) -> Laplace:
        return _nearest_gaussian(self.points, self.laplace)

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        return write_program(self.space, self.mode, self.tolerance.relative)

    @cached_property
    def equations(self) -> dict[str, str]:
        """Each state's derivative, at the posterior's mode."""
        rates = self.system.texts(self.courses, self.mode.theta[0], DIGITS)
        return {column.name: rate for column, rate in zip(self.courses.states, rates, strict=True)}

    @cached_property
    def equation(self) -> str:  # type: ignore[override]
        lines = self.system.lines(self.courses)
        for place in self.system.varied:
            name = self.system.parameters[place].name.removesuffix("_scaled")
            name = name if name in self.system.shown else name.removeprefix("minus_")
            spread = f"the sd of its logarithm is {self.system.spreads[place]:.2g}"
            lines.append(f"{name} is a typical run's: between runs, {spread}")
        for place in self.courses.measured:
            name, knee = self._names[place], self.noise.knees[place]
            shape = "" if np.isinf(knee) else f"*sqrt({name}**2 + {knee:.2g}**2)"
            lines.append(f"a reading of {name} has the sd noise[{name}]{shape}")
        if self.noise.memory:
            apart = f"errors that are {self.noise.step:.3g} apart in time"
            lines.append(f"{apart} have the correlation {self.noise.memory:.2f}")
        return "\n".join(lines)

    @cached_property
    def estimates(self) -> Sequence[ParameterSummary]:  # type: ignore[override]
        """Only from chains that were checked."""
        return [summarised(*each) for each in self._named.items()] if self.diagnostics else []

    def parameter_draws(self) -> Mapping[str, Floats]:
        return {name: values.reshape(self.chains.shape[:2]) for name, values in self._named.items()}

    def log_evidence(self) -> float:
        return self.laplace.log_evidence

    def paths(self, runs: Sequence[Run], which: Places | None = None, seed: int = 0) -> Floats:
        """Shaped (draws, rows, states), and NaN from where a path blows up. None is the mode.

        A run that was not fitted starts at what is known, or else at its first readings.
        """
        unknowns, labels = self._chosen(which), [run.label for run in self.courses.runs]
        rng, starts = np.random.default_rng(seed % 2**64), []
        for run in runs:
            if run.label in labels:
                starts.append(unknowns.starts[:, labels.index(run.label)])
                continue
            self.courses.check_start(run)
            first = run.first_readings
            errors = rng.standard_normal(unknowns.scales.shape) * (which is not None)
            read = first + errors * unknowns.scales * self.noise.shapes(first)
            picked = rng.integers(len(labels), size=len(read))
            usual = unknowns.starts[np.arange(len(read)), picked, : len(first)]
            own = np.where(np.isnan(run.start), np.where(np.isnan(read), usual, read), run.start)
            effects = rng.standard_normal((len(read), len(self.system.varied)))
            starts.append(np.c_[own, effects * (which is not None)])
        every = np.stack(starts, axis=1)
        return Pieces(runs).solve(self.system, unknowns.theta, every, self.tolerance, False).values

    def sd(self, paths: Floats, which: Places | None = None) -> Floats:
        return np.asarray(self._chosen(which).scales[:, None] * self.noise.shapes(paths))

    def forecast(self, runs: Sequence[Run], which: Places) -> tuple[Floats, Floats]:
        """The mean and sd of each reading given the fitted ones."""
        paths = self.paths(runs, which)
        sd, (links, errors) = self.sd(paths, which), self._last_errors(runs, which)
        return paths + sd * links * errors, sd * np.sqrt(1 - links**2)

    def readings(self, runs: Sequence[Run], which: Places, seed: int) -> Floats:
        """As `paths`, with the noise."""
        paths = self.paths(runs, which, seed + 1)
        z = np.random.default_rng(seed % 2**64).standard_normal(paths.shape)
        if self.noise.memory:
            series, (lasting, errors) = self.courses.with_runs(runs), self._last_errors(runs, which)
            is_later = lasting.max(axis=1) > 0
            parts = 2 * series.run_of_row + is_later
            gaps = neighbours(series.times, parts, np.ones((len(parts), 1), bool))[1]
            for row, gap in enumerate(gaps[:, 0]):
                link, before = self.noise.links(gap), z[:, row - 1]
                if is_later[row] and np.isinf(gap):
                    link, before = lasting[row], errors[:, row]
                z[:, row] = link * before + np.sqrt(1 - link**2) * z[:, row]
        return paths + self.sd(paths, which) * z

    def _last_errors(self, runs: Sequence[Run], which: Places) -> tuple[Floats, Floats]:
        """For rows past a fitted run's end: their links to its last standard errors, and those."""
        fitted = {run.label: run for run in self.courses.runs if self.noise.memory}
        links, errors = [], []
        for run in runs:
            links.append(np.zeros((len(run.times), len(self._names))))
            errors.append(np.zeros((len(which), *links[-1].shape)))
            if (old := fitted.get(run.label)) and (is_later := run.times > old.times[-1]).any():
                paths = self.paths([old], which)
                z = np.nan_to_num((old.values - paths) / self.sd(paths, which))
                for state in np.flatnonzero(~np.isnan(old.values).all(axis=0)):
                    last = np.flatnonzero(~np.isnan(old.values[:, state]))[-1]
                    gaps = run.times[is_later] - old.times[last]
                    links[-1][is_later, state] = self.noise.links(gaps)
                    errors[-1][..., state] = z[:, [last], state]
        return np.concatenate(links), np.concatenate(errors, axis=1)

    def predict(self, x: Floats) -> Floats:
        return self.simulate(x, np.arange(self.draw_count), 0)

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        runs, order = self._runs_at(x)
        found = self.readings(runs, checked_draws(draws, self.draw_count), seed)
        return found[:, order][..., self.courses.measured]

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        """Of each row alone, whatever the other rows of `x`. A gap adds nothing."""
        runs, order = self._runs_at(x)
        moments = self.forecast(runs, checked_draws(draws, self.draw_count))
        mean, sd = (each[:, order][..., self.courses.measured] for each in moments)
        terms = -(((y[:, None] - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2
        return np.asarray(np.where(np.isnan(y[:, None]), 0, np.fmax(terms, -np.inf)).sum(axis=3))

    def _runs_at(self, x: Floats) -> tuple[list[Run], Places]:
        """The fitted runs with these times, and where each row of `x` is among theirs."""
        order, runs = np.lexsort(x.T), []
        for code in np.unique(x[:, 1]).astype(int):
            run, times = self.courses.runs[code], np.sort(x[x[:, 1] == code, 0])
            if times[0] < run.begin:
                raise InputError(
                    f"The time {times[0]:g} is before its run began, at {run.begin:g}."
                )
            runs.append(replace(run, times=times))
        return runs, np.argsort(order)

    def _chosen(self, which: Places | None) -> Unknowns:
        return self.mode if which is None else Unknowns(*(each[which] for each in self.draws))

    @cached_property
    def _named(self) -> dict[str, Floats]:
        found, runs = self.system.shown_values(self.draws.theta), self.courses.runs
        for run, state in np.argwhere(self.space.pieces.is_free[:, : len(self._names)]).tolist():
            label = self._names[state] + f", {runs[run].label}" * (len(runs) > 1)
            found[f"start[{label}]"] = self.draws.starts[:, run, state]
        for state in np.flatnonzero(self.space.is_noisy).tolist():
            found[f"noise[{self._names[state]}]"] = self.draws.scales[:, state]
        return found

    def _cautions(self) -> Iterator[str]:
        found = self.diagnostics
        if found and (found["r_hat"] > GOOD_R_HAT or found["ess"] < GOOD_ESS):
            yield (
                f"The chains mixed poorly: R-hat is {found['r_hat']:.2f} and the effective sample "
                f"size is {found['ess']:.0f}. The intervals may be too narrow."
            )
        if found and found["divergences"] > self.draw_count / 100:
            yield f"{found['divergences']} of {self.draw_count} draws diverged."
        if (self.noise.is_floored & (self.courses.counts > 0)).any():
            yield "The path fits to within 0.01%, so the noise and the intervals are only bounds."
        if self.system.may_pulse and any(map(self._is_abrupt, self.courses.runs)):
            yield (
                "A rate changes too abruptly in time for the solver to be sure to follow it, so "
                "the fit may be wrong. Give a brief dose as --pulse, and a switch as an input."
            )
        for each, values in zip(self.system.parameters, self.draws.theta.T, strict=True):
            if each.vague and np.log(values).std() > 1.5:
                yield (
                    f"The runs do not determine {each.name}. It was taken as positive: if it may "
                    f"be 0 or less, give it a prior such as Normal(0, 1)."
                )

    def _is_abrupt(self, run: Run) -> bool:
        """Whether, at the mode, the solver could step over a part of a rate."""
        if not (span := run.times[-1] - run.begin):
            return False
        *names, time = (f"x{place}" for place in range(len(self.courses.variables)))
        since = {time: symbol(TIME) + run.begin}
        rates = [rate.substitute(since) for rate in self.system.filled(self.mode.theta[0])]
        (path,) = self.paths([run])

        def variables(at: Floats) -> dict[str, Floats]:
            states = [np.interp(at + run.begin, run.times, each) for each in path.T]
            return dict(zip(names, [*states, *run.inputs_at(at + run.begin).T], strict=True))

        try:
            with np.errstate(all="ignore"):
                return bool(len(stops(rates, variables, span, PULSE_STEPS)))
        except UnresolvedPulse:
            return True

    def stored(self) -> dict[str, Any]:
        """All but its runs, as numbers, arrays and text."""
        return {
            "system": self.system.as_json(),
            "noise": vars(self.noise),
            "chains": self.chains,
            "laplace": list(self.laplace),
            "rtol": self.tolerance.relative,
            "divergence": self.divergence,
            "diagnostics": self.diagnostics,
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], courses: Courses) -> "FittedSystem":
        noise = Noise(**stored["noise"] | {"is_floored": stored["noise"]["is_floored"] > 0})
        space = Space(System.from_json(stored["system"]), courses, noise)
        others = (stored[key] for key in ("rtol", "divergence", "diagnostics"))
        return cls(space, stored["chains"], Laplace(*stored["laplace"]), *others)


def _nearest_gaussian(points: Floats, laplace: Laplace) -> Laplace:
    """The one with the draws' moments, if it is better by more than chance would make it."""
    count, size = points.shape
    if not size or len(np.unique(points[:, 0])) < 4 * size:
        return laplace
    z = np.linalg.solve(laplace.root, (points - laplace.mode).T)
    root = laplace.root @ np.linalg.cholesky(np.atleast_2d(np.cov(z)) + 0.01 * np.eye(size))
    matched = laplace._replace(mode=points.mean(axis=0), root=root)
    gain = _cross_entropy(points, laplace) - _cross_entropy(points, matched)
    return matched if gain > size * (size + 3) / count else laplace


def _cross_entropy(points: Floats, gaussian: Laplace) -> float:
    z = np.linalg.solve(gaussian.root, (points - gaussian.mode).T)
    volume = np.linalg.slogdet(gaussian.root)[1]
    return float((z**2 + np.log(2 * np.pi)).sum(axis=0).mean() / 2 + volume)
