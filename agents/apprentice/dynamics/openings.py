"""Where a search begins if smooth curves cannot say: a formula, a hidden state, or few times."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations, product

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.system import System

from .grammar import Form, Grammar, Tie, Values
from .terms import Term

GUESSES = 160

# How a hidden state h may act on a measured x: the terms of x' and of h', with their signs. The
# first term of x' sets the unit of h.
MOTIFS = {
    "velocity": ("+h", "-x -h +"),
    "source": ("+h -x", "-h"),
    "second compartment": ("+h -x", "+x -h"),
    "inhibitor": ("-h +x", "+x -h"),
    "predator": ("-xh +x", "+xh -h"),
    "resource": ("+xh -x", "-xh"),
    "prey": ("+xh -x", "+h -xh"),
    "oscillator": ("+h +x -xxx", "-x -h +"),
}


def guesses(
    grammar: Grammar, system: System, signs: Sequence[float], rng: np.random.Generator
) -> Floats:
    """Values of the parameters, shaped (guesses, parameters). A sign of 0 is unknown."""
    shape = (GUESSES if signs else 1), len(signs)
    thetas = system.priors.natural(rng.standard_normal(shape))[0]
    sizes = np.array([extent.size for extent in grammar.extents[:-1]])
    paces = np.r_[grammar.rates / sizes[: grammar.states], 1 / grammar.courses.span]
    ratios = np.outer(paces, np.r_[sizes, 1 / sizes, sizes**-2.0]).ravel()
    for place, (each, sign) in enumerate(zip(system.parameters, signs, strict=True)):
        spread = rng.lognormal(0, 1, len(thetas))
        if each.vague:  # its unit is not known
            pools = [paces, ratios, sizes, [1.0]]
            picks = rng.choice(len(pools), len(thetas), p=[0.35, 0.35, 0.15, 0.15])
            thetas[:, place] = spread * [rng.choice(pools[pick]) for pick in picks]
        elif sign and each.prior:
            thetas[:, place] = sign * spread * each.prior[1][1]
    return thetas


def paired_forms(grammar: Grammar, bare: Form) -> Iterator[tuple[Form, Values]]:
    """Each motif between each two states, with the signs of its terms."""
    is_open = np.flatnonzero(grammar.theories[bare.theory].is_open).tolist()
    for pair, motif in product(permutations(is_open, 2), MOTIFS.values()):
        places = dict(zip("xh", pair, strict=True))
        signs = {
            (state, Term(tuple(sorted(map(places.__getitem__, part[1:]))))): float(part[0] + "1")
            for state, text in zip(pair, motif, strict=True)
            for part in text.split()
        }
        yield bare.plus(signs), dict(signs.items())


def hidden_forms(grammar: Grammar, bare: Form) -> Iterator[tuple[Form, Values]]:
    """Each motif on each measured state, with the signs of its terms."""
    theory, courses = grammar.theories[bare.theory], grammar.courses
    mentioned = grammar.build(bare).system.places
    loose = [place for place in grammar.hidden if place not in mentioned]
    sizes = np.nansum(np.abs([run.start for run in courses.runs]), axis=0)
    has_unit = {place for place, size in enumerate(sizes) if size}  # from a known start
    # An input that changes within a run must act from the first. The screen adds the others.
    moves = sum(np.ptp(run.schedule[:, 1:], axis=0) for run in courses.runs)
    inputs = [grammar.states + i for i in range(len(courses.inputs)) if np.ravel(moves)[i]]
    hosts = [s for s in range(grammar.states) if s not in loose and theory.is_open[s]]
    for host, motif in product(hosts, MOTIFS.values()) if loose else [(0, None)]:
        signs: dict[Hashable, float] = {}
        form = bare
        for hidden in loose:  # each further one acts on the last
            assert motif is not None
            places = {"x": host, "h": hidden}
            for state, text in zip((host, hidden), motif, strict=True):
                for part in text.split() if theory.is_open[state] else ():
                    term = Term(tuple(sorted(places[letter] for letter in part[1:])))
                    signs[state, term] = sign = 1 if part[0] == "+" else -1
                    form = form.plus([(state, term)])
                    if state == host and part == text.split()[0] and hidden not in has_unit:
                        form = form.tied(Tie((state, term), None, sign))
            host, motif = hidden, MOTIFS["source"]
        for state in np.flatnonzero(theory.is_open).tolist():
            extra = [Term((place,)) for place in inputs]
            if not form.of(state):
                extra += [Term((place,)) for place in range(grammar.states)]
            form = form.plus((state, term) for term in extra)
        yield form, signs
