"""From checks to a criticism: which are faults, and which fault is the cause of the others."""

from collections.abc import Sequence

from boxlab.core.criticism import Criticism, Finding
from boxlab.criticism.significance import Check, corrected

# Each of these is measured against the residuals' own size, so a wrong shape of noise does not
# set it off, whereas a missed pattern does distort the shape of the noise.
_PATTERNS = ("residual_shape", "interaction", "groups", "autocorrelation", "changing_spread")
PRIORS = ("prior_conflict", "prior_sensitivity")
_CLEAR = 0.01  # a pattern with a larger corrected p-value does not outrank a clearer fault
_MOST_OF_A_NAME = 3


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
