"""A regression as an equation in the columns' own names, and its parameters' intervals."""

import json
import re
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.core.modelling import ParameterSummary
from boxlab.discovery.regression.bases import BASES
from boxlab.discovery.regression.expressions import Input, nodes, parameters_of, total, unknown
from boxlab.discovery.regression.functions import function_of
from boxlab.discovery.regression.likelihoods import LIKELIHOODS
from boxlab.discovery.regression.model import Regression
from boxlab.discovery.regression.parameters import Parameter
from boxlab.discovery.regression.rows import Rows, time_place
from boxlab.discovery.values import origin_and_step
from boxlab.formulas.tree import Expression, symbol

_ON_THEIR_OWN_LINE = ("mu", "sigma", "own_")
_MEANINGS = {
    "contrast": "each level's difference from their average",
    "smooth": "a cubic smoothing spline, as rough as {}",
    "walk": "a random walk, which moves by about {} over the measured times",
    "season": "a pattern that repeats, of a size near {}",
    "stairs": "a smooth curve that never falls",
}
_LUMPED = {
    "bends": "a smooth curve in each number, all shrunk towards 0 by bends_sd",
    "interactions": "a product for each pair of inputs, all shrunk towards 0 by interactions_sd",
}


def plain_name(name: str) -> str:
    """As a formula spells it."""
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)


def summarised(name: str, draws: Floats) -> ParameterSummary:
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
    return ParameterSummary(name, median, float(draws.std()), low, high)


