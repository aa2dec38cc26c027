"""Systems of two states that nobody remembers, because the seed composes one from parts."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from typing import ClassVar

from pydantic import Field

from boxlab.core.seeds import Seeds, subseed
from boxlab.suites.families.prior import Form, FormPrior, LogNormal
from boxlab.suites.systems.bench import Problem, SystemSetup
from boxlab.suites.systems.suite import SystemSuite

STATEMENT = (
    "Two amounts, such as concentrations or populations, change over time. Each has a growth or a "
    "turnover of its own, and at least one acts on the other."
)
STATES = {"x": "The first amount", "y": "The second amount"}
STARTS = 0.1, 4.0
# What a state s does alone, with constants of its own. No part lets a path blow up or go negative.
ALONE = {
    "decay": "-b{s}*{s}",
    "turnover": "a{s} - b{s}*{s}",
    "logistic growth": "a{s}*{s} - q{s}*{s}**2",
    "saturated removal": "a{s} - v{s}*{s}/(M{s} + {s})",
}
# What a coupling adds to the rates of its source u and of its target w.
COUPLINGS = {
    "conversion": ("- c*{u}", "+ c*{u}"),
    "predation": ("- c*x*y", "+ e*x*y"),
    "saturated predation": ("- c*x*y/(K + {u})", "+ e*x*y/(K + {u})"),
    "competition": ("- c*x*y", "- e*x*y"),
    "activation": ("", "+ g*{u}**2/(K**2 + {u}**2)"),
    "repression": ("", "+ g/(1 + ({u}/K)**2)"),
    "negative feedback": ("- c*x*y", "+ g*{u}/(K + {u})"),
}
SYMMETRIC = ("competition",)
CONSTANTS = {"c": LogNormal(0.6, 0.5), "e": LogNormal(0.4, 0.5), "g": LogNormal(1.5, 0.5)}
CONSTANTS |= {"K": LogNormal(1, 0.5)} | {
    name + state: LogNormal(median, 0.5)
    for state in STATES
    for name, median in {"a": 0.8, "b": 0.6, "q": 0.4, "v": 1.5, "M": 1.0}.items()
}


def _forms() -> Iterator[Form]:
    """The coupling, its direction and what each state does alone are all uniform."""
    for (topic, added), alone in product(COUPLINGS.items(), product(ALONE.values(), repeat=2)):
        directions = [("x", "y"), ("y", "x")][: 1 if topic in SYMMETRIC else 2]
        for source, target in directions:
            terms = dict(zip((source, target), added, strict=True))
            parts = zip(STATES, alone, strict=True)
            rates = tuple(f"{own} {terms[s]}".format(s=s, u=source) for s, own in parts)
            yield Form(topic, rates, 1 / len(directions))


@cache
def prior() -> FormPrior:
    return FormPrior(tuple(STATES), CONSTANTS, tuple(_forms()))


class DynamicalSystems(SystemSuite):
    """Two differential equations, whose forms and constants the seed draws."""

    stand_ins: ClassVar[Mapping[str, str]] = {
        **SystemSuite.stand_ins,
        "oracle": "form_oracle",
        "random": "system_random",
    }
    is_drawn: ClassVar[bool] = True

    level: str = Field("L1", coerce_numbers_to_str=True)
    noise: float = Field(0.01, ge=0.001, le=0.1)  # in the states' own unit
    duration: float = Field(4.0, ge=0.1, le=10)
    readings: int = Field(10, ge=1, le=40)
    constant_tolerance: float = Field(0.2, gt=0)

    def problems(self) -> Mapping[str, str]:
        self.shown()  # refuses an unknown level
        return {"drawn": prior().digest}

    def make(self, problem: str, seed: int) -> SystemSetup:
        form, rates = prior().draw(subseed(Seeds.split(seed).world, 2))
        drawn = Problem(
            problem,
            dict(zip(STATES, rates, strict=True)),
            ranges=dict.fromkeys(STATES, STARTS),
            descriptions=STATES,
            statement=STATEMENT,
            topic=form.topic,
        )
        return SystemSetup(drawn, seed, self.shown(), prior=prior(), **self.rules())
