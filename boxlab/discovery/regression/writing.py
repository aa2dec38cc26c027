"""Regressions as a standalone PyMC program."""

import keyword
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.data.gaps import Imputation
from boxlab.discovery.regression.bases import BASES
from boxlab.discovery.regression.expressions import Input, nodes, rounded
from boxlab.discovery.regression.likelihoods import LIKELIHOODS
from boxlab.discovery.regression.model import Regression
from boxlab.discovery.regression.parameters import Parameter
from boxlab.discovery.regression.rows import FAR, group_places, time_place
from boxlab.discovery.script import quoted
from boxlab.discovery.values import origin_and_step, sides_of
from boxlab.formulas.tree import Expression, apply, symbol

BUILD = '''def build(data):
    """`data` maps each column's name to an array."""
    with pm.Model() as model:
'''
LINE_LENGTH = 92  # inside the `with` block
PINNED = 0.6  # the share of a vector's prior variance that the data remove, for it to be centred

_CODE = '''def code(x, labels):
    """Each value's place among the labels. A gap or a new label comes after them."""
    return len(labels) - (pt.eq(x[:, None], labels) * np.arange(len(labels), 0, -1)).sum(axis=1)
'''
_EARLIER = f'''def earlier(time, *groups):
    """The row before each one in its series, and the time since then."""
    labels = np.nan_to_num(np.column_stack([0 * time, *groups]), nan=-1)
    order = np.lexsort([time, *labels.T])
    before = np.empty_like(order)
    before[order] = np.roll(order, 1)
    since = time - time[before]
    return before, np.where((labels == labels[before]).all(axis=1) & (since > 0), since, {FAR})
'''
_HELPERS = {"code": _CODE, "earlier": _EARLIER} | {
    name: basis.helper for name, basis in BASES.items() if basis.helper
}
_IMPORTS = {"np.": "numpy as np", "pm.": "pymc as pm", "pt.": "pytensor.tensor as pt"}
_TAKEN = {"np", "pm", "pt", "data", "model", "float", "int", "build", "before", "since", "each"}
_TAKEN |= _HELPERS.keys()


class Draft(NamedTuple):
    """A regression of one outcome. Its draws only choose starts and parameterisations."""

    regression: Regression
    data: Dataset
    draws: Mapping[str, Floats]


def identifiers(names: Sequence[str]) -> list[str]:
    """A short, plain and distinct word for each name."""
    words = ["_".join(re.findall("[A-Za-z0-9]+", name))[:16].strip("_") for name in names]
    if all(words) and len(set(words)) == len(words):
        return words
    return [f"{word}_{place}".lstrip("_") for place, word in enumerate(words, start=1)]


def write_program(drafts: Sequence[Draft]) -> str:
    """One program for all the outcomes. They share inputs but no parameters."""
    lines = list(_input_lines(drafts))
    for place, draft in enumerate(drafts, start=1):
        lines += ["", *_Writer(draft, f"_{place}" * (len(drafts) > 1)).lines()]
    body = textwrap.indent("\n".join(lines).lstrip("\n"), " " * 8, lambda line: line != "\n")
    code = re.sub(r"""("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|#.*)""", "", body)
    helpers = [text for name, text in _HELPERS.items() if re.search(rf"\b{name}\(", code)]
    used = "\n".join([*helpers, code])
    imports = "".join(f"import {what}\n" for prefix, what in _IMPORTS.items() if prefix in used)
    return "\n\n".join([imports, *helpers, f"{BUILD}{body}\n    return model\n"])


