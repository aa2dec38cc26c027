"""Says in words what a revision changed, and which finding asked for it."""

from collections.abc import Iterable, Iterator, Sequence

from boxlab.core.criticism import Finding

from . import moves
from .forms import Form


def describe_change(old: Form, new: Form, findings: Sequence[Finding]) -> str:
    """A sentence for each finding that it answers, and one for whatever else scored better."""
    by_cause: dict[str, list[str]] = {}
    for text, causes in _changes(old, new):
        prompts = (each for each in findings if _asks_for(each, text, causes))
        by_cause.setdefault(next(map(_cited, prompts), ""), []).append(text)
    unasked = by_cause.pop("", None)
    sentences = [f"For the finding {why}: {'; '.join(texts)}." for why, texts in by_cause.items()]
    if unasked:
        lead = "From a wider search" if sentences else "From a wider search, not a finding"
        sentences.append(f"{lead}: {'; '.join(unasked)}.")
    return " ".join(" ".join(sentences).split())


def _asks_for(finding: Finding, change: str, causes: Sequence[moves.Move]) -> bool:
    """A finding that names inputs speaks only of those, unless the remedy is in no input."""
    in_no_input = moves.likelihoods in causes or change.endswith("the mean")
    on_topic = in_no_input or not finding.inputs or any(name in change for name in finding.inputs)
    return on_topic and any(move in causes for move in moves.REMEDIES.get(finding.name, ()))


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
