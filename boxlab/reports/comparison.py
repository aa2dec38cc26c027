"""Episodes' scores as tables: one row for each agent and setting, averaged over seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rich.console import Console

from boxlab.reports.sheets import BLANK, Sheet, rounded, show_sheet
from boxlab.runner.scores import (
    IMPORTED,
    INFORMED,
    EpisodeScores,
    Row,
    Section,
    count_reliable,
    sections,
    shared_config,
)
from boxlab.text import tidy

HEADINGS = {"solved": "solved", "error": "error", "z": "z", "eig": "EIG", "regret": "regret"}

_NO_DETAILS: dict[str, Any] = {}
_MOST_REMARKS = 40
_MOST_LISTED = 8  # seeds or problems in a remark


def show_comparison(console: Console, scores: Iterable[EpisodeScores]) -> None:
    """It goes over `scores` once, and keeps little of each."""
    show_sections(console, sections(list(_lightened(scores))))


def show_sections(console: Console, parts: Sequence[Section[Any]]) -> None:
    episodes = [episode for section in parts for episode in section.episodes]
    for section in parts:
        if any(row.finished for row in section.rows):
            show_sheet(console, scores_sheet(section))
            console.print()
    for line in legend(episodes):
        console.print(line)
    if usages := [episode.usage for episode in episodes if episode.usage]:
        console.print(_usage(usages))
    found = remarks(parts, "failed") + remarks(parts, "ok")
    for line in found[:_MOST_REMARKS]:
        console.print(line, soft_wrap=True)
    if found[_MOST_REMARKS:]:
        console.print(f"And {len(found) - _MOST_REMARKS:,} more remarks, which --json gives.")


def scores_sheet(
    section: Section[Any], detail: Callable[[Row[Any], str], str] | None = None
) -> Sheet:
    """`detail` gives a second line for a row's score."""
    shown = [
        score
        for score in HEADINGS
        if (score == "solved") == section.is_suite
        or any(getattr(episode, score) is not None for episode in section.episodes)
    ]
    has_failures = any(episode.status != "ok" for episode in section.episodes)
    rows = []
    for row in section.rows:
        counts = [len(row.finished), len(row.episodes) - len(row.finished)][: 1 + has_failures]
        cells = [_solved(row) if s == "solved" else mean_text(row.values(s), s) for s in shown]
        if detail:
            cells = [f"{c}\n{detail(row, s)}".strip() for c, s in zip(cells, shown, strict=True)]
        rows.append([row.label, *map("{:,}".format, counts), *cells])
    counted = ["episodes" if section.is_suite else "seeds", "failed"][: 1 + has_failures]
    title = section.title + (f" (error: {section.metric})" if section.metric else "")
    return Sheet(title, ["agent", *counted, *map(HEADINGS.__getitem__, shown)], rows)


def legend(episodes: Sequence[EpisodeScores]) -> list[str]:
    finished = [episode for episode in episodes if episode.status == "ok"]
    lines = {
        "Means over seeds, ± one standard error. EIG and regret are nats, summed over an episode. "
        "z is the last error, standardised: 0 is the prior guess, and lower is better.": any(
            episode.problem is None for episode in finished
        ),
        "A suite's means are over its problems, ± one standard error.": any(
            e.problem is not None and (e.error, e.eig) != (None, None) for e in finished
        ),
        "Failed episodes are in no other column.": 0 < len(finished) < len(episodes),
        f"{INFORMED} Model-informed: it is given the true prior and likelihood.": any(
            episode.model_informed for episode in finished
        ),
        f"{IMPORTED} Imported: its seeds drew other worlds and questions than boxlab's.": any(
            episode.is_imported for episode in finished
        ),
    }
    return [line for line, applies in lines.items() if applies]


def written(value: float, score: str, scale: float | None = None) -> str:
    """Errors come in any size, whereas the other scores have fixed decimals."""
    if score == "solved":
        is_near_an_end = 1e-9 < min(abs(value), 1 - abs(value)) < 0.01  # 1 of 350 is not 0%
        return f"{value:z.{int(is_near_an_end)}%}"
    return rounded(value, scale) if score == "error" or abs(value) >= 1e4 else f"{value:z.2f}"


