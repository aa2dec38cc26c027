"""Agents on the drawn rate laws, the drawn systems and ODEBench.

    python benchmarks/families.py OUT rate_laws --seeds 1 6
    python benchmarks/families.py OUT odebench --seeds 1 1 --set envs.ids=[6,20,26,40]

Operon and PySR get, on each problem, the CPU time of the slowest agent before them that is not
model-informed. The agents are driven directly, since the runner would also score each design's EIG.
Episodes are added to the file OUT, and a run goes on from those. The table is of all of them.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from boxlab.core.agent import FINISHED, Answers
from boxlab.runner.assembly import make_agent, make_task
from boxlab.runner.config import expand
from boxlab.runner.episode import EpisodeToolbox
from boxlab.runner.services import Services

BASELINES = ["operon", "pysr"]
AGENTS = {
    "rate_laws": ["oracle", "random", "law_finder", "apprentice", *BASELINES],
    "dynamical_systems": ["oracle", "random", "apprentice", *BASELINES],
    "odebench": ["apprentice", "random", *BASELINES],
}


def play(config, seconds):
    task, budget, services = make_task(config), config.exp.num_experiments[-1], Services()
    questions = [question for question, _ in task.questions(1)]
    if config.agent in BASELINES:  # `seconds` is that of one search, and each state has its own
        briefing = task.briefing(budget, False)
        searches = len(briefing.inputs) if briefing.facts["kind"] == "system" else 1
        options = config.agents | {"seconds": math.ceil(seconds / searches)}
        config = config.model_copy(update={"agents": options})
    agent, seen, answers = make_agent(config, services), [], []
    toolbox = EpisodeToolbox(task.tools(), SimpleNamespace(append=lambda *_, **__: None), services)
    began = time.process_time()
    agent.begin(replace(task.briefing(budget, agent.model_informed), toolbox=toolbox))
    while len(seen) < budget and (proposal := agent.propose(tuple(seen), None)) is not FINISHED:
        seen.append(task.run(proposal, task.validate(proposal)))
    while asked := task.next_questions(questions, answers):
        given = agent.answer(tuple(seen), asked)
        answers += given.values if isinstance(given, Answers) else given
    spent = seconds if config.agent in BASELINES else time.process_time() - began
    scores = task.score_answers(answers, [])
    return {
        "solved": bool(scores["solved"]),
        "form": scores["details"].get("structure") == "equivalent",
        "error": scores["error"],
        "seconds": spent,
        "informed": agent.model_informed,
        "formula": scores["details"].get("formula"),
        "truth": scores["details"]["truth"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("suite", choices=AGENTS)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 6), metavar=("FIRST", "LAST"))
    parser.add_argument("--agents", nargs="*", help="with none, only summarise")
    parser.add_argument("--set", nargs="*", default=[], help="further keys, as for boxlab run")
    options = parser.parse_args()
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    done = {tuple(each["case"]): each for each in map(json.loads, lines)}
    for seed in range(options.seeds[0], options.seeds[1] + 1):
        for agent in AGENTS[options.suite] if options.agents is None else options.agents:
            keys = [f"envs={options.suite}", f"agents={agent}", f"seed={seed}", *options.set]
            for config in expand(keys):
                if (case := (options.suite, config.problem, seed, agent)) not in done:
                    rivals = (e for c, e in done.items() if c[:3] == case[:3] and not e["informed"])
                    seconds = max((each["seconds"] for each in rivals), default=30)
                    done[case] = {"case": case} | play(config, seconds)
                    with options.out.open("a") as file:
                        print(json.dumps(done[case]), file=file)
    groups = defaultdict(list)
    for (suite, _, _, agent), each in done.items():
        groups[suite, agent].append(each)
    print("| suite | agent | episodes | right form | solved | error | CPU s |\n" + "|---" * 7 + "|")
    for (suite, agent), own in groups.items():
        form, solved, error, seconds = np.sum(
            [[each[key] for key in ("form", "solved", "error", "seconds")] for each in own], axis=0
        )
        cells = f"{form:.0f} | {solved:.0f} | {error / len(own):.2g} | {seconds / len(own):.0f}"
        print(f"| `{suite}` | `{agent}` | {len(own)} | {cells} |")


if __name__ == "__main__":
    main()
