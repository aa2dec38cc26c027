"""From statistics to p-values, and from many p-values to one verdict."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.data import Floats
from boxlab.criticism.charts import Chart

SMALLEST_P = 1e-300
_LEAST_FREE = 0.3  # a smaller share of a statistic's variance cannot be told from simulation error

# Each of these is measured against the residuals' own size, so a wrong shape of noise does not
# set it off, whereas a missed pattern does distort the shape of the noise.
_PATTERNS = ("residual_shape", "interaction", "groups", "autocorrelation", "changing_spread")
PRIORS = ("prior_conflict", "prior_sensitivity")
_CLEAR = 0.01  # a pattern with a larger corrected p-value does not outrank a clearer fault
_MOST_OF_A_NAME = 3


@dataclass(frozen=True)
class Check:
    """One test, before the correction. Only those that are reported get their chart made."""

    name: str
    p_value: float
    statistic: float
    subject: str  # what was looked at, for a check that passes
    fault: str  # the sentence for a check that fails
    chart: Callable[[], Chart]
    outcome: str | None = None
    inputs: tuple[str, ...] = ()
    gain: float = 0.0  # twice the log-likelihood that a repair would win, less a penalty for size
    yields_to: tuple[str, ...] = ()  # faults that would explain this one, if they are found too
    family: str = ""  # the checks that share one part of the error rate; by default, by name


def corrected(checks: Sequence[Check]) -> list[float]:
    """Weighted Bonferroni: each family has an equal share, which its checks divide.

    So fifty inputs cost the checks along inputs their power, but not the check for outliers.
    """
    sizes = Counter(check.family or check.name for check in checks)
    return [min(1.0, c.p_value * len(sizes) * sizes[c.family or c.name]) for c in checks]


def p_text(p_value: float) -> str:
    """Smaller values rest on an extrapolated tail, so their digits would mislead."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def upper_tail(observed: float, reference: Floats, least_scale: float = 0.0) -> float:
    """P(reference >= observed). Beyond the last few draws, an exponential tail stands in."""
    # A discrete outcome repeats whole tables, and rounding must not break those ties.
    count, beyond = len(reference), int((reference >= observed - 1e-9 * abs(observed)).sum())
    if beyond >= 10:
        return (beyond + 1) / (count + 1)
    top = np.sort(reference)[-max(count // 20, 20) - 1 :]
    scale = max(float(np.mean(top[1:] - top[0])), least_scale)
    if not scale > 0:
        return (beyond + 1) / (count + 1)
    fitted = (len(top) - 1) / count * np.exp(-(observed - top[0]) / scale)
    return max(float(fitted), beyond / count, SMALLEST_P)


def calibrated_tail(observed: float, reference: Floats, free: float, step: float = 0.0) -> float:
    """`upper_tail`, once fitting has left the statistic only the share `free` of its variance.

    `step` is the gap between the values of a statistic that counts.
    """
    tail = upper_tail(observed, reference, least_scale=step / 3)
    if tail >= 1:
        return 1.0
    return max(float(ndtr(ndtri(tail) / np.sqrt(max(free, _LEAST_FREE)))), SMALLEST_P)


def two_sided(observed: float, reference: Floats, free: float, step: float = 0.0) -> float:
    tails = (calibrated_tail(sign * observed, sign * reference, free, step) for sign in (1, -1))
    return min(1.0, 2 * min(tails))


def recalibrated(p_value: float, simulated: Callable[[], Floats]) -> float:
    """A formula's p-value, raised if the formula gives small ones too often on simulated tables."""
    if p_value > 0.05:
        return p_value
    p_value = max(p_value, SMALLEST_P)
    surprises = -np.log(np.maximum(simulated(), SMALLEST_P))
    return max(p_value, upper_tail(-np.log(p_value), surprises, least_scale=1.0))


def judge(checks: Sequence[Check], notes: Sequence[str], level: float) -> Criticism:
    p_values = dict(zip(map(id, checks), corrected(checks), strict=True))
    failed = [check for check in checks if p_values[id(check)] < level]
    found = {(check.name, check.outcome) for check in failed}

    def rank(check: Check) -> tuple[int, float]:
        if causes := sum((name, check.outcome) in found for name in check.yields_to):
            return 2 + causes, check.p_value
        if p_values[id(check)] < _CLEAR and check.name in PRIORS:
            return 0, 0.0
        if p_values[id(check)] < _CLEAR and check.name in _PATTERNS:
            # The fitted value mixes the inputs, so a pattern in one of them shows along it too.
            is_vague = not check.inputs and check.name != "autocorrelation"
            return 1, -check.gain * (0.75 if is_vague else 1)
        return 2, check.p_value

    faults: dict[tuple[object, ...], Check] = {}
    for check in sorted(failed, key=rank):
        if sum(key[:2] == (check.name, check.outcome) for key in faults) < _MOST_OF_A_NAME:
            faults.setdefault((check.name, check.outcome, check.inputs), check)
    passed: dict[tuple[object, ...], Check] = {}
    for check in checks:
        key = (check.name, check.outcome)
        if key not in found and (key not in passed or check.p_value < passed[key].p_value):
            passed[key] = check

    def finding(check: Check, sentence: str) -> Finding:
        p_value, statistic = float(p_values[id(check)]), float(check.statistic)
        return Finding(
            check.name, p_value, sentence, statistic, check.outcome, check.inputs, check.chart()
        )

    return Criticism(
        tuple(finding(check, check.fault) for check in faults.values()),
        tuple(finding(check, f"No fault shows in {check.subject}.") for check in passed.values()),
        tuple(notes),
    )
