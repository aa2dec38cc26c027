"""A framework's one list of banned concepts, for the model, the scan and the judges."""

import re
from dataclasses import dataclass
from functools import cached_property

# Forms that no regular ending gives.
_FAMILIES = [
    line.split()
    for line in (
        "acceleration accelerate accelerating decelerate decelerating deceleration",
        "attenuation attenuate attenuating",
        "conservation conserve conserving",
        "damping damp dampen",
        "density densities dense denser densest densely",
        "dissipation dissipate dissipating dissipative",
        "drag dragged dragging",
        "energy energies energetic energetically",
        "entropy entropic",
        "force forcing forceful forcefully",
        "friction frictional frictionless",
        "Galileo Galilean",
        "gravity gravitation gravitational gravitationally gravitate gravitating",
        "inertia inertial",
        "mass massive massless",
        "momentum momenta",
        "Newton Newtonian",
        "resistance resistive",
        "vacuum vacua",
        "velocity velocities",
        "viscous viscosity",
    )
]
_ENDINGS = "(?:s|es|d|ed|ing|al|ally|ly)?"
_LONGEST_TERM = 3  # words; a longer one describes a kind of term, which only a judge can spot


@dataclass(frozen=True)
class Ban:
    text: str  # as the framework words it
    terms: tuple[str, ...]

    def __str__(self) -> str:
        unsaid = [term for term in self.terms if not re.search(_pattern(term, ""), self.text, re.I)]
        return f"{self.text}; also {', '.join(unsaid)}" if unsaid else self.text


@dataclass(frozen=True)
class Bans:
    entries: tuple[Ban, ...]

    @classmethod
    def read(cls, markdown: str) -> "Bans":
        """One ban for each bullet. Its terms stand in backticks, or else between commas."""
        bullets = re.findall(r"^[-*+][ \t]+(.*(?:\n[ \t]+\S.*)*)", markdown, re.M)
        return cls(tuple(_ban(" ".join(bullet.split())) for bullet in bullets))

    def __str__(self) -> str:
        return "\n".join(f"- {ban}" for ban in self.entries)

    def scan(self, text: str) -> list[str]:
        """The banned words that occur in `text`, in lower case."""
        return sorted({" ".join(found.lower().split()) for found in self._any.findall(text)})

    @cached_property
    def _any(self) -> re.Pattern[str]:
        terms = sorted({term for ban in self.entries for term in ban.terms}, key=len, reverse=True)
        return re.compile("|".join(_pattern(term, _ENDINGS) for term in terms) or "(?!)", re.I)


def _ban(text: str) -> Ban:
    terms = [term for term in re.findall(r"`([^`]+)`", text) if not term.startswith("-")]
    if not terms:
        parts = (part.strip(" *.") for part in re.sub(r"\([^)]*\)", "", text).split(","))
        terms = [part for part in parts if 0 < len(part.split()) <= _LONGEST_TERM]
    named = {term.lower() for term in terms}
    kin = [word for family in _FAMILIES if named & set(map(str.lower, family)) for word in family]
    return Ban(text, tuple(dict.fromkeys(terms + kin)))


def _pattern(term: str, endings: str) -> str:
    """Underscores are Markdown's emphasis, so they do not join words."""
    gap, endings = (r"[\s*·×]*", "") if "=" in term else (r"[\s-]+", endings)
    pieces = "".join(term.split()) if "=" in term else term.split()
    return rf"(?<![^\W_]){gap.join(map(re.escape, pieces))}{endings}(?![^\W_])"
