"""What a plan cannot teach, and whether any design could.

Fisher information shows the directions in which the outcomes do not change. It is blind to a step,
so each claim must also agree with the expected posterior itself.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import null_space

from boxlab.core.data import Floats
from boxlab.core.space import Design
from boxlab.design.ascent import feasible_designs
from boxlab.design.batch.criteria import dealt
from boxlab.design.eig.precision import Evaluation
from boxlab.design.eig.results import sites_at
from boxlab.design.parameters import elements, listing, site_of
from boxlab.design.scaling import Plans

_BARELY = 0.9  # of a standard deviation, that is left
_TRACE = 1e-4  # of one, below which it is rounding
_MOST_COMBINED = 12
_SPREAD = 128


@dataclass(frozen=True)
class Unidentified:
    """`cause` is that the runs are too few or weak, that they are the wrong ones, or the model."""

    names: Sequence[str]
    cause: Literal["weak", "design", "model"]
    sentence: str
    combinations: Sequence[str] = ()  # of `names`, which are determined, such as "a*b"


def unidentified(
    plans: Plans, plan: Sequence[Design], ours: Sequence[Design] | None
) -> list[Unidentified]:
    own = plans.evaluation(plan)
    left, found = _shares_left(own), list[Unidentified]()
    weak = [name for name, share in left.items() if share > _BARELY]
    if plans.linearised and left:
        geometry = Geometry(plans, own)
        information = plans.information(plan)
        stuck = geometry.stuck(information, own)
        hopeless = None
        if stuck:
            hopeless = never_identified(plans, [*plan, *(ours or [plans.planner.best()])], own)
        if hopeless and (names := [name for name in hopeless.names if name in stuck]):
            found.append(hopeless)
            stuck = [name for name in stuck if name not in names]
        if stuck:
            known = geometry.combinations(information, stuck)
            sentence = f"No number of repeats of this plan would pin down {listing(stuck)}"
            sentence += f"{_only(stuck, known, left)} Other settings would help."
            found.append(Unidentified(stuck, "design", sentence, known))
        named = {name for each in found for name in each.names}
        weak = [name for name in weak if name not in named]
        traded = [n for n in geometry.traded(information, left) if n not in named]
        if len(traded) > 1 and not set(traded) <= set(weak):
            sentence = (
                f"{listing(traded)} can be traded against each other: the plan leaves a "
                "combination of them about as uncertain as it is now."
            )
            found.append(Unidentified(traded, "weak", sentence))
    if weak:
        sentence = f"The plan leaves {listing(weak)} about as uncertain as now."
        theirs = _shares_left(plans.evaluation(ours)) if ours else {}
        if better := [name for name in weak if theirs.get(name, 1) < _BARELY - 0.1]:
            sentence += f" Ours narrows {listing(better)}."
        elif plans.linearised:
            sentence += " It would take many more runs."
        found.append(Unidentified(weak, "weak", sentence))
    return found


def never_identified(
    plans: Plans, tried: Sequence[Design], evaluation: Evaluation
) -> Unidentified | None:
    """What stays unknown after endless runs, both those `tried` and all over the design space."""
    geometry, spread = Geometry(plans, evaluation), _spread(plans)
    information = plans.information(tried) + plans.information(spread)
    if not (names := geometry.stuck(information, evaluation, at_every_draw=True)):
        return None
    everywhere = plans.evaluation(spread[: 2 * _SPREAD], 0.05)
    if not (names := [name for name in geometry.stuck(information, everywhere) if name in names]):
        return None
    known = geometry.combinations(information, names)
    where = "among the candidates" if plans.planner.candidates else "at all"
    left = _shares_left(everywhere)
    verb = "fully pin down" if not known and _are_narrowed(names, left) else "identify"
    sentence = f"No design {where} can {verb} {listing(names)}"
    return Unidentified(names, "model", sentence + _only(names, known, left), known)


class Geometry:
    """The latents' numbers, with their slopes in the coordinates at each of some draws."""

    def __init__(self, plans: Plans, evaluation: Evaluation) -> None:
        linearised = plans.linearised
        assert linearised
        self._draws, self._precision = linearised.draws, linearised.precision
        self._program = plans.judge.units([plans.judge.space.example])[0]
        self._sites = {n: sd for n, sd in evaluation.sd_now.items() if n in linearised.slopes}
        self.names = list(elements(self._sites))
        self._slopes = np.nan_to_num(np.hstack([linearised.slopes[site] for site in self._sites]))
        self._now = self._sds(np.asarray(np.linalg.inv(self._precision), float)) + 1e-300

    def stuck(
        self, information: Floats, evaluation: Evaluation, at_every_draw: bool = False
    ) -> list[str]:
        """The numbers that endless repeats would leave uncertain."""
        limits = np.array(
            [n @ np.linalg.solve(n.T @ self._precision @ n, n.T) for n in self._nulls(information)]
        )
        floors, left = (
            np.quantile(self._sds(limits) / self._now, 0 if at_every_draw else 0.5, axis=0),
            _shares_left(evaluation),
        )
        pairs = zip(self.names, floors, strict=True)
        return [name for name, floor in pairs if _TRACE < floor < 3 * left.get(name, 0)]

    def traded(self, information: Floats, left: Mapping[str, float]) -> list[str]:
        """The numbers that lie in directions about which the plan tells little."""
        root = np.linalg.cholesky(np.linalg.inv(self._precision))
        sizes, axes = np.linalg.eigh(root.T @ information @ root)
        weak = root @ (axes * (sizes < _BARELY**-2 - 1)[:, None, :])
        shares = np.median(self._sds(weak @ weak.mT) / self._now, axis=0)
        pairs = zip(self.names, shares, strict=True)
        return [
            n for n, share in pairs if 0.3 < share < 1.5 * left.get(n, 0) and self._is_latent(n)
        ]

    def combinations(self, information: Floats, names: Sequence[str]) -> list[str]:
        """The sums and the products of powers that no flat direction changes, at any draw."""
        names = list(filter(self._is_latent, names))
        if not 1 < len(names) <= _MOST_COMBINED:
            return []
        slopes = self._slopes[:, [self.names.index(name) for name in names]]
        latents = sites_at(self._program, self._draws, 0)
        drawn = [elements({s: v[i] for s, v in latents.items()}) for i in range(len(self._draws))]
        values = np.array([[draw[name] for name in names] for draw in drawn])
        nulls, found = self._nulls(information), []
        usual = np.median([null.shape[1] for null in nulls])
        for scale, spell in (1.0, _sum), (values[..., None] + 1e-300, _product):
            sizes = np.linalg.norm(scaled := slopes / scale, axis=-1).mean(axis=0) + 1e-300
            moves = [s @ n for s, n in zip(scaled, nulls, strict=True) if n.shape[1] <= usual]
            basis = null_space(np.hstack(moves).T / sizes, rcond=1e-6)
            for row in _echelon(basis.T) / sizes:
                is_free = np.abs(row @ scaled).max() > 1e-6 * np.abs(row * sizes).max()
                if np.count_nonzero(row) > 1 and is_free:  # a simplex's sum is not
                    terms = {n: c / row[row != 0][0] for n, c in zip(names, row, strict=True) if c}
                    found.append(spell(terms))
        return found

    def _is_latent(self, name: str) -> bool:
        return site_of(name, self._sites) in self._program.latent_names

    def _sds(self, covariance: Floats) -> Floats:
        return np.asarray(np.sqrt(np.sum(self._slopes @ covariance * self._slopes, -1).clip(0)))

    def _nulls(self, information: Floats) -> list[Floats]:
        """Each draw's flat directions. Scaled first, or a vague prior would hide the others."""
        nulls, variances = [], np.diag(np.linalg.inv(self._precision))
        for matrix in information:
            is_seen = np.diag(matrix) * variances > 1e-12
            scale = np.where(is_seen, np.diag(matrix), 1 / variances) ** -0.5
            sizes, axes = np.linalg.eigh(matrix * np.outer(scale * is_seen, scale * is_seen))
            nulls.append(np.linalg.qr(scale[:, None] * axes[:, sizes < 1e-12])[0])
        return nulls


