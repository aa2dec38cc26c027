"""Turns a plain Python predicate into margins, by calling it with numbers that note comparisons.

Each comparison can also be told how to come out. A list of such outcomes that makes the predicate
true is one branch of it: a set of equalities and inequalities, whatever `or` and `if` joined them.
"""

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

ROUNDING = 1e-12  # relative: sides that differ by less are equal
_THIN = 2e-5  # relative: a band as narrow as that of `np.isclose` is followed along its middle
_LIBRARIES = ("math", "numpy", "jax")
_DEPTH = 4  # of the functions that a predicate calls
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_NUMBER = (int, float)
_SUMS = {"add", "sub", "subtract", "sum", "fsum", "cumsum", "diff", "mean"}
_PRODUCTS = {"mul", "multiply", "dot", "matmul"}
_EXTREMES = {"max": 1, "amax": 1, "min": -1, "amin": -1}
_ORDERS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_ORDERS |= {"equal": "eq", "not_equal": "ne"}


@dataclass
class Run:
    """One call of a predicate. Comparisons take the `wishes` in turn, and then the `default`.

    With no `wishes`, not even an empty list, they tell the truth, to within rounding. In a `batch`
    of so many designs, each tracked value and each margin has them along a last axis.
    """

    wishes: Sequence[Any] | None = None
    default: bool | None = None
    batch: int = 0
    holds: bool = False
    was_rounded: bool = False
    outcomes: list[Any] = field(default_factory=list)
    at_least_0: list[Any] = field(default_factory=list)
    exactly_0: list[Any] = field(default_factory=list)

    def call(self, predicate: Callable[..., Any], design: Mapping[str, Any]) -> "Run":
        tracked = {n: v if isinstance(v, str) else _Tracked(v, self) for n, v in design.items()}
        with suppress(Exception), np.errstate(all="ignore"):  # a wish may lead it astray
            self.holds = bool(predicate(**tracked))
        return self

    def compare(self, order: str, left: Any, right: Any) -> Any:
        if order in ("gt", "ge"):
            order, left, right = "l" + order[1], right, left
        low, high = _plain(left), _plain(right)
        gap, size = high - low, _size(left) + _size(right)
        if self.batch:  # its wishes are those of a run that was not
            return self._note(order, left, right, gap, self.wishes[len(self.outcomes)])  # type: ignore[index]
        outcome = exact = getattr(operator, order)(low, high)
        if order in ("le", "eq") and size < math.inf:
            outcome = exact | (abs(gap) <= ROUNDING * size)
        if self.wishes is None:
            self.was_rounded |= bool(np.any(outcome != exact))
            return outcome
        place = len(self.outcomes)
        wish = self.wishes[place] if place < len(self.wishes) else self.default
        if wish is not None:
            outcome = (outcome & False) | wish  # which keeps its type and shape
        return self._note(order, left, right, gap, outcome)

    def _note(self, order: str, left: Any, right: Any, gap: Any, outcome: Any) -> Any:
        self.outcomes.append(outcome)
        if order in ("eq", "ne"):
            self.exactly_0.append(np.asarray(gap)[np.asarray(outcome) == (order == "eq")])
        elif np.ndim(outcome) and outcome.any() != outcome.all():
            self.at_least_0.append(np.where(outcome, gap, -gap))
        else:
            self._ordered(*((left, right) if np.all(outcome) else (right, left)))
        return outcome

    def _ordered(self, left: Any, right: Any) -> None:
        """A bound on a maximum is one on each of its parts, and those have no kink."""
        low = left.parts if getattr(left, "extreme", 0) > 0 else _plain(left)
        high = _plain(right)
        if getattr(left, "is_absolute", False) and np.all(high <= _THIN * left.size):
            self.exactly_0.append(low[0])
            return
        if getattr(right, "extreme", 0) < 0 and not getattr(left, "extreme", 0):
            high = right.parts
        self.at_least_0.append(high - low)


