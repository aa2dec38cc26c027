"""Says what a revision changed, and which findings pointed to that."""

from collections.abc import Sequence

from boxlab.core.criticism import Finding

from . import moves
from .forms import Form, Part, label
from .setting import Setting

_MOVES = {
    "formula": (moves.curves,),
    "term": (moves.curves, moves.inputs),
    "cycle": (moves.cycles,),
    "pair": (moves.interactions,),
    "variation": (moves.interactions,),
    "noise": (moves.noise,),
    "option": (moves.shrinkage, moves.processes, moves.priors),
}


def describe_change(setting: Setting, old: Form, new: Form, findings: Sequence[Finding]) -> str:
    gone, come = sorted(old.parts - new.parts), sorted(new.parts - old.parts)
    steps = [f"changed the likelihood from {old.family} to {new.family}"] * (
        old.family != new.family
    )
    for verb, parts in (("dropped", gone), ("added", come)):
        steps += [f"{verb} {' and '.join(label(part, setting) for part in parts)}"] * bool(parts)
    text = " ".join("; ".join(steps).split())
    prompts = [
        f"{each.name}{' in ' * bool(each.inputs)}{' and '.join(each.inputs)}"
        for each in findings
        if any(_answers(part, each, setting) for part in come)
        or (old.family != new.family and moves.links in moves.REMEDIES.get(each.name, ()))
    ]
    if not prompts:
        return f"From a wider search, not a finding: {text}."
    return f"After the finding{'s' * (len(prompts) > 1)} {', '.join(prompts)}: {text}."


def _answers(part: Part, finding: Finding, setting: Setting) -> bool:
    names = {setting.axes[place].column.name for place in part.inputs if place >= 0}
    on_topic = not (names and finding.inputs) or names & set(finding.inputs)
    return bool(on_topic and set(_MOVES[part.kind]) & set(moves.REMEDIES.get(finding.name, ())))
