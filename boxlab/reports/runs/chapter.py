"""One world's or suite's part of a report: means with their intervals, as data and as tables."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from boxlab.reports.comparison import HEADINGS, legend, mean_and_stderr, scores_sheet, written
from boxlab.reports.runs.reading import Episode
from boxlab.reports.sheets import BLANK, Sheet, rounded
from boxlab.runner.scores import Row, Section, telling_keys, unit_means, unit_of, units, words_for
from boxlab.suites.challenges.problems import natural_order
from boxlab.text import tidy

Array = NDArray[np.float64]

FEWEST_UNITS = 5  # with 4, even the whole range of the values holds the centre only 7 times in 8
RESAMPLES = 4096

_TAIL = 0.025
_CACHED_UNITS = 10_000
_MOST_WEIGHTS = 2**14  # in a batch, which then fits the processor's cache and needs no threads

_PAIRED = ("solved", "error", "eig", "regret")  # z is the error over again
_HIGHER_IS_BETTER = ("solved", "eig")
_MOST_FOR_ALL_PAIRS = 6  # players; more are each compared with one

_LEVEL = "envs.env_params.level"

_FACETS = {"level": "level", "topic": "topic", "variables": "number of variables"}


class Mean(NamedTuple):
    n: int
    mean: float
    stderr: float | None
    low: float | None
    high: float | None


def of_means(table: Array, is_signed: bool = True) -> list[Mean]:
    """For each column of a table that has a row for each unit.

    A percentile interval is too narrow for few units, so its tails are thinned as Student's are,
    and it is never narrower than Student's. For a score that is never negative, that one's lower
    end is taken on a log scale.
    """
    size = len(table)
    found = [Mean(size, *mean_and_stderr(column), None, None) for column in table.T.tolist()]
    if size < FEWEST_UNITS:
        return found
    t = -float(stdtrit(size - 1, _TAIL))
    tail = ndtr(-t * math.sqrt(size / (size - 1)))
    ends = np.quantile(_weighted(_resampled, table / size), [tail, 1 - tail], axis=0).T.tolist()
    # Values that all agree say nothing of how far another might lie.
    for place in np.flatnonzero(np.ptp(table, axis=0)):
        mean, reach = found[place].mean, t * (found[place].stderr or 0)
        is_plain = is_signed or mean <= 0 or table[:, place].min() < 0
        low = min(ends[place][0], mean - reach if is_plain else mean * math.exp(-reach / mean))
        found[place] = found[place]._replace(low=low, high=max(ends[place][1], mean + reach))
    return found


def of_mean(values: Sequence[float]) -> Mean:
    return of_means(np.array(values, float)[:, None])[0]


def of_share(values: Sequence[float], least: float = 0.0) -> Mean:
    """Of values from `least` to 1, by a Bayesian bootstrap with half a unit added at each end.

    For zeros and ones that is Jeffreys' interval, so 0 of 30 does not pass for certainty.
    """
    padded = np.array([least, 1.0, *values])[:, None]
    low, high = np.quantile(_weighted(_dirichlet, padded), [_TAIL, 1 - _TAIL]).tolist()
    mean, stderr = mean_and_stderr(values)
    mean = min(max(mean, min(values)), max(values))  # whatever the rounding
    return Mean(len(values), mean, stderr, min(low, mean), max(high, mean))


def sign_flip_p(differences: Sequence[float]) -> float:
    """Two-sided, were each difference as likely to have the other sign. Exact up to 12."""
    values = np.array([value for value in differences if value])[:, None]
    if not (size := len(values)):
        return 1.0
    values = values / np.abs(values).max()
    reach = abs(values.sum()) - 1e-9
    if 2**size <= RESAMPLES:
        signs = 1 - 2 * (np.arange(2**size)[:, None] >> np.arange(size) & 1)
        return float(np.mean(np.abs(signs @ values) >= reach))
    return float((1 + np.sum(np.abs(_weighted(_signs, values)) >= reach)) / (1 + RESAMPLES))


Draw = Callable[[np.random.Generator, int, int], NDArray[Any]]


def _resampled(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    """How often each unit is drawn."""
    picks = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
    return np.bincount(picks.ravel(), minlength=count * size).reshape(count, size).astype(np.int8)


def _dirichlet(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    weights = np.hstack([rng.gamma(0.5, size=(count, 2)), rng.exponential(size=(count, size - 2))])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _signs(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    return 1 - 2 * rng.integers(2, size=(count, size), dtype=np.int8)


def _weighted(draw: Draw, values: Array) -> Array:
    """The weights depend on the number of units alone, so a figure is the same in any report."""
    batches = (_cached if len(values) <= _CACHED_UNITS else _batches)(draw, len(values))
    return np.vstack([weights.astype(float) @ values for weights in batches])


@lru_cache(maxsize=6)
def _cached(draw: Draw, size: int) -> Iterable[NDArray[Any]]:
    return list(_batches(draw, size))


def _batches(draw: Draw, size: int) -> Iterable[NDArray[Any]]:
    rng, step = np.random.default_rng(size), max(1, _MOST_WEIGHTS // size)
    for done in range(0, RESAMPLES, step):
        yield draw(rng, min(step, RESAMPLES - done), size)


class LearningCurve(NamedTuple):
    steps: list[int]
    estimates: list[Mean]
    values: Array  # (units, steps)


class Measured(NamedTuple):
    row: Row[Episode]
    finals: dict[str, Mean]
    curves: dict[str, LearningCurve]


class Pair(NamedTuple):
    """The first's score minus the second's, on the worlds that both met."""

    first: Row[Episode]
    second: Row[Episode]
    score: str
    unit: str
    differences: list[float]
    estimate: Mean
    p_value: float

    @property
    def tally(self) -> tuple[int, int, int]:
        """The units on which the first did better, the same and worse."""
        signs = np.sign(self.differences) * (1 if self.score in _HIGHER_IS_BETTER else -1)
        return int(np.sum(signs > 0)), int(np.sum(signs == 0)), int(np.sum(signs < 0))


def measure(row: Row[Episode]) -> Measured:
    finals, curves = {}, {}
    for score in HEADINGS:
        if values := row.values(score):
            if curve := _curve(row, score):
                curves[score] = curve
            if curve and curve.values[:, -1].tolist() == values:
                finals[score] = curve.estimates[-1]
            else:
                (finals[score],) = _estimates(np.array(values)[:, None], score)
    return Measured(row, finals, curves)


def _curve(row: Row[Episode], score: str) -> LearningCurve | None:
    """Only at the steps where all have the score, so that each mean is of the same episodes."""
    units = row.units_with(score)
    steps = sorted(set.intersection(*(set(e.curves.get(score, ())) for u in units for e in u)))
    if not steps:
        return None
    tables = ([[e.curves[score][step] for step in steps] for e in unit] for unit in units)
    values = np.array([table[0] if len(table) == 1 else np.mean(table, axis=0) for table in tables])
    return LearningCurve(steps, _estimates(values, score), values)


def _estimates(table: Array, score: str) -> list[Mean]:
    if score == "solved":
        return list(map(of_share, table.T.tolist()))
    return of_means(table, is_signed=score == "z")


def pairs_in(section: Section[Episode]) -> list[Pair]:
    return [
        pair
        for rows in section.by_setting().values()
        for first, second in _rivals([row for row in rows if any(e.world for e in row.finished)])
        for pair in _compared(first, second)
    ]


def _rivals(rows: Sequence[Row[Episode]]) -> list[tuple[Row[Episode], Row[Episode]]]:
    """`random` is the baseline, so it comes second."""
    rows = sorted(rows, key=lambda row: row.episodes[0].agent == "random")
    if len(rows) > _MOST_FOR_ALL_PAIRS:
        return [(row, rows[-1]) for row in rows[:-1]]
    return list(itertools.combinations(rows, 2))


def _compared(first: Row[Episode], second: Row[Episode]) -> Iterator[Pair]:
    theirs = {(e.problem, e.seed, e.world): e for e in second.finished}
    shared = [
        (e, theirs[key]) for e in first.finished if (key := (e.problem, e.seed, e.world)) in theirs
    ]
    for score in _PAIRED:
        both = [pair for pair in shared if None not in map(attrgetter(score), pair)]
        if not both or (score != "solved" and len(both) < len(shared)):
            continue
        unit, gaps = unit_of([mine for mine, _ in both]), defaultdict(list)
        for mine, other in both:
            gaps[getattr(mine, unit)].append(getattr(mine, score) - getattr(other, score))
        found = [math.fsum(gaps[key]) / len(gaps[key]) for key in sorted(gaps)]
        estimate = of_share(found, least=-1) if score == "solved" else of_mean(found)
        yield Pair(first, second, score, unit, found, estimate, sign_flip_p(found))


class Share(NamedTuple):
    """Of a row's graded episodes, those whose `by` is `value`."""

    row: Row[Episode]
    by: str  # "level", "topic", "variables" or "problem"
    value: str
    solved: int
    graded: int
    estimate: Mean | None  # None for one of many problems


