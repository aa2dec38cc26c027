"""What the prior and the observations say about a world. It never holds the drawn latents."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.core.metrics import ErrorRate, Metric
from boxlab.core.posterior import Places, Posterior, checked_draws
from boxlab.core.reading import quote
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.errors import ImpossibleObservation, InputError
from boxlab.inference.sampler import Run, Sampler
from boxlab.inference.subjects import SubjectSampler, label_of
from boxlab.model.kept import stored
from boxlab.model.marginal import Marginal
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program, density_rows, derived_rows
from boxlab.model.unrolling import SMALL_LOOPS
from boxlab.model.world import World, program_of

_DRAWS, _PRIOR_DRAWS = 1000, 4000
_FEWER_DRAWS, _MANY_PAIRS = 384, 500  # of samples that share a subject, from which fewer are drawn
_CHAINS, _DRAWS_IN_A_CHAIN = 4, 2000

_compiled = partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)


class _Draws(NamedTuple):
    """Of one factor."""

    run: Run
    z: Floats
    latents: Mapping[str, Floats]


class WorldPosterior(Posterior):
    """It takes a table whole or row by row, and the two agree within Monte Carlo error."""

    draw_count = _DRAWS

    def __init__(self, world: World, space: Space, seed: int) -> None:
        self.world, self.space, self.seed = world, space, seed
        program, size = program_of(world), world.num_particles
        self.sampler = (
            SubjectSampler(program, seed, size)
            if isinstance(program, Marginal)
            else Sampler(program, seed, size)
        )
        self.known: dict[str, tuple[float, ...]] = {}  # fixed outcomes, by design
        self.observations: list[Observation] = []

    def observe(self, observation: Observation, check: bool = False) -> None:
        """With `check` it is a measurement, not a draw from the model: see `Sampler.observe`."""
        name = self.space.format(observation.design)
        if isinstance(self.sampler, SubjectSampler):
            label = label_of(self.space, observation.design)
            self.sampler.observe(observation.inputs, observation.outcome, check, label)
        elif name not in self.known:
            self.sampler.observe(observation.inputs, observation.outcome, check)
        elif self.known[name] != observation.outcome:
            raise ImpossibleObservation(
                "that design has one fixed outcome, and gave another before"
            )
        if self.world.fixed_outcomes:
            self.known[name] = observation.outcome
        self.observations.append(observation)
        self.space = self.space.after(observation)
        for derived in ("data", "_draws"):
            vars(self).pop(derived, None)

    def observation(self, design: Design, report: object) -> Observation:
        """It holds what was reported, and nothing that was kept back."""
        inputs = self.space.inputs(design)
        outcome, report = self.world.read_measurement(report, inputs)
        return Observation(design, report, inputs, tuple(outcome.tolist()))

    def record(self, design: object, outcome: object) -> Observation:
        """Observe what a user typed. An impossible outcome raises, and changes nothing."""
        parsed = self.space.read(design)
        try:
            observation = self.observation(parsed, outcome)
            self.observe(observation, check=True)
        except InputError as error:
            cause = str(error).rstrip(".")
            raise ImpossibleObservation(
                f"Impossible observation {quote(outcome)} at {self.space.state(parsed, True)}: "
                f"{cause[0].lower()}{cause[1:]}."
            ) from None
        return observation

    def units(self, designs: Sequence[Design], checked: bool = True) -> tuple[Program, Floats]:
        """A plan as rows of a program's inputs, whose outcomes are independent given the latents.

        That program has the coordinates of the sampler's. Under `per_group` a row is a subject, in
        the order of first appearance. It begins with the inputs of that subject's samples, one
        after another: see `subjects.places`. Its outcomes are conditional on the subject's earlier
        ones. Only if `checked` is the rule that integrates out the effects fit for densities.
        """
        return self._units(designs, False, checked)

    def each_alone(self, designs: Sequence[Design], checked: bool = True) -> tuple[Program, Floats]:
        """As `units`, with one row for each design, were it the only experiment."""
        return self._units(designs, True, checked)

    def _units(
        self, designs: Sequence[Design], apart: bool, checked: bool
    ) -> tuple[Program, Floats]:
        inputs = np.array([self.space.inputs(design) for design in designs])
        if not isinstance(self.sampler, SubjectSampler):
            return self.sampler.program, inputs
        labels = [label_of(self.space, design) for design in designs]
        return self.sampler.units(inputs, labels, apart, checked)

    def catch_up(self, observations: Sequence[Observation]) -> None:
        """Take in the observations beyond those already held."""
        for observation in observations[len(self.observations) :]:
            self.observe(observation)

    def branch(self, replicate: int) -> Self:
        """A copy that can be told outcomes which have not happened."""
        twin = copy.copy(self)
        twin.sampler, twin.known = self.sampler.branch(replicate), dict(self.known)
        twin.observations = list(self.observations)
        return twin

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        rows, outcomes = self.observations, self.world.outcomes()
        if self.world.fixed_outcomes:  # a repeated design repeats its outcome
            rows = list({seen.inputs: seen for seen in rows}.values())
        x = np.reshape([seen.inputs for seen in rows], (len(rows), len(self.space.columns)))
        y = np.reshape([seen.outcome for seen in rows], (len(rows), len(outcomes)))
        return Dataset(self.space.columns, outcomes, x, y)

    def prior(self) -> Self:
        return type(self)(self.world, self.space, self.seed)

    def log_evidence(self, replicate: int = 0) -> float:
        return sum(float(run.log_evidence) for run in self.sampler.replicate(replicate))

    def parameter_draws(self) -> Mapping[str, Floats]:
        """With the deterministic sites that follow from them. Each chain is an independent run."""
        # Shuffled, since relatives lie side by side and would pass for autocorrelation.
        picks = np.random.default_rng(self.seed).permutation(self.sampler.size)[:_DRAWS_IN_A_CHAIN]
        chains, program = [self.sampler.draws(r) for r in range(_CHAINS)], self.sampler.program
        if program.derived_names and program.num_factors == 1:
            chains = [c | jax.tree.map(np.asarray, derived_rows(program, c, 0)) for c in chains]
        return {name: np.stack([chain[name][picks] for chain in chains]) for name in chains[0]}

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        draws, blank = checked_draws(draws, _DRAWS), np.zeros(len(self.data.outcomes))
        found = np.empty((len(draws), len(x), len(blank)))
        for start in range(0, len(draws), _DRAWS):
            some = draws[start : start + _DRAWS]
            latents = self._latents(np.resize(some, _DRAWS))
            for row, inputs in enumerate(x):
                drawn = self._at(latents, inputs, blank, subseed(seed, start, row))[0]
                found[start : start + _DRAWS, row] = drawn[: len(some)]
        return found

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        draws, latents = checked_draws(draws, _DRAWS), self._latents(np.arange(_DRAWS))
        found = np.empty((len(y), len(draws), len(x)))
        for table, row in np.ndindex(len(y), len(x)):
            found[table, :, row] = self._at(latents, x[row], y[table, row], 0)[1][draws]
        return found

    def sample(self, draws: int, outcomes: Places, seed: int) -> PosteriorSample:
        data, draws, program = self.data, min(draws, _DRAWS), self.sampler.program
        scored, x, count = program, data.x, _DRAWS
        if isinstance(self.sampler, SubjectSampler):
            labels = [label_of(self.space, seen.design) for seen in self.observations]
            scored, x = self.sampler.in_turn(data.x, data.y, labels)
            if scored.earlier * len(x) > _MANY_PAIRS:
                draws = count = min(draws, _FEWER_DRAWS)
        latents = self._latents(np.arange(count))
        replicates = np.empty((draws, len(data), len(outcomes)))
        terms, sides = np.empty(replicates.shape[:2]), np.empty(replicates.shape[1:])
        for row, (inputs, outcome) in enumerate(zip(x, data.y, strict=True)):
            drawn, density, side = self._at(latents, inputs, outcome, row, scored)
            replicates[:, row], terms[:, row] = drawn[:draws, outcomes], density[:draws]
            sides[row] = side[0, outcomes]
        rng, priors = np.random.default_rng(seed), []
        for run, z, _ in self._draws:
            prior, log_prior = priors_at(program, z, data.x[0], run.factor, rng, run.seed)
            priors.append(prior)
        y = data.y[:, outcomes]
        bounds = np.where(sides < 0, -np.inf, y), np.where(sides > 0, np.inf, y)
        return PosteriorSample(
            Dataset(data.inputs, tuple(data.outcomes[place] for place in outcomes), data.x, y),
            replicates,
            terms,
            log_prior[:draws] if program.num_factors == 1 else None,
            {name: values[:draws] for name, values in _joined(latents).items()},
            prior=_joined(priors),
            bounds=bounds if sides.any() else None,
        )

    def predict(self, inputs: Sequence[float]) -> Floats:
        """Draws of what predictions are about."""
        return self.sampler.predict(np.array(inputs))

    def best_prediction(self, inputs: Sequence[float], metric: Metric) -> Floats:
        """The answer with the least expected loss."""
        is_plain = len(self.world.outcomes()) == 1 and not self.world.predicted
        if not (is_plain and isinstance(metric, ErrorRate)):
            return metric.decide(self.predict(inputs))
        # Near even odds, the noise of simulated outcomes would decide the answer.
        particles = self.sampler.replicate(0)[0].particles
        high = np.array([metric.high], float)
        chances = density_rows(self.sampler.program, particles.latents, np.array(inputs), high)
        margin = particles.weights @ (chances - 0.5)
        return high if margin >= 0 else np.array([metric.low], float)

    @cached_property
    def _draws(self) -> list[_Draws]:
        rng, found = np.random.default_rng(self.seed), []
        for run in self.sampler.replicate(0):
            # Shuffled, since relatives lie side by side, and factors must be paired at random.
            picks, particles = rng.permutation(run.resampled)[:_DRAWS], run.particles
            latents = {name: np.asarray(each)[picks] for name, each in particles.latents.items()}
            found.append(_Draws(run, np.asarray(particles.z)[picks], latents))
        return found

    def _latents(self, draws: Places) -> list[dict[str, Floats]]:
        return [{name: v[draws] for name, v in each.latents.items()} for each in self._draws]

    def _at(
        self,
        latents: Sequence[Mapping[str, Floats]],
        inputs: Floats,
        outcome: Floats,
        stream: int,
        program: Program | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """`_row`, over all factors."""
        parts, program = np.reshape(outcome, (len(latents), -1)), program or self.sampler.program
        found = [
            _row(program, each.run.key, stream, values, inputs, part, each.run.factor)
            for each, values, part in zip(self._draws, latents, parts, strict=True)
        ]
        drawn, terms, sides = zip(*found, strict=True)
        return np.hstack(drawn), np.sum(terms, axis=0), np.hstack(sides)


def _joined(factors: Sequence[Mapping[str, Any]]) -> dict[str, Floats]:
    return {
        name: np.concatenate([each[name] for each in factors], -1).astype(float)
        for name in factors[0]
    }


@stored()
@_compiled
def _row(
    program: Program,
    key: Array,
    stream: int,
    latents: Latents,
    inputs: Array,
    outcome: Array,
    factor: Array,
) -> tuple[Array, Array, Array]:
    """For each draw: a replicate of one row, its outcome's log-likelihood and its censoring."""

    def one(key: Array, draw: Latents) -> tuple[Array, Array, Array]:
        sites = program.outcomes(draw, inputs, factor)
        stated = program.distributions_given(draw, inputs[: len(program.whole.inputs)])
        sides = [
            jnp.broadcast_to(_censored_side(unwrap(stated[name])), shape).ravel()
            for name, shape in zip(program.observed, program.outcome_shapes, strict=True)
        ]
        replicate = program.simulate(key, draw, inputs, factor)
        return replicate, program.log_density(sites, outcome), jnp.concatenate(sides)

    count = len(next(iter(latents.values())))
    return jax.vmap(one)(jax.random.split(jax.random.fold_in(key, stream), count), latents)