def _input_lines(drafts: Sequence[Draft]) -> Iterator[str]:
    data = drafts[0].data
    words, has_gaps = identifiers([each.name for each in data.inputs]), np.isnan(data.x).sum(axis=0)
    inputs = sorted({each for draft in drafts for each in draft.regression.inputs})
    fills = {
        each.place: Imputation.of(data, each.place)
        for each in inputs
        if has_gaps[each.place] and each.reading == "value"
    }
    helpers = {place for fill in fills.values() for place, _, _ in fill.helpers}
    for place in sorted({each.place for each in inputs} | helpers):
        column = data.inputs[place]
        # pm.Data takes no NaN, so a gap is infinite.
        values = (
            f"np.nan_to_num({_lookup(column)}, nan=np.inf)" if has_gaps[place] else _lookup(column)
        )
        yield _data(f"x_{words[place]}", column, values, is_input=True)
    for each in inputs:
        x, name = f"x_{words[each.place]}", _name(each, data)
        if each.reading == "gap":
            yield f"{name} = pt.isinf({x})"
        elif name.startswith("filled"):
            fill = fills[each.place]
            terms = [
                f"{slope!r} * (x_{words[i]} - {centre!r})" for i, slope, centre in fill.helpers
            ]
            guess = " + ".join([repr(fill.usual), *terms])
            guess = f"pt.clip({guess}, {fill.low!r}, {fill.high!r})" if terms else guess
            yield f"{name} = pt.where(pt.isinf({x}), {guess}, {x})"
        elif name != x:
            listed = textwrap.fill(", ".join(f"{label:.15g}" for label in each.labels), 72)
            yield f"{name} = code({x}, np.array([{listed}]))".replace("\n", "\n    ")
    if any(draft.regression.memory for draft in drafts):
        places = [place for place in (time_place(data), *group_places(data)) if place is not None]
        yield f"before, since = earlier({', '.join(_lookup(data.inputs[i]) for i in places)})"


def _name(given: Input, data: Dataset) -> str:
    word, column = identifiers([c.name for c in data.inputs])[given.place], data.inputs[given.place]
    has_gaps = np.isnan(data.x[:, given.place]).any()
    if given.reading == "code":
        is_plain = column.kind == "category" and len(given.labels) == len(column.levels)
        return f"x_{word}" if is_plain and not has_gaps else f"code_{word}"
    return (
        f"missing_{word}" if given.reading == "gap" else f"{'filled' if has_gaps else 'x'}_{word}"
    )


class _Writer:
    def __init__(self, draft: Draft, suffix: str) -> None:
        (self._regression, self._data, self._draws), self._suffix = draft, suffix

    def lines(self) -> Iterator[str]:
        regression, (outcome,), y = self._regression, self._data.outcomes, f"y{self._suffix}"
        yield _data(y, outcome, _observed(outcome), is_input=False)
        for each in (*regression.layout.pools, *regression.layout.parameters):
            yield from self._prior(each)
        arguments = regression.given_neighbours(both_sides=False)
        definitions = {
            n.value: n.meaning for n in nodes(*arguments) if isinstance(n.meaning, Expression)
        }
        for name, meaning in definitions.items():
            yield from _assignment(self._variable(name), self._source(meaning))
        texts = list(map(self._source, arguments))
        spelling = {"y": y, "all": ", ".join(texts), "rest": ", ".join(texts[1:])}
        call = LIKELIHOODS[regression.likelihood].pymc.format(*texts, **spelling)
        family, inside = call.removesuffix(")").split("(", 1)
        if self._data.censored is not None and self._data.censored.any():
            yield f"side = data[{quoted(sides_of(outcome.name))}]"
            yield f"uncensored = pm.{family}.dist({inside})"
            limits = (
                f"lower=pt.where(side < 0, {y}, -np.inf), upper=pt.where(side > 0, {y}, np.inf)"
            )
            family, inside = "Censored", f"uncensored, {limits}"
        yield from _call("", family, f"{y}_obs", f"{inside}, observed={y}, shape={y}.shape")

    def _variable(self, name: str) -> str:
        return name + self._suffix + "_" * (name in _TAKEN or keyword.iskeyword(name))

    def _prior(self, parameter: Parameter) -> Iterator[str]:
        name, draws = parameter.name + self._suffix, self._draws.get(parameter.name)
        opening, shape = f"{self._variable(parameter.name)} = ", f", shape={parameter.size}"
        shape *= bool(parameter.size)
        if pool := parameter.pool:
            spread = f"{parameter.scale!r} * " * (parameter.scale != 1) + self._variable(pool.name)
            # Centred where the data pin the elements down. Either way can make a funnel.
            usual = parameter.scale * np.median(self._draws.get(pool.name, 0.0))
            if draws is not None and draws.var(axis=0).mean() < (1 - PINNED) * usual**2:
                yield from _call(opening, "Normal", name, f"0.0, {spread}{shape}")
            else:
                yield from _call(f"{opening}{spread} * ", "Normal", f"{name}_z", f"0.0, 1.0{shape}")
            return
        plain = "LogNormal" if parameter.positive else "Normal", (parameter.centre, parameter.scale)
        family, numbers = parameter.prior or plain
        arguments = ", ".join(repr(float(each)) for each in numbers) + shape
        if parameter.curved and draws is not None and not shape:  # which a sampler may not find
            arguments += f", initval={rounded(float(np.median(draws)), float(draws.std()) * 100)!r}"
        yield from _call(opening, family, name, arguments)

    def _source(self, expression: Expression) -> str:
        def spelled(node: Expression) -> Expression:
            parts = [_text(each) for each in node.args] if node.op in _SPECIAL else []
            match node.meaning, node.op:
                case Input(reading="outcome"), _:
                    return symbol(f"y{self._suffix}")
                case Input(reading="distance"), _:
                    return symbol("since")
                case Input(), _:
                    return symbol(_name(node.meaning, self._data))
                case _, "symbol":
                    return symbol(self._variable(node.value), node.meaning)
                case _, "mean":
                    return symbol(self._variable("mu"))
                case _, "previous":
                    return node.args[0] if parts == ["since"] else symbol(f"({parts[0]})[before]")
                case _, "positive":
                    return symbol(f"pt.where({parts[0]} > 0, {parts[0]}, {parts[1]})")
                case _, "hypot":
                    return apply("sqrt", node.args[0] ** 2 + node.args[1] ** 2)
                case _, "equal":
                    return symbol(f"pt.eq({parts[0]}, {parts[1]}).astype(float)")
                case _, op if op in BASES:
                    return symbol(BASES[op].call.format(*parts, node.args[0].meaning.size))
            return node

        return _text(expression.map(spelled))