class Reversal(NamedTuple):
    """A problem that was solved at one level, and never at another that tells more."""

    player: str
    problem: str
    solved: list[Share]
    unsolved: list[Share]


def is_of_laws(section: Section[Episode]) -> bool:
    return section.episodes[0].goal in ("recover_law", "recover_system")


def shares_in(section: Section[Episode]) -> list[Share]:
    facets = ("level", "topic", "variables", "problem") if is_of_laws(section) else ("problem",)
    shares = []
    for by, row in itertools.product(facets if section.is_suite else (), section.rows):
        groups = defaultdict(list)
        for episode in row.finished:
            if episode.solved is not None:
                groups[tidy(str(_facet(episode, row, by)))].append(episode)
        for value in sorted(groups, key=natural_order):
            means = unit_means(units(group := groups[value]), lambda episode: bool(episode.solved))
            estimate = None if by == "problem" else of_share(means)
            solved = sum(bool(episode.solved) for episode in group)
            shares.append(Share(row, by, value, solved, len(group), estimate))
    return shares


def _facet(episode: Episode, row: Row[Episode], by: str) -> object:
    if by == "variables":
        difficulty = episode.details.get("difficulty")
        return difficulty.get("variables") if isinstance(difficulty, dict) else "unknown"
    if by == "topic":
        return episode.details.get("topic") or "none"
    return row.conditions.get(_LEVEL) if by == "level" else episode.problem