def branches(
    predicate: Callable[..., Any], design: Mapping[str, Any], most_calls: int
) -> Iterator[list[Any]]:
    """Outcomes that make the predicate true, by backtracking from those at `design`."""
    stack: list[list[Any]] = [[]]
    for _ in range(most_calls):
        if not stack:
            return
        run = Run(wishes := stack.pop()).call(predicate, design)
        if run.holds:
            yield run.outcomes
        for place in range(len(wishes), len(run.outcomes)):
            others = [wish for wish in (False, True) if np.any(run.outcomes[place] != wish)]
            stack += [[*run.outcomes[:place], wish] for wish in others]
    for default in (True, False):  # as for a long list, all of which is compared before it is read
        if (run := Run([], default).call(predicate, design)).holds:
            yield run.outcomes


def tracking(value: Any, depth: int = _DEPTH) -> Any:
    """A copy of a function in which `math`, NumPy and the built-ins pass tracked numbers on."""
    is_module = isinstance(value, ModuleType)
    home = value.__name__ if is_module else getattr(value, "__module__", None)
    if str(home).partition(".")[0] in _LIBRARIES and not isinstance(value, type):
        if is_module:
            return _Library(value)
        return partial(_apply, value) if callable(value) else value
    if not isinstance(value, FunctionType) or not depth:
        return value
    names = value.__globals__ | {"__builtins__": vars(builtins) | _BUILTINS}
    codes = [value.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, type(code))]
    for name in {name for code in codes for name in code.co_names} & set(value.__globals__):
        names[name] = tracking(names[name], depth - 1)
    cells = tuple(CellType(tracking(c.cell_contents, depth - 1)) for c in value.__closure__ or ())
    twin = FunctionType(value.__code__, names, value.__name__, value.__defaults__, cells)
    twin.__kwdefaults__ = value.__kwdefaults__
    return twin


class _Library:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.__dict__[name] = tracking(getattr(self._module, name))
        return self.__dict__[name]


class _Tracked:
    """A number or an array. `size` is that of the terms in it, which sets its rounding error."""

    extreme = 0  # 1 if it is the largest of `parts`, and -1 if the smallest
    is_absolute = False
    parts: Any = None

    def __init__(self, value: Any, run: Run, size: float = 0.0) -> None:
        self.value, self.run, self.size = value, run, max(size, _size(value))

    def __bool__(self) -> bool:
        return bool(self.run.compare("ne", self, 0))

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return round(float(self.value))

    def __hash__(self) -> int:
        return hash(self.value)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> "_Tracked":
        return _Tracked(self.value[_plain(index)], self.run, self.size)

    def __iter__(self) -> Iterator["_Tracked"]:
        return iter([_Tracked(value, self.run, self.size) for value in self.value])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        return partial(_apply, getattr(type(self.value), name), self) if callable(found) else found

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **options: Any) -> Any:
        return _apply(ufunc if method == "__call__" else getattr(ufunc, method), *given, **options)

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        return _apply(function, *given, **options)


def _apply(function: Any, *given: Any, **options: Any) -> Any:
    """`function` of the plain values, with its result tracked in turn."""
    given = tuple(list(x) if isinstance(x, GeneratorType | map | ValuesView) else x for x in given)
    options = {key: _plain(option) for key, option in options.items()}
    if not (tracked := _tracked_in(given)):
        return function(*_plain(given), **options)
    name, run = getattr(function, "__name__", ""), tracked[0].run
    if name in _ORDERS:
        return run.compare(_ORDERS[name], *given)
    if name in ("isclose", "allclose"):
        close = _is_close(function is math.isclose, run, *given, **options)
        return close if name == "isclose" else np.all(close)
    if name in ("round", "around") and run.wishes is not None and len(given) + len(options) > 1:
        return _apply(operator.pos, *given[:1])  # steps have no slope to follow
    values = _plain(given)
    if not run.batch or _is_elementwise(function, given):
        value = function(*values, **options)
    else:
        each = (function(*_member(given, place), **options) for place in range(run.batch))
        value = np.stack(list(each), axis=-1)
    if isinstance(value, list):
        return [_Tracked(each, run) for each in value]
    if not isinstance(value, int | float | np.number):
        if not hasattr(value, "dtype"):
            return value
        value = np.asarray(value)[()]
    if isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_:
        return value
    result = _Tracked(value, run, _size_after(name, given))
    if name in ("abs", "absolute", "fabs"):
        result.parts, result.size = np.array([values[0], np.negative(values[0])]), tracked[0].size
        result.extreme, result.is_absolute = 1, True
    elif name in _EXTREMES and not options and np.ndim(value) == bool(run.batch):
        result.parts, result.extreme = np.reshape(values, (-1, *np.shape(value))), _EXTREMES[name]
    return result


