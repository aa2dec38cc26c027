"""False alarms and power of the built-in critic, beside plain posterior predictive p-values.

python benchmarks/critic.py rates     # 1,000 sound tables, and 50 of each planted fault
python benchmarks/critic.py speed
"""

import argparse
import time

from critic_peer import PlainCritic
from scipy.stats import binomtest

from boxlab.criticism.planted import FAULTS, MODELS, SOUND_ROWS, make_case, score_critics
from boxlab.criticism.predictive import PredictiveCritic

SEED = 20261225  # fixed before the first run, and used in no development or test


def rates(options):
    critics = {"built-in": PredictiveCritic(), "plain": PlainCritic()}
    scores = score_critics(critics, options.sound, options.each_fault, options.seed)

    def row(label, *cells):
        print(f"| {label} | " + " | ".join(f"{cell:.1%}" for cell in cells) + " |")

    print("| false alarms | built-in | plain |\n|---|---|---|")
    row("all", *(score.false_alarms() for score in scores.values()))
    for model in MODELS:
        row(model, *(score.false_alarms(model=model) for score in scores.values()))
    for rows in SOUND_ROWS:
        row(f"{rows} rows", *(score.false_alarms(rows=rows) for score in scores.values()))
    print("\n| fault | found | named | plain: found | plain: named |\n|---|---|---|---|---|")
    for fault in (*FAULTS, None):
        row(fault or "all", *(f(fault) for s in scores.values() for f in (s.found, s.named)))
    ours, faulty = scores["built-in"], options.each_fault * len(FAULTS)
    for what, rate, count, target in (
        ("False alarms", ours.false_alarms(), options.sound, "at most 7%"),
        ("Found and named", ours.named(), faulty, "at least 80%"),
    ):
        low, high = binomtest(round(rate * count), count).proportion_ci()
        print(f"\n{what}: {rate:.1%} (95% interval {low:.1%} to {high:.1%}). Target: {target}.")


def speed(options):
    print("| rows | built-in, CPU s | plain, CPU s |\n|---|---|---|")
    for rows in (20, 200, 2000):
        sample, seconds = make_case(options.seed, model="normal", rows=rows).sample, []
        for critic in (PredictiveCritic(), PlainCritic()):
            start = time.process_time()
            for seed in range(3):
                critic.criticise(sample, seed)
            seconds.append((time.process_time() - start) / 3)
        print(f"| {rows} | {seconds[0]:.2f} | {seconds[1]:.2f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="rates")
    parser.add_argument("--sound", type=int, default=1000)
    parser.add_argument("--each-fault", type=int, default=50)
    parser.add_argument("--seed", type=int, default=SEED)
    chosen = parser.parse_args()
    parts[chosen.part](chosen)
