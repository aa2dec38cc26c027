"""An episode's scores, as a function of its record, and which episodes may be averaged."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, TypeVar

from boxlab.llm.journal import totals
from boxlab.runner.record import Event
from boxlab.text import tidy

_NUMBER = int, float


@dataclass(frozen=True)
class EpisodeScores:
    """`error` and `z` are the last checkpoint's; `eig` and `regret` are sums. None: not scored."""

    env: str
    agent: str
    seed: int
    status: str
    reason: str | None = None
    error: float | None = None
    z: float | None = None
    eig: float | None = None
    regret: float | None = None
    solved: bool | None = None
    problem: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # a goal's further scores
    metric: str | None = None
    model_informed: bool | None = None
    model: str | None = None
    lost_experiments: int = 0
    unreadable_answers: int = 0
    explanation: str | None = None
    usage: dict[str, Any] | None = None  # of language models: calls, tokens and dollars
    warnings: list[str] = field(default_factory=list)
    unscored: dict[str, str] = field(default_factory=dict)  # why a score is missing, by its name
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.env} {self.problem}" if self.problem else self.env

    @property
    def goal(self) -> str:
        return str(self.config.get("envs", {}).get("goal_name"))

    @property
    def is_imported(self) -> bool:
        return bool(self.config.get("agents", {}).get("agent_name") == "boxinggym")


def summarise(events: Sequence[Event]) -> EpisodeScores:
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_kind["experiment" if event["event"] == "lost" else event["event"]].append(event)
    all_of = by_kind.__getitem__

    config = events[0]["config"]
    end = next(iter(all_of("end")), {"status": "failed", "reason": "It was interrupted."})
    briefing: Event = next(iter(all_of("briefing")), {})
    known = {
        "env": config["env"],
        "agent": config["agent"],
        "seed": config["seed"],
        "status": "ok" if end["status"] == "ok" else "failed",
        "reason": end.get("reason"),
        "problem": config.get("problem"),
        "metric": briefing.get("metric"),
        "model_informed": briefing.get("model_informed"),
        "usage": totals(events) if all_of("call") or all_of("lost_reply") else None,
        "config": config,
    }
    if end["status"] != "ok":  # sums over part of an episode would pass for low ones
        return EpisodeScores(**known)
    checkpoints, steps = all_of("checkpoint"), all_of("experiment")
    last: Event = checkpoints[-1] if checkpoints else {}
    error = finite(last.get("error"))
    has_designs = bool(steps) or not config.get("problem")
    unscored = _flaws(config, checkpoints, steps, all_of("finished"))
    unscored |= {event["score"]: event["reason"] for event in all_of("unscored")}
    scores: dict[str, Any] = {
        "error": error,
        "z": standardised(error, briefing),
        "eig": _total(steps, "eig") if has_designs else None,
        "regret": _total(steps, "regret") if has_designs else None,
        "solved": last.get("solved"),
    }
    scores |= dict.fromkeys(scores.keys() & unscored)
    return EpisodeScores(
        **known,
        **scores,
        details=last.get("details", {}),
        unscored=unscored,
        model=last.get("notes", {}).get("model", {}).get("summary"),
        explanation=next((event["text"] for event in reversed(all_of("explanation"))), None),
        lost_experiments=sum(step["event"] == "lost" for step in steps),
        unreadable_answers=sum(event.get("unreadable", 0) for event in checkpoints),
        warnings=list(dict.fromkeys(event["message"] for event in all_of("warning"))),
    )


def finite(value: object) -> float | None:
    """A record holds NaN and infinity as text."""
    return value if isinstance(value, _NUMBER) and math.isfinite(value) else None


def standardised(error: float | None, briefing: Event) -> float | None:
    mu, sigma = finite(briefing.get("norm_mu")), finite(briefing.get("norm_sigma"))
    return finite((error - mu) / sigma) if sigma and error is not None and mu is not None else None


def _flaws(
    config: Event, checkpoints: Sequence[Event], steps: Sequence[Event], early: Sequence[Event]
) -> dict[str, str]:
    """Why a finished episode's score cannot be had. A damaged line must not pass for a low sum."""
    flaws: dict[str, str] = {}
    last: Event = checkpoints[-1] if checkpoints else {}
    if isinstance(last.get("error"), str):
        flaws |= dict.fromkeys(("error", "z"), f"The error is {last['error']}.")
    for key in ("eig", "regret"):
        if odd := [step[key] for step in steps if isinstance(step.get(key), str)]:
            flaws[key] = f"One experiment's is {odd[0]}."
    if counts := config.get("exp", {}).get("num_experiments"):
        damage = "Its record has lost a line. Delete the record, and run it again."
        if last.get("step") != counts[-1]:
            flaws |= dict.fromkeys(["solved"] if config.get("problem") else ["error", "z"], damage)
        if len(steps) != (early[0]["step"] if early else counts[-1]):
            flaws |= dict.fromkeys(("eig", "regret"), damage)
    return flaws


def _total(steps: Sequence[Event], key: str) -> float | None:
    try:
        return finite(sum([step[key] for step in steps], 0.0))
    except (KeyError, TypeError):  # a term is missing, or is text
        return None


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
