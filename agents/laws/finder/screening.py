"""Dummies and pure power factors, from tiny steps and then from huge ones, and what they leave."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .constants import (
    ONE,
    ZERO,
    Power,
    exponent_near,
    fraction_near,
    negated,
    product,
    tidied,
    times,
    total,
)
from .lab import Flags, Lab, Steps, values, variable
from .region import draw, moved

_STEP = 5e-8  # a slope then has about seven digits
_SUSPICION = 3e-4  # a slope this near a simple fraction is probably that of a pure power
_STEEPEST = 30  # beyond it, the point is more likely beside a zero or a pole
_EXACT = 1e-12
_MANY = 16  # variables, from which dummies are sought by halving


@dataclass
class Slopes:
    """Of log |y| in each log |x|, at several points. NaN for a variable that is whole."""

    points: Floats
    slopes: Floats

    @property
    def errors(self) -> Floats:
        return np.asarray(5 * _STEP * (1 + np.nanmax(self.slopes**2, 1, keepdims=True, initial=0)))


@dataclass
class Screen:
    base: Floats
    powers: dict[int, Power]  # of the variables that are pure factors; 0 for a dummy
    slopes: Slopes | None = None
    has_faint_term: bool = False  # which the powers overlook

    @property
    def active(self) -> Flags:
        return ~np.isin(np.arange(len(self.base)), list(self.powers))


def screen(lab: Lab, base: Floats) -> Steps[Screen]:
    """Where a hidden constant makes a term faint, it moves to where that term matters."""
    live = (yield from _live(lab, base)) if lab.size >= _MANY else np.ones(lab.size, bool)
    found = Screen(base, {})
    for is_last in (False, False, True):
        if live.sum() + 2 > 0.6 * lab.left:
            break
        slopes = yield from _slopes(lab, base, live)
        near = {i: fraction_near(slope, _SUSPICION, 6) for i, slope in enumerate(slopes)}
        powers: dict[int, Power] = {
            i: power for i, power in near.items() if power is not None and abs(power) <= _STEEPEST
        }
        found = Screen(base, {}, Slopes(base[None], np.where(lab.whole, np.nan, slopes)[None]))
        if (better := (yield from _refuted(lab, base, powers))) is None:
            found.powers = powers
            break
        lab.note("rescaling", at=better.tolist())
        if is_last or live.sum() + 2 > 0.4 * lab.left:
            found.has_faint_term = True
            break
        base = better
    return found


def add_slopes(lab: Lab, found: Screen) -> Steps[None]:
    """At one more point. A variable whose slope is the same there is a pure power too."""
    assert found.slopes
    for _ in range(6):
        point = draw(lab, found.base, np.where(found.active, 0.4, 0))
        if np.isfinite(outcome := (yield from lab.measure(point))) and outcome:
            break
    else:
        return
    slopes = yield from _slopes(lab, point, found.active & ~lab.whole)
    slopes = np.where(lab.whole, np.nan, slopes)
    old = found.slopes
    both = Slopes(np.vstack([old.points, point]), np.vstack([old.slopes, slopes]))
    error, is_sharp = both.errors.max(), both.errors[:, 0] < max(1e-4, 2 * both.errors.min())
    found.slopes = Slopes(both.points[is_sharp], both.slopes[is_sharp])  # not beside a zero or pole
    is_steady = np.ptp(both.slopes, axis=0) < error
    for place in np.flatnonzero(found.active & is_steady & ~lab.spans_zero).tolist():
        far = draw(lab, found.base, 1.0 * (np.arange(lab.size) == place))
        ratio = (yield from lab.measure(far, keep=False)) / _outcome_at(lab, found.base)
        slope = np.log(ratio) / np.log(far[place] / found.base[place])
        if abs(slope - slopes[place]) < min(error, 1e-5):
            found.powers[place] = exponent_near(float(slope), 1e-11)
        elif np.isnan(slope) and error < 1e-4:
            found.powers[place] = exponent_near(float(slopes[place]), 3 * _STEP)


def _outcome_at(lab: Lab, point: Floats) -> float:
    return float(lab.y[(lab.x == point).all(axis=1).argmax()])


def _live(lab: Lab, base: Floats) -> Steps[Flags]:
    """A group of variables that can all move without effect holds only dummies."""
    live, groups = np.ones(lab.size, bool), np.array_split(np.arange(lab.size), 4)
    while groups:
        group = groups.pop()
        point = draw(lab, base, np.where(np.isin(np.arange(lab.size), group), 0.3, 0))
        if (yield from lab.measure(point, keep=False)) == _outcome_at(lab, base):
            live[group] = (point == base)[group]
        elif len(group) > 2:
            groups += np.array_split(group, 2)
    return live


def _slopes(lab: Lab, point: Floats, which: Flags) -> Steps[Floats]:
    slopes, centre = np.zeros(lab.size), _outcome_at(lab, point)
    for place in np.flatnonzero(which):
        slopes[place] = np.nan
        for direction in (1, -1):
            step = direction * (1 if lab.whole[place] else _STEP * point[place])
            near = lab.allowed(point + step * (np.arange(lab.size) == place))
            if near[place] != point[place] and point[place]:
                rise = np.log((yield from lab.measure(near, keep=False)) / centre)
                slopes[place] = rise / np.log(near[place] / point[place])
            if np.isfinite(slopes[place]):
                break
    return slopes


def _refuted(lab: Lab, base: Floats, powers: dict[int, Power]) -> Steps[Floats | None]:
    """None if the powers hold far from `base`, or else a point where they begin to fail."""
    places, exponents = list(powers), np.array([float(power) for power in powers.values()])
    chosen = np.isin(np.arange(lab.size), places)

    def miss(steps: Floats) -> Steps[float]:
        point = moved(lab, base, steps)
        outcome = yield from lab.measure(point, keep=False)
        expected = _outcome_at(lab, base) * np.prod((point / base)[places] ** exponents)
        if not np.isfinite(outcome) or abs(np.log(abs(expected))) > 650:
            return np.nan
        return abs(float(np.log(outcome / expected))) if outcome / expected > 0 else np.inf

    idle = np.isin(np.arange(lab.size), [place for place in places if not powers[place]])
    pairs = [idle] * bool(idle.any()) + [chosen] * (2 if powers else 0)
    floor, steps = lab.left - min(8, lab.left // 6), np.zeros(lab.size)
    for trial, moving in enumerate(np.repeat(pairs[lab.left < 48 :], 2, axis=0)):
        sizes = lab.rng.uniform(5, 24, lab.size) * lab.rng.choice([-1, 1], lab.size)
        # Of two opposite steps, one magnifies any faint term.
        steps = -steps if trial % 2 else np.where(lab.whole, sizes / 10, sizes) * moving
        for reach in (1.0, 0.3):
            error = (yield from miss(reach * steps)) if lab.left > floor else 0.0
            if error > _EXACT:
                reach *= yield from _onset(lab, miss, reach * steps, error)
                return moved(lab, base, reach * steps)
            if error <= _EXACT:
                break
    return None


def _onset(
    lab: Lab, miss: Callable[[Floats], Steps[float]], steps: Floats, error: float
) -> Steps[float]:
    """The multiple of `steps` at which the miss is neither faint nor overwhelming."""
    tried, low, high, reach = {0.0: 1e-17, 1.0: error}, 0.0, np.inf, 1.0
    for _ in range(0 if lab.is_bounded else min(6, lab.left // 8)):
        if 0.01 < error < 0.12:
            break
        low, high = (reach, high) if error <= 0.01 else (low, reach)
        reach = min((low + high) / 2, 2 * low or np.inf)
        if tried[low] > _EXACT:  # while it is faint, it grows exponentially along the step
            before = max(each for each in tried if each < low)
            rate = np.log(tried[low] / tried[before]) / (low - before)
            guess = low + np.log(0.05 / tried[low]) / rate
            reach = guess if low < guess < min(high, 4 * low) else reach
        error = yield from miss(reach * steps)
        tried[reach] = max(error, 1e-17)
    usable = [each for each in tried if np.isfinite(tried[each])]
    return min(usable, key=lambda each: abs(np.log(tried[each] / 0.03)))


@dataclass(frozen=True)
class Group:
    formula: Expression
    handle: int  # the variable by which an experiment moves it
    is_signed: bool = False  # whether it may change its sign


@dataclass(frozen=True)
class Chart:
    """The law is `offset + factor * F(groups)`."""

    groups: tuple[Group, ...]
    factor: Expression = ONE
    offset: Expression = ZERO

    def reduce(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The groups and F, at each experiment."""
        columns = [values(group.formula, x) for group in self.groups]
        rest = (y - values(self.offset, x)) / values(self.factor, x)
        return np.reshape(columns, (len(columns), len(y))).T, rest

    def law(self, function: Expression) -> Expression:
        return tidied(total([self.offset, times(self.factor, self.expanded(function))]))

    def expanded(self, function: Expression) -> Expression:
        groups = {str(variable(place)): group.formula for place, group in enumerate(self.groups)}
        return function.substitute(groups)


def plain_chart(lab: Lab, found: Screen) -> Chart:
    """Each variable that is no pure factor is a group. One that is always negative is negated."""
    is_negative = (found.base < 0) & ~lab.spans_zero
    sizes = [negated(variable(i)) if flip else variable(i) for i, flip in enumerate(is_negative)]
    places = np.flatnonzero(found.active).tolist()
    groups = tuple(Group(sizes[place], place, bool(lab.spans_zero[place])) for place in places)
    return Chart(groups, product((sizes[place], power) for place, power in found.powers.items()))
