"""Runs inside a sandbox: calls an `answer` function, and gives its value as plain data.

An answer's sandbox cannot read boxlab, so this file travels as text and imports none of it.
Nor does it import SymPy or NumPy unless the code has, which saves most of a second.
"""

import ast
import base64
import inspect
import linecache
import numbers
import pickle
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

Data = dict[str, Any]

_MAX_CASES = 1000


def handle(request: Data) -> Data:
    """A reference gets the source of `test_cases`. An answer gets only the `cases` made from it."""
    export = _run(request["export"], "<export>", {})
    template = _run(request["template"], "<template>", {})
    names = list(inspect.signature(template["answer"]).parameters)
    declared = {name: template[name] for name in names if name in template}
    reply: Data = {"cases": request.get("cases"), "labels": []}
    if source := request.get("test_cases"):
        cases = _test_cases(source, dict(template), names, declared)
        reply["cases"] = base64.b64encode(pickle.dumps(cases)).decode()
        reply["labels"] = [", ".join(f"{k}={v}" for k, v in case.items()) for case in cases]
    elif reply["cases"]:
        cases = pickle.loads(base64.b64decode(reply["cases"]))
    elif len(declared) == len(names):
        cases = [{}]
    elif not request.get("trials"):
        return {"needs": [name for name in names if name not in declared]}
    else:
        cases = []
    outer = {} if request.get("alone") else dict(template)
    function = _run(request["code"], "<answer>", outer)["answer"]

    def value_at(case: Data) -> Data:
        given = declared | case
        return _Encoder(export["to_data"]).encode(function(*(given[name] for name in names)))

    reply["values"] = list(map(value_at, cases))
    trials = [] if cases else request["trials"]
    while trials and not reply["values"]:  # made-up inputs may lie outside its domain
        try:
            reply["values"] = [value_at(trials.pop() | declared)]
        except Exception:
            if not trials:
                raise
    symbols = _symbols([*template.values(), *(v for case in cases for v in case.values())])
    return reply | {"symbols": [s.name for s in symbols], "domain": export["domain_of"](symbols)}


def _run(source: str, label: str, namespace: Data) -> Data:
    linecache.cache[label] = (len(source), None, source.splitlines(keepends=True), label)
    namespace["__name__"] = "challenge"
    exec(compile(source, label, "exec"), namespace)
    return namespace


def _test_cases(source: str, namespace: Data, names: list[str], declared: Data) -> list[Data]:
    """The value of the last line, which is an expression or assigns to one name."""
    *before, last = ast.parse(source).body
    exec(compile(ast.Module(before, []), "<test cases>", "exec"), namespace)
    if not isinstance(last, ast.Expr | ast.Assign):
        raise ValueError("the test cases must end with a list of inputs")
    listed = eval(compile(ast.Expression(last.value), "<test cases>", "eval"), namespace)
    free = [name for name in names if name not in declared]
    cases: list[Data] = []
    for case in [listed] if isinstance(listed, Mapping) else listed:
        if not isinstance(case, Mapping):
            is_row = isinstance(case, tuple) or (len(names) > 1 and hasattr(case, "__len__"))
            is_row = is_row or (isinstance(case, list) and len(case) == 1)
            values = list(case) if is_row else [case]
            keys = names if len(values) == len(names) else free
            case = dict(zip(keys, values, strict=False)) if len(keys) == len(values) else {"": 0}
        if not set(free) <= set(case) <= set(names):
            raise ValueError(f"test case {len(cases) + 1} does not fit answer({', '.join(names)})")
        cases.append(dict(case))
        if len(cases) > _MAX_CASES:
            raise ValueError(f"there are more than {_MAX_CASES:,} test cases")
    if not cases:
        raise ValueError("the list of test cases is empty")
    return cases


def _symbols(values: list[Any]) -> list[Any]:
    if (sympy := sys.modules.get("sympy")) is None:
        return []
    flat = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
    found = {s for value in flat if isinstance(value, sympy.Basic) for s in value.free_symbols}
    return [symbol for symbol in found if isinstance(symbol, sympy.Symbol)]


