"""`check_env`: what every world must get right, whoever wrote it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from boxlab.core.data import Floats
from boxlab.design.env import Env, make
from boxlab.errors import InputError, Unsupported
from boxlab.model.distributions import log_density
from boxlab.model.program import Latents, Program
from boxlab.model.world import World, program_of
from boxlab.registry import GOALS

_FALSE_ALARM = 1e-7
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_GRID = 2048  # values in one evaluation of the density

_INVALID: tuple[object, ...] = (
    "",
    "nan",
    "[inf, inf]",
    "-1e200",
    "no idea",
    None,
    [[]],
    [0.5] * 50,
)

# The words of the engine's own wording, which say nothing of any world.
_NEUTRAL = re.findall(
    r"\w+",
    """a above acts an and another answer any are as at be between by cases choose each error
    example finite first for from give goal has held if in index input inputs is it its last least
    list listed may mean must negative new no not now number numbers of on one or out picks predict
    rate real repeating repeats responds response scored second size squared strictly system that
    the these third this to unknown usable where which whole with you your absolute log""",
)


def disagreement(
    program: Program, latents: Latents, inputs: Sequence[float], draws: Floats
) -> str | None:
    """How the columns of `draws` differ from their densities under `latents`, or None."""
    size = program.outcome_size
    for column, values in enumerate(draws.T):
        factor, element = divmod(column, size)
        one = {name: value[factor] for name, value in latents.items()}

        def density(at: Floats, one: Latents = one, f: int = factor, e: int = element) -> Floats:
            padded = np.resize(at.ravel(), _GRID)
            table = np.asarray(_densities(program, one, np.array(inputs), f, padded))
            return np.asarray(table[: at.size, e].reshape(at.shape))

        if np.isnan(at_draws := density(values[:_GRID])).all():
            continue  # part of a joint density, which has no margins to test
        if not np.all(at_draws > 0):
            return f"outcome {column + 1} takes values that the likelihood calls impossible."
        is_discrete = np.all(values == np.round(values))
        seen, chances = (_by_value if is_discrete else _with_limits)(values, density)
        seen, chances = (
            np.append(seen, len(values) - seen.sum()),
            np.append(chances, 1 - chances.sum()),
        )
        chances = np.clip(chances, 0, 1)
        tails = (
            stats.binom.cdf(seen, len(values), chances),
            stats.binom.sf(seen - 1, len(values), chances),
        )
        if np.min(tails) < _FALSE_ALARM:
            return f"outcome {column + 1} is not drawn as often as its density says."
    return None


def _by_value(values: Floats, density: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Counts and probabilities of up to ten runs of whole numbers."""
    whole = np.arange(values.min(), values.max() + 1)
    if len(whole) > _GRID:
        return _by_interval(values, lambda at: density(np.round(at)))
    run = np.arange(len(whole)) * 10 // len(whole)
    seen = np.bincount(run[(values - whole[0]).astype(int)], minlength=10)
    return seen.astype(float), np.bincount(run, density(whole), minlength=10).astype(float)


