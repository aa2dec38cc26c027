"""Which episodes may be averaged: those whose configs differ only in the seed and the problem."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, TypeVar

from boxlab.runner.scores import EpisodeScores
from boxlab.text import tidy

Scores = TypeVar("Scores", bound=EpisodeScores)
Flat = dict[str, str]

INFORMED, IMPORTED = "*", "†"
_OF_THE_SETTING = ("envs.", "include_prior", "exp.experiment_type", "budget")
_UNSAID = ("envs.env_params.", "envs.", "exp.", "agents.", "llms.")
_MODEL = "llms.model_name"

FEWEST_EPOCHS = 5


@dataclass(frozen=True, eq=False)
class Row(Generic[Scores]):
    """One player in one setting. Both are named by only what tells them from the others."""

    player: str  # the agent, with its model and options
    setting: str  # what it was up against
    conditions: Flat  # the whole setting
    episodes: list[Scores]

    @property
    def label(self) -> str:
        return f"{self.player} {self.setting}".strip()

    @cached_property
    def finished(self) -> list[Scores]:
        return [episode for episode in self.episodes if episode.status == "ok"]

    @cached_property
    def units(self) -> list[list[Scores]]:
        return units(self.finished)

    def units_with(self, score: str) -> list[list[Scores]]:
        """None at all if a finished episode lacks the score. But `solved` is over the graded."""
        scored = [episode for episode in self.finished if getattr(episode, score) is not None]
        if len(scored) == len(self.finished):
            return self.units
        return units(scored) if score == "solved" else []

    def values(self, score: str) -> list[float]:
        return unit_means(self.units_with(score), attrgetter(score))


@dataclass(frozen=True, eq=False)
class Section(Generic[Scores]):
    """A world with its goal, or a suite."""

    title: str
    rows: list[Row[Scores]]

    @cached_property
    def episodes(self) -> list[Scores]:
        return [episode for row in self.rows for episode in row.episodes]

    @property
    def is_suite(self) -> bool:
        return self.episodes[0].problem is not None

    @cached_property
    def metric(self) -> str | None:
        return next((episode.metric for episode in self.episodes if episode.metric), None)

    def by_setting(self) -> dict[str, list[Row[Scores]]]:
        settings = defaultdict(list)
        for row in self.rows:
            settings[row.setting].append(row)
        return settings


def unit_of(episodes: Sequence[EpisodeScores]) -> str:
    """Tries at one problem go together, so over several problems those are the units."""
    return "problem" if len({episode.problem for episode in episodes}) > 1 else "seed"


def units(episodes: Sequence[Scores]) -> list[list[Scores]]:
    """In an order that does not depend on the episodes'."""
    unit, groups = unit_of(episodes), defaultdict(list)
    for episode in episodes:
        groups[getattr(episode, unit)].append(episode)
    return [groups[key] for key in sorted(groups)]


def unit_means(groups: Sequence[Sequence[Scores]], value: Callable[[Scores], float]) -> list[float]:
    return [math.fsum(map(value, group)) / len(group) for group in groups]


def sections(episodes: Sequence[Scores]) -> list[Section[Scores]]:
    groups: dict[tuple[str, str], list[Scores]] = defaultdict(list)
    for episode in episodes:
        is_steps = episode.goal == "challenge" and str(episode.problem).endswith("_checkpoints")
        groups[episode.env + " checkpoints" * is_steps, episode.goal].append(episode)
    names = [name for name, _ in groups]
    return [
        Section(tidy(name if names.count(name) == 1 else f"{name} goal={goal}"), rows_of(group))
        for (name, goal), group in groups.items()
    ]


