"""The steps whose cost has no bound. They run in a process that can be ended at the deadline."""

import queue
from collections.abc import Mapping
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any

from boxlab.formulas.comparison import Inconclusive, compare
from boxlab.formulas.conversion import to_sympy
from boxlab.formulas.tree import Expression, ExpressionError
from boxlab.formulas.verdicts import Deadline, Equivalence, OutOfTime, Point
from boxlab.process.worker import Worker, WorkerError

_NUMERIC_SHARE = 0.6  # of the time that is left; the rest is SymPy's
_idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()


def compare_apart(
    reference: Expression,
    other: Expression,
    points: list[Point],
    real: bool,
    tolerance: float,
    deadline: Deadline,
) -> Equivalence:
    """`compare`, in a worker."""
    seconds = _NUMERIC_SHARE * deadline.left()
    request = {
        "sides": [_pack(reference), _pack(other)],
        "points": [{name: [x.real, x.imag] for name, x in point.items()} for point in points],
        "settings": [real, tolerance],
        "seconds": seconds,
    }
    try:
        reply = _call(request, seconds)
    except WorkerError as error:
        raise Inconclusive(f"evaluating them failed ({str(error).rstrip('.')})") from error
    if "inconclusive" in reply:
        raise Inconclusive(reply["inconclusive"])
    row = reply["counterexample"]
    moved = tuple((written, value) for written, value in reply["moved"])
    return Equivalence(
        reply["verdict"], reply["reason"], None if row is None else points[row], moved
    )


def sympy_proves(
    reference: Expression,
    other: Expression,
    assumptions: Mapping[str, Mapping[str, bool]],
    deadline: Deadline,
) -> bool:
    """Whether SymPy simplifies the difference to zero."""
    request = {"sides": [_pack(reference), _pack(other)], "assumptions": assumptions}
    try:
        return bool(_call(request, deadline.left()))
    except WorkerError:
        deadline.left()
        return False


def _call(request: dict[str, Any], seconds: float) -> Any:
    """Each thread gets a worker to itself, so that none waits out another's deadline."""
    try:
        worker = _idle.get_nowait()
    except queue.Empty:
        worker = Worker("algebra", Path(__file__))
    try:
        return worker.call(request, seconds)
    finally:
        _idle.put(worker)


def _pack(node: Expression) -> list[Any]:
    return [
        node.op,
        str(node.value) if node.op == "decimal" else node.value,
        *map(_pack, node.args),
    ]


def _unpack(data: list[Any]) -> Expression:
    op, value, *args = data
    return Expression(op, tuple(map(_unpack, args)), Decimal(value) if op == "decimal" else value)


def handle(request: dict[str, Any]) -> Any:
    reference, other = map(_unpack, request["sides"])
    if "assumptions" in request:
        return _simplifies(reference, other, request["assumptions"])
    points: list[Point] = [
        {name: complex(x, y) if y else x for name, (x, y) in point.items()}
        for point in request["points"]
    ]
    real, tolerance = request["settings"]
    try:
        result = compare(reference, other, points, real, tolerance, Deadline(request["seconds"]))
    except Inconclusive as why:
        return {"inconclusive": str(why)}
    except OutOfTime:
        return {"inconclusive": "evaluating them timed out"}
    found = result.counterexample
    return asdict(result) | {"counterexample": None if found is None else points.index(found)}


def _simplifies(reference: Expression, other: Expression, assumptions: dict[str, Any]) -> bool:
    import sympy

    symbols = {name: sympy.Symbol(name, **facts) for name, facts in assumptions.items()}
    try:
        a, b = (to_sympy(side, exact=True, symbols=symbols) for side in (reference, other))
    except ExpressionError:
        return False
    if a.has(sympy.nan, sympy.zoo) or b.has(sympy.nan, sympy.zoo):
        return False
    if a == b:
        return True
    difference = (a - b).doit()
    return any(step(difference) == 0 for step in (sympy.expand, sympy.simplify))
