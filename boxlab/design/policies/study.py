"""Runs policies against drawn truths, and scores their whole sequences."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import NamedTuple

import numpy as np
from jax import Array

from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Design, Observation
from boxlab.design.env import Env
from boxlab.design.policies.adaptive import Greedy, LookAhead
from boxlab.design.policies.bounds import posterior_bracket, prior_bracket
from boxlab.design.policies.problem import Policy, Problem, random_policy
from boxlab.design.policies.sampling import draw_truth, measure
from boxlab.design.policies.static import d_optimal_policy, static_policy
from boxlab.errors import InputError, unknown_name
from boxlab.model.loader import require_world
from boxlab.model.world import World

Model = str | PathLike[str] | World | Env

POLICIES: dict[str, Callable[[Problem], Policy]] = {
    "random": random_policy,
    "static": static_policy,
    "d_optimal": d_optimal_policy,
    "greedy": Greedy,
    "lookahead": LookAhead,
}


class Mean(NamedTuple):
    """In nats. The standard error is NaN for a single term, or if a term is infinite."""

    value: float
    stderr: float

    @classmethod
    def of(cls, terms: Sequence[float]) -> "Mean":
        with np.errstate(invalid="ignore"):
            spread = np.std(terms, ddof=1) if len(terms) > 1 else np.nan
            return cls(float(np.mean(terms)), float(spread / np.sqrt(len(terms))))

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.stderr:.3f}"


@dataclass(frozen=True)
class Rollout:
    history: tuple[Observation, ...]
    terms: Mapping[str, float]  # by the name of the bound


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each policy's rollouts. Those at one index met the same truth, noise and contrasts."""

    rollouts: Mapping[str, Sequence[Rollout]]

    def score(self, policy: str, bound: str = "sPCE") -> Mean:
        """The bound's mean over the rollouts, as `value` and `stderr`."""
        return Mean.of(self._terms(policy, bound))

    def difference(self, policy: str, baseline: str, bound: str = "sPCE") -> Mean:
        """How much more `policy` learns than `baseline`, paired by rollout."""
        pairs = zip(self._terms(policy, bound), self._terms(baseline, bound), strict=True)
        return Mean.of([one - other for one, other in pairs])

    def __repr__(self) -> str:
        bounds = list(next(iter(self.rollouts.values()))[0].terms)
        rows = [["policy", *bounds]]
        rows += [[name, *(str(self.score(name, b)) for b in bounds)] for name in self.rollouts]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _terms(self, policy: str, bound: str) -> list[float]:
        if policy not in self.rollouts:
            raise unknown_name("policy", policy, self.rollouts)
        if bound not in self.rollouts[policy][0].terms:
            raise unknown_name("bound", bound, self.rollouts[policy][0].terms)
        return [rollout.terms[bound] for rollout in self.rollouts[policy]]


def compare_policies(
    world: Model,
    policies: str | Policy | Iterable[str | Policy] | Mapping[str, str | Policy],
    *,
    steps: int,
    rollouts: int = 100,
    contrasts: int = 10_000,
    near_contrasts: int = 1024,
    truth: Model | None = None,
    seed: int = 0,
) -> Comparison:
    """Bounds on what each policy learns about all the latents in `steps` experiments.

    A policy is a built-in's name, or a function `(history, rng)` that gives the next design.
    `contrasts` are the prior draws of sPCE and sNMC. `near_contrasts` are the draws near the
    posterior of sACE and sVNMC, which do not saturate; 0 leaves those bounds out.

    With `truth`, that world gives the latents, the outcomes and the scores, while the built-in
    policies still assume `world`.
    """
    _check_count("rollouts", rollouts, 1)
    named = _by_name(policies)
    study = Study(world, steps, contrasts, near_contrasts, truth, seed)
    built = {name: study.policy(policy) for name, policy in named.items()}
    return Comparison(
        {name: [study.rollout(one, i) for i in range(rollouts)] for name, one in built.items()}
    )


