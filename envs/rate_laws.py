"""Rate laws that nobody remembers, because the seed composes one from parts."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import combinations, product
from typing import ClassVar

from pydantic import Field, NonNegativeInt

from boxlab.core.seeds import Seeds, subseed
from boxlab.suites.families.prior import Form, FormPrior, LogNormal
from boxlab.suites.laws.bench import LawSetup
from boxlab.suites.laws.problems import read_entry
from boxlab.suites.laws.suite import LawSuite

STATEMENT = (
    "You measure the initial rate of a reaction in solution. It depends on the substrate, and on "
    "up to three of the other conditions."
)
VARIABLES = {  # the description, the unit and the range
    "substrate": ("Concentration of the substrate", "mM", 0.01, 100),
    "cosubstrate": ("Concentration of a second substrate", "mM", 0.01, 100),
    "inhibitor": ("Concentration of a possible inhibitor", "mM", 0.01, 100),
    "activator": ("Concentration of a possible activator", "mM", 0.01, 100),
    "catalyst": ("Concentration of a possible catalyst", "uM", 0.1, 10),
    "protons": ("Concentration of hydrogen ions", "uM", 0.001, 10),
    "temperature": ("Absolute temperature", "K", 280, 340),
}
CONSTANTS = {
    "k": LogNormal(1, 1.5),
    "K": LogNormal(1, 1),
    "Ks": LogNormal(10, 0.8),
    "hill": LogNormal(2, 0.3),
    "order": LogNormal(1, 0.5),
    "Ki": LogNormal(1, 1),
    "Kb": LogNormal(1, 1),
    "Kx": LogNormal(3, 1),
    "Ka": LogNormal(0.5, 0.8),
    "Kw": LogNormal(0.02, 0.8),
    "Ea": LogNormal(5000, 0.4),  # over the gas constant
}
# An inhibitor binds the free catalyst, the bound one, or both, and so multiplies those terms.
KINETICS = {
    "Michaelis-Menten": "substrate/(K{free} + substrate{bound})",
    "Hill": "substrate**hill/(K**hill{free} + substrate**hill{bound})",
    "substrate inhibition": "substrate/(K{free} + substrate{bound} + substrate**2/Ks)",
    "Langmuir-Hinshelwood": "substrate/(K{free} + substrate)**2",
    "power law": "substrate**order",
}
BINDING = "(1 + inhibitor/Ki)"
FACTORS = {
    "cosubstrate": ("*cosubstrate", "*cosubstrate/(Kb + cosubstrate)"),
    "activator": ("*(1 + activator/Kx)",),
    "catalyst": ("*catalyst", "*sqrt(catalyst)"),
    "protons": ("/(1 + protons/Ka)", "/(1 + protons/Ka + Kw/protons)"),
    "temperature": ("*exp(Ea*(1/310 - 1/temperature))",),
}
MOST_CONDITIONS = 3


def _inhibited(kinetics: str) -> Iterator[str]:
    yield f"{kinetics.format(free='', bound='')}/{BINDING}"
    for site in ("free", "bound"):
        if site in kinetics:
            yield kinetics.format(**{"free": "", "bound": "", site: f"*{BINDING}"})


def _forms() -> Iterator[Form]:
    """The kinetics, the number of conditions, which ones and how each acts are all uniform."""
    for (topic, kinetics), count in product(KINETICS.items(), range(1, MOST_CONDITIONS + 1)):
        choices = list(combinations(["inhibitor", *FACTORS], count))
        for acting in choices:
            plain = kinetics.format(free="", bound="")
            cores = list(_inhibited(kinetics)) if "inhibitor" in acting else [plain]
            laws = list(product(cores, *(FACTORS[name] for name in acting if name in FACTORS)))
            for parts in laws:
                yield Form(topic, ("k*" + "".join(parts),), 1 / len(choices) / len(laws))


@cache
def prior() -> FormPrior:
    return FormPrior(tuple(VARIABLES), CONSTANTS, tuple(_forms()))


class RateLaws(LawSuite):
    """A rate law in seven inputs, whose form and constants the seed draws."""

    stand_ins: ClassVar[Mapping[str, str]] = {
        **LawSuite.stand_ins,
        "apprentice": "law_apprentice",
        "oracle": "form_oracle",
        "random": "law_random",
    }
    is_drawn: ClassVar[bool] = True

    test_quota: NonNegativeInt = 0
    noise: float = Field(0.01, ge=0.005, le=0.5)  # below that, the draws cannot resolve the EIG
    constant_tolerance: float = Field(0.05, gt=0)

    def problems(self) -> Mapping[str, str]:
        self.shown()  # refuses an unknown level
        return {"drawn": prior().digest}

    def make(self, problem: str, seed: int) -> LawSetup:
        form, (law,) = prior().draw(subseed(Seeds.split(seed).world, 2))
        values = {
            "tag": form.topic,
            "content": STATEMENT,
            "equation": str(law),
            "input_variables": {name: each[0] for name, each in VARIABLES.items()},
            "output_variable": {"rate": "Initial rate of the reaction"},
            "units": {name: each[1] for name, each in VARIABLES.items()} | {"rate": "uM/s"},
            "ranges": {name: each[2:] for name, each in VARIABLES.items()},
        }
        entry = read_entry(problem, values)
        return LawSetup(entry, seed, self.shown(), prior=prior(), **self.rules())
