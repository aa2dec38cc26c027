"""Whole sequences of designs, improved by exchange and by gradient, and again as outcomes arrive.

The criterion is the Laplace approximation of the total information: the mean of ½ log det(P + ΣF)
over draws of the latents, where P is the posterior's precision and F a step's Fisher information.
Where a state is carried, each draw has a noisy path of its own, and the gradient passes along it.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import PositiveInt

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.ascent import feasible_designs, fields_of
from boxlab.design.belief import Belief
from boxlab.design.policies.problem import History, Policy, Problem, inputs_of, remembered
from boxlab.errors import Unsupported
from boxlab.model.program import Program
from boxlab.model.spaces import Real
from boxlab.model.unrolling import SMALL_LOOPS

Plan = list[Design]

_POOL = 256  # draws of the latents
_BATCH = 16  # of those, behind one value or one gradient
_CANDIDATES = 256
_CLIP = 2.0  # median norms, to which a draw's gradient is cut


class Effort(NamedTuple):
    exchanges: int  # plans that are tried, each a small change of the best
    iterations: int  # of Adam
    rate: float  # its first step, as a share of a range
    batches: int  # of draws, by which plans are judged


_ROUNDS = (  # of the first plan. After each, the better half of the starts goes on
    Effort(0, 60, 0.2, 4),
    Effort(16, 100, 0.1, 8),
    Effort(32, 100, 0.1, 16),
    Effort(64, 200, 0.05, 16),
    Effort(128, 400, 0.03, 16),
)
_AGAIN = Effort(10, 5, 0.1, 2)


class Layout(NamedTuple):
    """What a compiled criterion depends on."""

    program: Program
    carried: int  # the last inputs, which are the state
    nuisance: tuple[int, ...]  # coordinates


class Scenarios(NamedTuple):
    """The posterior, as the criterion sees it. The first axis is the factor's."""

    draws: Any  # (factors, pool, dim)
    precision: Any  # (factors, dim, dim)
    seed: int

    @classmethod
    def of(cls, belief: Belief, rng: np.random.Generator) -> "Scenarios":
        clouds = [np.asarray(r.particles.z)[r.resampled] for r in belief.sampler.replicate(0)]
        covariances = np.array([np.atleast_2d(np.cov(cloud.T)) for cloud in clouds])
        identity = np.eye(covariances.shape[1])
        precision = np.linalg.inv(covariances * (1 + 1e-10 * identity) + 1e-28 * identity)
        picks = rng.choice(len(clouds[0]), _POOL, replace=False)
        return cls(np.array(clouds)[:, picks], precision, int(rng.integers(2**31)))