_SPECIAL = {"previous", "positive", "equal", *BASES}


def _text(expression: Expression) -> str:
    return expression.text(lambda name: "np.pi" if name == "pi" else f"pm.math.{name}", " ")


def _assignment(name: str, text: str) -> list[str]:
    if len(one_line := f"{name} = {text}") <= LINE_LENGTH:
        return [one_line]
    pieces = [""]
    for part in re.split(r"(?= [-+] )", text):
        if pieces[-1] and pieces[-1].count("(") == pieces[-1].count(")"):
            pieces.append("")
        pieces[-1] += part
    return [f"{name} = (", *(f"    {piece.strip()}" for piece in pieces), ")"]


def _call(assignment: str, family: str, name: str, arguments: str) -> list[str]:
    opening, inside = f"{assignment}pm.{family}(", f'"{name}", {arguments}'
    if len(opening + inside) < LINE_LENGTH:
        return [f"{opening}{inside})"]
    if len(inside) + 4 <= LINE_LENGTH:
        return [opening, f"    {inside}", ")"]
    return [opening, *(f"    {each}," for each in re.split(r", (?=\w+=)", inside)), ")"]


def _data(name: str, column: Column, values: str, is_input: bool) -> str:
    line = f'{name} = pm.Data("{name}", {values})'
    if not column.levels:
        return line + "  # days since 1970" * column.dates
    first = int(column.low or 0) if is_input and column.kind != "category" else 0
    codes = [f"{code} is {quoted(level)}" for code, level in enumerate(column.levels, first)]
    shown = codes if len(codes) <= 6 else [*codes[:2], "...", codes[-1]]
    return f"{line}  # {', '.join(shown)}"


def _lookup(column: Column) -> str:
    return f"data[{quoted(column.name)}]"


def _observed(outcome: Column) -> str:
    values = _lookup(outcome)
    origin, step = origin_and_step(outcome)
    if (origin, step) == (0, 1):
        return values
    if outcome.kind == "binary":
        return f"({values} > {float(origin + step / 2)!r}).astype(int)"
    return f"{values} - {int(origin)}"
