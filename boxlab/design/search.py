"""Finds the design with the highest score: candidates first, then local refinement."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.ascent import fields_of
from boxlab.design.exchange import (
    Guide,
    Move,
    at_landmarks,
    bumps,
    distinct,
    exchange,
    peaks,
    propose,
)
from boxlab.errors import InputError
from boxlab.model.spaces import Choices, Integer, Real

Score = Callable[[Sequence[Design], bool], Floats]  # of designs, roughly or not

LONG_RANGE = 128
_APART = 0.1  # of a variable's range: how far a runner-up must be from every better design
_NOISY_FINALISTS = 48
_NEAR_AN_END = 0.1  # as a share of a range
_GRID = 16
_PEAKS = 3
_LEADERS = 8  # points that a pursuit carries from one row to the next, and one for each condition
_CONDITIONS = 32
_PROPOSALS = 24  # that get a rough score
_ROUGHNESS = 0.3  # the change between neighbours, as a share of that between points of the grid


def search(
    space: Space,
    score: Score,
    draws: Iterable[Floats],
    effort: int,
    seed: int,
    candidates: Sequence[Design] | None = None,
    noise: float = 0.0,
    most_rounds: int | None = None,
    guide: Guide | None = None,
) -> list[Design]:
    """The best design and the next best, in order. The cost grows in proportion to `effort`.

    `noise` is that of a precise score, as a share of it. `most_rounds` is for a score whose calls
    cost more than the designs in them. A `guide` adds finalists, and `score` alone ranks them.
    """
    count = _NOISY_FINALISTS if noise else 4 + 2 * effort
    listed = space.choices() if candidates is None else list(candidates)
    if noise and listed and len(listed) <= count:
        return _ranked(listed, score(listed, False))
    if guide and listed and candidates is None and not noise:
        listed = promising(space, lambda some: score(some, True), guide) or listed
    designs = explore(space, score, draws, effort, seed, listed, bool(noise), most_rounds)
    if guide and listed is None and fields_of(space) and not noise:
        finalists = _guided(space, score, guide, designs[:count], seed)
        return distinct(space, _ranked(finalists, score(finalists, False)) + designs)
    if not noise or candidates is not None:
        return _ranked(designs[:count], score(designs[:count], False)) + designs[count:]
    finalists = _varied_finalists(space, designs)
    scores = dict(zip(map(space.format, finalists), score(finalists, False), strict=True))

    def is_short_of_an_end(design: Design) -> bool:
        """Noise must not keep the best design off the end of a range."""
        own, twin = space.format(design), space.format(_at_ends(space, design, _NEAR_AN_END))
        return bool(twin != own and scores.get(twin, -np.inf) > (1 - noise) * scores[own])

    ranked = _ranked(finalists, np.array(list(scores.values())))
    return [design for design in ranked if not is_short_of_an_end(design)]


def explore(
    space: Space,
    score: Score,
    draws: Iterable[Floats],
    effort: int,
    seed: int,
    candidates: Sequence[Design] | None = None,
    with_corners: bool = False,
    most_rounds: int | None = None,
) -> list[Design]:
    """The designs by their rough scores, best first.

    `draws` of the latents give extra starting points, if they are shaped like designs. The best
    place to measure is often where a source or a threshold may be, on a peak too narrow to hit.
    """
    designs = space.choices() if candidates is None else list(candidates)
    if designs is None:
        rng = np.random.default_rng(seed)
        size = {1: 32, 2: 128}.get(space.dim, 256) * effort
        hints = _hints(space, draws, size // 4, rng)
        starts = np.vstack([space.starting_points(size, rng), hints])
        if with_corners:  # towards which a search under noise creeps too slowly
            starts = np.vstack([starts, rng.integers(2, size=(size // 2, space.dim))])
        wanted = {1: 2, 2: 5}.get(space.dim, 10) + effort.bit_length()
        rounds = min(wanted, most_rounds or wanted)
        brood = size // 4 * wanted // rounds
        designs, scores, _ = _evolve(space, score, starts, rounds, brood, rng)
    else:
        scores = score(designs, True) if designs else np.empty(0)
    ranked = _ranked(designs, scores)
    best = {space.format(design): design for design in ranked if space.allows(design)}
    if not best:
        raise InputError("No design that was tried is allowed. Loosen the constraint.")
    return list(best.values())


class Pursuit:
    """The search for a score that changes a little with each row, from its last best points."""

    def __init__(self, space: Space) -> None:
        self._space, self._listed = space, space.choices()
        self._kept: list[Design] = []
        self._levels = np.array([*map(_levels, fields_of(space).values())] or [0] * space.dim)
        self._rows = -1
        self._earlier = self._leaders = np.empty((0, space.dim))

    def keep(self, design: Design) -> None:
        """A full search's result, which may lie on a peak that this one would not find."""
        self._kept, point = [design], self._space.to_unit(np.array([self._space.inputs(design)]))
        self._leaders = np.vstack([point, self._leaders])

    def best(
        self,
        score: Score,
        draws: Iterable[Floats],
        seed: int,
        rows: int,
        candidates: Sequence[Design] | None,
    ) -> Design:
        space, rng = self._space, np.random.default_rng([seed, rows])
        if listed := candidates or self._listed:
            return _ranked(listed, score(listed, True))[0]
        if rows != self._rows:  # so that asking twice gives one design
            self._rows, self._earlier = rows, self._leaders
        brood = 8 * space.dim
        fresh = space.starting_points(2 * brood, rng)
        near = np.repeat(self._earlier, 3, axis=0)
        steps = 10 ** rng.uniform(-3, -1, (len(near), 1)) * rng.normal(size=near.shape)
        near = np.clip(near + steps * space.step_sizes(near) * (self._levels == 0), 0, 1)
        starts = np.vstack([self._earlier, near, fresh, _hints(space, draws, brood, rng)])
        designs, scores, points = _evolve(space, score, starts, 1 + space.dim, brood, rng)
        self._leaders = self._peaks(points[np.argsort(-scores, kind="stable")])
        finalists = _ranked(designs, scores)[:1] + self._kept
        finalists = [design for design in finalists if space.allows(design)]
        return _ranked(finalists, score(finalists, True))[0]

    def _peaks(self, ranked: Floats) -> Floats:
        """The best of each condition, and the best that lie apart: any may be the next leader."""
        conditions = np.minimum(ranked * self._levels, self._levels - 1).astype(int)
        chosen = set(np.sort(np.unique(conditions, axis=0, return_index=True)[1])[:_CONDITIONS])
        is_open = np.ones(len(ranked), bool)
        for _ in range(_LEADERS):
            chosen.add(first := is_open.argmax())
            is_open &= np.abs(ranked - ranked[first]).max(axis=1) >= _APART
        return ranked[sorted(chosen)]


