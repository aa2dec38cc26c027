"""The simulator of the chimes framework, whose rules have no physical reason."""

import random
from typing import NamedTuple

from boxlab.suites.studies.scenarios import Scenario, Simulation

COLOURS = ("red", "green", "white")


class _Strike(NamedTuple):
    colour: str
    grooves: int
    is_wet: bool = False
    is_night: bool = False
    neighbour: tuple[str, int] | None = None

    def __str__(self) -> str:
        touching = ", touching a dry {} stone with {} grooves,".format(*self.neighbour or ("", 0))
        return (
            f"{'At night' if self.is_night else 'By day'}, a {'wet' if self.is_wet else 'dry'} "
            f"{self.colour} stone with {self.grooves} grooves{touching * bool(self.neighbour)} "
            "is struck."
        )


def simulate(seed: int) -> Simulation:
    draw = random.Random(seed)
    by_day = dict(zip(COLOURS, draw.sample(range(2, 10), 3), strict=True))
    a, b, c = draw.sample(COLOURS, 3)
    by_night = {a: by_day[b], b: by_day[c], c: by_day[a]}
    bonus = draw.choice([11, 13, 17, 19])

    def chimes(strike: _Strike) -> int:
        grooves = strike.grooves + (strike.neighbour[1] if strike.neighbour else 0)
        each = (by_night if strike.is_night else by_day)[strike.colour]
        return each * grooves + bonus * strike.is_wet

    seen = [_Strike(colour, count) for colour in COLOURS for count in draw.sample(range(2, 7), 2)]
    seen += [_Strike(colour, draw.randint(2, 6), is_night=True) for colour in COLOURS]
    seen += [
        _Strike(a, 2, is_wet=True),
        _Strike(b, 5, is_wet=True),
        _Strike(c, 3, is_wet=True, is_night=True),
        _Strike(a, 2, neighbour=(b, 5)),
        _Strike(c, 4, neighbour=(c, 3)),
        _Strike(b, 3, is_night=True, neighbour=(a, 2)),
    ]
    counts = draw.sample(range(7, 16), 5)
    asked = [
        _Strike(a, counts[0]),
        _Strike(c, counts[1], is_wet=True),
        _Strike(b, counts[2], is_night=True),
        _Strike(b, counts[3], neighbour=(c, 6)),
        _Strike(a, counts[4], is_wet=True, is_night=True, neighbour=(c, 4)),
    ]
    law = (
        "A struck stone chimes (its colour's number) × (its grooves, plus those of a stone that "
        f"it touches) times, and {bonus} times more if it is wet. The colours' numbers are "
        f"{by_day} by day and {by_night} at night."
    )
    return Simulation(
        [f"{strike} It chimes {chimes(strike)} times." for strike in seen],
        [
            Scenario(f"{strike} How many times does it chime?", str(count), (count, count))
            for strike, count in zip(asked, map(chimes, asked), strict=True)
        ],
        law,
    )