def mean_and_stderr(values: Sequence[float]) -> tuple[float, float | None]:
    mean, size = math.fsum(value / len(values) for value in values), len(values)
    spread = math.hypot(*(value - mean for value in values))  # squares could overflow
    return mean, spread / math.sqrt(size * (size - 1)) if size > 1 else None


def remarks(parts: Sequence[Section[Any]], status: str) -> list[str]:
    """What to know of the episodes that are "ok", or else "failed", before trusting the figures."""
    found = defaultdict(list)
    for section in parts:
        kinds = Counter(row.episodes[0].agent for row in section.rows)
        for row in section.rows:
            who = agent if kinds[agent := row.episodes[0].agent] == 1 else row.label
            for episode in row.episodes:
                for remark in _remarks_on(episode) if episode.status == status else ():
                    found[episode.env, who, remark].append(episode)
    lines = []
    for (env, who, remark), group in found.items():
        problems, seeds = _listed(e.problem or "" for e in group), _listed(e.seed for e in group)
        lines.append(tidy(f"{f'{env} {problems}'.strip()}, {who}, seed {seeds}: {remark}"))
    return lines


def _lightened(episodes: Iterable[EpisodeScores]) -> Iterator[EpisodeScores]:
    configs: dict[str, dict[str, Any]] = {}
    for episode in episodes:
        config = configs.setdefault(repr(shared := shared_config(episode.config)), shared)
        yield replace(episode, config=config, details=_NO_DETAILS, model=None, explanation=None)


def _solved(row: Row[Any]) -> str:
    """An episode that could not be graded never passes for an unsolved one."""
    graded = [episode.solved for episode in row.finished if episode.solved is not None]
    parts = [f"{sum(graded)} of {len(graded)}"] if graded else []
    repeated = [episode for episode in row.finished if not _is_drawn(episode)]
    if reliable := count_reliable((episode.problem, episode.solved) for episode in repeated):
        parts.append("4 in 5: {} of {}".format(*reliable))
    if ungraded := len(row.finished) - len(graded):
        parts.append(f"{ungraded} ungraded")
    return ", ".join(parts) or BLANK


def _is_drawn(episode: EpisodeScores) -> bool:
    """Whether its suite says that each seed is another problem."""
    return bool(episode.config.get("envs", {}).get("env_params", {}).get("drawn"))


def mean_text(values: Sequence[float], score: str) -> str:
    if not values:
        return BLANK
    mean, stderr = mean_and_stderr(values)
    text = written(mean, score, stderr)
    return text if stderr is None else f"{text} ± {written(stderr, score, stderr)}"


def _usage(usages: Sequence[Mapping[str, Any]]) -> str:
    def total(name: str, form: str) -> str:
        terms = [usage[name] for usage in usages]
        return "unknown" if None in terms else form.format(sum(terms))

    return (
        f"Language models: {total('calls', '{:,}')} calls ({total('replayed', '{:,}')} replayed), "
        f"tokens {total('prompt_tokens', '{:,}')} in and {total('completion_tokens', '{:,}')} out, "
        f"cost {total('cost', '${:,.4f}')}."
    )


def _remarks_on(episode: EpisodeScores) -> list[str]:
    found = [f"failed. {episode.reason}"] if episode.status != "ok" else []
    found += [f"warning. {warning}" for warning in episode.warnings]
    for reason in dict.fromkeys(episode.unscored.values()):
        names = [HEADINGS.get(k, k) for k, why in episode.unscored.items() if why == reason]
        found.append(f"no {' or '.join(names)}. {reason}")
    if count := episode.lost_experiments:
        found.append(f"{count} experiment(s) lost for want of a valid design.")
    if count := episode.unreadable_answers:
        found.append(f"{count} unreadable answer(s) scored as the prior guess.")
    return found


def _listed(items: Iterable[object]) -> str:
    names = list(dict.fromkeys(map(str, items)))
    rest = f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else ""
    return ", ".join(names[:_MOST_LISTED]) + rest
