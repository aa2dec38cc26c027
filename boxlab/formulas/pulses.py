"""The times at which a solver must stop, lest it step over a pulse in the rates.

A pulse can be far briefer than any grid, but in a formula it has a cause that is not: some part of
the formula crosses zero or turns there, as t - 3 does in exp(-((t - 3)/1e-8)**2). Bisection finds
those places, and leaves samples at every distance from them, so some lie on the pulse's flanks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import InputError
from boxlab.formulas.arrays import compute
from boxlab.formulas.functions import COMPARISONS
from boxlab.formulas.tree import Expression

TIME = "t"
_STEEP = 5  # times a part's range in a cell, over the cell's width. A parabola reaches 4
_BRIEFEST = 1e-10  # of a pulse, over its time. Doubles then give its area to about six digits
_ROUNDING, _UNDERFLOW = 1e-12, 1e-250  # changes that are noise, relatively and absolutely
_MOST_ROUNDS, _MOST_SAMPLES, _MOST_STOPS = 400, 300_000, 3000

States = Callable[[Floats], Mapping[str, Floats]]  # by name, at some times


class UnresolvedPulse(InputError):
    """The rates change with the time in a way that cannot be followed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The system cannot be solved: {reason}")


class _Part(NamedTuple):
    values: Floats  # at each sample
    rises: Floats  # to the next sample, and 0 where that may be rounding
    may_cause_pulse: bool


def stops(rates: Sequence[Expression], states: States, end: float, cells: int) -> Floats:
    """Both ends of each stretch, up to `end`, in which a part of a rate changes steeply.

    A solver that takes at least `cells` even steps sees everything else.
    """
    places = np.arange(1, cells)
    jitter = places * np.sqrt(2) % 0.5  # an even grid would alias a wave of its own period
    edges = np.r_[0, places + jitter, cells] * end / cells
    times = _samples(rates, states, edges)
    found = [_steep_ends(part, times, edges) for part in _parts(rates, states, times)]
    if len(every := np.unique(np.concatenate([[], *found]))) > _MOST_STOPS:
        raise UnresolvedPulse("it has too many pulses or jumps in t. Rescale its time.")
    return every


def _samples(rates: Sequence[Expression], states: States, edges: Floats) -> Floats:
    end = edges[-1]
    times = np.union1d(edges, [1e-9 * end, (1 - 1e-9) * end])  # to show a turn in an outer cell
    for _ in range(_MOST_ROUNDS):
        is_split = np.zeros(len(times) - 1, bool)
        for part in _parts(rates, states, times):
            if part.may_cause_pulse:
                is_split |= _crosses_or_turns(part)
        is_split &= np.diff(times) > np.spacing(np.maximum(times[1:], 1e-15 * end))
        if not is_split.any():
            return times
        if len(times := np.union1d(times, (times[:-1] + times[1:])[is_split] / 2)) > _MOST_SAMPLES:
            break
    raise UnresolvedPulse("it swings too often in t for its pulses to be found. Rescale its time.")


def _crosses_or_turns(part: _Part) -> NDArray[np.bool_]:
    """For each gap between samples. The edge of where the part is undefined is a crossing."""
    turns = np.sign(part.rises[:-1]) * np.sign(part.rises[1:]) < 0
    crosses = np.diff(np.nan_to_num(np.sign(part.values), nan=2)) != 0
    return np.asarray(crosses | np.r_[turns, False] | np.r_[False, turns])


def _steep_ends(part: _Part, times: Floats, edges: Floats) -> Floats:
    firsts, values = times.searchsorted(edges[:-1]), part.values
    highs = np.fmax.reduceat(np.fmax(values[:-1], values[1:]), firsts)
    lows = np.fmin.reduceat(np.fmin(values[:-1], values[1:]), firsts)
    cell = edges.searchsorted(times[:-1], "right") - 1
    shares = np.abs(part.rises) / (highs - lows)[cell]
    widths = np.diff(times) / np.diff(edges)[cell]
    steep = np.flatnonzero(shares > np.maximum(_STEEP * widths, 1 / 16))
    begins, ends = times[steep], times[steep + 1]
    turns_back = np.diff(np.sign(part.rises[steep])) != 0
    if (is_brief := turns_back & (ends[1:] - begins[:-1] < _BRIEFEST * ends[1:])).any():
        raise UnresolvedPulse(
            f"its pulse at t = {ends[1:][is_brief][0]:.6g} is too brief for double precision. "
            "Widen it, and lower it to keep its area."
        )
    return np.concatenate([begins, ends])


def _parts(rates: Sequence[Expression], states: States, times: Floats) -> list[_Part]:
    """Every part of the rates that depends on the time.

    Merely adding or multiplying by a state causes no pulse. That is as well, since in a stiff
    system such a part is near 0, and the path's own error would make it cross all the time.
    """
    found = []

    def keep(values: Any, size: Any, may_cause_pulse: bool) -> None:
        values = np.broadcast_to(np.real(values), times.shape).astype(float)
        rises = np.diff(values)
        noise = _ROUNDING * np.broadcast_to(size, times.shape)[1:] + _UNDERFLOW
        found.append(_Part(values, np.where(np.abs(rises) > noise, rises, 0), may_cause_pulse))

    def observe(node: Expression, args: list[Any], result: Any) -> None:
        if TIME not in node.symbols:
            return
        is_linear = node.op in ("add", "mul", "neg") or (
            node.op == "div" and TIME not in node.args[1].symbols
        )
        size = sum(map(np.abs, args)) if node.op == "add" else np.abs(result)
        keep(result, size, not is_linear or node.symbols == (TIME,))
        for switch, size in () if is_linear else _switches(node, args):
            keep(switch, size, True)

    columns = {**states(times), TIME: times}
    for rate in rates:
        compute(rate, columns, observe=observe)
    return found


def _switches(node: Expression, args: list[Any]) -> Iterator[tuple[Any, Any]]:
    """What is 0, or turns, where a function may change abruptly. Each comes with its size."""
    for arg, values in zip(node.args, args, strict=True):
        if TIME in arg.symbols:
            yield values, np.abs(values)
    if node.op in COMPARISONS:
        yield from ((a - b, np.abs(a) + np.abs(b)) for a, b in pairwise(args))
    elif node.op in ("floor", "ceil", "mod"):
        yield np.sin(np.pi * np.real(args[0] / args[1] if node.op == "mod" else args[0])), 1
