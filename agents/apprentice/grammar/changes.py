"""Says in words what a revision changed, and which finding asked for it."""

from collections.abc import Iterable, Iterator, Sequence

from boxlab.core.criticism import Finding

from . import moves
from .forms import Form


def describe_change(old: Form, new: Form, findings: Sequence[Finding]) -> str:
    sentences = []
    for text, causes in _changes(old, new):
        prompts = [
            each for each in findings if set(causes) & set(moves.REMEDIES.get(each.name, ()))
        ]
        # A finding that names its inputs speaks only of those.
        prompts = [
            each
            for each in prompts
            if not each.inputs
            or moves.likelihoods in causes
            or text.endswith("the mean")
            or any(name in text for name in each.inputs)
        ]
        why = f"after the finding {_cited(prompts[0])}" if prompts else "which no check asked for"
        sentences.append(" ".join(f"{text[0].upper()}{text[1:]}, {why}.".split()))
    return " ".join(sentences)


def _cited(finding: Finding) -> str:
    place = f" in {' and '.join(finding.inputs)}" if finding.inputs else ""
    p_value = "" if finding.p_value is None else f" (p = {finding.p_value:.2g})"
    return f"{finding.name}{place}{p_value}"


def _changes(old: Form, new: Form) -> Iterator[tuple[str, tuple[moves.Move, ...]]]:
    if old.family is not new.family:
        yield (
            f"changed the likelihood from {old.family.name} to {new.family.name}",
            (moves.likelihoods,),
        )
    aspects = (
        (Form.mean_parts, (moves.curves, moves.cycles, moves.inputs, moves.labels)),
        (Form.interaction_parts, (moves.interactions,)),
        (Form.noise_parts, (moves.noise,)),
    )
    for parts, causes in aspects:
        if text := _difference(parts(old), parts(new)):
            yield text, causes
    if old.looseness != new.looseness:
        verb = "widened" if new.looseness > old.looseness else "narrowed"
        yield f"{verb} the priors", (moves.priors,)


def _difference(old: Iterable[str], new: Iterable[str]) -> str:
    before, after = list(old), list(new)
    gone = " and ".join(part for part in before if part not in after)
    come = " and ".join(part for part in after if part not in before)
    if gone and come:
        return f"replaced {gone} by {come}"
    return f"dropped {gone}" if gone else f"added {come}" if come else ""
