"""The Apprentice on the Predict goals: its own designs against random ones, Operon and the mean.

    python benchmarks/apprentice_worlds.py OUT [WORLD ...] [--seeds 1 40] [--arms own random operon]
    python benchmarks/apprentice_worlds.py OUT WORLD --experiments 10 --arms own oracle

The error is the goal's own, but against the world's noiseless mean. For a binary outcome that is
the probability that the answer is wrong. At one seed, all arms meet the same world and questions.
Operon searches for the CPU time of the Apprentice's whole episode, rounded up.
With the arm `oracle`, a line says how much of the gap from the prior guess to the oracle is closed.

The agents are driven directly, since the runner would also score each design's EIG. Episodes are
added to the file OUT seed by seed, and a run goes on from those that are there. The table is of
all of them, and `--arms` with no name only prints it. Delete OUT after a change to the agents.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from scipy import stats

import boxlab
from boxlab.agents.bayesian import Oracle
from boxlab.agents.scientist import apprentice, operon
from boxlab.core.metrics import ErrorRate
from boxlab.goals import Predict
from boxlab.model.world import program_of
from boxlab.runner.config import choices, expand

ARMS = {"own": apprentice, "random": partial(apprentice, designer="random"), "operon": operon}
WORLDS = [name.removesuffix("_direct") for name in choices("envs") if name.endswith("_direct")]
EXPERIMENTS = 30
QUESTIONS = {"irt": 10}  # its table has only 36 cells; the others get 100
DRAWS = 4096  # for the mean of a distribution that does not state its own


@partial(jax.jit, static_argnames="program")
def noiseless_means(program, latents, x):
    """Of what predictions are about, shaped (rows, outcomes)."""

    def mean(site):
        if site["type"] != "sample":
            return site["value"]
        try:
            return site["fn"].mean
        except NotImplementedError:
            return site["fn"].sample(jax.random.key(0), (DRAWS,)).mean(axis=0)

    def of_factor(row, own, factor):
        sites = program.trace(row, factor, lambda name, _: own[name])
        return jax.numpy.concatenate([mean(sites[name]).ravel() for name in program.predicted])

    def at(row):
        factors = jax.numpy.arange(program.num_factors)
        return jax.vmap(partial(of_factor, row))(latents, factors).ravel()

    return jax.vmap(at)(x)


def error_of(metric, answers, means):
    if isinstance(metric, ErrorRate):
        return float(np.mean(np.abs(answers - means)) / (metric.high - metric.low))
    return float(np.mean([metric.loss(a, m[None]) for a, m in zip(answers, means, strict=True)]))


@cache
def name_of(world):
    return expand([f"envs={world}_direct"])[0].envs.env_name


def play(world, arm, seed, experiments, own=None):
    """`own` is the Apprentice's episode, whose time Operon shares among the outcomes."""
    budget = {"seconds": math.ceil(own["seconds"] / len(own["y"][0]))} if arm == "operon" else {}
    env = boxlab.make(name_of(world), seed=seed)
    goal, agent = Predict(env), (Oracle if arm == "oracle" else ARMS[arm])(**budget)
    questions = [question for question, _ in goal.questions(QUESTIONS.get(world, 100))]
    briefing, seconds = goal.briefing(experiments, agent.model_informed), 0.0

    def timed(call, *arguments):
        nonlocal seconds
        started, result = time.process_time(), call(*arguments)
        seconds += time.process_time() - started
        return result

    timed(agent.begin, briefing)
    for _ in range(experiments):
        report, is_done = env.run_experiment(timed(agent.propose, tuple(env.observations), None))
        assert is_done, report
    given = timed(agent.answer, tuple(env.observations), questions)
    answers = np.array(getattr(given, "values", given))
    x = np.array([question.inputs for question in questions])
    means = np.asarray(noiseless_means(program_of(env.world), env.factor_latents, x))
    y = np.array([seen.outcome for seen in env.observations])
    return {
        "error": error_of(goal.metric, answers, means),
        "data_mean": error_of(goal.metric, np.tile(goal.metric.guess(y), (len(x), 1)), means),
        "prior_guess": error_of(goal.metric, np.tile(goal.baseline().guess, (len(x), 1)), means),
        "seconds": seconds,
        "x": [seen.inputs for seen in env.observations],
        "y": y.tolist(),
    }


