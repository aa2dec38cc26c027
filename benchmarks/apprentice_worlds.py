"""The Apprentice on the Predict goals, beside the oracle, PySR and Operon, after 10 experiments.

    python benchmarks/apprentice_worlds.py OUT [WORLD ...] [--seeds 20] [--without pysr]

Finished episodes in OUT are reused, so empty it after a change to the agents.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

import boxlab
from boxlab.goals import Predict
from boxlab.runs.config import choices, expand
from boxlab.runs.record import Record
from boxlab.sweeps.sweep import Sweep

AGENTS = {
    "oracle": ["agents=oracle"],
    "apprentice": ["agents=apprentice", "agents.designer=pool"],
    "undesigned": ["agents=apprentice", "agents.designer=random"],
    "operon": ["agents=operon"],
    "pysr": ["agents=pysr"],
}
WORLDS = [name.removesuffix("_direct") for name in choices("envs") if name.endswith("_direct")]
QUESTIONS = {"irt": 10}  # its table has only 36 cells; the others get 100


def play(world, agent, seeds, out):
    """Each seed's error, the prior guess's on the same questions, its EIG and its seconds."""
    overrides = [
        *(f"envs={world}_direct", f"envs.num_evals={QUESTIONS.get(world, 100)}", *AGENTS[agent]),
        *("exp.num_experiments=10", "exp.regret=false", f"seed=range({seeds.start},{seeds.stop})"),
    ]
    configs = expand(overrides)
    sweep, goal = Sweep(configs, out), Predict(boxlab.make(configs[0].envs.env_name))
    rows = []
    sweep.run(workers=1)
    for episode, path in zip(sweep.scores(), sweep.paths(), strict=True):
        events = Record(path).last_attempt()
        if episode.status != "ok":
            print(f"{world}, {agent}, seed {episode.seed} failed: {episode.reason}")
            rows.append([np.nan] * 4)
            continue
        truths = next(event["truths"] for event in events if event["event"] == "briefing")
        guessed = np.mean(goal.errors([None] * len(truths), truths)[0])
        rows.append([episode.error, guessed, episode.eig, events[-1]["seconds"]])
    return np.array(rows).T


def paired(differences):
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{float(f'{differences.mean():.3g}'):+g} ± {float(f'{half:.2g}'):g}"


def gap_closed(prior, agent, oracle):
    """With a 95% interval, by a bootstrap over seeds."""
    picks = np.random.default_rng(0).integers(len(prior), size=(4000, len(prior)))
    shares = (prior - agent)[picks].mean(axis=1) / (prior - oracle)[picks].mean(axis=1)
    low, high = np.quantile(shares, [0.025, 0.975])
    if np.quantile((prior - oracle)[picks].mean(axis=1), 0.025) <= 0:
        return "no clear gap"
    return f"{(prior - agent).mean() / (prior - oracle).mean():.0%} ({low:.0%} to {high:.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("worlds", nargs="*", default=WORLDS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--without", nargs="*", default=[], choices=list(AGENTS)[2:])
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        "| world | prior guess | oracle | Apprentice | gap closed | random design | Operon | PySR "
        "| EIG over random | median s |\n" + "|---" * 10 + "|"
    )
    for world in options.worlds:
        played = {a: play(world, a, seeds, options.out) for a in AGENTS if a not in options.without}
        (error, prior, eig, seconds), oracle = played["apprentice"], played["oracle"][0]
        cells = [world, *(f"{float(f'{e.mean():.3g}'):g}" for e in (prior, oracle, error))]
        cells.append(gap_closed(prior, error, oracle))
        cells += [paired(played[a][0] - error) if a in played else "–" for a in list(AGENTS)[2:]]
        cells.append(paired(eig - played["undesigned"][2]) if "undesigned" in played else "–")
        print(f"| {' | '.join(cells)} | {np.median(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