def _with_limits(values: Floats, density: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """An end that is drawn again and again is a censored reading, whose density is its chance."""
    ends = np.unique([values.min(), values.max()])
    counts = np.sum(values[:, None] == ends, axis=0)
    limits, inner = ends[counts > 1], values[~np.isin(values, ends[counts > 1])]
    seen, chances = _by_interval(inner, density) if len(inner) >= 200 else ([], [])
    return np.r_[seen, counts[counts > 1]], np.r_[chances, density(limits) if len(limits) else []]


def _by_interval(values: Floats, density: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Counts and probabilities between quantiles, which come from a few of the draws."""
    edges = np.quantile(values[:200], np.linspace(0.05, 0.95, 10))
    halves = np.diff(edges)[:, None] / 2
    chances = (halves * density(edges[:-1, None] + halves * (1 + _NODES))) @ _NODE_WEIGHTS
    return np.histogram(values, edges)[0].astype(float), chances


@partial(jax.jit, static_argnames="program")
def _densities(
    program: Program, latents: Latents, inputs: Array, factor: Array, values: Array
) -> Array:
    """The density of each element of the outcome, at each value. NaN within a joint density."""
    sites = program.outcomes(latents, inputs, factor)

    def at(value: Array) -> Array:
        parts = []
        for site, shape in zip(sites, program.outcome_shapes, strict=True):
            logs = log_density(site, jnp.full(shape, value))
            parts.append(jnp.ravel(logs if logs.shape == shape else jnp.full(shape, jnp.nan)))
        return jnp.exp(jnp.concatenate(parts))

    return jax.vmap(at)(values)


def check_env(env: Env | World | str) -> None:
    """Raise `InputError`, listing every fault, unless the world keeps the contract.

    It is checked on fresh copies, so `env` is left as it is.
    """
    env = make(env) if isinstance(env, str) else env
    world = env.world if isinstance(env, Env) else env
    if not isinstance(world, World):
        raise Unsupported(f"check_env needs a boxlab.World, and {type(env).__name__} is not one.")
    checks = _same_seed, _simulator, _example, _corrections, _no_prior_text, _questions
    faults = [fault for check in checks for fault in check(world)]
    if faults:
        lines = "".join(f"\n- {fault}" for fault in dict.fromkeys(faults))
        raise InputError(f"{type(world).__name__} fails its checks:{lines}")


def _modes(world: World) -> list[bool]:
    return [True] if world.needs_prior else [True, False]


def _same_seed(world: World) -> Iterator[str]:
    def replay(seed: int) -> str:
        env = Env(world, seed)
        goal = GOALS.load("direct")(env)
        question = goal.get_goal_eval_question()
        results = [env.run_experiment(env.sample_random_input()) for _ in range(3)]
        latents = {name: value.tolist() for name, value in env.latents.items()}
        return repr((latents, goal.get_system_message(), question, results))

    if replay(1) != replay(1):
        yield "The same seed gives different worlds. Draw only from `rng` and NumPyro's sites."


def _simulator(world: World) -> Iterator[str]:
    for seed in range(3):
        env = Env(world, seed)
        design = env.sample_random_input()
        inputs, where = env.space.inputs(design), f"At {env.space.state(design, True)}"
        draws = np.array([env.simulate(inputs, draw) for draw in range(2000)])
        if draws.shape[1] != len(world.outcomes()):
            yield f"The model gives {draws.shape[1]} outcomes, which is not how many are listed."
            return
        if fault := disagreement(program_of(world), env.factor_latents, inputs, draws):
            yield f"{where}, the simulator disagrees with the likelihood: {fault}"
        read_back = np.array([world.read_report(world.report(design, row)) for row in draws[:100]])
        if np.any(np.abs(read_back - draws[:100]) > 0.1 * draws.std(axis=0)):
            yield f"{where}, the report does not carry the outcome that was simulated."
        for column, values in zip(world.outcomes(), draws.T, strict=True):
            is_low = column.low is not None and values.min() < column.low
            if is_low or (column.high is not None and values.max() > column.high):
                yield f"{where}, the outcome {column.name!r} leaves its stated limits."


def _example(world: World) -> Iterator[str]:
    for include_prior in _modes(world):
        env = Env(world)
        examples = re.findall(r"Example input: (.*)", env.get_system_message(include_prior))
        if not examples:
            yield "The description has no line that starts with 'Example input:'."
        for example in examples:
            if isinstance(fault := env.validate_input(example), str):
                yield f"The description's example {example!r} is not valid: {fault}"


def _corrections(world: World) -> Iterator[str]:
    env = Env(world)
    for invalid in _INVALID:
        try:
            if env.run_experiment(invalid)[1]:
                yield f"The invalid design {invalid!r} is accepted."
        except Exception as error:  # noqa: BLE001  (any exception is the fault looked for)
            yield f"The invalid design {invalid!r} raises {error!r}, not a correction."
    rng = np.random.default_rng(0)
    for design in (env.space.sample(rng) for _ in range(100)):
        if env.validate_input(env.space.format(design)) != design:
            yield f"The random design {design!r} is not read back from its text."
            return


def _no_prior_text(world: World) -> Iterator[str]:
    if world.needs_prior:
        return
    env = Env(world)
    goal = GOALS.load("direct")(env)
    wrong: list[Any] = ["", *([value] * env.space.dim for value in (-1e9, 0, 1e9))]
    shown = [goal.get_system_message(False), goal.get_goal_eval_question(False)[0]]
    shown += [str(env.run_experiment(design)[0]) for design in (*wrong, env.space.example)]
    names = [column.name for column in env.space.columns + world.outcomes()]
    secret = [type(world).__name__, world.story(), *names, *program_of(world).latent_names]
    if leaked := (_words(shown) & _words(secret)) - set(_NEUTRAL):
        yield f"Without the prior, the text still gives away: {', '.join(sorted(leaked))}."


def _words(texts: list[str]) -> set[str]:
    return {word.lower() for text in texts for word in re.findall(r"[A-Z]?[a-z]{2,}", text)}


def _questions(world: World) -> Iterator[str]:
    for include_prior in _modes(world):
        env = Env(world)
        goal, space = GOALS.load("direct")(env), world.question_space() or env.space
        for index in range(2):
            question, _ = goal.question(index, include_prior)
            stated = space.format(goal.eval_points[index][0])
            if stated not in question.text or space.inputs(space.read(stated)) != question.inputs:
                yield f"The question {question.text!r} does not state its input, {stated}."
    for name, target in world.targets().items():
        _, truth = GOALS.load("estimate")(Env(world), name).get_goal_eval_question()
        if not np.isfinite(truth).all():
            yield f"The target {name!r} is not finite."
        if unknown := set(target.reveals) - set(program_of(world).latent_names):
            yield f"The target {name!r} reveals {sorted(unknown)}, which are not latent sites."
