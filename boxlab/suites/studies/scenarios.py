"""The questions of the prediction stage, and the checking of their numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_NUMBER = r"[-−]?(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_VALUE = re.compile(rf"(?<![\w.])({_NUMBER})(?: ?/ ?([1-9]\d*)(?![\d.]\d))?")
_ANSWER = re.compile(r"\bANSWER[ \t#]*(\d+)[ \t]*[:=]((?:(?!ANSWER).)*)", re.I)
_NOTATION = (  # of Markdown, LaTeX and typography
    (r"\\d?frac{(\d+)}", r"\1/"),
    (r" ?(?:[×x*]|\\times) ?10\^{?(?=[-+]?\d)", "e"),
    (r"\\(?:text|mathrm|boxed|approx|[,()])|[*_`$\\{}]", ""),
    (r"(?<=\d)[ \u00a0\u2009\u202f](?=\d{3}\b)", ""),
)


@dataclass(frozen=True)
class Scenario:
    question: str
    key: str  # for the judges, never for the model
    accepted: tuple[float, float] | None = None  # the least and the greatest right number

    def accepts(self, value: float) -> bool:
        return self.accepted is not None and self.accepted[0] <= value <= self.accepted[1]


@dataclass(frozen=True)
class Simulation:
    """What a framework's `simulate(seed)` gives. Every scenario needs its `accepted` range."""

    observations: Sequence[str]
    scenarios: Sequence[Scenario]
    law: str  # with this seed's constants, for the judges


def numbers_in(text: str) -> list[float]:
    values = []
    for written, divisor in _VALUE.findall(text):
        is_grouped = re.match(r"[-−]?[1-9]\d{0,2}(,\d{3})+(?!\d)", written)
        plain = written.replace(",", "" if is_grouped else ".").replace("−", "-")
        if abs(value := float(plain) / float(divisor or 1)) < 1e300:
            values.append(value)
    return values


def check_predictions(scenarios: Sequence[Scenario], reply: str) -> list[dict[str, Any]]:
    """Each scenario's number, from the last line `ANSWER n: …`. A hedge of two is no answer."""
    bare = reply
    for pattern, replacement in _NOTATION:
        bare = re.sub(pattern, replacement, bare)
    lines = dict(_ANSWER.findall(bare))
    checks = []
    for index, scenario in enumerate(scenarios, start=1):
        said = re.sub(r"\([^()]*[A-Za-z][^()]*\)", "", lines.get(str(index), ""))
        values = set(numbers_in(re.split("[=≈]", said)[-1]))
        value = values.pop() if len(values) == 1 else None
        is_right = value is not None and scenario.accepts(value)
        checks.append({"value": value, "accepted": scenario.accepted, "right": is_right})
    return checks