class Planner:
    """Improves the rest of a sequence, from one posterior."""

    def __init__(self, problem: Problem, history: History, candidates: Sequence[Design]) -> None:
        belief, program = problem.posterior(history), problem.program
        self.problem, self.space, self.before = problem, belief.space, history.designs
        self.rng = np.random.default_rng(subseed(problem.seed, len(history)))
        self.candidates, self.scenarios = candidates, Scenarios.of(belief, self.rng)
        nuisance = set(program.latent_names) - set(problem.chosen or ())
        coordinates = tuple(program.coordinates_of(nuisance))
        self.layout = Layout(program, len(self.space.carried), coordinates)
        self.reals = {n: f for n, f in fields_of(self.space).items() if isinstance(f, Real)}

    @staticmethod
    def suits(problem: Problem) -> bool:
        program = problem.program
        return bool(problem.chosen and not program.discrete_latents and _has_information(program))

    def first_plan(self, starts: int) -> Plan:
        """The best of many starts, by successive halving."""
        plans = [self._start() for _ in range(starts)]
        for effort in _ROUNDS[: starts.bit_length()]:
            found = [self.improved(plan, effort) for plan in plans]
            found.sort(key=lambda each: -each[0])
            plans = [plan for _, plan in found[: (len(found) + 1) // 2]]
        return self._polished(plans[0])

    def improved(self, plan: Plan, effort: Effort) -> tuple[float, Plan]:
        value = self.value(plan, effort.batches)
        for trial in range(effort.exchanges + 1):
            rival = (
                self._exchanged(plan) if trial < effort.exchanges else self._climbed(plan, effort)
            )
            if (found := self.value(rival, effort.batches)) > value:
                value, plan = found, rival
        return value, plan

    def value(self, plan: Plan, batches: int) -> float:
        """In nats, or in nats for each unit of cost. The repeat of a fixed outcome adds nothing."""
        if self.problem.world.fixed_outcomes:
            spent, named = map(self.space.format, self.before), map(self.space.format, plan)
            plan = list((dict(zip(named, plan, strict=True)) | dict.fromkeys(spent)).values())
            plan = [design for design in plan if design is not None]
        divisor = 1.0
        if (cost := self.problem.cost) and self.problem.budget < np.inf:
            spending = np.cumsum(list(map(cost, plan)))
            plan = plan[: np.searchsorted(spending, self.problem.left(self.before), "right")]
        elif cost:
            divisor = sum(map(cost, plan)) or 1.0
        rows = self._rows(plan)
        return float(_value(self.layout, self.scenarios, rows, len(plan), batches)) / divisor

    def best_first(self, plan: Plan) -> Plan:
        """Where the order is free, the step that teaches most comes first, to guide the others."""
        if self.space.carried or self.problem.budget < np.inf:
            return plan
        values = {self.space.format(design): design for design in plan}
        first = plan.index(max(values.values(), key=lambda design: self.value([design], 1)))
        return [plan[first], *plan[:first], *plan[first + 1 :]]

    def _start(self) -> Plan:
        """Random designs, each held for a while: a system with inertia hardly feels white noise."""
        hold = self.problem.steps ** -self.rng.random() if self.space.carried else 1.0
        runs = np.cumsum(self.rng.random(self.problem.steps) <= hold)
        picks = np.resize(self.rng.permutation(len(self.candidates)), self.problem.steps + 1)
        return [self.candidates[pick] for pick in picks[runs]]

    def _polished(self, plan: Plan) -> Plan:
        """Where there is no gradient to follow, exchanges must do all the work."""
        effort = _ROUNDS[-1]._replace(exchanges=min(64 * len(plan), 2048), batches=4)
        return self.improved(plan, effort)[1] if len(self.reals) < self.space.dim else plan

    def _exchanged(self, plan: Plan) -> Plan:
        """One step is replaced. Where order matters, the rest may come a step sooner or later."""
        rng, place = self.rng, int(self.rng.integers(len(plan)))
        source = plan if rng.random() < 0.5 else self.candidates
        new = source[int(rng.integers(len(source)))]
        if not self.space.carried or (kind := rng.random()) < 0.3:
            return [*plan[:place], new, *plan[place + 1 :]]
        if kind < 0.55:
            return [*plan[: place + 1], *plan[place:]][:-1]
        if kind < 0.8:
            return [*plan[:place], *plan[place + 1 :], plan[-1]]
        # A switch between two designs moves by a step.
        switches = [at for at in range(1, len(plan)) if plan[at] != plan[at - 1]] or [0]
        at, side = switches[rng.integers(len(switches))], int(rng.integers(2))
        return [plan[at - side] if i == at - 1 + side else each for i, each in enumerate(plan)]

    def _climbed(self, plan: Plan, effort: Effort) -> Plan:
        """A step that leaves the allowed designs stays where it was."""
        if not (self.reals and _has_gradient(self.layout)):
            return plan
        names, rows = [column.name for column in self.space.columns], self._rows(plan)
        columns = [names.index(name) for name in self.reals]
        ends = np.array([rows, rows])
        ends[:, :, columns] = np.transpose([field.ends for field in self.reals.values()])[:, None]
        settings = len(plan), effort.iterations, effort.rate
        moved = np.asarray(_climb(self.layout, self.scenarios, rows, ends, *settings))

        def snapped(design: Design, values: list[float]) -> Design:
            pairs = zip(self.reals.items(), values, strict=True)
            new = self.space.read(self.space.named(design) | {n: f.snap(x) for (n, f), x in pairs})
            return new if self.space.allows(new) else design

        return list(map(snapped, plan, moved[:, columns].tolist()))

    def _rows(self, plan: Plan) -> Floats:
        """Of one size, so that nothing compiles again."""
        padding = [self.candidates[0]] * (self.problem.steps - len(plan))
        return inputs_of(self.space, plan + padding)


class DOptimal(Policy):
    """One list for all rollouts, with the highest prior mean of log det(P + Fisher information).

    About some latents, the log determinant of the others' block is taken off.
    """

    def __init__(self, starts: PositiveInt = 64) -> None:
        self.starts = starts

    def prepare(self) -> None:
        problem = self.problem
        if not Planner.suits(problem):
            raise Unsupported(
                "Planning by Fisher information needs continuous latents, a model with "
                "derivatives, and an aim that is some of the latents. Use 'greedy' or 'auto'."
            )
        rng = np.random.default_rng(problem.seed)
        self.candidates = feasible_designs(problem.space, _CANDIDATES, rng)
        self.designs = Planner(problem, History(), self.candidates).first_plan(self.starts)

    def decide(self, history: History) -> Design:
        return self.designs[len(history)]


class Replanning(DOptimal):
    """Starts from the D-optimal list, and after each outcome improves what is left of it."""

    def decide(self, history: History) -> Design:
        for length in range(0, len(history), 100):  # keeps the recursion shallow
            self._plan(History(history[:length]))
        return self._plan(history)[0]

    @remembered
    def _plan(self, history: History) -> Plan:
        planner = Planner(self.problem, history, self.candidates)
        if not history:
            return planner.best_first(self.designs)
        rest = self._plan(History(history[:-1]))[1:]
        return planner.best_first(planner.improved(rest, _AGAIN)[1])


def _gain(layout: Layout, scenarios: Scenarios, batch: Array, rows: Array, count: Array) -> Array:
    """Of the first `count` rows, at one batch of the draws. The state is that of the first row.

    `rows` may have a copy for each draw, on a first axis, so that their gradients stay apart.
    """
    program, carried, nuisance = layout
    is_planned = jnp.arange(rows.shape[-2]) < count

    def log_volume(precision: Array) -> Array:
        parts = [precision, precision[np.ix_(nuisance, nuisance)]][: 1 + bool(nuisance)]
        whole, *rest = (jnp.log(jnp.diag(jnp.linalg.cholesky(part))).sum() for part in parts)
        return whole - sum(rest)

    def at_draw(key: Array, rows: Array, z: Array, precision: Array, factor: Array) -> Array:
        inputs = rows
        if carried:
            latents = program.latents(z, factor)[0]

            def step(state: Array, each: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                key, row, is_taken = each
                row = jnp.concatenate([row[:-carried], state])
                return jnp.where(is_taken, program.simulate(key, latents, row, factor), state), row

            steps = jax.random.split(key, len(rows)), rows, is_planned
            inputs = lax.scan(step, rows[0, -carried:], steps)[1]
        found = jax.vmap(program.fisher, (None, 0, None))(z, inputs, factor)
        counts = is_planned & jnp.isfinite(found).all(axis=(1, 2))
        total = jnp.where(counts[:, None, None], found, 0.0).sum(axis=0)
        return jnp.nan_to_num(log_volume(precision + total) - log_volume(precision))

    keys = jax.random.split(jax.random.fold_in(jax.random.key(scenarios.seed), batch), _BATCH)
    draws = lax.dynamic_slice_in_dim(scenarios.draws, batch * _BATCH % _POOL, _BATCH, axis=1)
    at_draws = jax.vmap(at_draw, (0, 0 if rows.ndim == 3 else None, 0, None, None))
    gains = jax.vmap(at_draws, (None, None, 0, 0, 0))(
        keys, rows, draws, scenarios.precision, jnp.arange(program.num_factors)
    )
    return gains.mean(axis=1).sum()


@partial(jax.jit, static_argnames="layout", compiler_options=SMALL_LOOPS)
def _value(
    layout: Layout, scenarios: Scenarios, rows: Array, count: Array, batches: Array
) -> Array:
    def add(batch: Array, total: Array) -> Array:
        return total + _gain(layout, scenarios, batch, rows, count)

    return jnp.asarray(lax.fori_loop(0, batches, add, jnp.zeros(())) / batches)


@partial(jax.jit, static_argnames="layout", compiler_options=SMALL_LOOPS)
def _climb(
    layout: Layout,
    scenarios: Scenarios,
    rows: Array,
    ends: Array,
    count: Array,
    iterations: Array,
    rate: Array,
) -> Array:
    """Adam within the box, with steps that shrink to nothing and fresh draws at each."""
    low, high = ends

    def update(done: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, mean, square = state
        copies = jnp.broadcast_to(rows, (_BATCH, *rows.shape))
        slopes = jax.grad(partial(_gain, layout, scenarios, done))(copies, count) * (high - low)
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        # A chaotic path has a huge gradient that points anywhere, and would drown the others.
        norms = jnp.linalg.norm(slopes, axis=(1, 2), keepdims=True) + 1e-12
        slope = jnp.sum(slopes * jnp.minimum(1.0, _CLIP * jnp.median(norms) / norms), axis=0)
        mean, square = 0.7 * mean + 0.3 * slope, 0.95 * square + 0.05 * slope**2
        spread = jnp.sqrt(square / (1 - 0.95 ** (done + 1))) + 1e-30
        step = rate * (1 - done / iterations) * mean / (1 - 0.7 ** (done + 1)) / spread
        return jnp.clip(rows + step * (high - low), low, high), mean, square

    return jnp.asarray(lax.fori_loop(0, iterations, update, (rows, 0 * rows, 0 * rows))[0])


@cache
def _has_information(program: Program) -> bool:
    """A call out of JAX has no derivative."""
    return _traces(program.fisher, np.zeros(program.dim), np.zeros(len(program.inputs)), 0)


@cache
def _has_gradient(layout: Layout) -> bool:
    """A loop of open length has none in reverse mode."""
    program = layout.program
    shape = program.num_factors, _POOL, program.dim
    scenarios = Scenarios(np.zeros(shape), np.zeros((shape[0], shape[2], shape[2])), 0)
    gradient = jax.grad(partial(_gain, layout), argnums=2)
    return _traces(gradient, scenarios, 0, np.zeros((2, len(program.inputs))), 2)


def _traces(function: object, *arguments: object) -> bool:
    try:
        jax.eval_shape(function, *arguments)  # type: ignore[arg-type]
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True
