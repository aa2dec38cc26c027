"""The functions that an expression may call, as NumPy, mpmath and SymPy know them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

MANY = range(1, 1000)
COMPARISONS = ("min", "max", "Lt", "Le", "Gt", "Ge", "Eq", "Ne", "KroneckerDelta")


@dataclass(frozen=True)
class Function:
    """`precise` takes an mpmath context first. Without it, mpmath's function has the same name."""

    sympy: str | None
    array: Callable[..., Any] | None = None
    precise: Callable[..., Any] | None = None
    arity: range | tuple[int, ...] = (1,)
    special: bool = False  # its cost has no bound, so it runs where it can be stopped


def _special(
    sympy: str, arity: int = 1, scipy: str | None = None, precise: Callable[..., Any] | None = None
) -> Function:
    def array(*args: Any) -> Any:
        return getattr(import_module("scipy.special"), scipy or "")(*args)

    return Function(sympy, array if scipy else None, precise, (arity,), special=True)


def _relation(sympy: str, holds: Callable[..., Any]) -> Function:
    return Function(sympy, lambda a, b: 1.0 * holds(a, b), lambda mp, a, b: holds(a, b), (2,))


def _factorial(x: Any) -> Any:
    return import_module("scipy.special").gamma(x + 1)


def _hyper(mp: Any, uppers: Any, *rest: Any) -> Any:
    return mp.hyper(rest[: int(uppers)], rest[int(uppers) : -1], rest[-1])


