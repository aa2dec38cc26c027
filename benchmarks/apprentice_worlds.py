"""The Apprentice on the Predict goals, beside the oracle, PySR and Operon, after 10 experiments.

    python benchmarks/apprentice_worlds.py OUT [WORLD ...] [--seeds 20] [--without pysr]

It plays seed after seed, so a run that is stopped leaves whole rows. The table is of all episodes
in OUT, and `--seeds 0` only prints it. Empty OUT after a change to the agents.
"""

import argparse
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

import boxlab
from boxlab.goals import Predict
from boxlab.runner.config import choices, expand
from boxlab.runner.record import Record
from boxlab.runner.scores import summarise
from boxlab.runner.sweeps.sweep import Sweep

AGENTS = {  # each one's name and designer
    "oracle": ("oracle", None),
    "apprentice": ("apprentice", "pool"),
    "undesigned": ("apprentice", "random"),
    "operon": ("operon", "random"),
    "pysr": ("pysr", "random"),
}
RIVALS = ["undesigned", "operon", "pysr"]
WORLDS = [name.removesuffix("_direct") for name in choices("envs") if name.endswith("_direct")]
QUESTIONS = {"irt": 10}  # its table has only 36 cells; the others get 100
FEWEST_SEEDS = 3  # for an interval


def play(world, agent, seed, out):
    name, designer = AGENTS[agent]
    overrides = [f"envs={world}_direct", f"envs.num_evals={QUESTIONS.get(world, 100)}"]
    overrides += [f"agents={name}", *([f"agents.designer={designer}"] if designer else [])]
    overrides += ["exp.num_experiments=10", "exp.regret=false", f"seed={seed}"]
    Sweep(expand(overrides), out).run(workers=1)


def on_record(out):
    """By world and agent, each seed's error, the prior guess's on the same questions, and EIG."""
    found, agents = defaultdict(dict), {pair: agent for agent, pair in AGENTS.items()}
    for path in sorted(out.glob("*.jsonl")):
        events = Record(path).last_attempt()
        if not events or events[-1]["event"] != "end":
            continue
        config, episode = events[0]["config"], summarise(events)
        world = config["env"].removesuffix("_direct")
        agent = agents[config["agents"]["agent_name"], config["agents"].get("designer")]
        if episode.status != "ok":
            print(f"{world}, {agent}, seed {episode.seed} failed: {episode.reason}")
            continue
        truths = next(event["truths"] for event in events if event["event"] == "briefing")
        errors = goal_of(config["envs"]["env_name"]).errors([None] * len(truths), truths)[0]
        scores = {"error": episode.error, "prior": np.mean(errors), "eig": episode.eig}
        scores["seconds"] = events[-1]["seconds"]
        found[world, agent][episode.seed] = scores
    return found


@cache
def goal_of(env_name):
    return Predict(boxlab.make(env_name))


def shared(key, *agents):
    """Each agent's values, on the seeds that all of them have played."""
    seeds = sorted(set.intersection(*map(set, agents)))
    return [np.array([agent[seed][key] for seed in seeds]) for agent in agents]


def paired(first, second, usual):
    """With a 95% interval, and the number of seeds if it is not the `usual` one."""
    if (count := len(first)) < FEWEST_SEEDS:
        return "–"
    half = stats.t.ppf(0.975, count - 1) * stats.sem(first - second)
    text = f"{float(f'{np.mean(first - second):.2g}'):+g} ± {float(f'{half:.2g}'):g}"
    return text if count == usual else f"{text} ({count})"


def gap_closed(prior, agent, oracle):
    """With a 95% interval, by a bootstrap over seeds."""
    picks = np.random.default_rng(0).integers(len(prior), size=(4000, len(prior)))
    gaps = (prior - oracle)[picks].mean(axis=1)
    if np.quantile(gaps, 0.025) <= 0:
        return "no clear gap"
    low, high = np.quantile((prior - agent)[picks].mean(axis=1) / gaps, [0.025, 0.975])
    return f"{(prior - agent).mean() / (prior - oracle).mean():.0%} ({low:.0%} to {high:.0%})"


def table_row(world, found):
    ours, oracle = found[world, "apprentice"], found[world, "oracle"]
    (error, least), (prior, _) = shared("error", ours, oracle), shared("prior", ours, oracle)
    if (seeds := len(error)) < FEWEST_SEEDS:
        return [world, str(seeds), *["–"] * 9]
    (seconds,) = shared("seconds", ours)
    return [
        *(world, str(seeds), *(f"{float(f'{e.mean():.3g}'):g}" for e in (prior, least, error))),
        gap_closed(prior, error, least),
        *(paired(*shared("error", found[world, rival], ours), seeds) for rival in RIVALS),
        paired(*shared("eig", ours, found[world, "undesigned"]), seeds),
        f"{seconds[0]:.0f}, {np.median(seconds[1:]):.0f}, {seconds[1:].max():.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("worlds", nargs="*", default=WORLDS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--without", nargs="*", default=[], choices=RIVALS)
    options = parser.parse_args()
    found = on_record(options.out)
    for seed in range(1, options.seeds + 1):
        for world in options.worlds:
            for agent in AGENTS:
                if agent not in options.without and seed not in found[world, agent]:
                    play(world, agent, seed, options.out)
    if options.seeds:
        found = on_record(options.out)
    print(
        "| world | seeds | prior guess | oracle | Apprentice | gap closed | random design | Operon "
        "| PySR | EIG over random | seconds: first, later median, later worst |\n"
        + "|---" * 11
        + "|"
    )
    for world in options.worlds:
        print(f"| {' | '.join(table_row(world, found))} |")


if __name__ == "__main__":
    main()
