"""How often `equivalent` accepts correct rewrites and near-misses of known formulas.

Usage: python benchmarks/equivalence.py physgym FOLDER    (with problems.json and rows.json)
       python benchmarks/equivalence.py rows FOLDER       (at the simulator's valid rows only)
       python benchmarks/equivalence.py random COUNT

Labels hold by construction. Plain mpmath, which shares no arithmetic with the checker, audits
every counter-example, and searches for one whenever a near-miss is accepted.
"""

import json
import random
import re
import sys
import time
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import mpmath
import numpy as np
import sympy

from boxlab.formulas import equivalent, evaluate, from_sympy, parse, to_sympy
from boxlab.formulas.tree import apply, number

FAULTY = {221, 284, 310, 412}
DOMAINS = {457: {"N": range(3, 1000)}, 709: {"m": "natural"}, 443: {"epsilon_21": "negative"}}


def fill(template, *args):
    return parse(template).substitute(dict(zip("uv", args, strict=False)))


def by_op(**templates):
    """Rewrites each call of the named functions; `u` and `v` are its arguments."""

    def change(node):
        return fill(templates[node.op], *node.args) if node.op in templates else node

    return lambda truth, rng: truth.map(change)


def by_symbol(template):
    def change(truth, rng):
        name = rng.choice(truth.symbols)
        return truth.substitute({name: fill(template, parse(name))})

    return change


def as_whole(template):
    return lambda truth, rng: fill(template, truth, parse(rng.choice(truth.symbols)))


def root_of(node):
    if node.op == "sqrt" or (node.op == "pow" and str(node.args[1]) in ("0.5", "1/2")):
        return node.args[0]
    return None


def reorder(truth, rng):
    def shuffle(node):
        commutes = node.op in ("add", "mul")
        return node.with_args(*rng.sample(node.args, len(node.args))) if commutes else node

    return truth.map(shuffle)


def swap_roots(truth, rng):
    def swap(node):
        inside = root_of(node)
        return fill("u**0.5" if node.op == "sqrt" else "sqrt(u)", inside) if inside else node

    return truth.map(swap)


def split_roots(truth, rng):
    """Only where at most one factor can be negative, or the split would lose points."""

    def split(node):
        inside = root_of(node)
        if not (inside and inside.op in ("mul", "div")):
            return node
        signed = [
            part
            for part in inside.args
            if not to_sympy(part).is_positive or "epsilon_21" in part.symbols
        ]
        roots = [apply("sqrt", part) for part in inside.args]
        return inside.with_args(*roots) if len(signed) <= 1 else node

    return truth.map(split)


def decimals(digits):
    def fold(node):
        if not node.symbols and node.op not in ("integer", "decimal"):
            value = float(evaluate(node, {}))
            return number(Decimal(f"{value:.{digits}g}")) if np.isfinite(value) else node
        return node.with_args(*map(fold, node.args))

    return lambda truth, rng: fold(truth)


def rationalise(truth, rng):
    def change(node):
        if node.op == "div" and root_of(node.args[1]):
            return fill("u*sqrt(v)/v", node.args[0], root_of(node.args[1]))
        if node.op == "add" and len(node.args) == len(set(node.args)) == 2 and node.size < 30:
            return fill("(u**2 - v**2)/(u - v)", *node.args)
        return node

    return truth.map(change)


def through_sympy(step):
    return lambda truth, rng: from_sympy(step(to_sympy(truth, positive=False, exact=True)))


def change_one(op, edit):
    def change(truth, rng):
        nodes = [node for node in truth.walk() if node.op == op and node.symbols]
        target = rng.choice(nodes) if nodes else None
        return truth.map(lambda node: edit(node, rng) if node == target else node)

    return change


def drop_term(node, rng):
    return apply("add", *rng.sample(node.args, len(node.args) - 1))


