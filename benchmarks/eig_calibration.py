"""Is EIG right, and its standard error honest? On generated problems with independent answers.

python benchmarks/eig_calibration.py [--each 15] [--seed 0] [KIND ...]
"""

import argparse
import time
import warnings

import numpy as np
from eig_problems import KINDS, problem

import boxlab


def row(name, found):
    truth, value, stderr, is_bounded, is_inside, seconds = np.transpose(found)
    error = np.abs(value - truth)
    is_right = error <= 0.02 + 0.01 * truth
    cells = (
        name,
        len(found),
        f"{truth.min():.2f} to {truth.max():.1f}",
        int(np.sum(is_right & (is_bounded == 0))),
        f"{is_bounded.sum():.0f} ({is_inside.sum():.0f})",
        int(np.sum(error <= 2 * stderr + 0.005)),
        f"{np.median(seconds):.1f}, {seconds.max():.0f}",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--each", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "An EIG could only be bounded", boxlab.InferenceWarning)
    print(
        "| kind | problems | nats | within 0.02 + 1% | bounded (truth inside) "
        "| within 2 s.e. + 0.005 | CPU s: median, most |\n" + "|---" * 7 + "|"
    )
    everything = []
    for kind in options.kinds:
        found = []
        for number in range(options.each):
            case, start = problem(kind, number, options.seed), time.process_time()
            value, stderr, bounds = case.solve(seed=number)
            is_inside = bool(bounds) and bounds[0] <= case.truth <= bounds[1]
            seconds = time.process_time() - start
            found.append((case.truth, value, stderr, bool(bounds), is_inside, seconds))
            if options.verbose:
                print(f"{kind} {number}:", *np.round(found[-1], 3), flush=True)
        print(row(kind, found), flush=True)
        everything += found
    print(row("all", everything))


if __name__ == "__main__":
    main()
