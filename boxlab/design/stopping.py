"""Whether a sequence of experiments has gone on for long enough."""

from dataclasses import dataclass, replace

from boxlab.design.parameters import listing
from boxlab.design.planning import Planner
from boxlab.design.rules import is_above_0
from boxlab.design.sample_size import read_targets
from boxlab.errors import InputError


@dataclass(frozen=True)
class Stop:
    """True if it is time to stop. There is a `reason` either way."""

    stop: bool
    reason: str

    def __bool__(self) -> bool:
        return self.stop


def stop_or_go(planner: Planner, precision: object, min_gain: float | None) -> Stop:
    if precision is None and min_gain is None:
        raise InputError("Say when to stop: give a precision, `min_gain`, or both.")
    if min_gain is not None and not is_above_0(min_gain):
        raise InputError(f"`min_gain` must be above 0, not {min_gain!r}.")
    verdicts = [] if precision is None else [_is_precise(planner, precision)]
    if min_gain is not None and not any(verdicts):
        verdicts.append(_is_exhausted(planner, min_gain))
    return Stop(any(verdicts), " ".join(each.reason for each in verdicts))


def _is_precise(planner: Planner, precision: object) -> Stop:
    targets, now = read_targets(precision, planner.inquiry)
    short = [name for name, target in targets.items() if now[name].sd > target]
    figures = [f"{now[n].sd:.3g} for {n} (target {targets[n]:.3g})" for n in short or targets]
    verdict = "is not met yet" if short else "is met"
    return Stop(not short, f"The precision {verdict}: the posterior sd is {listing(figures)}.")


def _is_exhausted(planner: Planner, min_gain: float) -> Stop:
    """Whatever it costs, no experiment may gain as much. Of bounds, the upper one decides."""
    best = replace(planner, cost=lambda _: None).advise(1).best
    most = float(best.bounds[1] if best.bounds else best.eig)
    unit = "" if planner.inquiry.for_decision else " nats"
    gain = f"may gain up to {most:.3g}" if best.bounds else f"would gain {most:.3g}"
    side = "under" if most < min_gain else "not under"
    return Stop(
        most < float(min_gain), f"The best next experiment {gain}{unit}, {side} {min_gain:g}."
    )
