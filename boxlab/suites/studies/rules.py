"""A prediction's rule, such as `count(induction = fail) >= 3 for any model`.

It is parsed into data, and never evaluated as Python. docs/studies.md has the grammar.
"""

import math
import operator
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from boxlab.errors import InputError

Row: TypeAlias = Mapping[str, Any]
MAX_LENGTH = 2000

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[<>=!]=|[<>=()*]|(?:(?<=\d[eE])\+|[^\s<>=!()*+])+|\S""")
_SIGNS = str.maketrans({"≥": ">=", "≤": "<=", "≠": "!=", "−": "-", "×": "*", "“": '"', "”": '"'})
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OF_NUMBERS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "sum": math.fsum,
    "min": min,
    "max": max,
}


def comparable(value: object) -> float | str:
    """A number if it reads as one. Yes and true are 1, so that they can be counted."""
    text = str(value).casefold()
    text = {"yes": "1", "true": "1", "no": "0", "false": "0"}.get(text, text)
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def _holds(left: float | str, relation: str, right: float | str) -> bool:
    if isinstance(left, str) or isinstance(right, str):
        return relation in ("=", "==", "!=") and _RELATIONS[relation](left, right)
    # Rounding must not decide whether 3 of 10 is at least 30%.
    return _RELATIONS[relation](right if math.isclose(left, right, rel_tol=1e-12) else left, right)


class Test(NamedTuple):
    field: str
    relation: str
    value: str

    def holds(self, row: Row) -> bool:
        found = row.get(self.field)
        return found is not None and _holds(
            comparable(found), self.relation, comparable(self.value)
        )


Condition: TypeAlias = tuple[tuple[Test, ...], ...]  # any of these, each with all of its tests


def _chosen(rows: Sequence[Row], condition: Condition) -> list[Row]:
    return [row for row in rows if any(all(t.holds(row) for t in tests) for tests in condition)]


@dataclass(frozen=True)
class Measure:
    statistic: str
    field: str | None  # None for count and share, which take `condition`
    condition: Condition
    where: Condition

    def of(self, rows: Sequence[Row]) -> tuple[float | None, str]:
        """Its value, and that in words with its denominator."""
        rows = _chosen(rows, self.where)
        if self.field is None:
            fields = {test.field for tests in self.condition for test in tests}
            if not any(row.get(field) is not None for row in rows for field in fields):
                return None, "none decided" if rows else "no trials"
            count = len(_chosen(rows, self.condition))
            value = count if self.statistic == "count" else count / len(rows)
            return value, f"{count} of {len(rows)}"
        values = (comparable(row.get(self.field)) for row in rows)
        if not (numbers := [value for value in values if isinstance(value, float)]):
            return None, "none scored" if rows else "no trials"
        value = _OF_NUMBERS[self.statistic](numbers)
        return value, f"{value:.4g} (n = {len(numbers)})"


Side: TypeAlias = tuple[tuple[float, Measure | None], ...]  # a sum of multiples


@dataclass(frozen=True)
class Rule:
    text: str
    comparisons: tuple[tuple[Side, str, Side], ...]
    quantifier: str | None = None
    group: str | None = None

    def measures(self) -> list[Measure]:
        sides = [side for left, _, right in self.comparisons for side in (left, right)]
        return list(dict.fromkeys(measure for side in sides for _, measure in side if measure))

    def tests(self) -> list[Test]:
        return [t for m in self.measures() for tests in (*m.condition, *m.where) for t in tests]

    def fields(self) -> list[str]:
        named = [self.group, *(m.field for m in self.measures()), *(t.field for t in self.tests())]
        return list(dict.fromkeys(filter(None, named)))

    def resolve(self, rows: Sequence[Row]) -> tuple[bool | None, list[str]]:
        """Whether it holds (None if there is nothing to measure), and the figures behind that."""
        groups: dict[str, list[Row]] = {} if self.group else {"": list(rows)}
        for row in rows:
            if self.group and row.get(self.group) is not None:
                groups.setdefault(f"{row[self.group]}: ", []).append(row)
        results = [self._holds(group) for group in groups.values()] or [None]
        figures = [
            name + " and ".join(measure.of(group)[1] for measure in self.measures())
            for name, group in groups.items()
        ]
        return _combined(results, decisive=self.quantifier == "any"), figures

    def _holds(self, rows: Sequence[Row]) -> bool | None:
        results: list[bool | None] = []
        for left, relation, right in self.comparisons:
            one, other = _total(left, rows), _total(right, rows)
            results.append(None if one is None or other is None else _holds(one, relation, other))
        return _combined(results, decisive=False)


def _combined(results: Sequence[bool | None], decisive: bool) -> bool | None:
    return decisive if decisive in results else None if None in results else not decisive


def _total(side: Side, rows: Sequence[Row]) -> float | None:
    total = 0.0
    for factor, measure in side:
        if (value := measure.of(rows)[0] if measure else 1.0) is None:
            return None
        total += factor * value
    return total


def parse_rule(text: str) -> Rule:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A rule has at most {MAX_LENGTH:,} characters.")
    return _Parser(" ".join(text.split())).rule()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.findall(text.translate(_SIGNS).replace(" %", "%"))[::-1]

    def rule(self) -> Rule:
        comparisons = [self._comparison()]
        while self._takes("and"):
            comparisons.append(self._comparison())
        quantifier = self._expect("any", "every") if self._takes("for") else None
        rule = Rule(
            self._text, tuple(comparisons), quantifier, quantifier and self._word("a field")
        )
        if self._tokens:
            raise self._error("'and', 'for' or the end")
        if not rule.measures():
            raise InputError(f"The rule {self._text!r} measures nothing.")
        return rule

    def _comparison(self) -> tuple[Side, str, Side]:
        return self._side(), self._expect(*_RELATIONS), self._side()

    def _side(self) -> Side:
        terms = [self._term(1)]
        while sign := self._takes("+", "-"):
            terms.append(self._term(1 if sign == "+" else -1))
        return tuple(terms)

    def _term(self, factor: float) -> tuple[float, Measure | None]:
        if self._tokens and isinstance(number := comparable(self._tokens[-1]), float):
            self._tokens.pop()
            factor *= number
            if not self._takes("*"):
                return factor, None
        statistic = self._expect("count", "share", *_OF_NUMBERS, also="a number, ")
        self._expect("(")
        field = self._word("a field") if statistic in _OF_NUMBERS else None
        condition = () if field else self._condition()
        where = self._condition() if self._takes("where") else ((),)
        self._expect(")")
        return factor, Measure(statistic, field, condition, where)

    def _condition(self) -> Condition:
        alternatives = [[self._test()]]
        while joint := self._takes("and", "or"):
            alternatives += [[]] if joint == "or" else []
            alternatives[-1].append(self._test())
        return tuple(map(tuple, alternatives))

    def _test(self) -> Test:
        field = self._word("a field")
        if relation := self._takes(*_RELATIONS):
            return Test(field, relation, self._word("a value"))
        return Test(field, "=", "yes")

    def _word(self, what: str) -> str:
        if not self._tokens or self._tokens[-1] in (*_RELATIONS, *"()*+!"):
            raise self._error(what)
        return str(self._tokens.pop()).strip("'\"")

    def _takes(self, *words: str) -> str | None:
        is_next = self._tokens and self._tokens[-1].lower() in words
        return self._tokens.pop().lower() if is_next else None

    def _expect(self, *words: str, also: str = "") -> str:
        if (found := self._takes(*words)) is None:
            raise self._error(also + " or ".join(map(repr, words)))
        return found

    def _error(self, wanted: str) -> InputError:
        found = repr(self._tokens[-1]) if self._tokens else "its end"
        return InputError(f"The rule {self._text!r} needs {wanted} in place of {found}.")