def _levels(field: object) -> int:
    """The number of conditions that a variable names, or 0 if it is a long range."""
    if isinstance(field, Integer):
        return count if (count := field.high - field.low + 1) <= _CONDITIONS else 0
    return len(field.values) if isinstance(field, Choices) else 0


def _hints(space: Space, draws: Iterable[Floats], most: int, rng: np.random.Generator) -> Floats:
    thinned = (space.to_unit(values[:: len(values) // 64]) for values in draws)
    return rng.permutation(np.vstack([np.empty((0, space.dim)), *thinned]))[:most]


def _guided(
    space: Space, score: Score, guide: Guide, leaders: list[Design], seed: int
) -> list[Design]:
    """The finalists: the leaders, the guide's favourites, the rough score's, and one refined."""

    def rough(designs: Sequence[Design]) -> Floats:
        return np.nan_to_num(score(designs, True), nan=-np.inf, neginf=-np.inf)

    leader = leaders[0]
    proposals = propose(space, guide, leader, seed)[:_PROPOSALS] if guide.work else []
    tried = distinct(space, [leader, *(proposals or at_landmarks(space, guide, leader, 64, seed))])
    values = rough(tried)
    ranked = _ranked(tried, values)
    # In many variables, small errors in the rough score decide among designs that differ widely.
    count = 1 + min(space.dim // 8, 3)
    finalists = ranked[:count] + proposals[:count]
    if ranked[0] != leader or space.dim > 2:
        finalists.append(_refined(space, rough, ranked[0]))
    is_beaten = values.max() > 1.05 * values[0] >= 0  # and so are the leader's neighbours
    return distinct(space, leaders[: 1 if is_beaten else None] + finalists)


def _refined(space: Space, rough: Callable[[Sequence[Design]], Floats], design: Design) -> Design:
    """The guide's maximum lies beside the true one, by a distance that is not known."""
    fields = {n: f for n, f in fields_of(space).items() if isinstance(f, Real | Integer)}
    shares = np.geomspace(0.2, 1e-4, int(np.clip(24 // space.dim, 3, 10))).tolist()
    if space.dim > 8:
        shares = [1.0, 0.1]

    def moves(design: Design) -> list[Move]:
        named, found = space.named(design), {}
        for name, field in fields.items():
            width = field.high - field.low
            scale = min(width, 4 * abs(named[name])) or width
            for step in (sign * share * scale for share in shares for sign in (1, -1)):
                if (value := field.snap(named[name] + step, 5)) != named[name]:
                    found[name, value] = {name: value}
        return list(found.values())

    return exchange(space, rough, design, moves, min(1 + space.dim, 6))[0]


def apart(space: Space, designs: Sequence[Design], runners_up: int) -> list[int]:
    """The places of the first design, and of the next that are no neighbours of one chosen."""
    points = np.array([space.inputs(design) for design in designs])
    # Where the best value is tiny beside its range, neighbours are judged on a log scale.
    size = np.abs(points[0])
    is_tiny = (size > 0) & (size < np.ptp(points, axis=0) / 100)
    points[:, is_tiny] = np.arcsinh(points[:, is_tiny] / size[is_tiny])
    points /= np.maximum(np.ptp(points, axis=0), 1e-300)
    chosen = [0]
    for index, point in enumerate(points):
        if len(chosen) <= runners_up and np.abs(points[chosen] - point).max(axis=1).min() >= _APART:
            chosen.append(index)
    return chosen


def _varied_finalists(space: Space, ranked: Sequence[Design]) -> list[Design]:
    """The leaders and others unlike them, with their twins at the nearby ends of ranges."""
    spread = [ranked[place] for place in apart(space, ranked, _NOISY_FINALISTS // 2)]
    leaders = [_at_ends(space, design, _NEAR_AN_END) for design in spread[:8]]
    leaders += [_at_ends(space, d, 0.03) for d in (*spread, *ranked[: 2 * _NOISY_FINALISTS])]
    return distinct(space, leaders)[:_NOISY_FINALISTS]


def _at_ends(space: Space, design: Design, reach: float) -> Design:
    """`reach` is a share of the range. Near 0 a small step may be a large factor, and stays."""
    moved = space.named(design)
    for name, field in fields_of(space).items():
        if isinstance(field, Real | Integer):
            end = min(field.ends, key=lambda end: abs(end - moved[name]))
            scale = field.high - field.low
            if abs(end - moved[name]) < reach * (min(scale, 5 * abs(end)) if end else scale / 50):
                moved[name] = end
    return twin if space.allows(twin := space.read(moved)) else design


def _ranked(designs: Sequence[Design], scores: Floats) -> list[Design]:
    """Best first. Those whose scores are undefined are left out, unless all are."""
    order = np.argsort(-scores, kind="stable")
    return [designs[place] for place in order[: np.sum(scores > -np.inf) or None]]


def _evolve(
    space: Space, score: Score, points: Floats, rounds: int, brood: int, rng: np.random.Generator
) -> tuple[list[Design], Floats, Floats]:
    """Scatter points of the unit cube round the best so far, at many scales. They come last."""

    def try_out(points: Floats) -> tuple[list[Design], Floats]:
        designs = [space.from_unit(point) for point in points]
        allowed = np.flatnonzero([space.allows(design) for design in designs])
        scores = np.full(len(designs), -np.inf)
        if allowed.size:
            scores[allowed] = score([designs[i] for i in allowed], True)
        return designs, np.where(np.isnan(scores), -np.inf, scores)

    designs, scores = try_out(points)
    for done in range(rounds):
        # Points that give one design count once, or they would crowd out all the others.
        _, distinct = np.unique(-scores, return_index=True)
        elite = distinct[: max(4, int(brood / 2 * 0.8**done))]
        parents, one, other = points[rng.choice(elite, (3, brood))]
        moved = rng.random(parents.shape) < 2 / space.dim
        scatter = 10 ** rng.uniform(-3, -0.3, (brood, 1)) * moved * rng.normal(size=parents.shape)
        scatter *= space.step_sizes(parents)
        # The line between two good points tends to follow a ridge, where a blind step falls off.
        along = (one - other) * rng.random((brood, 1)) + scatter / 10
        children = np.clip(parents + np.where(rng.random((brood, 1)) < 0.4, along, scatter), 0, 1)
        offspring, new_scores = try_out(children)
        points, scores = np.vstack([points, children]), np.concatenate([scores, new_scores])
        designs += offspring
    return designs, scores, points


def promising(
    space: Space, score: Callable[[Sequence[Design]], Floats], guide: Guide
) -> list[Design] | None:
    """A coarse grid of designs, and more round its peaks and the guide's. None to try them all.

    All are tried where no guide can show a spike, and where neighbours differ about as much as
    distant values, as when the numbers only name items.
    """
    if not (designs := space.choices()):
        return None
    points = np.array([space.inputs(design) for design in designs])
    along = int(np.argmax([len(np.unique(values)) for values in points.T]))
    values, places = np.unique(points[:, along], return_inverse=True)
    if len(values) < LONG_RANGE or space.columns[along].kind == "category":
        return None
    if not guide.work:
        return None
    guessed = np.full(len(values), -np.inf)
    np.fmax.at(guessed, places, guide.values(points) / [guide.cost(d) or 1.0 for d in designs])
    heights = np.full(len(values), np.nan)  # the best score at each value that was tried

    def try_out(wanted: NDArray[np.intp]) -> None:
        rows = np.flatnonzero(np.isin(places, wanted) & np.isnan(heights[places]))
        if len(rows):
            scores = np.nan_to_num(score([designs[row] for row in rows]), nan=-np.inf)
            np.fmax.at(heights, places[rows], scores)

    even = np.linspace(0, len(values) - 2, _GRID).astype(np.intp)
    probes = even[::3]
    try_out(np.concatenate([even, probes + 1, [2, 4, len(values) - 1]]))
    try_out(np.array(peaks(guessed, _GRID) + peaks(bumps(values, guessed), _PEAKS), np.intp))
    with np.errstate(all="ignore"):
        near = np.median(np.abs(heights[probes + 1] - heights[probes]))
        if not near <= _ROUGHNESS * np.median(np.abs(np.diff(heights[even]))):
            return None
    for _ in range(len(values).bit_length()):
        tried = np.flatnonzero(~np.isnan(heights))
        tops = np.array(peaks(heights[tried], _PEAKS), np.intp)
        sides = np.clip([tops - 1, tops + 1], 0, len(tried) - 1)
        try_out(((tried[sides] + tried[tops]) // 2).ravel())
    return [designs[row] for row in np.flatnonzero(~np.isnan(heights[places]))]
