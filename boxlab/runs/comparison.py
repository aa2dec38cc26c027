"""Episodes' scores as a table: one row for each agent and setting, averaged over seeds."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from boxlab.core.reliability import count_reliable
from boxlab.runs.scores import EpisodeScores
from boxlab.tables.cells import tidy

_COLUMNS = {"error": "error", "z": "z", "eig": "EIG", "regret": "regret"}


def show_comparison(console: Console, episodes: Sequence[EpisodeScores]) -> None:
    finished = [episode for episode in episodes if episode.status == "ok"]
    for env in dict.fromkeys(episode.env for episode in finished):
        console.print(_table(env, [episode for episode in finished if episode.env == env]))
        console.print()
    if any(episode.problem is None for episode in finished):
        console.print(
            "Means over seeds, ± one standard error. EIG and regret are nats, summed over an "
            "episode. z is the last error, standardised: 0 is the prior guess, and lower is better."
        )
    if any(episode.model_informed for episode in finished):
        console.print("* Model-informed: it is given the true prior and likelihood.")
    if usages := [episode.usage for episode in episodes if episode.usage]:
        console.print(_usage(usages))
    for (env, agent, remark), seeds in _remarks(episodes).items():
        listed = ", ".join(map(str, dict.fromkeys(seeds)))
        console.print(tidy(f"{env}, {agent}, seed {listed}: {remark}"), soft_wrap=True)


def _table(env: str, episodes: Sequence[EpisodeScores]) -> Table:
    metric = f" (error: {episodes[0].metric})" if episodes[0].metric else ""
    table = Table(
        title=tidy(env + metric),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        show_edge=False,
    )
    table.add_column("agent", overflow="fold")
    is_suite = episodes[0].problem is not None
    shown = [
        k for k in _COLUMNS if not is_suite or any(getattr(e, k) is not None for e in episodes)
    ]
    counts = ("episodes", "solved") if is_suite else ("seeds",)
    for heading in (*counts, *map(_COLUMNS.__getitem__, shown)):
        table.add_column(heading, justify="right", no_wrap=True)
    for label, group in labelled_rows(episodes).items():
        cells = [_mean([getattr(e, key) for e in group], key == "error") for key in shown]
        table.add_row(tidy(label), str(len(group)), *([_solved(group)] * is_suite), *cells)
    return table


def _solved(episodes: Sequence[EpisodeScores]) -> str:
    """An episode that could not be graded never passes for an unsolved one."""
    graded = [episode.solved for episode in episodes if episode.solved is not None]
    parts = [f"{sum(graded)} of {len(graded)}"] if graded else []
    if reliable := count_reliable((episode.problem, episode.solved) for episode in episodes):
        parts.append("4 in 5: {} of {}".format(*reliable))
    if ungraded := len(episodes) - len(graded):
        parts.append(f"{ungraded} ungraded")
    return ", ".join(parts)


def labelled_rows(episodes: Sequence[EpisodeScores]) -> dict[str, list[EpisodeScores]]:
    """A swept setting joins the agent's name, so that unlike episodes are never averaged."""
    by_agent = defaultdict(list)
    for episode in episodes:
        by_agent[episode.agent].append(episode)
    rows = defaultdict(list)
    for agent, group in by_agent.items():
        settings = [dict(_flatten(episode.config)) for episode in group]
        swept = _telling_keys(settings)
        for episode, flat in zip(group, settings, strict=True):
            words = [agent + ("*" if episode.model_informed else "")]
            if "llms.model_name" in flat:
                words.append(flat["llms.model_name"])
            words += [f"{k}={flat[k]}" for k in swept if k in flat and k != "llms.model_name"]
            rows[" ".join(words)].append(episode)
    return rows


def _telling_keys(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Enough keys to tell the settings apart: one for a preset, not all that it sets."""
    keys = dict.fromkeys(["llms.model_name", *(key for flat in settings for key in flat)])
    telling: list[str] = []
    kinds = 1
    for key in sorted(keys, key=lambda key: not key.endswith("llms.model_name")):
        found = len({tuple(flat.get(k) for k in (*telling, key)) for flat in settings})
        if found > kinds and key not in ("seed", "problem", "code.problem"):
            telling, kinds = [*telling, key], found
    return telling


def _usage(usages: Sequence[Mapping[str, Any]]) -> str:
    def total(name: str, form: str) -> str:
        terms = [usage[name] for usage in usages]
        return "unknown" if None in terms else form.format(sum(terms))

    return (
        f"Language models: {total('calls', '{:,}')} calls ({total('replayed', '{:,}')} replayed), "
        f"tokens {total('prompt_tokens', '{:,}')} in and {total('completion_tokens', '{:,}')} out, "
        f"cost {total('cost', '${:,.4f}')}."
    )


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)


def _mean(values: Sequence[float | None], any_scale: bool) -> str:
    numbers = [value for value in values if value is not None]
    if len(numbers) < len(values):
        return "–"
    mean = statistics.fmean(numbers)
    is_free = any_scale or abs(mean) >= 1e4
    text = f"{mean:.4g}" if is_free else f"{mean:.2f}"
    if len(numbers) == 1:
        return text
    stderr = statistics.stdev(numbers) / len(numbers) ** 0.5
    return f"{text} ± {float(f'{stderr:.2g}'):g}" if is_free else f"{text} ± {stderr:.2f}"


def _remarks(episodes: Sequence[EpisodeScores]) -> dict[tuple[str, str, str], list[int]]:
    seeds = defaultdict(list)
    for episode in episodes:
        remarks = [f"warning. {warning}" for warning in episode.warnings]
        for reason in dict.fromkeys(episode.unscored.values()):
            names = [_COLUMNS.get(k, k) for k, why in episode.unscored.items() if why == reason]
            remarks.append(f"no {' or '.join(names)}. {reason}")
        if episode.status != "ok":
            remarks.append(f"failed. {episode.reason}")
        if episode.lost_experiments:
            count = episode.lost_experiments
            remarks.append(f"{count} experiment(s) lost for want of a valid design.")
        if episode.unreadable_answers:
            count = episode.unreadable_answers
            remarks.append(f"{count} unreadable answer(s) scored as the prior guess.")
        for remark in remarks:
            seeds[episode.title, episode.agent, remark].append(episode.seed)
    return seeds
