"""A suite's success, broken down by problem and, for laws, by level, topic and variables."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boxlab.reports.runs.intervals import Estimate, of_share
from boxlab.reports.runs.reading import Episode
from boxlab.runner.rows import Row, Section, telling_keys, unit_means, units, words_for
from boxlab.suites.challenges.problems import natural_order
from boxlab.text import tidy

_LEVEL = "envs.env_params.level"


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
    from boxlab.suites.laws.levels import LEVELS

    if level := LEVELS.get(label := level_of(share)):
        return {part for part, is_shown in level._asdict().items() if is_shown}
    return set(label.split("+"))