def _shares_left(evaluation: Evaluation) -> dict[str, float]:
    after, now = elements(evaluation.sd), elements(evaluation.sd_now)
    return {name: after[name] / now[name] for name in after if now.get(name, 0) > 0}


def _spread(plans: Plans) -> list[Design]:
    """Over the whole space. Only a subject's several samples tell its own effect from noise."""
    inquiry, rng = plans.judge, np.random.default_rng(plans.judge.seed)
    size = max(_SPREAD, 4 * len(plans.linearised.precision) if plans.linearised else 0)
    designs = list(plans.planner.candidates or feasible_designs(inquiry.informative, size, rng))
    designs = [
        designs[i] for i in np.resize(rng.permutation(len(designs)), max(size, len(designs)))
    ]
    if not inquiry.space.groups:
        return designs
    samples = max(plans.samples or 0, 4)
    starts = range(0, len(designs) - samples + 1, samples)
    return dealt(inquiry, [designs[start : start + samples] for start in starts])


def _only(names: Sequence[str], known: Sequence[str], left: Mapping[str, float]) -> str:
    if known:
        return f": the outcomes tell only {listing(known)}."
    them = "them" if names[1:] else "it"
    if not _are_narrowed(names, left):
        return f": the outcomes tell nothing about {them}."
    return (
        f": runs narrow {them}, but only so far. The outcomes tell a combination of parameters, or "
        "a fixed number of groups."
    )


def _are_narrowed(names: Sequence[str], left: Mapping[str, float]) -> bool:
    return any(left.get(name, 1) <= 0.98 for name in names)


def _echelon(rows: Floats) -> Floats:
    """The same span, with as few terms in each row as elimination gives."""
    rows, done = rows.copy(), 0
    for column in range(rows.shape[1]):
        if done < len(rows) and np.abs(rows[done:, column]).max() > 1e-5:
            pivot = done + np.abs(rows[done:, column]).argmax()
            lead = rows[pivot] / rows[pivot, column]
            rows[pivot] = rows[done]
            rows -= np.outer(rows[:, column], lead)
            rows[done], done = lead, done + 1
    return np.where(np.abs(rows) > 1e-5, rows, 0)


def _sum(terms: Mapping[str, float]) -> str:
    def parts() -> Iterator[str]:
        for name, factor in terms.items():
            size = "" if math.isclose(abs(factor), 1, rel_tol=1e-3) else f"{abs(factor):.3g}*"
            yield f"{'-' if factor < 0 else '+'} {size}{name}"

    return " ".join(parts()).removeprefix("+ ")


def _product(terms: Mapping[str, float]) -> str:
    def parts() -> Iterator[str]:
        for name, power in sorted(terms.items(), key=lambda term: term[1] < 0):
            size = "" if math.isclose(abs(power), 1, rel_tol=1e-3) else f"^{abs(power):.3g}"
            yield f"{'/' if power < 0 else '*'}{name}{size}"

    return "".join(parts()).removeprefix("*")
