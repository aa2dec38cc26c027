"""`compare_policies`: many rollouts of several designers, here or in workers."""

import inspect
import io
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from boxlab.core.agent import Designer
from boxlab.core.seeds import Seeds
from boxlab.core.settings import build
from boxlab.core.space import Design, Space
from boxlab.design.env import Env
from boxlab.design.inquiry import aim_of
from boxlab.design.policies.choices import ListDesigner, as_designer
from boxlab.design.policies.problem import History, Policy, Problem
from boxlab.design.policies.study import Mean, Rollout, Study
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.loader import FileWorld, LiveWorld, name_of, require_world
from boxlab.model.world import World, program_of
from boxlab.progress import report, showing_progress
from boxlab.registry import DESIGNERS
from boxlab.runner.sweeps.calls import in_workers
from boxlab.runner.sweeps.machine import asked_workers, one_jax_thread, worthwhile_workers

Model: TypeAlias = str | PathLike[str] | World | Env
Job: TypeAlias = tuple[str, int]  # a policy's name, and a rollout's index

_TIMED = 2  # rollouts of each policy, the last of which shows whether workers would pay
_START_UP = 6  # how many times longer a worker takes to be ready here than in a sweep


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each policy's rollouts. Those at one index met the same truth, noise and contrasts."""

    rollouts: Mapping[str, Sequence[Rollout]]

    def score(self, policy: str, bound: str = "sPCE") -> Mean:
        """The bound's mean over the rollouts, as `value` and `stderr`. "cost" gives the cost's."""
        return self.curve(policy, bound)[-1]

    def curve(self, policy: str, bound: str = "sPCE") -> list[Mean]:
        """The score after 0, 1, 2 and more steps."""
        return list(map(Mean.of, zip(*self._curves(policy, bound), strict=True)))

    def difference(self, policy: str, baseline: str, bound: str = "sPCE") -> Mean:
        """How much more `policy` learns than `baseline`, paired by rollout."""
        pairs = zip(self._curves(policy, bound), self._curves(baseline, bound), strict=True)
        return Mean.of([one[-1] - other[-1] for one, other in pairs])

    def seconds(self, policy: str) -> float:
        """The median time of a decision, after any preparation. A repeated history counts once."""
        times: dict[History, float] = {}
        for rollout in self._of(policy):
            for step, seconds in enumerate(rollout.seconds):
                history = History(rollout.history[:step])
                times[history] = max(seconds, times.get(history, 0.0))
        return float(np.median(list(times.values())))

    def __repr__(self) -> str:
        bounds = list(next(iter(self.rollouts.values()))[0].curves)
        rows = [["policy", *bounds]]
        rows += [[name, *(str(self.score(name, b)) for b in bounds)] for name in self.rollouts]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _of(self, policy: str) -> Sequence[Rollout]:
        if policy not in self.rollouts:
            raise unknown_name("policy", policy, self.rollouts)
        return self.rollouts[policy]

    def _curves(self, policy: str, bound: str) -> list[tuple[float, ...]]:
        rollouts = self._of(policy)
        if bound not in rollouts[0].curves:
            raise unknown_name("bound", bound, rollouts[0].curves)
        return [rollout.curves[bound] for rollout in rollouts]


