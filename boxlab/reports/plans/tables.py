"""A study's plan in tables and sentences, which the terminal and the page share."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from boxlab.core.reading import count_of
from boxlab.design.background import Background
from boxlab.design.parameters import Marginal, elements, listing
from boxlab.design.planning import Batch
from boxlab.design.protocols import Assessment
from boxlab.design.run_sheet import by_subject
from boxlab.design.sample_size import SampleSize
from boxlab.reports.advice import gain_name, gain_text
from boxlab.reports.sheets import BLANK, Sheet, rounded
from boxlab.text import spelled_value

Named = Mapping[str, Any]

MOST_PARAMETERS = 40


def schedules(runs: Sequence[Named], groups: Sequence[str]) -> list[tuple[list[Named], int]]:
    """Each different schedule with its number of subjects. Empty if no subject has two samples."""
    blocks = by_subject(map(dict, runs), groups)
    if len(blocks) == len(runs):
        return []
    kinds: dict[str, list[list[Named]]] = {}
    for block in blocks:
        bare: list[Named] = [{n: v for n, v in run.items() if n != groups[0]} for run in block]
        kinds.setdefault(repr(bare), []).append(bare)
    return [(same[0], len(same)) for same in kinds.values()]


def counted(runs: Sequence[Named]) -> list[tuple[Named, int]]:
    """The distinct settings in rising order, with their counts."""
    counts, settings = Counter(map(repr, runs)), {repr(run): run for run in runs}
    ordered = sorted(
        settings.values(),
        key=lambda run: [
            (0, v) if isinstance(v, int | float) else (1, str(v)) for v in run.values()
        ],
    )
    return [(run, counts[repr(run)]) for run in ordered]


def size_text(batch: Batch, groups: Sequence[str]) -> str:
    subjects = sum(count for _, count in schedules(batch.designs, groups))
    runs = count_of(len(batch.designs), "run")
    return f"{runs} on {count_of(subjects, 'subject')}" if subjects else runs


def settings_table(batch: Batch, groups: Sequence[str]) -> Sheet:
    names = list(dict.fromkeys(name for run in batch.designs for name in run))
    if not (kinds := schedules(batch.designs, groups)):
        rows = [
            [*(spelled_value(run.get(name, "new")) for name in names), f"{count:,}"]
            for run, count in counted(batch.designs)
        ]
        return Sheet("", [*names, "runs"], rows, labels=0)
    names.remove(groups[0])
    rows = []
    for number, (samples, subjects) in enumerate(kinds, 1):
        for place, (run, count) in enumerate(counted(samples)):
            first = ("", "") if place else (str(number), f"{subjects:,}")
            rows.append([*first, *(spelled_value(run.get(n, "new")) for n in names), str(count)])
    return Sheet("", ["schedule", "subjects", *names, "samples each"], rows, labels=0)


def precision_table(now: Mapping[str, Marginal], batches: Mapping[str, Batch]) -> Sheet | None:
    after = {heading: elements(batch.sd) for heading, batch in batches.items() if batch.sd}
    if not (names := [name for name in now if any(name in sds for sds in after.values())]):
        return None
    rows = [
        [name, figure(now[name].mean, now[name].sd), figure(now[name].sd)]
        + [figure(sds[name]) if name in sds else BLANK for sds in after.values()]
        for name in names[:MOST_PARAMETERS]
    ]
    note = f"And {len(names) - len(rows):,} more, which the JSON has." * (len(names) > len(rows))
    return Sheet("", ["parameter", "mean now", "sd now", *after], rows, note)


def comparison_table(protocol: Assessment, background: Background) -> Sheet:
    both = {"yours": protocol} | ({"ours": protocol.ours} if protocol.ours else {})
    groups, in_nats = background.inquiry.space.groups, not background.inquiry.for_decision
    rows = [
        ["size", *(size_text(each, groups) for each in both.values())],
        [gain_name(in_nats), *(gain_text(each, in_nats, 3) for each in both.values())],
    ]
    if protocol.cost is not None:
        rows.append(["cost", *(f"{e.cost:,g}" if e.cost else BLANK for e in both.values())])
    return Sheet("", ["", *both], rows)


def saving_text(protocol: Assessment, groups: Sequence[str]) -> str:
    runs = len(protocol.designs)
    if protocol.saves is None or protocol.ours is None:
        return ""
    if not protocol.saves:
        if protocol.bounds or protocol.ours.bounds:
            return "The bounds do not show that ours saves any runs."
        if protocol.ours.eig - protocol.eig > 2 * math.hypot(protocol.ours.stderr, protocol.stderr):
            return "Ours gains more, but not by enough to save a run."
        return "Ours saves no runs: yours is as good."
    subjects = sum(count for _, count in schedules(protocol.ours.designs, groups))
    fewer = (runs - protocol.saves) * subjects // len(protocol.ours.designs)
    return (
        f"Ours saves {'at least ' * bool(protocol.bounds or protocol.ours.bounds)}"
        f"{protocol.saves:,} of your {runs:,} runs ({protocol.saves / runs:.0%}): it gains as much "
        f"with {runs - protocol.saves:,}{', on ' + count_of(fewer, 'subject') if fewer else ''}."
    )


def needed_text(needed: SampleSize) -> str:
    goal = listing(f"{sd:.3g} for {name}" for name, sd in needed.targets.items())
    if not needed.runs:
        return f"No more experiments are needed: the posterior's standard deviation meets {goal}."
    subjects = f" on {count_of(needed.subjects, 'subject')}" if needed.subjects else ""
    low, high = needed.between
    doubt = f" Simulation error allows from {low:,} to {high:,}." * (low < high)
    return (
        f"A standard deviation of {goal} needs {needed.runs:,} "
        f"experiment{'s' * (needed.runs > 1)}{subjects}.{doubt}"
    )


def curve_table(needed: SampleSize) -> Sheet:
    names = list(needed.targets)[:6]
    rows = [
        [
            f"{p.runs:,}",
            *(f"{p.sd[name]:.4g}" for name in names),
            "needed" * (p.runs == needed.runs),
        ]
        for p in needed.curve
    ]
    return Sheet("", ["runs", *(f"sd of {name}" for name in names), ""], rows, labels=0)


def figure(value: float, scale: float | None = None) -> str:
    """Three digits, or as many as a standard deviation `scale` makes worth showing."""
    return rounded(value, scale) if scale else f"{float(f'{value:.3g}'):g}"