REWRITES = {
    "itself": lambda truth, rng: truth,
    "reordered": reorder,
    "a cancelling factor": as_whole("u*(v**2 + 1)/(1 + v*v)"),
    "sqrt and **0.5 swapped": swap_roots,
    "roots split": split_roots,
    "constants to 16 digits": decimals(16),
    "constants to 6 digits": decimals(6),
    "pi as 3.14159": by_op(pi="3.14159"),
    "identities": by_op(
        sin="2*sin(u/2)*cos(u/2)",
        cos="1 - 2*sin(u/2)**2",
        tan="sin(u)/cos(u)",
        exp="cosh(u) + sinh(u)",
        atan="asin(u/sqrt(1 + u**2))",
        acos="pi/2 - asin(u)",
        acosh="log(u + sqrt(u**2 - 1))",
        tanh="1 - 2/(exp(2*u) + 1)",
        log="2*log(sqrt(u))",
    ),
    "rationalised": rationalise,
    "over one denominator": through_sympy(sympy.together),
    "multiplied out": through_sympy(sympy.expand_mul),
}
NEAR_MISSES = {
    "times 1.01": as_whole("1.01*u"),
    "times 1.0001": as_whole("1.0001*u"),
    "an exponent off by 0.001": change_one("pow", lambda x, rng: fill("u**(v + 0.001)", *x.args)),
    "times x**1e-7": as_whole("u*abs(v)**1e-7"),
    "a term dropped": change_one("add", drop_term),
    "Taylor series": by_op(
        sin="u - u**3/6 + u**5/120 - u**7/5040",
        cos="1 - 0.5*u**2 + 0.0416667*u**4 - 0.00138889*u**6",
        tan="u + u**3/3 + 2*u**5/15",
        exp="1 + u + u**2/2 + u**3/6 + u**4/24",
        atan="u - u**3/3 + u**5/5",
    ),
    "Pade approximants": by_op(
        sqrt="(1 + 10*u + 5*u**2)/(5 + 10*u + u**2)",
        exp="(12 + 6*u + u**2)/(12 - 6*u + u**2)",
        sin="(60*u - 7*u**3)/(60 + 3*u**2)",
        log="3*(u**2 - 1)/(u**2 + 4*u + 1)",
    ),
    "x as 1e9*sin(x/1e9)": by_symbol("1e9*sin(u/1e9)"),
    "right only below 1000": by_symbol("min(u, 1000)"),
    "right only above 0.001": by_symbol("abs(u - 0.001) + 0.001"),
    "a term in 1e-34": as_whole("u*(1 + 1.05e-34*v)"),
    "a Lorentz factor, c = 3e8": as_whole("u/sqrt(1 - (v/3e8)**2)"),
    "undefined below 0.01": by_symbol("sqrt(u - 0.01)**2 + 0.01"),
}


def plain_value(expression, point):
    """By Python and mpmath, from text that this file made. None if any step is not real."""

    def real_only(function):
        def checked(*args):
            return mpmath.mpf(function(*args))

        return checked

    text = str(expression.map(lambda x: apply("power", *x.args) if x.op == "pow" else x))
    text = re.sub(r"(?<![\w.])\d[\d.]*(e-?\d+)?", r"mpf('\g<0>')", text)
    names = {node.op for node in expression.walk()} & set(dir(mpmath)) - {"pi"} | {"power"}
    scope = {name: real_only(getattr(mpmath, name)) for name in names}
    scope |= {"mpf": mpmath.mpf, "pi": mpmath.pi}
    try:
        return eval(text, scope, {name: mpmath.mpf(value) for name, value in point.items()})
    except (TypeError, ZeroDivisionError):
        return None