def compare_policies(
    world: Model,
    policies: Any,
    *,
    steps: int,
    rollouts: int = 100,
    about: str | Sequence[str] = (),
    cost: Callable[..., float] | None = None,
    budget: float | None = None,
    contrasts: int = 10_000,
    near_contrasts: int = 1024,
    truth: Model | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Comparison:
    """Bounds on what each policy learns in `steps` experiments, about all latents or those named.

    `policies` is one, a list, or a dict that names them. Each is a built-in's name, a `Designer`,
    a function `(history, rng)` that gives the next design, or a list of designs.

    `cost` is a function of the design's variables. The built-in policies then seek information for
    each unit of cost, or with a `budget` the most within it. A rollout ends before it overspends.

    `contrasts` are the prior draws of sPCE and sNMC. `near_contrasts` are the draws near the
    posterior of sACE and sVNMC, which do not saturate; 0 leaves those bounds out.

    With `truth`, that world gives the latents, the outcomes and the scores, while the built-in
    policies still assume `world`. `workers` is the number of processes.
    """
    one_jax_thread()
    _check_count("rollouts", rollouts, 1)
    named, count = _by_name(policies), asked_workers(workers)
    designers = {name: _designer(name, choice) for name, choice in named.items()}
    study = make_study(world, steps, contrasts, near_contrasts, truth, seed, about, cost, budget)
    for designer in designers.values():
        if isinstance(designer, ListDesigner):
            designer.may_be_short = budget is not None
    # A user's own code may keep notes from one rollout to the next, or read what a worker lacks.
    is_ours = cost is None and all(map(_is_plain, (study.assumed.world, study.actual.world)))
    is_ours &= all(
        isinstance(designers[name], Policy | ListDesigner) or choice == "random"
        for name, choice in named.items()
    )
    count = count if is_ours or workers else 1
    done: dict[Job, Rollout] = {}
    with showing_progress(log_steps=False):
        for job, rollout in _played(study, designers, rollouts, count):
            done[job] = rollout
            report(f"{job[0]}: {len(done):,} of {rollouts * len(designers):,} rollouts")
    if budget is not None and not any(rollout.history for rollout in done.values()):
        raise InputError(f"No policy chose a design that fits the budget of {budget:g}.")
    return Comparison({name: [done[name, i] for i in range(rollouts)] for name in designers})


def make_study(
    world: Model,
    steps: int,
    contrasts: int,
    near_contrasts: int,
    truth: Model | None = None,
    seed: int = 0,
    about: str | Sequence[str] = (),
    cost: Callable[..., float] | None = None,
    budget: float | None = None,
) -> Study:
    _check_count("steps", steps, 1)
    _check_count("contrasts", contrasts, 1)
    _check_count("near_contrasts", near_contrasts, 0)
    seeds, world = Seeds.split(seed), _world(world)
    space = world.searched_space(np.random.default_rng(seeds.world))
    problem = Problem(world, space, int(steps), seeds.inference)
    if cost is not None or budget is not None:
        problem = _priced(problem, cost, budget)
    assumed = actual = _aimed(problem, about)
    if truth is not None:
        actual = _aimed(replace(problem, world=_world(truth)), about)
        _check_alike(assumed, actual)
    return Study(assumed, actual, seeds, int(contrasts), int(near_contrasts))


def _played(
    study: Study, designers: Mapping[str, Designer], rollouts: int, workers: int | None
) -> Iterator[tuple[Job, Rollout]]:
    """Policies are prepared here, once, and workers get them ready for use."""
    seconds, first = 0.0, min(rollouts, _TIMED if workers is None else 0)
    for name, designer in designers.items():
        report(f"{name}: preparing")
        designer.begin(study.briefing(designer, 0))
    for name, designer in designers.items():
        for index in range(first):
            started = time.monotonic()
            yield (name, index), study.rollout(designer, index)
        seconds += (time.monotonic() - started) * (rollouts - first) if first else 0
    jobs = [(name, index) for name in designers for index in range(first, rollouts)]
    count = min(workers or worthwhile_workers(len(jobs), seconds / _START_UP), len(jobs))
    if count > 1:
        yield from in_workers(_pickled(study, designers), jobs, count)
    else:
        yield from ((job, _rollout(study, designers, job)) for job in jobs)


def _pickled(study: Study, designers: Mapping[str, Designer]) -> bytes:
    """A worker makes programs and spaces anew, since they hold compiled code."""
    import cloudpickle

    world, rng = study.assumed.world, np.random.default_rng(study.seeds.world)
    recipes: dict[int, tuple[Any, ...]] = {
        id(study.assumed.space): (world.searched_space, (rng,)),
        id(study.assumed.program): (program_of, (world,)),
    }

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> Any:
            return recipes.get(id(item)) or super().reducer_override(item)

    if any(isinstance(each.world, LiveWorld) for each in (study.assumed, study.actual)):
        raise InputError("Workers need a world or a model file, not a live model. Give workers=1.")
    try:
        Pickler(file := io.BytesIO()).dump(partial(_rollout, study, designers))
    except Exception as error:  # noqa: BLE001  (pickling runs the user's code)
        raise InputError(
            f"The study cannot be sent to a worker ({error}). Give workers=1."
        ) from None
    return file.getvalue()


def _rollout(study: Study, designers: Mapping[str, Designer], job: Job) -> Rollout:
    return study.rollout(designers[job[0]], job[1])


def _is_plain(world: World) -> bool:
    return isinstance(world, FileWorld) or type(world).__module__.startswith("boxlab.envs")


def _world(world: object) -> World:
    if not isinstance(world, Env):
        return require_world(world, {})
    if world.observations:
        raise InputError("A study starts from the prior, but this Env holds observations.")
    return world.world


def _aimed(problem: Problem, about: str | Sequence[str]) -> Problem:
    names = [about] if isinstance(about, str) else list(dict.fromkeys(about))
    problem = replace(problem, aim=aim_of({name_of(problem.world): problem.world}, names, ()))
    if problem.chosen is None:
        raise Unsupported(
            f"A study cannot be about {', '.join(names)} alone. Name latents, and with each all "
            "those that its prior depends on. For a derived number, write the model with it as a "
            "latent."
        )
    return problem


def _priced(problem: Problem, cost: Callable[..., float] | None, budget: object) -> Problem:
    world, space = problem.world, problem.space
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"budget must be a positive number, not {budget!r}.")
    if cost is None and world.cost(space.example) is None:
        raise InputError("A budget needs a cost: give cost=, or define `cost` in the model.")
    if cost is not None and not callable(cost):
        raise InputError("cost must be a function of the design's variables.")
    stated = world.cost if cost is None else partial(_by_variables, cost, space)
    limit = math.inf if budget is None else float(budget)
    return replace(problem, cost=partial(_positive, stated, space), budget=limit)


