"""The grades of whole runs, and the measures over their epochs."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from boxlab.errors import InputError
from boxlab.runner.rows import count_reliable
from boxlab.suites.challenges.answers import Epoch
from boxlab.suites.challenges.grading import Grade, each_grade
from boxlab.suites.challenges.problems import ChallengeSet, Problem, natural_order

Graded = tuple[Epoch, Grade]


@dataclass(frozen=True)
class Summary:
    """Of one run's main problems, or of its checkpoints. None: there is nothing to measure."""

    run: str
    kind: str
    epochs: int
    problems: int
    graded: int  # problems that have a truth
    accuracy: float | None  # over those, and over the epochs
    stderr: float | None  # of that mean, from the spread between epochs
    reliable: int | None  # problems right in 4 epochs of 5; it takes 5 epochs or more


def mark(
    epochs: Sequence[Epoch], challenges: ChallengeSet, is_named: bool, **options: Any
) -> tuple[list[Graded], list[Summary] | None]:
    """A set that the user `is_named` decides what is expected. Otherwise records speak first.

    After Ctrl-C it gives the grades so far, and no summary, which would pass for the whole run's.
    """
    plan: list[tuple[Epoch, Problem]] = []
    for run in dict.fromkeys(epoch.run for epoch in epochs):
        own = [epoch for epoch in epochs if epoch.run == run]
        expected = _expected(own, challenges, is_named)
        plan += [(epoch, problem) for epoch in own for problem in expected]
    answers = [(p, getattr(e.answers.get(p.problem_id), "text", None)) for e, p in plan]
    graded: list[Graded] = []
    try:
        for (epoch, _), grade in zip(plan, each_grade(answers, **options), strict=True):
            graded.append((epoch, _explained(grade, epoch)))
    except KeyboardInterrupt:
        return graded, None
    groups: dict[tuple[str, str], list[Graded]] = {}
    for (epoch, problem), pair in zip(plan, graded, strict=True):
        kind = "main" if problem.index is None else "checkpoints"
        groups.setdefault((epoch.run, kind), []).append(pair)
    return graded, [_summary(*key, group) for key, group in groups.items()]


def _expected(epochs: Sequence[Epoch], challenges: ChallengeSet, is_named: bool) -> list[Problem]:
    asked = {name: problem for epoch in epochs for name, problem in epoch.asked.items()}
    known: Mapping[str, Problem] = asked if asked and not is_named else challenges.problems
    tried = {name for epoch in epochs for name in (*epoch.answers, *epoch.asked)}
    if unknown := tried - known.keys():
        where = "the challenges" if is_named else "boxlab's own challenges"
        remedy = "Check their ids" if is_named else "Name theirs with --challenges PATH"
        raise InputError(f"These are not among {where}: {listed(unknown)}. {remedy}.")
    if changed := [name for name in asked if not is_asked_alike(asked[name], known[name])]:
        raise InputError(f"These were asked in another version: {listed(changed)}.")
    kinds = {known[name].index is None for name in tried}
    chosen = [problem for problem in known.values() if (problem.index is None) in kinds]
    return sorted(chosen, key=lambda problem: natural_order(problem.problem_id))


def is_asked_alike(first: Problem, second: Problem) -> bool:
    return all(getattr(first, k) == getattr(second, k) for k in ("setup", "question", "template"))


def listed(names: Any, most: int = 10) -> str:
    ordered = sorted(names, key=natural_order)
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(name[:120] for name in ordered[:most]) + rest


def _explained(grade: Grade, epoch: Epoch) -> Grade:
    if (reason := epoch.unfinished.get(grade.problem_id)) is None:
        return grade
    return replace(grade, detail=f"Its episode failed, and `boxlab run` resumes it. {reason}")


def _summary(run: str, kind: str, group: Sequence[Graded]) -> Summary:
    by_epoch: dict[int, list[bool]] = {}
    for epoch, grade in group:
        if grade.solved is not None:
            by_epoch.setdefault(epoch.number, []).append(grade.solved)
    means = [statistics.fmean(solved) for solved in by_epoch.values()]
    reliable = count_reliable((grade.problem_id, grade.solved) for _, grade in group)
    return Summary(
        run,
        kind,
        epochs=len({epoch.number for epoch, _ in group}),
        problems=len({grade.problem_id for _, grade in group}),
        graded=len({grade.problem_id for _, grade in group if grade.solved is not None}),
        accuracy=statistics.fmean(means) if means else None,
        stderr=statistics.stdev(means) / len(means) ** 0.5 if len(means) > 1 else None,
        reliable=reliable[0] if reliable else None,
    )