class Equation:
    """Lines are fitted about their inputs' centres, and shown with the usual intercept."""

    def __init__(self, regression: Regression, rows: Rows) -> None:
        self._regression, self._rows, self._inputs = regression, rows, rows.data.inputs
        self.derived = dict(regression.derived)
        self.definitions = {
            node.value: self._uncentred(node.meaning)
            for node in nodes(*regression.arguments)
            if _has_a_line(node)
        }
        for node in filter(_is_negated, nodes(*regression.arguments)):
            self.derived[node.value] = node.meaning
        match self.definitions.get("sigma"):  # an even noise is shown with its floor taken in
            case Expression("hypot", (Expression(meaning=Parameter()), _)):
                self.derived["sigma"] = self.definitions.pop("sigma")

    def __str__(self) -> str:
        regression, (outcome,) = self._regression, self._rows.data.outcomes
        texts, y = list(map(self._text, regression.arguments)), self._name(outcome)
        origin, step = origin_and_step(outcome)
        if outcome.kind == "binary" and (outcome.levels or (origin, step) != (0, 1)):
            level = plain_name(outcome.levels[1]) if outcome.levels else f"{outcome.high:g}"
            y = f"[{y} = {level}]"
        elif origin:
            y = f"{y} - {origin:g}"
        spelling = {"y": y, "all": ", ".join(texts), "rest": ", ".join(texts[1:])}
        lines = [LIKELIHOODS[regression.likelihood].text.format(*texts, **spelling)]
        order = sorted(self.definitions, key=lambda name: (name[:2] != "mu", name == "sigma"))
        lines += [f"{name} = {self._text(self.definitions[name])}" for name in order]
        for name in dict.fromkeys(n.value for n in nodes(*regression.arguments) if _is_lumped(n)):
            lines.append(f"{name}: {_LUMPED[name.partition('_')[0]]}")
        if regression.likelihood == "categorical":
            lines.append(f"Each mu is a label's log odds against {plain_name(outcome.levels[0])}.")
        lines += dict.fromkeys(self._on_pools())
        if regression.memory:
            time = self._name(self._inputs[time_place(self._rows.data) or 0])
            lines.append(
                f"The errors are autoregressive: rows {regression.memory[1]:.4g} apart in {time} "
                "have the correlation rho, and each such step adds noise of the size above."
            )
        for each in sorted(each for each in regression.inputs if each.reading == "gap"):
            name = self._name(self._inputs[each.place])
            lines.append(f"A gap in {name} takes the value expected from the other inputs.")
        dates = {self._inputs[each.place] for each in regression.inputs}
        if any(column.dates for column in dates) and "days(" not in "".join(lines):
            lines.append("A date counts the days since 1970-01-01.")
        return "\n".join(lines)

    def estimates(self, draws: Floats) -> list[ParameterSummary]:
        return [summarised(name, values) for name, values in self._reported(draws)]

    def _on_pools(self) -> Iterator[str]:
        lumped = parameters_of(
            *(n.meaning for n in nodes(*self._regression.arguments) if _is_lumped(n))
        )
        for node in nodes(*self._regression.arguments):
            each = node.args[0].meaning if node.op in BASES else node.meaning
            if not isinstance(each, Parameter) or each in lumped:
                continue
            if each.pool and each.pool.name == "slopes_sd":
                yield "The standardised slopes and effects are shrunk towards 0, by slopes_sd."
            elif node.op == "effect" and each.pool:
                yield f"{each.name} ~ Normal(0, {each.pool.name})"
            elif node.op in _MEANINGS:
                yield f"{each.name}: {_MEANINGS[node.op].format(each.pool and each.pool.name)}"

    def named(self, draws: Floats) -> dict[str, Floats]:
        """Every parameter's draws, as the equation has it."""
        layout, every = self._regression.layout, list(nodes(*self._regression.arguments))
        values, found = layout.values(draws), {}
        derived = {n: function_of(e, self._rows)(values)[0][:, 0] for n, e in self.derived.items()}
        centred = {node.args[0].value for node in every if node.op == "contrast"}
        replaced = {node.meaning.args[0].value: node.value for node in filter(_is_negated, every)}
        for name, own in layout.named(draws).items():
            shown = re.sub("^level", "intercept", (replaced | {"noise": "sigma"}).get(name, name))
            if shown in derived:
                found[shown] = derived.pop(shown)
            else:
                found[name] = own - own.mean(axis=1, keepdims=True) if name in centred else own
        return found | derived

    def _reported(self, draws: Floats) -> Iterator[tuple[str, Floats]]:
        regression = self._regression
        lumped = filter(_is_lumped, nodes(*regression.arguments))
        unlisted = {each.name for each in parameters_of(*lumped, *(regression.memory or ())[:1])}
        labels = {each.name: each.labels for each in regression.layout.parameters}
        for name, own in self.named(draws).items():
            if own.ndim == 1 and name not in unlisted:
                yield name, own
            elif name not in unlisted:
                yield from ((f"{name}[{label}]", own[:, i]) for i, label in enumerate(labels[name]))

    def _name(self, column: Column) -> str:
        """In quotes, if it could be taken for a parameter."""
        taken = {*self._regression.layout.places, *self.derived, *self.definitions}
        return json.dumps(column.name) if column.name in taken else plain_name(column.name)

    def _uncentred(self, expression: Expression) -> Expression:
        if expression.op == "exp":
            return expression.with_args(self._uncentred(expression.args[0]))
        level, *others = expression.args if expression.op == "add" else [expression]
        if not (isinstance(level.meaning, Parameter) and level.value.startswith("level")):
            return expression
        constants, terms = [], []
        for term in others:
            if not term.symbols:
                constants.append(term)
            elif self._is_centred_line(term):
                slope, (x, centre) = term.args[0], term.args[1].args
                constants.append(slope * centre)
                terms.append(slope * x)
            else:
                terms.append(term)
        name = level.value.replace("level", "intercept", 1)
        self.derived[name] = total([level, *constants])
        return total([unknown(Parameter(name)), *terms])

    def _is_centred_line(self, term: Expression) -> bool:
        """But for one whose intercept would lie at a year or a date of 0."""
        match term:
            case Expression("mul", (slope, Expression("add", (x, centre)))) if not centre.symbols:
                column = (
                    self._inputs[x.meaning.place] if isinstance(x.meaning, Input) else Column("")
                )
                is_far = (column.dates or column.role == "time") and (column.low or 0) > 1000
                return (isinstance(slope.meaning, Parameter) or _is_negated(slope)) and not is_far
        return False

    def _input_text(self, given: Input) -> str:
        name = self._name(column := self._inputs[given.place])
        if given.reading == "gap":
            return f"[{name} is missing]"
        if given.reading == "value" and column.kind == "category":
            return f"[{name} = {plain_name(column.levels[-1])}]"
        return name

    def _text(self, expression: Expression) -> str:
        return expression.map(self._spelled).text(lambda name: name)

    def _spelled(self, node: Expression) -> Expression:
        if _is_lumped(node) or _is_negated(node):
            return symbol(node.value)
        if node.op == "hypot" and not node.args[1].symbols:  # a floor that the noise is far above
            noise = next((each for each in parameters_of(node) if each.name == "noise"), None)
            if noise and np.log(float(node.args[1].value) + 1e-300) < noise.centre - 7:
                return node.args[0]
        if isinstance(node.meaning, Expression) and not _has_a_line(node):
            return node.meaning.map(self._spelled)
        if isinstance(given := node.meaning, Input):
            return symbol(self._input_text(given), given)
        if node.op == "mean":
            return symbol("mu")
        if node.op == "positive":
            return node.args[0]
        first = node.args[0].meaning if node.args else None
        column = self._inputs[first.place] if isinstance(first, Input) else None
        if node.op == "equal" and column:
            level = column.levels[int(node.args[1].value)]
            return symbol(f"[{plain_name(column.name)} = {plain_name(level)}]")
        is_shifted = node.op == "add" and node.args[1].op == "neg" and not node.args[1].symbols
        if is_shifted and column and column.dates and float(node.args[1].args[0].value) % 1 == 0:
            day = date(1970, 1, 1) + timedelta(float(node.args[1].args[0].value))
            return total(
                [symbol(f"days({plain_name(column.name)} since {day})", first), *node.args[2:]]
            )
        if node.op in BASES:
            inputs = (
                each.meaning for each in node.args[1].walk() if isinstance(each.meaning, Input)
            )
            names = ", ".join(self._name(self._inputs[each.place]) for each in inputs)
            is_index = node.op in ("effect", "contrast")
            return symbol(node.args[0].value + (f"[{names}]" if is_index else f"({names})"))
        return node


def _is_negated(node: Expression) -> bool:
    """A negative parameter, which is fitted as a positive one."""
    named = node.meaning
    return (
        isinstance(named, Expression)
        and named.op == "neg"
        and isinstance(named.args[0].meaning, Parameter)
    )


def _is_lumped(node: Expression) -> bool:
    return isinstance(node.meaning, Expression) and node.value.partition("_")[0] in _LUMPED


def _has_a_line(node: Expression) -> bool:
    is_named = isinstance(node.meaning, Expression)
    return is_named and node.value.startswith(_ON_THEIR_OWN_LINE)