def differ_at(truth, other, point, digits):
    with mpmath.workdps(digits):
        a, b = plain_value(truth, point), plain_value(other, point)
        least = mpmath.mpf(10) ** (-digits // 2)
        return a is not None and (b is None or abs(a - b) > least * max(abs(a), abs(b)))


def can_be_told_apart(truth, other, options, rng):
    if "points" in options:
        rows = zip(*options["points"].values(), strict=True)
        points = [dict(zip(options["points"], row, strict=True)) for row in rows]
    else:
        fixed = {"N": 5, "m": 2, "epsilon_21": -20.0}
        points = [
            {name: 10 ** rng.uniform(-reach, reach) for name in truth.symbols}
            | {name: fixed[name] for name in options["domain"] or ()}
            for reach in (1, 4, 8)
            for _ in range(100)
        ]
    usable = [point for point in points if np.isfinite(evaluate(truth, point))]
    return any(differ_at(truth, other, point, 200) for point in usable)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", "d", "a", "b", "c", "2", "3", "pi*d", "(5/7)"])
    shapes = 3 * ["({} + {})", "({} - {})", "{}*{}", "{}/({})"] + ["({})**2", "({})**(3/2)"]
    shapes += [f"{name}({{}})" for name in ("sqrt", "sqrt", "sin", "cos", "log", "atan", "tanh")]
    parts = [random_formula(rng, rng.randrange(depth // 2, depth)) for _ in range(2)]
    return rng.choice([*shapes, "exp(-a*{})" if depth == 1 else "{}*{}"]).format(*parts)


def truths(source, argument):
    if source == "random":
        rng, found = random.Random(0), 0
        while found < int(argument):
            truth = parse(random_formula(rng, 4))
            draws = {name: [10 ** rng.uniform(-1, 1) for _ in range(200)] for name in "abcd"}
            values = evaluate(truth, draws)
            if len(np.unique(values[np.isfinite(values)].round(9))) > 40:
                found += 1
                yield found, truth, {"domain": None}
        return
    rows = json.loads((Path(argument) / "rows.json").read_text())
    for problem in json.loads((Path(argument) / "problems.json").read_text()):
        if (key := problem["id"]) not in FAULTY:
            table = rows[str(key)]
            points = dict(zip(table["inputs"], np.transpose(table["valid"]), strict=False))
            options = {"points": points} if source == "rows" else {"domain": DOMAINS.get(key)}
            yield key, parse(problem["equation"]), options


def main(source, argument):
    counts, seconds = defaultdict(Counter), []
    for key, truth, options in truths(source, argument):
        rng = random.Random(key)
        for kind, change in (REWRITES | NEAR_MISSES).items():
            other = change(truth, rng)
            if other == truth and kind != "itself":
                continue
            started = time.process_time()
            result = equivalent(str(truth), str(other), timeout=60, **options)
            seconds.append(time.process_time() - started)
            outcome = result.verdict
            if outcome == "different" and not differ_at(truth, other, result.counterexample, 1000):
                outcome = "unconfirmed"
            if result and kind in NEAR_MISSES and not can_be_told_apart(truth, other, options, rng):
                outcome = "no miss"  # the change has no effect where the truth is valid
            counts[kind][outcome] += 1
            if outcome not in ("no miss", "equivalent" if kind in REWRITES else "different"):
                print(f"{key}, {kind}: {outcome}. {result.reason}\n  {truth}\n  {other}")

    outcomes = ("equivalent", "different", "undecided", "unconfirmed", "no miss")
    print(f"{'':28}" + "".join(f"{outcome:>12}" for outcome in outcomes))
    for title, kinds in (("ALL REWRITES", REWRITES), ("ALL NEAR-MISSES", NEAR_MISSES)):
        counts[title] = sum((counts[kind] for kind in kinds), Counter())
        for kind in (*kinds, title):
            print(f"{kind:28}" + "".join(f"{counts[kind][outcome]:12}" for outcome in outcomes))
    median, high, most = 1000 * np.quantile(seconds, [0.5, 0.95, 1])
    print(f"CPU ms a check: median {median:.0f}, 95th percentile {high:.0f}, most {most:.0f}")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("physgym", "rows", "random"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
