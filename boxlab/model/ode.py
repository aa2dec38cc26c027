"""Differential equations inside a model, with doses and piecewise-constant inputs.

Each stretch between two events is integrated by Dormand and Prince's explicit pair, and by the
linearly implicit Rodas (Hairer and Wanner 1996) from wherever that makes too little progress.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from boxlab.errors import InputError

Rates = Callable[[Array, Array], Array]
Stepper = Callable[[Rates, Array, Array, Array], tuple[Array, Array]]  # a state, and its error

_FLOOR = 1e-12  # the default absolute tolerance, as a share of the states' size
_LEAST_STEPS = 16  # over the whole span, so that a quiet start is not taken for the whole story
_MOST_PASSES = 4

_DOPRI_A = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_RODAS_A = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1),
)
_RODAS_C = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.5215943287437, 16.3193054312314, -6.05881823883405),
)


def solve_ode(
    rates: Callable[..., Any],
    initial: Any,
    times: Any,
    *,
    start: Any = 0.0,
    doses: tuple[Any, Any] | None = None,
    into: Any = 0,
    inputs: tuple[Any, Any] | None = None,
    rtol: float = 1e-7,
    atol: Any = None,
) -> Array:
    """The states at `times`, in any order, shaped `times.shape + initial.shape`.

    dy/dt is `rates(t, y)`, and y is `initial` at `start`. `doses=(times, amounts)` are added to the
    state numbered `into`, and a reading at a dose's time sees it. With `inputs=(times, values)`,
    dy/dt is `rates(t, y, u)`, where u is the latest of the values, or 0 before the first.

    Any of the numbers may be latents or design variables. A state is NaN where the tolerances
    cannot be met. By default, `atol` follows the size of the states.
    """
    for pair in (doses, inputs):  # a list of two (time, amount) pairs must not pass for one
        if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
            raise InputError("`doses` and `inputs` are each a tuple: (all times, all values).")
    initial, times, start = _floats(initial), _floats(times), _floats(start)
    dose_times, amounts = (jnp.ravel(_floats(part)) for part in doses or ((), ()))
    switches, values = map(_floats, inputs or ((), ()))
    switches, values = jnp.ravel(switches), jnp.atleast_1d(values)
    if amounts.size not in (1, dose_times.size) or len(values) != switches.size:
        raise InputError("`doses` and `inputs` each need one amount or value for each time.")
    if not isinstance(into, jax.core.Tracer) and not np.isin(into, range(initial.size)).all():
        raise InputError(f"`into` must be a state's number, from 0 to {initial.size - 1}.")
    added = amounts[:, None] * jax.nn.one_hot(jnp.asarray(into), initial.size)

    def slopes(u: Array, t: Array, y: Array) -> Array:
        found = _floats(rates(t, y.reshape(initial.shape), *[u] * (inputs is not None)))
        if found.size != y.size:
            raise InputError(f"`rates` gives {found.size} numbers for {y.size} states.")
        return found.ravel()

    def solved() -> Array:
        # The sort is stable, so at one time the inputs change, then doses come, then readings.
        when = jnp.concatenate([switches, dose_times, times.ravel()])
        order, first = jnp.argsort(when), switches.size + dose_times.size
        jumps = jnp.zeros((len(when), initial.size)).at[switches.size : first].set(added)
        levels = jnp.concatenate([jnp.zeros((1, *values.shape[1:])), values[jnp.argsort(switches)]])
        is_switch, last = order < switches.size, jnp.nanmax(times)
        ends = jnp.where(when > last, last, when)
        ends = jnp.where(ends < start, start, ends)
        passed = jnp.maximum(jnp.cumsum(is_switch) - is_switch, jnp.sum(switches <= start))
        events = _Events(ends[order], levels[passed], jumps[order])
        states = _solve(slopes, initial.ravel(), start, events, rtol, atol)
        is_defined = (times.ravel() >= start) & jnp.all(dose_times >= start)
        is_defined &= ~jnp.isnan(switches).any()
        return jnp.where(is_defined[:, None], states[jnp.argsort(order)[first:]], jnp.nan)

    # Tracing turns all that `rates` closes over into arguments, as a custom derivative needs.
    traced = jax.make_jaxpr(solved)()
    (states,) = _in_both_modes(partial(jax.core.eval_jaxpr, traced.jaxpr))(list(traced.consts))
    return jnp.reshape(states, times.shape + initial.shape)


def _floats(numbers: Any) -> Array:
    if isinstance(numbers, list | tuple) and numbers:
        return jnp.stack(list(map(_floats, numbers)))
    return jnp.asarray(numbers, float)


class _Events(NamedTuple):
    time: Array
    level: Array  # of the inputs, up to then
    jump: Array  # of the states, just then


class _State(NamedTuple):
    t: Array
    y: Array
    step: Array  # the next to try
    peak: Array  # of each state's size so far
    has_arrived: Array


def _solve(
    slopes: Callable[..., Array], y: Array, start: Array, events: _Events, rtol: float, atol: Any
) -> Array:
    """The states after each event. One that proves small beside its `atol` gets another pass."""
    span = lax.stop_gradient(jnp.nanmax(events.time) - start)

    def stretch(atol: Array, state: _State, event: _Events) -> tuple[_State, Array]:
        advance = partial(_advance, partial(slopes, event.level), event.time, span, rtol, atol)
        state = advance(_dopri, 5, 1000, state._replace(has_arrived=jnp.array(False)))
        state = advance(_rodas, 4, 5000, state)
        y = jnp.where(state.has_arrived, state.y + event.jump, jnp.nan)
        return state._replace(y=y), y

    def run(atol: Array) -> tuple[Array, Array]:
        state = _State(start, y, span / _LEAST_STEPS, jnp.zeros(y.shape), jnp.array(False))
        state, states = lax.scan(partial(stretch, atol), state, events)
        # What has decayed to nothing must not come out negative: a model may take its logarithm.
        return jnp.where((states < 0) & (states > -100 * atol), -states, states), state.peak

    if atol is not None:
        return run(_floats(atol).ravel() + 1e-300)[0]

    def refine(found: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        passes, atol, _, _ = found
        states, peak = run(atol)
        is_coarse = (peak > 0) & (atol > rtol * peak + 1e-290)
        return passes + 1, jnp.where(peak > 0, _FLOOR * peak, atol) + 1e-300, states, is_coarse

    size = lax.stop_gradient(jnp.maximum(jnp.abs(y).max(), jnp.abs(events.jump).max()))
    atol = jnp.full(y.shape, _FLOOR * jnp.where(size > 0, size, 1.0))
    _, _, states, is_coarse = lax.while_loop(
        lambda found: found[3].any() & (found[0] < _MOST_PASSES),
        refine,
        (jnp.array(0), atol, jnp.zeros(events.jump.shape), jnp.ones(y.shape, bool)),
    )
    return jnp.where(is_coarse, jnp.nan, states)


def _advance(
    rates: Rates,
    end: Array,
    span: Array,
    rtol: float,
    atol: Array,
    stepper: Stepper,
    order: int,
    most: int,
    state: _State,
) -> _State:
    """Up to `most` steps. The last, even of length 0, carries the derivative in the times."""

    def goes_on(carry: tuple[Array, _State]) -> Array:
        count, (t, y, step, _, has_arrived) = carry
        can_move = step >= 1e-16 * jnp.abs(t) + 1e-25 * span
        return ~has_arrived & (count < most) & can_move & jnp.isfinite(y.sum() + end)

    def attempt(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        count, (t, y, step, peak, _) = carry
        is_last = step >= end - t
        length = jnp.where(is_last, end - t, step)
        new, error = stepper(rates, t, y, length)
        size = lax.stop_gradient(jnp.maximum(jnp.abs(y), jnp.abs(new)))
        ratio = lax.stop_gradient(jnp.max(jnp.abs(error) / (atol + rtol * size)))
        ratio = jnp.where(jnp.isfinite(ratio + size.sum()), ratio, jnp.inf)
        is_good = ratio <= 1
        wanted = lax.stop_gradient(length) * jnp.clip(0.9 * ratio ** (-1 / order), 0.1, 10)
        return count + 1, _State(
            jnp.where(is_good, jnp.where(is_last, end, t + length), t),
            jnp.where(is_good, new, y),
            jnp.where(is_good & is_last, step, jnp.minimum(wanted, span / _LEAST_STEPS)),
            jnp.where(is_good, jnp.maximum(peak, size), peak),
            is_good & is_last,
        )

    return lax.while_loop(goes_on, attempt, (jnp.array(0), state))[1]


def _dopri(rates: Rates, t: Array, y: Array, step: Array) -> tuple[Array, Array]:
    def mix(weights: Sequence[float]) -> Array:
        return step * sum(weight * k for weight, k in zip(weights, stages, strict=True) if weight)

    stages = [rates(t, y)]
    for row in _DOPRI_A:
        new = y + mix(row)
        stages.append(rates(t + sum(row) * step, new))
    return new, mix(_DOPRI_ERROR)


def _rodas(rates: Rates, t: Array, y: Array, step: Array) -> tuple[Array, Array]:
    """Time joins the states. The stages are a loop, which compiles sooner."""

    def slopes(point: Array) -> Array:
        return jnp.append(rates(point[-1], point[:-1]), 1.0)

    def stage(stages: Array, rows: Any) -> tuple[Array, None]:
        a, c, place = rows
        found = inverse @ (step * slopes(point + a @ stages) + c @ stages)
        return stages + place[:, None] * found, None

    a, c = (np.array([[*row, *[0] * (6 - len(row))] for row in m]) for m in (_RODAS_A, _RODAS_C))
    point = jnp.append(y, t)
    inverse = jnp.linalg.inv(4 * jnp.eye(len(point)) - step * jax.jacfwd(slopes)(point))
    stages, _ = lax.scan(stage, jnp.zeros((6, len(point))), (a, c, np.eye(6)))
    return (point + a[-1] @ stages + stages[-1])[:-1], stages[-1, :-1]


def _in_both_modes(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """JAX cannot run a loop of open length backwards. So a derivative, of any order and in either
    mode, is a product with the Jacobian, which forward mode gives. Few numbers move an equation.
    """

    def derivative(primals: Any, tangents: Any) -> Any:
        (arguments,), (changes,) = primals, tangents
        moving = [
            place
            for place, change in enumerate(changes)
            if not isinstance(change, SymbolicZero) and change.dtype != jax.dtypes.float0
        ]

        def with_jacobian(arguments: list[Any]) -> Any:
            def moved(some: dict[int, Array]) -> Any:
                return (function([some.get(*each) for each in enumerate(arguments)]),) * 2

            return jax.jacfwd(moved, has_aux=True)({place: arguments[place] for place in moving})

        def product(value: Array, blocks: dict[int, Array]) -> Array:
            terms = (jnp.tensordot(blocks[p], changes[p], jnp.ndim(changes[p])) for p in moving)
            return sum(terms, jnp.zeros_like(value))

        if not moving:
            values = wrapped(arguments)
            return values, jax.tree.map(jnp.zeros_like, values)
        jacobian, values = _in_both_modes(with_jacobian)(arguments)
        return values, jax.tree.map(product, values, jacobian)

    wrapped = jax.custom_jvp(lambda arguments: function(arguments))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped
