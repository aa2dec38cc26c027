"""A hypothesis against the hidden law and against the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Observation
from boxlab.formulas import (
    Expression,
    ExpressionError,
    compare_forms,
    equivalent,
    evaluate,
    faults,
    fit_measures,
    parse,
)
from boxlab.formulas.arrays import is_computable
from boxlab.suites.laws.bench import Bench
from boxlab.suites.laws.simulator import Table, count_rows

Report = dict[str, Any]


def read_hypothesis(bench: Bench, text: str) -> Expression:
    """In the real names. An error speaks of the shown ones only."""
    hypothesis = parse(text, bench.view.names)
    if not is_computable(hypothesis):
        raise ExpressionError("Write the formula in closed form, without sums or integrals.")
    return hypothesis.rename(bench.real_names)


def verdict_on(bench: Bench, hypothesis: Expression) -> Report:
    """`reason`, `counterexample` and `constants` tell of the truth, so they are not for agents."""
    if not bench.setup.noise:
        result = equivalent(bench.truth, hypothesis, points=bench.grading)
        return {key: getattr(result, key) for key in ("verdict", "reason", "counterexample")}
    form = compare_forms(bench.truth, hypothesis, points=bench.grading)
    worst = form.worst_error
    is_off = worst is not None and worst > bench.setup.constant_tolerance
    return {
        "verdict": "different" if is_off else form.verdict,
        "reason": f"The form is right, but a constant is {worst:.1%} off."
        if is_off
        else form.reason,
        "structure": form.verdict,
        "constant_error": worst,
        "constants": [asdict(constant) for constant in form.constants],
    }


def fit_to(bench: Bench, hypothesis: Expression, observations: Sequence[Observation]) -> Report:
    """On the agent's own valid experiments, so it may be shown to it."""
    valid = [observation for observation in observations if observation.outcome]
    table = bench.table(*(observation.design for observation in valid))
    fit = fit_measures([each.outcome[0] for each in valid], evaluate(hypothesis, table))
    counts = Counter(filter(None, faults(hypothesis, table).tolist()))
    said = [f"The formula is {kind} at {n} of {len(valid)} points." for kind, n in counts.items()]
    return {"fit": asdict(fit)} | ({"message": " ".join(said)} if said else {})


def held_out_error(bench: Bench, table: Table, predicted: Floats) -> Report | None:
    """Against the noise-free law. A prediction that fails has an infinite relative error."""
    if not count_rows(table):
        return None
    truth = evaluate(bench.truth, table)
    with np.errstate(all="ignore"):
        errors = np.where(predicted == truth, 0, np.abs(predicted / truth - 1))
    median = float(np.median(np.where(np.isnan(errors), np.inf, errors)))
    typical = {"median_relative_error": median if np.isfinite(median) else None}
    return asdict(fit_measures(truth, predicted)) | typical


def difficulty(bench: Bench) -> Report:
    problem, used = bench.problem, len(bench.truth.symbols)
    return {
        "variables": used,
        "dummies": len(problem.variables) - used,
        "size": bench.truth.size,
        "depth": bench.truth.depth,
        "answer_length": len(problem.answer),
        "solution_length": len(problem.solution),
    }