class Study:
    """A rollout depends on the seed, the policy and its index alone, so a study can be resumed."""

    def __init__(
        self,
        world: Model,
        steps: int,
        contrasts: int,
        near_contrasts: int,
        truth: Model | None = None,
        seed: int = 0,
    ) -> None:
        _check_count("steps", steps, 1)
        _check_count("contrasts", contrasts, 1)
        _check_count("near_contrasts", near_contrasts, 0)
        self.contrasts, self.near_contrasts = int(contrasts), int(near_contrasts)
        self.seeds = Seeds.split(seed)
        world = _world(world)
        space = world.design_space(np.random.default_rng(self.seeds.world))
        self.assumed = self.actual = Problem(world, space, int(steps), self.seeds.inference)
        if truth is not None:
            self.actual = replace(self.assumed, world=_world(truth))
            _check_alike(self.assumed, self.actual)

    def policy(self, policy: str | Policy) -> Policy:
        return POLICIES[policy](self.assumed) if isinstance(policy, str) else policy

    def rollout(self, policy: Policy, index: int) -> Rollout:
        truth = draw_truth(self.actual.program, subseed(self.seeds.world, index))
        history = self._play(policy, truth, index)
        return Rollout(history, self._score(history, truth, index))

    def _play(self, policy: Policy, truth: Array, index: int) -> tuple[Observation, ...]:
        world, space, program = self.actual.world, self.actual.space, self.actual.program
        rng = np.random.default_rng(subseed(self.seeds.agent, index))
        noise = subseed(self.seeds.noise, index)
        history: tuple[Observation, ...] = ()
        first_steps: dict[str, int] = {}
        for step in range(self.actual.steps):
            design = self._read(policy(history, rng), step)
            inputs, stream = space.inputs(design), step
            if world.fixed_outcomes:  # the same noise again, so the same outcome
                stream = first_steps.setdefault(space.format(design), step)
            outcome = np.asarray(measure(program, noise, stream, truth, np.array(inputs)))
            if not np.isfinite(outcome).all():
                raise InputError(f"The model's outcome is undefined at {space.format(design)}.")
            report = world.report(design, outcome)
            history += (Observation(design, report, inputs, tuple(outcome.tolist())),)
        return history

    def _read(self, design: object, step: int) -> Design:
        try:
            return self.actual.space.parse(design)
        except InputError as error:
            raise InputError(f"The policy chose {design!r} at step {step + 1}. {error}") from None

    def _score(
        self, history: tuple[Observation, ...], truth: Array, index: int
    ) -> dict[str, float]:
        program, rows = self.actual.program, self.actual.rows(history)
        seen = program, truth, self.actual.histories(rows)
        far = prior_bracket(*seen, self.contrasts, subseed(self.seeds.questions, index, 0))
        terms = {"sPCE": far.lower, "sNMC": far.upper}
        if self.near_contrasts:
            states = [run.state for run in self.actual.posterior(rows).replicate(0)]
            seed = subseed(self.seeds.questions, index, 1)
            near = posterior_bracket(*seen, states, self.near_contrasts, seed)
            terms |= {"sACE": near.lower, "sVNMC": near.upper}
        return terms


def _world(world: object) -> World:
    if not isinstance(world, Env):
        return require_world(world, {})
    if world.observations:
        raise InputError("A study starts from the prior, but this Env holds observations.")
    return world.world


def _by_name(policies: object) -> dict[str, str | Policy]:
    if isinstance(policies, Mapping):
        pairs = list(policies.items())
    else:
        is_many = isinstance(policies, Iterable) and not isinstance(policies, str)
        listed = policies if is_many and isinstance(policies, Iterable) else [policies]
        pairs = [(p if isinstance(p, str) else getattr(p, "__name__", repr(p)), p) for p in listed]
    if not pairs:
        raise InputError(f"Give at least one policy, such as {', '.join(POLICIES)}.")
    for name, policy in pairs:
        _check_policy(name, policy)
        if sum(name == other for other, _ in pairs) > 1:
            raise InputError(f"Two policies are called {name!r}. Name them in a dict.")
    return {str(name): policy for name, policy in pairs}


def _check_policy(name: str, policy: object) -> None:
    if isinstance(policy, str):
        if policy not in POLICIES:
            raise unknown_name("policy", policy, POLICIES)
        return
    try:
        inspect.signature(policy).bind((), None)  # type: ignore[arg-type]  # that is the check
    except TypeError:
        raise InputError(
            f"The policy {name} must be a name, or a function of (history, rng)."
        ) from None


def _check_count(name: str, number: object, least: int) -> None:
    if isinstance(number, bool) or not isinstance(number, int | np.integer) or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {number!r}.")


def _check_alike(assumed: Problem, actual: Problem) -> None:
    def traits(problem: Problem) -> dict[str, object]:
        program = problem.program
        return {
            "inputs": [column.name for column in program.inputs],
            "number of outcomes": program.outcome_size * program.num_factors,
        }

    for (trait, ours), theirs in zip(traits(assumed).items(), traits(actual).values(), strict=True):
        if ours != theirs:
            raise InputError(f"The truth must have the world's {trait}, {ours}, but has {theirs}.")