def rows_of(episodes: Sequence[Scores]) -> list[Row[Scores]]:
    by_text: dict[str, list[Scores]] = defaultdict(list)
    for episode in episodes:  # flattening each of thousands would be slow
        by_text[repr(shared_config(episode.config))].append(episode)
    alike: dict[frozenset[tuple[str, str]], tuple[Flat, list[Scores]]] = {}
    for group in by_text.values():
        flat = dict(_flatten(shared_config(group[0].config)))
        alike.setdefault(frozenset(flat.items()), (flat, []))[1].extend(group)
    parts = [(*_split(flat), group) for flat, group in alike.values()]
    setting_keys = telling_keys([setting for setting, _, _ in parts])
    rivals = defaultdict(list)
    for _, options, group in parts:
        rivals[group[0].agent].append(options)
    # A list of checkpoints changes with the budget, which the setting already states.
    for agent, variants in rivals.items():
        kinds = {(*s.values(), *_but_checkpoints(o)) for s, o, g in parts if g[0].agent == agent}
        if len(kinds) == len(variants):
            rivals[agent] = [dict(_but_checkpoints(each)) for each in variants]
    player_keys = {agent: telling_keys(options) for agent, options in rivals.items()}
    rows = []
    for setting, options, group in parts:
        marks = INFORMED * any(e.model_informed for e in group) + IMPORTED * group[0].is_imported
        keys = [key for key in player_keys[group[0].agent] if key != _MODEL]
        words = group[0].agent + marks, options.get(_MODEL, ""), words_for(options, keys)
        rows.append(Row(tidy(" ".join(words)), words_for(setting, setting_keys), setting, group))
    order = {name: place for place, name in enumerate(dict.fromkeys(r.setting for r in rows))}
    return sorted(rows, key=lambda row: order[row.setting])


def words_for(flat: Flat, keys: Sequence[str]) -> str:
    return tidy(" ".join(f"{_short(key)}={flat[key]}" for key in keys if key in flat))


def shared_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the episodes of a row have in common."""
    shared = {k: v for k, v in config.items() if k not in ("seed", "problem") and v is not None}
    shared["code"] = {k: v for k, v in config.get("code", {}).items() if k != "problem"}
    if counts := config.get("exp", {}).get("num_experiments"):
        shared["budget"] = counts[-1]
    return shared


def _split(flat: Flat) -> tuple[Flat, Flat]:
    setting = {key: flat[key] for key in sorted(flat) if key.startswith(_OF_THE_SETTING)}
    return setting, {key: value for key, value in flat.items() if key not in setting}


def _but_checkpoints(options: Flat) -> list[tuple[str, str]]:
    return sorted(item for item in options.items() if item[0] != "exp.num_experiments")


def telling_keys(settings: Sequence[Flat]) -> list[str]:
    """Enough keys to tell the settings apart: one for a preset, not all that it sets."""
    keys = dict.fromkeys(key for flat in settings for key in flat)
    telling: list[str] = []
    kinds = 1
    for key in sorted(keys, key=lambda key: (key != _MODEL, not key.endswith((_MODEL, ".level")))):
        found = len({tuple(flat.get(k) for k in (*telling, key)) for flat in settings})
        if found > kinds:
            telling, kinds = [*telling, key], found
    return telling


def _short(key: str) -> str:
    return next((key.removeprefix(start) for start in _UNSAID if key.startswith(start)), key)


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)


def labelled_rows(episodes: Sequence[EpisodeScores]) -> dict[str, list[EpisodeScores]]:
    """A swept setting joins the agent's name, so that unlike episodes are never averaged."""
    return {row.label: row.episodes for row in rows_of(episodes)}


def count_reliable(outcomes: Iterable[tuple[object, bool | None]]) -> tuple[int, int] | None:
    """From each problem and whether an epoch solved it: those that pass, and all that are graded.

    None unless every graded problem has 5 epochs or more. With more, four fifths must be right.
    """
    epochs = defaultdict(list)
    for problem, solved in outcomes:
        if solved is not None:
            epochs[problem].append(solved)
    if min(map(len, epochs.values()), default=0) < FEWEST_EPOCHS:
        return None
    return sum(5 * sum(solved) >= 4 * len(solved) for solved in epochs.values()), len(epochs)