def _by_variables(function: Callable[..., float], space: Space, design: Design) -> float:
    """As in a model file, it gets those of the design's values that it names."""
    wanted, values = inspect.signature(function).parameters, space.named(design)
    if any(each.kind is each.VAR_KEYWORD for each in wanted.values()):
        return function(**values)
    for name, each in wanted.items():
        if name not in values and each.default is each.empty:
            raise unknown_name("design variable in cost:", name, values)
    return function(**{name: value for name, value in values.items() if name in wanted})


def _positive(cost: Callable[[Design], Any], space: Space, design: Design) -> float:
    found = cost(design)
    with suppress(TypeError, ValueError):
        if 0 < float(found) < math.inf:
            return float(found)
    raise InputError(f"The cost of {space.format(design)} must be positive, not {found!r}.")


def _by_name(policies: object) -> dict[str, object]:
    if isinstance(policies, Mapping):
        pairs = list(policies.items())
    else:
        is_many = isinstance(policies, Iterable) and not isinstance(policies, str)
        given = list(policies) if is_many and isinstance(policies, Iterable) else [policies]
        pairs = [(_name_of(policy), policy) for policy in given]
    if not pairs:
        raise InputError("Give at least one policy, such as 'auto' or 'random'.")
    for name, _ in pairs:
        if sum(name == other for other, _ in pairs) > 1:
            raise InputError(f"Two policies are called {name!r}. Name them in a dict.")
    return {str(name): policy for name, policy in pairs}


def _name_of(policy: object) -> str:
    if isinstance(policy, str):
        return policy
    if isinstance(policy, Iterable):
        return "list"
    unnamed = type(policy).__name__ if isinstance(policy, Designer) else repr(policy)
    return getattr(policy, "__name__", unnamed)


def _designer(name: str, choice: object) -> Designer:
    if isinstance(choice, str):
        choice = replace(DESIGNERS, what="policy").load(choice)
    if isinstance(choice, type) and issubclass(choice, Designer):
        return build(choice, {}, f"the policy {name!r}")
    if designer := as_designer(choice):
        return designer
    raise InputError(
        f"The policy {name} must be a name, a Designer, a function of (history, rng), or a list of "
        'designs, as in {"mine": [1.0, 2.0]}.'
    )


def _check_count(name: str, number: object, least: int) -> None:
    if isinstance(number, bool) or not isinstance(number, int | np.integer) or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {number!r}.")


def _check_alike(assumed: Problem, actual: Problem) -> None:
    """Labels and outcomes pass from one world to the other by position."""
    names = [{column.name for column in each.world.outcomes()} for each in (assumed, actual)]

    def traits(problem: Problem) -> dict[str, object]:
        program, outcomes = problem.program, problem.world.outcomes()
        return {
            "inputs": [column.name for column in program.inputs],
            "labels of inputs": [column.levels for column in program.inputs],
            "number of outcomes": program.outcome_size * program.num_factors,
            "order of outcomes": [
                c.name if c.name in names[0] & names[1] else "…" for c in outcomes
            ],
            "labels of outcomes": [column.levels for column in outcomes],
            "first state": problem.world.design_space(np.random.default_rng(0)).carried,
        }

    for (trait, ours), theirs in zip(traits(assumed).items(), traits(actual).values(), strict=True):
        if ours != theirs:
            raise InputError(f"The truth must have the world's {trait}, {ours}, but has {theirs}.")
