"""A system of differential equations with priors, as text, as JSON, and as a tape to integrate.

Its rates are expressions as a regression's are. An `Input`'s place is among the states, then the
inputs, then the time.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.kernels import OPERATIONS, Ints, rates_at
from boxlab.discovery.regression.equation import plain_name
from boxlab.discovery.regression.expressions import Input, as_json, from_json, nodes, parameters_of
from boxlab.discovery.regression.parameters import Layout, Parameter
from boxlab.formulas import Expression, evaluate
from boxlab.formulas.tree import apply, chain, number, symbol

START_WIDTH = 5.0  # of the Normal prior of a start, in the state's sizes
_LARGEST_PRODUCT = 16  # a whole power up to this is multiplied out, so its base may be negative


def variable(place: int) -> Expression:
    return symbol(f"x{place}", Input(place))


class Tape(NamedTuple):
    """As `kernels.integrate` takes it. Registers hold variables, parameters, numbers, results."""

    code: Ints
    fixed: int
    outputs: Ints
    registers: Floats


@dataclass(frozen=True, eq=False)
class System:
    rates: tuple[Expression, ...]  # of each state
    sizes: tuple[float, ...]  # each state's usual magnitude, which scales the prior of its start
    input_count: int = 0
    spreads: tuple[float, ...] = ()  # of each parameter's logarithm between runs, if any varies

    @cached_property
    def varied(self) -> list[int]:
        return [place for place, spread in enumerate(self.spreads) if spread]

    @cached_property
    def widths(self) -> Floats:
        """Of the Normal priors of what is a run's own: its start, then its standard effects."""
        return np.append(START_WIDTH * np.array(self.sizes), np.ones(len(self.varied)))

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters_of(*self.rates)

    @cached_property
    def priors(self) -> "Priors":
        return Priors(self.parameters)

    @cached_property
    def tape(self) -> Tape:
        return _Compiler(self).tape()

    @cached_property
    def places(self) -> set[int]:
        """Of the variables that a rate depends on."""
        return {n.meaning.place for n in nodes(*self.rates) if isinstance(n.meaning, Input)}

    @cached_property
    def may_pulse(self) -> bool:
        """Whether some constants would give it a pulse in time. A plain wave or decay has none."""
        time = f"x{len(self.rates) + self.input_count}"

        def is_curved(node: Expression) -> bool:
            parts = [part for part in node.walk() if time in part.symbols]
            is_repeated = sum(part.op == "symbol" for part in parts) > 1
            return is_repeated or any(part.op in ("pow", "sin", "cos") for part in parts)

        return any(
            (node.op in ("tanh", "div") and time in node.args[-1].symbols)
            or (node.op in ("exp", "pow") and any(map(is_curved, node.args)))
            for rate in self.rates
            for node in rate.walk()
        )

    def filled(self, theta: Floats) -> list[Expression]:
        """The rates in the variables alone."""
        numbers = {name: float(value) for name, value in self.shown_values(theta).items()}
        return [rate.substitute(numbers).map(_tidied) for rate in self.rates]

    @cached_property
    def shown(self) -> dict[str, Expression]:
        """The symbols of the equations as they are written, each in terms of the parameters."""
        leaves = (node for rate in self.rates for node in rate.walk() if node.op == "symbol")
        return {
            node.value: node.meaning if isinstance(node.meaning, Expression) else node
            for node in leaves
            if not isinstance(node.meaning, Input)
        }

    def shown_values(self, thetas: Floats) -> dict[str, Floats]:
        values = {each.name: thetas[..., place] for place, each in enumerate(self.parameters)}
        return {name: evaluate(meaning, values) for name, meaning in self.shown.items()}

    def at(self, variables: Floats, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """At each row: the rates, and their derivatives in the states and in the parameters."""
        leaves = np.hstack([variables, np.broadcast_to(theta, (len(variables), len(theta)))])
        found = rates_at(self.tape.code, self.tape.outputs, self.tape.registers, leaves)
        by_state = found[..., 1 : 1 + len(self.rates)]
        return found[..., 0], by_state, found[..., 1 + variables.shape[1] :]

    def texts(self, courses: Courses, theta: Floats | None = None, digits: int = 4) -> list[str]:
        """Each rate in the columns' names, and if there is a `theta`, with its numbers."""
        taken = self.shown if theta is None else {}
        names = {
            f"x{place}": symbol(json.dumps(name) if name in taken else plain_name(name))
            for place, name in enumerate(column.name for column in courses.variables)
        }
        values = {} if theta is None else self.shown_values(theta)
        numbers = {name: number(float(f"{value:.{digits}g}")) for name, value in values.items()}
        filled = (rate.substitute(numbers | names).map(_tidied) for rate in self.rates)
        return [signed(rate).text(str) for rate in filled]

    def lines(self, courses: Courses, theta: Floats | None = None) -> list[str]:
        """Such as `x' = c1*x`, or with a `theta`, `x' = 0.231*x`."""
        rates = zip(courses.states, self.texts(courses, theta, 3), strict=True)
        return [f"{plain_name(column.name)}' = {rate}" for column, rate in rates]

    def as_json(self) -> dict[str, Any]:
        rates = list(map(as_json, self.rates))
        return {
            "rates": rates,
            "sizes": self.sizes,
            "input_count": self.input_count,
            "spreads": self.spreads,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "System":
        rates = tuple(map(from_json, stored["rates"]))
        return cls(rates, tuple(stored["sizes"]), stored["input_count"], tuple(stored["spreads"]))


class Priors:
    """Coordinates in which each prior is a standard normal, or else a standard Cauchy."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._heavy = np.array([(each.prior or ("",))[0] == "Cauchy" for each in parameters], bool)
        self._parameters = [
            replace(each, centre=each.prior[1][0], scale=each.prior[1][1], prior=None)
            if each.prior and is_heavy
            else each
            for each, is_heavy in zip(parameters, self._heavy, strict=True)
        ]
        self._layout = Layout(self._parameters)
        self._logs = np.array([each.scale * each.positive for each in self._parameters])
        heavy = int(self._heavy.sum())
        self._constant = heavy * np.log(np.pi) + (len(parameters) - heavy) * np.log(2 * np.pi) / 2

    def natural(self, u: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives along u."""
        return self._layout.natural(u)

    def standard(self, theta: Floats) -> Floats:
        """A NaN gives the parameter's own starting value."""
        known = {each.key: theta[[place]] for place, each in enumerate(self._parameters)}
        return self._layout.standard({k: v for k, v in known.items() if not np.isnan(v[0])})[0]

    def energy(self, u: Floats) -> tuple[Floats, Floats]:
        """Minus the log density, and weights such that its gradient is `weights * u`."""
        squares = u * u
        total = np.where(self._heavy, np.log1p(squares), squares / 2).sum(axis=-1)
        return total + self._constant, np.where(self._heavy, 2 / (1 + squares), 1.0)

    def reach(self, u: Floats) -> Floats:
        """How far each may be moved in one step: by about its own size, or by a factor of e."""
        return np.where(self._heavy, np.maximum(np.abs(u), 1), 1 / np.maximum(self._logs, 1))


class _Compiler:
    """Shares equal parts, and puts first what depends on the parameters alone."""

    def __init__(self, system: System) -> None:
        self._rates, self._variables = system.rates, len(system.rates) + system.input_count + 1
        self._places = {p.name: self._variables + i for i, p in enumerate(system.parameters)}
        self._leaves = self._variables + len(self._places)
        self._known: dict[float | tuple[int, int, int], int] = {}  # a number, or an operation
        self._varies = [place < self._variables for place in range(self._leaves)]

    def tape(self) -> Tape:
        outputs = [self._register(rate) for rate in self._rates]
        numbers = [key for key in self._known if isinstance(key, float)]
        steps = [key for key in self._known if isinstance(key, tuple)]
        steps.sort(key=lambda key: self._varies[self._known[key]])
        moved = np.arange(len(self._varies))
        order = [self._known[key] for key in numbers] + [self._known[key] for key in steps]
        moved[order] = moved[self._leaves :].copy()
        code = np.array(steps, np.int64).reshape(-1, 3)
        code[:, 1:] = moved[code[:, 1:]]
        fixed = sum(not self._varies[self._known[key]] for key in steps)
        registers = np.concatenate([np.zeros(self._leaves), numbers, np.zeros(len(steps))])
        return Tape(code, fixed, moved[outputs].astype(np.int64), registers)

    def _register(self, node: Expression) -> int:
        match node.op, node.meaning:
            case "symbol", Input(place):
                return int(place)
            case "symbol", Expression():
                return self._register(node.meaning)
            case "symbol", _:
                return self._places[node.value]
            case "integer" | "decimal", _:
                return self._number(float(node.value))
            case "positive", _:  # the kernel's powers and logarithms are always defined
                return self._register(node.args[0])
            case "sqrt", _:
                return self._step("pow", self._register(node.args[0]), self._number(0.5))
            case "pow", _ if (power := whole_power(node)) is not None:
                found, base = self._number(1.0), self._register(node.args[0])
                for done in range(abs(power)):
                    found = self._step("mul", found, base) if done else base
                return found if power >= 0 else self._step("div", self._number(1.0), found)
        found, *others = map(self._register, node.args)
        for other in others or [found]:
            found = self._step(node.op, found, other)
        return found

    def _number(self, value: float) -> int:
        return self._new(value, False)

    def _step(self, op: str, a: int, b: int) -> int:
        return self._new((OPERATIONS.index(op), a, b), self._varies[a] or self._varies[b])

    def _new(self, key: float | tuple[int, int, int], varies: bool) -> int:
        if key not in self._known:
            self._known[key] = len(self._varies)
            self._varies.append(varies)
        return self._known[key]


def whole_power(node: Expression) -> int | None:
    is_negative = node.args[1].op == "neg"
    power = node.args[1].args[0] if is_negative else node.args[1]
    if power.op != "integer" or power.value > _LARGEST_PRODUCT:
        return None
    return -int(power.value) if is_negative else int(power.value)


def _tidied(node: Expression) -> Expression:
    """With no guards, and with a product's sign in front."""
    first = node.args[0] if node.args else node
    if node.op == "positive":
        return first
    if node.op == "neg" and first.op == "neg":
        return first.args[0]
    if node.op in ("mul", "div") and first.op == "neg":
        return -apply(node.op, first.args[0], *node.args[1:])
    return chain(node.op, *node.args) if node.op in ("add", "mul") else node


def signed(node: Expression) -> Expression:
    """A product with a sign of its own gives it to its first factor, which saves brackets."""
    if node.op == "neg" and (inner := node.args[0]).op in ("mul", "div"):
        return signed(inner.with_args(-inner.args[0], *inner.args[1:]))
    later = [
        arg.with_args(signed(arg.args[0])) if node.op == "add" and arg.op == "neg" else signed(arg)
        for arg in node.args[1:]
    ]
    return node.with_args(*map(signed, node.args[:1]), *later)
