"""A formula as the mean: the user's, or a symbolic regression's. It is parsed, never evaluated."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
from scipy.optimize import least_squares

from boxlab.core.data import Column, Floats
from boxlab.data.columns import Mask
from boxlab.data.gaps import is_labelled
from boxlab.discovery.regression.expressions import Input, kept_positive, named, unknown
from boxlab.discovery.regression.functions import function_of
from boxlab.discovery.regression.model import Argument
from boxlab.discovery.regression.parameters import Layout, Parameter
from boxlab.errors import InputError
from boxlab.formulas import Expression, evaluate, parse
from boxlab.formulas.tree import apply, number, symbol

from .curves import Unknowns
from .setting import Setting

LOG_WIDTH = 10.0
DECADES = 12  # among which the prior of a constant of unknown size is spread
NAME = r'"(?:[^"\\]|\\.)*"|[^\W\d]\w*'
_TOKEN = re.compile(
    rf"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    rf"|\[\s*(?P<group>{NAME})\s*=\s*(?P<level>{NAME})\s*\]"
    rf"|(?P<function>[a-z][a-z0-9]*(?=\s*\())"
    rf"|(?P<name>{NAME})"
)
EQUATION = re.compile(rf'(?:{NAME}|[^;\n"])+')
_SIDES = re.compile(rf"\s*({NAME})\s*=(.*)", re.DOTALL)
_RESERVED = re.compile(
    r"mu|sigma|noise.*|nu|tails|shape|size|zeros|memory|rho|y|y_.*|x_.*|level.*|side"
)
_LONGEST_TEXT = 40_000
_OPERATIONS = ("add", "neg", "mul", "div", "pow", "sqrt", "exp", "log", "sin", "cos", "tanh")
_LARGEST_WHOLE_POWER = 16
_MOST_PARAMETERS, _STARTS, _ROWS = 60, 40, 400


@dataclass(frozen=True, eq=False)
class Formula:
    """It gives the outcome's mean, on the outcome's own scale."""

    text: str
    tree: Expression
    parameters: Mapping[str, Parameter]
    unscaled: Sequence[str]  # the parameters that have no prior from the user
    operations: int  # its number of nodes, as it was written
    negative: Collection[str] = ()  # the parameters that are known to be so
    cost: float = 0.0  # of the signs and decades that were picked from a mixture prior

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted({n.meaning.place for n in self.tree.walk() if n.meaning}))

    def build(self, new: Unknowns | None = None) -> Expression:
        made = {n: new.scaled(n, p) if new else unknown(p) for n, p in self.parameters.items()}
        made |= {name: named(name, -made[name]) for name in self.negative}
        return self.tree.map(lambda n: made[n.value] if n.op == "symbol" and not n.meaning else n)

    def description_length(self, inputs: int) -> float:
        """In nats: what it costs to pick out this one among all formulas."""
        return self.operations * math.log(len(_OPERATIONS) + 1 + inputs)

    @np.errstate(all="ignore")
    def scaled_to(self, setting: Setting, is_theory: bool) -> "Formula":
        """A parameter of unknown size has a mixture prior, whose main part least squares finds.

        If the rows rule out 0, that is nearly flat in its logarithm, with its sign. Otherwise it is
        a Normal about 0, which is as wide as one of the DECADES.
        """
        if not (self.unscaled and len(setting.rows)):
            return self
        layout = Layout(self.parameters.values())
        has_prior = np.array([name not in self.unscaled for name in self.parameters])
        squares = _LeastSquares(self.build(), setting, layout, has_prior)
        tries = [squares.solve(start) for start in self._starts(setting, layout, has_prior)]
        # Where signs cancel, as in A*B or k**2, rounding must not pick the negative ones.
        tied = (1 + 1e-6) * min(misfit for _, misfit in tries) + 1e-12
        best = [each for each in tries if each[1] <= tied]
        u, _ = min(best, key=lambda each: (np.sum(each[0][~has_prior] < 0), each[1]))
        # Ridges such as an Arrhenius law's are straight in the logarithms.
        u, least = squares.solve(squares.solve(u, 1000, in_logs=~has_prior & (u != 0))[0], 200)
        variance = max(least / max(len(squares.y) - layout.size, 1), 1e-24)
        values, errors = layout.natural(u)[0], squares.errors(u) * math.sqrt(variance)
        parameters, negative, cost = {}, list[str](), 0.0
        for place, (name, each) in enumerate(self.parameters.items()):
            value, held = float(values[place]), np.arange(layout.size) == place
            if has_prior[place]:
                parameters[name] = replace(each, start=value)
            elif value and squares.solve(u * ~held, held=held)[1] > least + 16 * variance:
                centre = 2 * LOG_WIDTH * round(math.log(abs(value)) / (2 * LOG_WIDTH))
                own = f"minus_{name}" if value < 0 else name
                parameters[name] = replace(
                    each, name=own, centre=centre, scale=LOG_WIDTH, positive=True, start=abs(value)
                )
                negative, cost = negative + [name] * (value < 0), cost + math.log(2)
            else:
                size = np.clip(
                    max(abs(value), min(errors[place], 1e3 * max(abs(value), 1))), 1e-150, 1e150
                )
                scale = 10.0 ** math.ceil(math.log10(10 * size))
                parameters[name] = replace(each, scale=scale, start=value)
                cost += math.log(DECADES)
        for name in self.unscaled if is_theory else ():
            parameters[name] = replace(parameters[name], vague=True)
        return replace(self, parameters=parameters, negative=negative, cost=cost * (not is_theory))

    def _starts(self, setting: Setting, layout: Layout, has_prior: Mask) -> Floats:
        if all(each.start is not None for each in self.parameters.values()):
            return layout.standard({})[0][None]
        rng, top = np.random.default_rng(0), setting.magnitude
        sizes = [setting.axes[place].typical for place in self.inputs]
        units = [1.0, top, *(unit for x in sizes for unit in (x, 1 / x, top / x))]
        shape = _STARTS, layout.size
        guesses = rng.choice(units, shape) * rng.lognormal(0, 0.7, shape)
        guesses *= np.where(rng.random(shape) < np.linspace(-0.5, 0.5, _STARTS)[:, None], -1, 1)
        return np.where(has_prior, rng.standard_normal(shape), guesses)


class _LeastSquares:
    """On some of the rows, and in relative terms if the outcome spans decades."""

    def __init__(self, mean: Expression, setting: Setting, layout: Layout, has_prior: Mask) -> None:
        some = np.linspace(0, len(setting.rows) - 1, min(len(setting.rows), _ROWS)).astype(int)
        self.y = y = setting.rows.y[some]
        self._mean = Argument(
            function_of(mean, setting.rows.at(setting.data.x[some])), layout, len(y)
        )
        self._layout, self._has_prior = layout, has_prior
        is_wide = y.min() > 0 and y.max() > 30 * y.min()
        self._noise = 0.1 * (y if is_wide else np.full(len(y), y.std() or setting.magnitude))

    def solve(
        self,
        start: Floats,
        steps: int = 60,
        in_logs: Mask | bool = False,
        held: Mask | bool = False,
    ) -> tuple[Floats, float]:
        """The point and its sum of squares."""

        def point(step: Floats) -> Floats:
            return np.where(held, start, np.where(in_logs, start * np.exp(step - 1), step))

        def jacobian(step: Floats) -> Floats:
            stretch = np.where(held, 0, np.where(in_logs, u := point(step), 1))
            return np.asarray(np.nan_to_num(self._jacobian(u) * stretch).clip(-1e100, 1e100))

        first = np.where(in_logs, 1.0, start)
        found = least_squares(
            lambda s: self._residuals(point(s)), first, jacobian, x_scale="jac", max_nfev=steps
        )
        return point(found.x), 2 * found.cost

    def errors(self, u: Floats) -> Floats:
        """Of the natural values, for a unit of variance."""
        jacobian = self._jacobian(u)
        sizes = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-150)
        inflation = np.abs(
            np.linalg.pinv((jacobian / sizes).T @ (jacobian / sizes), 1e-10).diagonal()
        )
        return np.asarray(np.sqrt(np.maximum(inflation, 1)) / sizes * self._layout.natural(u)[1])

    def _residuals(self, u: Floats) -> Floats:
        misses = (self._mean(self._layout.natural(u)[0], False)[0] - self.y) / self._noise
        return np.asarray(
            np.nan_to_num(np.r_[misses, self._has_prior * u], nan=1e12).clip(-1e12, 1e12)
        )

    def _jacobian(self, u: Floats) -> Floats:
        vector, stretch = self._layout.natural(u)
        (_, slopes), *_ = self._mean.jacobian(self._mean(vector, True)[1])
        slopes = np.nan_to_num(slopes.T * stretch / self._noise[:, None]).clip(-1e100, 1e100)
        return np.vstack([slopes, np.diag(1.0 * self._has_prior)])


def read_formula(
    text: str,
    inputs: Sequence[Column],
    outcome: Column,
    priors: Mapping[str, Parameter],
    literal: bool = False,
) -> Formula | None:
    """The formula for this outcome, if `text` has one. Equations are separated by `;` or lines.

    A name that is no input is a parameter. Only if there is none are its numbers parameters.
    If `literal`, they never are, and no name is changed to make way for a regression's own.
    """
    check_length(text)
    if (right := _right_side(text, outcome.name)) is None:
        return None
    meanings: dict[str, Expression] = {}
    parameters: dict[str, Parameter] = {}
    names = [column.name for column in inputs]

    def rename(match: re.Match[str]) -> str:
        if match["number"] or match["function"] or (match[0] == "pi" and "pi" not in names):
            return match[0]
        name = unquoted(match["name"] or match["group"])
        if name in names:
            meaning = _variable(inputs, names.index(name), match["level"])
        else:
            _check_parameter(match[0], names, outcome, name in priors)
            own = name + "_" * bool(_RESERVED.fullmatch(name) and not literal)
            parameters[own] = replace(priors.get(name, Parameter("", curved=True)), name=own)
            meaning = symbol(own)
        meanings[key := f"x{len(meanings)}"] = meaning
        return key

    renamed = _TOKEN.sub(rename, right)
    unscaled = [own for own in parameters if not {own, own.removesuffix("_")} & priors.keys()]
    try:
        written, builder = parse(renamed, meanings), _Builder(meanings, not (parameters or literal))
        tree = builder.build(written)
        if not (parameters or builder.constants or literal):  # its one number is an unwritten 1
            tree = builder.build(number(1)) * tree
    except InputError as error:
        raise InputError(f"Cannot read the formula {right.strip()[:80]!r}: {error}") from error
    parameters |= builder.constants
    if len(parameters) > _MOST_PARAMETERS:
        raise InputError(f"A formula may have at most {_MOST_PARAMETERS} parameters.")
    return Formula(
        " ".join(right.split()), tree, parameters, [*unscaled, *builder.constants], written.size
    )


def check_length(text: str) -> None:
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"A formula may have at most {_LONGEST_TEXT} characters.")


def left_sides(text: str) -> list[str]:
    sides = map(_SIDES.fullmatch, EQUATION.findall(text[:_LONGEST_TEXT]))
    return [unquoted(each[1]) for each in sides if each]


def _right_side(text: str, outcome: str) -> str | None:
    for equation in filter(str.strip, EQUATION.findall(text)):
        sides = _SIDES.fullmatch(equation)
        if not sides:
            return str(equation)
        if unquoted(sides[1]) == outcome:
            return sides[2]
    return None


def unquoted(name: str) -> str:
    try:
        return str(json.loads(name)) if name.startswith('"') else name
    except ValueError as error:
        raise InputError(f"Cannot read the name {name[:80]} in the formula.") from error


def _check_parameter(typed: str, inputs: Sequence[str], outcome: Column, has_prior: bool) -> None:
    """A misspelt column must not turn into a parameter."""
    folded = {name.casefold(): name for name in inputs if len(name) > 2}
    close = [] if has_prior else get_close_matches(typed.casefold(), folded, 1, 0.8)
    if close or typed == outcome.name or not (typed.isidentifier() and typed.isascii()):
        hint = (
            f" Did you mean {folded[close[0]]!r}? If it is a parameter, give it a prior."
            if close
            else ""
        )
        listed = ", ".join(map(repr, inputs)) or "none"
        raise InputError(
            f"The formula names {typed}, which is no input. The inputs are {listed}.{hint}"
        )


def _variable(inputs: Sequence[Column], place: int, quoted_level: str | None) -> Expression:
    column = inputs[place]
    if quoted_level is None:
        if is_labelled(column):
            raise InputError(f"{column.name!r} is a category: write [NAME = LEVEL] in the formula.")
        return symbol(f"x{place}", Input(place))
    if (level := unquoted(quoted_level)) not in column.levels:
        raise InputError(f"The formula names {level!r}, which is no level of {column.name!r}.")
    codes = Input(place, "code", tuple(map(float, range(len(column.levels)))))
    return apply("equal", symbol(f"x{place}", codes), number(column.levels.index(level)))


class _Builder:
    """No new row, and no draw of the parameters, leaves a power or a logarithm undefined."""

    def __init__(self, meanings: Mapping[str, Expression], numbers_are_free: bool) -> None:
        self._meanings, self._numbers_are_free = meanings, numbers_are_free
        self.constants: dict[str, Parameter] = {}

    def build(self, part: Expression) -> Expression:
        if not part.symbols:
            value = _constant(part)
            if not self._numbers_are_free:
                return number(int(value) if value.is_integer() and abs(value) < 1e6 else value)
            name = f"c{len(self.constants) + 1}"
            self.constants[name] = Parameter(
                name, scale=abs(value) or 1.0, curved=True, start=value
            )
            return symbol(name)
        if part.op == "symbol":
            return self._meanings[part.value]
        if part.op not in _OPERATIONS:
            raise InputError(f"{part.op} is not allowed.")
        args = part.args
        if part.op in ("add", "mul") and (numbers := [each for each in args if not each.symbols]):
            others = [each for each in args if each.symbols]  # the numbers in 2*x*3 make one
            others.insert(args.index(numbers[0]), apply(part.op, *numbers))
            args = tuple(others)
        first = self.build(args[0])
        if part.op == "pow" and not args[1].symbols:
            power = _constant(args[1])
            if power.is_integer() and abs(power) <= _LARGEST_WHOLE_POWER:
                return first ** int(power)
        if part.op in ("pow", "sqrt", "log"):
            first = kept_positive(first, 1e-100)
        return apply(part.op, first, *map(self.build, args[1:]))


def _constant(part: Expression) -> float:
    if not math.isfinite(value := float(evaluate(part, {}))):
        raise InputError("a constant is not a finite real number.")
    return value