class _Encoder:
    def __init__(self, to_data: Any) -> None:
        self._to_data = to_data

    def encode(self, value: Any) -> Data:
        sympy = sys.modules.get("sympy")
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars, and matrices
            value = value.tolist()
        if sympy and isinstance(value, sympy.Basic) and not isinstance(value, sympy.Dict):
            return self._basic(sympy, value)
        if isinstance(value, bool):
            return {"kind": "boolean", "truth": value}
        if isinstance(value, str):
            return {"kind": "text", "text": value}
        if isinstance(value, numbers.Integral):
            return {"kind": "number", "real": str(Decimal(int(value))), "is_integer": True}
        if isinstance(value, numbers.Complex | Decimal) or hasattr(value, "_mpf_"):
            number = complex(value)
            return {"kind": "number", "real": repr(number.real), "imag": repr(number.imag)}
        if hasattr(value, "items"):
            return self._many("set", value.items())
        if isinstance(value, set | frozenset):
            return self._many("set", sorted(value, key=str))
        if isinstance(value, list | tuple | range):
            return self._many("list", value)
        return {"kind": "other", "text": "None" if value is None else type(value).__name__}

    def _many(self, kind: str, items: Any) -> Data:
        return {"kind": kind, "items": list(map(self.encode, items))}

    def _basic(self, sympy: Any, value: Any) -> Data:
        if value is sympy.true or value is sympy.false:
            return self.encode(bool(value))
        if isinstance(value, sympy.Tuple):
            return self._many("list", value)
        if isinstance(value, sympy.FiniteSet) or value is sympy.S.EmptySet:
            return self.encode(set(value))
        if value is sympy.S.Reals:
            ends = self._many("interval", (-sympy.oo, sympy.oo))
            return ends | {"open": [True, True]}
        if isinstance(value, sympy.Interval):
            ends = self._many("interval", (value.start, value.end))
            return ends | {"open": [bool(value.left_open), bool(value.right_open)]}
        if isinstance(value, sympy.Union):
            return self._many("union", value.args)
        if isinstance(value, sympy.core.symbol.Str):
            return self.encode(value.name)
        if value.is_Integer:
            return self.encode(int(value))
        value = _without_kets(sympy, value)
        if isinstance(value, sympy.Expr) and not value.free_symbols:
            real, imag = value.evalf(40).as_real_imag()
            if real.is_Number and imag.is_Number:
                parts = (str(part).replace("oo", "inf") for part in (real, imag))
                return {"kind": "number", **dict(zip(("real", "imag"), parts, strict=True))}
        symbols = sorted(s.name for s in value.free_symbols if isinstance(s, sympy.Symbol))
        described = {"text": str(value)[:2000], "symbols": symbols}
        try:
            return {"kind": "expression", "data": self._to_data(value), **described}
        except ValueError:  # such as a product of operators, which is compared as it is written
            written = str(value.expand() if isinstance(value, sympy.Expr) else value)
            return {"kind": "expression", "written": written, **described}


def _without_kets(sympy: Any, value: Any) -> Any:
    """Inner products become complex symbols named `<a|b>`, and the quantum ħ a symbol."""
    if (quantum := sys.modules.get("sympy.physics.quantum")) is None:
        return value
    if value.has(quantum.Bra) and not value.is_commutative:
        value = quantum.qapply(value)
    swaps = {quantum.hbar: sympy.Symbol("hbar", positive=True)}
    for product in value.atoms(quantum.InnerProduct):
        labels = [",".join(map(str, state.label)) for state in (product.bra, product.ket)]
        is_norm = labels[0] == labels[1]
        symbol = sympy.Symbol("<{}|{}>".format(*sorted(labels)), positive=is_norm or None)
        swaps[product] = symbol if labels == sorted(labels) else sympy.conjugate(symbol)
    return value.xreplace(swaps)