def on_record(out, experiments):
    """By world and arm, each seed's episode."""
    found = defaultdict(dict)
    for line in out.read_text().splitlines() if out.exists() else ():
        episode = json.loads(line)
        if len(episode["x"]) == experiments:
            found[episode["world"], episode["arm"]][episode["seed"]] = episode
    return found


def rounded(value, digits):
    return f"{float(f'{value:.{digits}g}'):g}"


def advantage(own, rival, key="error"):
    """The rival's error less our own, with its standard error. Past two of those, it is bold."""
    if len(seeds := sorted(set(own) & set(rival))) < 3:
        return "–"
    gaps = np.array([rival[seed][key] - own[seed]["error"] for seed in seeds])
    text = f"{'+' * int(gaps.mean() > 0)}{rounded(gaps.mean(), 2)} ± {rounded(stats.sem(gaps), 2)}"
    text = f"**{text}**" if abs(gaps.mean()) > 2 * stats.sem(gaps) else text
    return text.replace("-", "−") + f" ({len(seeds)} seeds)" * (len(seeds) < len(own))


def table_row(world, found):
    own = found[world, "own"]
    return [
        f"`{world}`",
        str(len(own)),
        rounded(np.mean([episode["error"] for episode in own.values()]), 3),
        advantage(own, found[world, "random"]),
        advantage(own, found[world, "operon"]),
        advantage(own, own, "data_mean"),
        f"{np.median([episode['seconds'] for episode in own.values()]):.1f}",
    ]


def gap_closed(own, oracle):
    """By the mean errors, which a rare world with huge counts can rule, and by the median seed."""
    seeds = sorted(set(own) & set(oracle))
    guess, ours, best = np.transpose(
        [(own[s]["prior_guess"], own[s]["error"], oracle[s]["error"]) for s in seeds]
    )
    shares = np.quantile((guess - ours) / (guess - best), [0.5, 0.1])
    return (
        f"over {len(seeds)} seeds, the errors are {guess.mean():.3g} for the prior guess, "
        f"{ours.mean():.3g} and {best.mean():.3g} for the oracle. That closes "
        f"{(guess - ours).sum() / (guess - best).sum():.1%} of the gap. The median seed closes "
        f"{shares[0]:.1%}, and nine in ten at least {shares[1]:.1%}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("worlds", nargs="*", default=WORLDS)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 40), metavar=("FIRST", "LAST"))
    parser.add_argument("--arms", nargs="*", default=list(ARMS), choices=[*ARMS, "oracle"])
    parser.add_argument("--experiments", type=int, default=EXPERIMENTS)
    options = parser.parse_args()
    found = on_record(options.out, options.experiments)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for seed in range(options.seeds[0], options.seeds[1] + 1):
        for world in options.worlds:
            arms = dict.fromkeys(["own"] * ("operon" in options.arms) + options.arms)
            for arm in (arm for arm in arms if seed not in found[world, arm]):
                episode = {"world": world, "arm": arm, "seed": seed}
                episode |= play(
                    world, arm, seed, options.experiments, found[world, "own"].get(seed)
                )
                found[world, arm][seed] = episode
                with options.out.open("a") as file:
                    print(json.dumps(episode), file=file)
    print("| world | seeds | error | random designs | Operon | mean of its data | CPU s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for world in options.worlds:
        if found[world, "own"]:
            print(f"| {' | '.join(table_row(world, found))} |")
    for world in options.worlds:
        if found[world, "own"].keys() & found[world, "oracle"].keys():
            print(f"In {world}, {gap_closed(found[world, 'own'], found[world, 'oracle'])}")


if __name__ == "__main__":
    main()