FUNCTIONS: dict[str, Function] = {
    **{
        name: Function(name, getattr(np, name))
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign")
    },
    **{
        f"a{name}": Function(f"a{name}", getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "cot": Function("cot", lambda x: 1 / np.tan(x)),
    "sec": Function("sec", lambda x: 1 / np.cos(x)),
    "csc": Function("csc", lambda x: 1 / np.sin(x)),
    "coth": Function("coth", lambda x: 1 / np.tanh(x)),
    "sech": Function("sech", lambda x: 1 / np.cosh(x)),
    "csch": Function("csch", lambda x: 1 / np.sinh(x)),
    "acot": Function("acot", lambda x: np.arctan(1 / x)),
    "asec": Function("asec", lambda x: np.arccos(1 / x)),
    "acsc": Function("acsc", lambda x: np.arcsin(1 / x)),
    "acoth": Function("acoth", lambda x: np.arctanh(1 / x)),
    "asech": Function("asech", lambda x: np.arccosh(1 / x)),
    "acsch": Function("acsch", lambda x: np.arcsinh(1 / x)),
    "atan2": Function("atan2", np.arctan2, arity=(2,)),
    "expm1": Function(None, np.expm1),
    "log1p": Function(None, np.log1p),
    "cbrt": Function(None, np.cbrt, lambda mp, x: mp.sign(x) * mp.cbrt(abs(x))),
    "abs": Function("Abs", np.abs, lambda mp, x: abs(x)),
    "floor": Function("floor", np.floor),
    "ceil": Function("ceiling", np.ceil),
    "mod": Function("Mod", np.mod, lambda mp, a, b: a - b * mp.floor(a / b), (2,)),
    "min": Function("Min", lambda *xs: reduce(np.minimum, xs), lambda mp, *xs: min(xs), MANY),
    "max": Function("Max", lambda *xs: reduce(np.maximum, xs), lambda mp, *xs: max(xs), MANY),
    "re": Function("re", np.real),
    "im": Function("im", np.imag),
    "arg": Function("arg", np.angle),
    "conjugate": Function("conjugate", np.conj),
    "Heaviside": Function(
        "Heaviside",
        lambda x, middle=0.5: np.heaviside(x, middle),
        lambda mp, x, middle=0.5: x > 0 if x else middle,
        (1, 2),
    ),
    # A truth value is 0 or 1.
    "Lt": _relation("StrictLessThan", lambda a, b: a < b),
    "Le": _relation("LessThan", lambda a, b: a <= b),
    "Gt": _relation("StrictGreaterThan", lambda a, b: a > b),
    "Ge": _relation("GreaterThan", lambda a, b: a >= b),
    "Eq": _relation("Equality", lambda a, b: a == b),
    "Ne": _relation("Unequality", lambda a, b: a != b),
    "KroneckerDelta": _relation("KroneckerDelta", lambda a, b: a == b),
    "And": Function("And", lambda *xs: reduce(np.minimum, xs), lambda mp, *xs: all(xs), MANY),
    "Or": Function("Or", lambda *xs: reduce(np.maximum, xs), lambda mp, *xs: any(xs), MANY),
    "Not": Function("Not", lambda x: 1 - x, lambda mp, x: not x),
    # Takes value, condition, value, condition…
    "Piecewise": Function(
        "Piecewise",
        lambda *xs: np.select([condition != 0 for condition in xs[1::2]], xs[::2], np.nan),
        arity=range(2, 1000, 2),
    ),
    "factorial": Function("factorial", _factorial, special=True),
    "factorial2": _special("factorial2", precise=lambda mp, n: mp.fac2(n)),
    "binomial": _special("binomial", 2, "binom"),
    "gamma": _special("gamma", 1, "gamma"),
    "loggamma": _special("loggamma", 1, "loggamma"),
    "polygamma": _special("polygamma", 2),
    "beta": _special("beta", 2, "beta"),
    "rf": _special("RisingFactorial", 2, "poch"),
    "ff": _special("FallingFactorial", 2),
    "uppergamma": _special("uppergamma", 2, precise=lambda mp, s, x: mp.gammainc(s, x)),
    "lowergamma": _special("lowergamma", 2, precise=lambda mp, s, x: mp.gammainc(s, 0, x)),
    "harmonic": Function(
        "harmonic",
        precise=lambda mp, n, m=1: mp.harmonic(n) if m == 1 else mp.zeta(m) - mp.zeta(m, n + 1),
        arity=(1, 2),
        special=True,
    ),
    "zeta": Function("zeta", arity=(1, 2), special=True),
    "LambertW": Function(
        "LambertW", precise=lambda mp, x, k=0: mp.lambertw(x, int(k)), arity=(1, 2), special=True
    ),
    "elliptic_k": _special("elliptic_k", 1, "ellipk", lambda mp, m: mp.ellipk(m)),
    "elliptic_f": _special("elliptic_f", 2, "ellipkinc", lambda mp, z, m: mp.ellipf(z, m)),
    "elliptic_e": Function(
        "elliptic_e", precise=lambda mp, *xs: mp.ellipe(*xs), arity=(1, 2), special=True
    ),
    "elliptic_pi": Function(
        "elliptic_pi", precise=lambda mp, *xs: mp.ellippi(*xs), arity=(2, 3), special=True
    ),
    "Ei": _special("Ei", 1, "expi", lambda mp, x: mp.ei(x)),
    "Si": _special("Si", precise=lambda mp, x: mp.si(x)),
    "Ci": _special("Ci", precise=lambda mp, x: mp.ci(x)),
    "laguerre": _special("laguerre", 2, precise=lambda mp, n, x: mp.laguerre(n, 0, x)),
    "assoc_laguerre": _special("assoc_laguerre", 3, precise=lambda mp, *xs: mp.laguerre(*xs)),
    "assoc_legendre": _special("assoc_legendre", 3, precise=lambda mp, *xs: mp.legenp(*xs)),
    "chebyshevt": _special("chebyshevt", 2, precise=lambda mp, n, x: mp.chebyt(n, x)),
    "chebyshevu": _special("chebyshevu", 2, precise=lambda mp, n, x: mp.chebyu(n, x)),
    "Ynm": _special("Ynm", 4, precise=lambda mp, *xs: mp.spherharm(*xs)),
    **{name: _special(name, 1, name) for name in ("erf", "erfc", "erfi", "erfinv")},
    **{name: _special(name) for name in ("airyai", "airybi", "fresnels", "fresnelc", "li")},
    **{f"bessel{kind}": _special(f"bessel{kind}", 2, f"{kind}v") for kind in "jyik"},
    **{
        name: _special(name, 2)
        for name in ("polylog", "expint", "legendre", "hermite", "hankel1", "hankel2")
    },
    "gegenbauer": _special("gegenbauer", 3),
    "jacobi": _special("jacobi", 4),
    # Takes the number of upper parameters, the upper, the lower, and the argument.
    "hyper": Function("hyper", precise=_hyper, arity=range(2, 20), special=True),
    "EulerGamma": Function("EulerGamma", lambda: np.euler_gamma, lambda mp: +mp.euler, (0,)),
    "Catalan": Function("Catalan", lambda: 0.915965594177219, lambda mp: +mp.catalan, (0,)),
}

SPELLINGS = {
    **{f"arc{name[1:]}": name for name in FUNCTIONS if name[0] == "a" and name[1:] in FUNCTIONS},
    **{function.sympy: name for name, function in FUNCTIONS.items() if function.sympy},
    "arctan2": "atan2",
    "arsinh": "asinh",
    "arcosh": "acosh",
    "artanh": "atanh",
    "ln": "log",
    "fabs": "abs",
    "absolute": "abs",
    "minimum": "min",
    "maximum": "max",
    "heaviside": "Heaviside",
    "conj": "conjugate",
    "real": "re",
    "imag": "im",
    "comb": "binomial",
}
