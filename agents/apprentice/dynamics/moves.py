"""The simpler forms around a fitted one: with a term dropped, tied or straightened."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.shooting import Mode
from boxlab.formulas import evaluate
from boxlab.formulas.tree import number

from .grammar import Form, Grammar, Values
from .terms import Term

Move: TypeAlias = tuple[Form, Values]  # with values to start from

# Two coefficients are equal only if their states share a unit, which a table does not say. Some
# choice of units makes any two agree roughly, so a tie needs their ratio known to this relative sd.
SHARP = 0.03


def simpler(grammar: Grammar, form: Form, mode: Mode, values: Values) -> Iterator[Move]:
    """Drops and ties that the fit does not rule out, each with values to start from."""
    system, keys = grammar.build(form)
    stretch = system.priors.natural(mode.laplace.mode[: len(keys)])[1]
    root = mode.laplace.root[: len(keys)] * stretch[:, None]
    rows = dict(zip(keys, root, strict=True))

    def given(row: Floats, gap: float) -> dict[Hashable, float] | None:
        """The values if this combination moved by `gap`, unless that is out of reach."""
        if gap**2 > 30 * (row @ row):
            return None
        u = mode.laplace.mode + mode.laplace.root @ row * gap / (row @ row + 1e-300)
        return dict(zip(keys, system.priors.natural(u[: len(keys)])[0].tolist(), strict=True))

    for slot in sorted(form.slots.intersection(keys)):
        followers = [tie.slot for tie in form.ties if tie.leader == slot]
        if moved := given(rows[slot], -values[slot]):
            yield form.minus([slot, *followers]), moved
    for tie in grammar.ties(form):
        wanted = tie.sign * (values[tie.leader] if tie.leader else 1)
        row = rows[tie.slot] - tie.sign * (rows[tie.leader] if tie.leader else 0)
        is_sharp = row @ row < (SHARP * wanted) ** 2
        if (
            is_sharp
            and wanted * values[tie.slot] > 0
            and (moved := given(row, wanted - values[tie.slot]))
        ):
            yield form.tied(tie), moved
    for tie in sorted(form.ties, key=lambda tie: tie.slot):
        if not grammar.is_anchor(tie):
            yield replace(form, ties=form.ties - {tie}), {}
    yield from _unshared(form, values)
    yield from _straightened(grammar, form, mode, values)


def _straightened(grammar: Grammar, form: Form, mode: Mode, values: Values) -> Iterator[Move]:
    """With a factor that is nearly level or straight along the path replaced by that line."""
    runs = grammar.courses.runs
    inputs = np.concatenate([run.inputs_at(run.times) for run in runs])
    x = np.c_[mode.path, inputs, grammar.courses.times][:: len(mode.path) // 200 + 1]
    columns = {f"x{place}": column for place, column in enumerate(x.T)}
    for slot in sorted(each for each in form.slots if len(each[1].factor.places) == 1):
        state, term = slot
        own = {c.prior.name: values[term.constants, c.prior.name] for c in grammar.constants(term)}
        factor, norm = grammar.factor(term, {n: number(v) for n, v in own.items()})
        y = values[slot] * evaluate(factor * norm, columns) * x[:, term.places].prod(axis=1)
        level, slope = Term(term.places), Term(tuple(sorted(term.places + term.factor.places)))
        for terms in ([level], [slope], [level, slope]):
            design = np.column_stack([x[:, each.places].prod(axis=1) for each in terms])
            if not (np.isfinite(y).all() and all(t in grammar.costs(state) for t in terms)):
                continue
            fitted = np.linalg.lstsq(design, y)[0]
            if np.square(y - design @ fitted).sum() < 0.01 * (y @ y):
                new = {
                    (state, t): c + values.get((state, t), 0)
                    for t, c in zip(terms, fitted, strict=True)
                }
                yield form.minus([slot]).plus(new), dict(new.items())
                break


def _unshared(form: Form, values: Values) -> Iterator[Move]:
    """With one term's factor given constants of its own."""
    for slot in sorted(form.slots):
        state, term = slot
        if term.constants and sum(t.constants == term.constants for _, t in form.slots) > 1:
            own = term.with_copy(1 + max(other.factor.copy for _, other in form.slots))
            moved: dict[Hashable, float] = {(state, own): values[slot]}
            for key, value in values.items():
                if isinstance(key, tuple) and key[0] == term.constants:
                    moved[own.constants, key[1]] = value
            yield form.minus([slot]).plus([(state, own)]), moved