def _censored_side(site: Any) -> Any:
    """NumPyro's censored distributions take a flag, and draw uncensored values. 0.19 lacks them."""
    side = {"LeftCensoredDistribution": -1, "RightCensoredDistribution": 1}.get(type(site).__name__)
    return side * site.censored if side else 0


def priors_at(
    program: Program,
    z: Floats,
    inputs: Floats,
    factor: np.int64,
    rng: np.random.Generator,
    seed: int = 0,
) -> tuple[dict[str, Floats], Floats]:
    """Prior draws, and at each of `z` the log prior on the scale on which the model states it."""
    normal = rng.standard_normal((_PRIOR_DRAWS, program.dim))
    draws, stated = _priors(program, seed, normal, z, inputs, factor)
    return {name: np.asarray(values, float) for name, values in draws.items()}, np.asarray(stated)


@stored()
@_compiled
def _priors(
    program: Program, seed: int, normal: Array, z: Array, inputs: Array, factor: Array
) -> tuple[Latents, Array]:
    def log_prior(point: Array) -> Array:
        priors = program.distributions(point, inputs)
        latents = program.latents(point, factor)[0]
        return jnp.asarray(sum(priors[name].log_prob(v).sum() for name, v in latents.items()))

    keys = jax.random.split(jax.random.key(seed), len(normal))
    starts = jax.vmap(program.start, (0, 0, None))(keys, normal, factor)
    stated = jax.vmap(log_prior)(z) if program.num_factors == 1 else jnp.zeros(len(z))
    return program.all_latents(starts, factor)[0], stated
