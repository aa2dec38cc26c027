"""One world's or suite's part of a report: its figures as data, and as tables of text."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from boxlab.reports.comparison import HEADINGS, legend, scores_sheet, written
from boxlab.reports.runs.measures import (
    FEWEST_UNITS,
    Estimate,
    Measured,
    Pair,
    measure,
    of_share,
    pairs_in,
)
from boxlab.reports.runs.reading import Episode
from boxlab.reports.sheets import BLANK, Sheet, rounded
from boxlab.runner.rows import Row, Section, telling_keys, unit_means, unit_of, units, words_for
from boxlab.suites.challenges.problems import natural_order
from boxlab.text import tidy

_LEVEL = "envs.env_params.level"

_FACETS = {"level": "level", "topic": "topic", "variables": "number of variables"}


class Share(NamedTuple):
    """Of a row's graded episodes, those whose `by` is `value`."""

    row: Row[Episode]
    by: str  # "level", "topic", "variables" or "problem"
    value: str
    solved: int
    graded: int
    estimate: Estimate | None  # None for one of many problems


class Reversal(NamedTuple):
    """A problem that was solved at one level, and never at another that tells more."""

    player: str
    problem: str
    solved: list[Share]
    unsolved: list[Share]


def is_of_laws(section: Section[Episode]) -> bool:
    return section.episodes[0].goal == "recover_law"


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


def _ends(found: Estimate, score: str, between: str) -> str:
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