def _is_close(is_math: bool, run: Run, a: Any, b: Any, *given: Any, **options: Any) -> Any:
    distance = _apply(np.abs, _apply(np.subtract, a, b))
    a, b = np.abs(_plain(a)), np.abs(_plain(b))
    if is_math:
        reach = max(
            options.get("rel_tol", 1e-9) * np.max([*np.ravel(a), *np.ravel(b)]),
            options.get("abs_tol", 0.0),
        )
    else:
        options = {"rtol": 1e-5, "atol": 1e-8} | dict(zip(("rtol", "atol"), given)) | options  # noqa: B905
        reach = options["atol"] + options["rtol"] * b
    outcome = run.compare("le", distance, reach)
    return bool(outcome) if is_math else outcome


class _Float(float):
    def __new__(cls, value: Any = 0.0) -> Any:
        return value if isinstance(value, _Tracked) else float(value)


_BUILTINS = {
    "min": partial(_apply, min),
    "max": partial(_apply, max),
    "float": _Float,
    "__import__": lambda *given, **options: tracking(__import__(*given, **options), 0),
}


def _is_elementwise(function: Any, given: Sequence[Any]) -> bool:
    """So that it can take a whole batch at once."""
    is_plain = isinstance(function, np.ufunc) or function.__name__ in (*_ARITHMETIC, "neg", "abs")
    has_numbers = all(isinstance(x, _Tracked | int | float) for x in given)
    return is_plain and has_numbers and function is not np.matmul


def _member(value: Any, place: int) -> Any:
    if type(value) in (list, tuple):
        return [_member(each, place) for each in value]
    return value.value[..., place][()] if isinstance(value, _Tracked) else _plain(value)


def _tracked_in(value: Any) -> list[_Tracked]:
    if isinstance(value, list | tuple):
        return [found for each in value for found in _tracked_in(each)]
    return [value] if isinstance(value, _Tracked) else []


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.value if isinstance(value, _Tracked) else float if value is _Float else value


def _size(value: Any) -> float:
    if isinstance(value, _Tracked):
        return value.size
    if isinstance(value, _NUMBER):
        return abs(value)
    if isinstance(value, list | tuple):
        return max(map(_size, value), default=0.0)
    return float(np.abs(value).max(initial=0))


def _size_after(name: str, given: Sequence[Any]) -> float:
    if name in _SUMS:
        return max(map(_size, given))
    return math.prod(map(_size, given)) if name in _PRODUCTS else 0.0


def _comparison(order: str, left: _Tracked, right: Any) -> Any:
    if isinstance(right, str) or right is None:
        return NotImplemented
    return left.run.compare(order, left, right)


def _arithmetic(function: Any, left: Any, right: Any) -> Any:
    """As `_apply`, but quick for two plain numbers."""
    a, b = _plain(left), _plain(right)
    if type(a) not in (int, float) or type(b) not in (int, float):
        return _apply(function, left, right)
    run, name = (left if isinstance(left, _Tracked) else right).run, function.__name__
    return _Tracked(function(a, b), run, _size_after(name, (left, right)))


def _add_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(_Tracked, f"__{name}__", lambda *given: method(*given))

    def reflected(function: Any, right: Any, left: Any) -> Any:
        return _arithmetic(function, left, right)

    for name in (*_ARITHMETIC, "matmul"):
        define(name, partial(_arithmetic, getattr(operator, name)))
        define(f"r{name}", partial(reflected, getattr(operator, name)))
    for function in (operator.neg, operator.pos, abs, round):
        define(function.__name__, partial(_apply, function))
    for order in _ORDERS.values():
        define(order, partial(_comparison, order))


_add_operators()