def across_levels(section: Section[Episode]) -> dict[Row[Episode], str]:
    """A name for each row, which it shares with those that differ from it only in the level."""
    rest = [{k: v for k, v in row.conditions.items() if k != _LEVEL} for row in section.rows]
    keys = telling_keys(rest)
    pairs = zip(section.rows, rest, strict=True)
    return {row: f"{row.player} {words_for(flat, keys)}".strip() for row, flat in pairs}


def reversals(section: Section[Episode], shares: Sequence[Share]) -> Iterator[Reversal]:
    names, tries = across_levels(section), defaultdict(list)
    for share in shares:
        if share.by == "problem":
            tries[names[share.row], share.value].append(share)
    for (player, problem), group in tries.items():
        pairs = [
            (less, more)
            for less, more in itertools.permutations(group, 2)
            if less.solved and not more.solved and _shown(less) < _shown(more)
        ]
        if pairs:
            solved, unsolved = (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
            yield Reversal(player, problem, solved, unsolved)


def level_of(share: Share) -> str:
    return share.row.conditions.get(_LEVEL, "")


def _shown(share: Share) -> set[str]:
    """What the level tells. Of two custom mixes, neither need tell more than the other."""
    from boxlab.suites.laws.bench import LEVELS

    if level := LEVELS.get(label := level_of(share)):
        return {part for part, is_shown in level._asdict().items() if is_shown}
    return set(label.split("+"))


class Chapter:
    def __init__(self, section: Section[Episode]) -> None:
        self.section, self.title = section, section.title

    @cached_property
    def measured(self) -> dict[Row[Episode], Measured]:
        return {row: measure(row) for row in self.section.rows}

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_in(self.section)

    @cached_property
    def shares(self) -> list[Share]:
        return shares_in(self.section)

    def scores(self) -> Sheet:
        """As `boxlab run` prints it, with each interval beneath its mean."""

        def detail(row: Row[Episode], score: str) -> str:
            found = self.measured[row].finals.get(score)
            if found is None or found.low is None:
                return ""
            mean = f"{written(found.mean, score)} " * (score == "solved")
            return f"{mean}[{_ends(found, score, ', ')}]"

        return scores_sheet(self.section, detail)

    def notes(self) -> list[str]:
        """On `scores`."""
        notes, finals = legend(self.section.episodes), [m.finals for m in self.measured.values()]
        if any(found.low is not None for each in finals for found in each.values()):
            units = " or ".join(sorted({f"{unit_of(row.episodes)}s" for row in self.section.rows}))
            notes.append(f"In brackets, 95% intervals over {units}.")
        return notes

    def paired(self) -> Sheet:
        rows, last = [], None
        for pair in self.pairs:
            found, score = pair.estimate, pair.score
            mean = written(found.mean, score, found.stderr)
            rows.append(
                [
                    name if (name := pair_name(pair)) != last else "",
                    HEADINGS[score],
                    f"{'+' * (mean.strip('0.%') != '' and found.mean > 0)}{mean}",
                    BLANK if found.low is None else _ends(found, score, " to "),
                    "{}–{}–{}".format(*pair.tally),
                    "<0.001" if pair.p_value < 0.001 else f"{pair.p_value:.2g}",
                ]
            )
            last = name
        units = " or ".join(sorted({f"{pair.unit}s" for pair in self.pairs}))
        note = (
            f"The first minus the second, on the {units} that both finished. W–T–L counts those on "
            "which the first won, tied and lost. p is from a sign-flip test, and is not corrected "
            "for the number of comparisons."
        )
        if any(p.estimate.low is None and p.estimate.n < FEWEST_UNITS for p in self.pairs):
            note += f" An interval takes {FEWEST_UNITS} {units}."
        headings = ["agents", "score", "difference", "95% interval", "W–T–L", "p"]
        return Sheet(f"{self.title}: paired differences", headings, rows, note, labels=2)

    def breakdowns(self) -> dict[str, Sheet]:
        """Those that say more than the table of scores."""
        sheets = {}
        for by, words in _FACETS.items():
            shares = [share for share in self.shares if share.by == by]
            if len({share.value for share in shares}) > 1:
                names = across_levels(self.section) if by == "level" else {}
                cells = {(names.get(s.row, s.row.label), s.value): s for s in shares}
                title = f"{self.title}: solved, by {words}"
                sheets[by] = _crossed(title, "agent", {k: _count(s) for k, s in cells.items()})
        if is_of_laws(self.section) and (found := list(reversals(self.section, self.shares))):
            sheets["less-knowledge"] = Sheet(
                f"{self.title}: solved only with less prior knowledge",
                ["agent", "problem", "solved at", "never at"],
                [[r.player, r.problem, _levels(r.solved), _levels(r.unsolved)] for r in found],
                "With few seeds, chance alone puts some problems here.",
                labels=4,
            )
        if len(verdicts := self._verdicts()) > 1:
            counts = {key: f"{count:,}" for key, count in verdicts.items()}
            sheets["verdicts"] = _crossed(f"{self.title}: verdicts", "agent", counts, "0")
        return sheets

    def by_problem(self) -> Sheet:
        cells = {(s.value, s.row.label): _count(s) for s in self.shares if s.by == "problem"}
        cells = {key: cells[key] for key in sorted(cells, key=lambda key: natural_order(key[0]))}
        return _crossed(f"{self.title}: solved, by problem", "problem", cells)

    def _verdicts(self) -> Counter[tuple[str, str]]:
        """A law has one, and a challenge one for each of its problems."""
        counts: Counter[tuple[str, str]] = Counter()
        for row in self.section.rows:
            for episode in row.finished:
                parts = episode.details.get("problems")
                for part in parts if isinstance(parts, list) else [episode.details]:
                    if isinstance(part, dict) and "verdict" in part:
                        counts[row.label, tidy(str(part["verdict"]))] += 1
        return counts


def pair_name(pair: Pair) -> str:
    setting = f", {pair.first.setting}" if pair.first.setting else ""
    return f"{pair.first.player} − {pair.second.player}{setting}"


def spending(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Failed episodes cost money too. A total is None if one of its terms is unknown."""
    usages = [episode.usage for episode in episodes if episode.usage]
    terms = {name: [usage[name] for usage in usages] for name in _USAGE}
    terms["paid"] = [episode.paid for episode in episodes]
    seconds = [episode.seconds for episode in episodes if episode.seconds is not None]
    totals = {name: None if None in found else sum(found) for name, found in terms.items()}
    return totals | {"seconds": sum(seconds) / len(seconds) if seconds else None}


_USAGE = ("calls", "truncated", "prompt_tokens", "completion_tokens", "cost")
_COSTS = {
    "calls": ("calls", "{:,}"),
    "truncated": ("cut off", "{:,}"),
    "prompt_tokens": ("tokens in", "{:,}"),
    "completion_tokens": ("tokens out", "{:,}"),
    "cost": ("cost", "${:,.4f}"),
    "paid": ("paid", "${:,.4f}"),
}


def costs(chapters: Sequence[Chapter]) -> Sheet:
    rows = [(chapter.title, row) for chapter in chapters for row in chapter.section.rows]
    spent = [spending(row.episodes) for _, row in rows]
    shown = _COSTS if any(one["calls"] or one["paid"] != 0 for one in spent) else {}
    cells = [
        [
            title,
            row.label,
            f"{len(row.episodes):,}",
            BLANK if one["seconds"] is None else rounded(one["seconds"], one["seconds"]),
            *(
                "unknown" if one[k] is None else form.format(one[k])
                for k, (_, form) in shown.items()
            ),
        ]
        for (title, row), one in zip(rows, spent, strict=True)
    ]
    note = "Failed episodes are included. Seconds are an episode's mean, with any waiting."
    if shown:
        note += (
            " Cost is that of each episode's last attempt, replayed calls included. Paid is what "
            "all its attempts spent."
        )
    headings = ["env", "agent", "episodes", "seconds", *(name for name, _ in shown.values())]
    return Sheet("Cost", headings, cells, note, labels=2)


def _ends(found: Mean, score: str, between: str) -> str:
    return between.join(written(end or 0, score, found.stderr) for end in (found.low, found.high))


def _count(share: Share) -> str:
    return f"{share.solved}/{share.graded}"


def _levels(shares: Sequence[Share]) -> str:
    return ", ".join(f"{tidy(level_of(share))} ({_count(share)})" for share in shares)


def _crossed(
    title: str, corner: str, cells: dict[tuple[str, str], str], absent: str = BLANK
) -> Sheet:
    """From each row's and column's name to its cell."""
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for (row, column), cell in cells.items():
        rows[row][column] = cell
    columns = sorted({column for _, column in cells}, key=natural_order)
    body = [[name, *(row.get(column, absent) for column in columns)] for name, row in rows.items()]
    return Sheet(title, [corner, *columns], body)
