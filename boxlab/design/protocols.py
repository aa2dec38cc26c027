"""A user's own protocol: read from a table, and scored beside ours of the same size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from boxlab.core.space import Design, Space
from boxlab.data.frames import as_table
from boxlab.data.names import matching
from boxlab.data.table import Table, Unit
from boxlab.design.batch.criteria import dealt
from boxlab.design.identifiability import Unidentified, unidentified
from boxlab.design.inquiry import Inquiry
from boxlab.design.parameters import listing
from boxlab.design.planning import Batch, Planner
from boxlab.design.requests import read_rules
from boxlab.design.run_sheet import by_subject
from boxlab.design.scaling import MAX_RUNS, Plans
from boxlab.design.sheets import Sheet
from boxlab.errors import InputError

_REPEATS = ("replicates", "repeats", "reps")
_COUNTS = (*_REPEATS, "n", "count", "counts", "runs", "subjects")


@dataclass(frozen=True)
class Protocol:
    designs: Sequence[Design]
    notes: Sequence[str] = ()
    units: Mapping[str, Unit] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Assessment(Batch):
    """A protocol's own figures, and `ours` of the same size."""

    sd_stderr: Mapping[str, Any]
    sd_now: Mapping[str, Any]
    unidentified: Sequence[Unidentified]
    ours: Batch | None = None
    saves: int | None = None  # the runs that ours can spare, and still teach as much
    notes: Sequence[str] = ()


def read_protocol(plan: Any, inquiry: Inquiry, **reading: Any) -> Protocol:
    """From a file, a DataFrame, a dict of columns, a batch or a list of designs."""
    space = inquiry.space
    if isinstance(plan, Protocol):
        return plan
    if isinstance(plan, Mapping) and all(np.ndim(column) == 1 for column in plan.values()):
        from pandas import DataFrame

        if len(set(map(len, plan.values()))) > 1:
            raise InputError("The plan's columns differ in length.")
        plan = DataFrame(dict(plan))
    if isinstance(plan, str | PathLike) or hasattr(plan, "columns"):
        names = [*getattr(space, "fields", ["design"]), *space.groups]
        # Doses of 1, 2, 3 and 6 would pass for three rows and their total.
        table = as_table(plan, summaries=True, expected=names, **reading)
        protocol = _from_table(table, inquiry, names)
    else:
        protocol = Protocol(space.read_all(getattr(plan, "designs", plan)))
    if not 0 < len(protocol.designs) <= MAX_RUNS:
        raise InputError(f"A plan has from 1 to {MAX_RUNS:,} runs, not {len(protocol.designs):,}.")
    return protocol


def rules_like(protocol: Protocol, space: Space, rules: Mapping[str, Any]) -> dict[str, Any]:
    """Ours has as many subjects as the protocol, who keep what its own keep, such as a dose."""
    blocks = by_subject(protocol.designs, space.groups)
    if len(blocks) == len(protocol.designs):
        return dict(rules)
    names = [name for name in blocks[0][0] if name not in space.groups]
    kept = [n for n in names if all(run[n] == block[0][n] for block in blocks for run in block)]
    found = {**rules, "subjects": len(blocks)}
    if len(kept) < len(names) and not rules.get("per_subject"):
        ordered = read_rules(found).ordered
        found["per_subject"] = [name for name in kept if name not in ordered]
    return found


def assess(protocol: Protocol, planner: Planner, compare: bool) -> Assessment:
    inquiry, plan, notes = planner.inquiry, list(protocol.designs), list(protocol.notes)
    rules, samples = planner.rules, None
    if rules.subjects:
        samples = max(round(len(plan) / rules.subjects / rules.replicates), 1) * rules.replicates
    plans = Plans(planner, inquiry, samples)
    own, ours, saves = plans.evaluation(plan), None, None
    if outside := sum(not _may_be_run(inquiry, design) for design in plan):
        notes.append(f"{outside:,} of the plan's runs lie outside the model's design space.")
    if compare:
        size = min(max(round(len(plan) / plans.step), plans.least), plans.most)
        if rules.subjects:
            size = min(rules.subjects // (rules.groups or 1), plans.most)
        if rules.per_subject:
            notes.append(f"In ours, each subject keeps one {listing(rules.per_subject)}.")
        ours = plans.plan(size)
        if rules.budget and (plans.cost(ours) or 0) > rules.budget:
            ours = plans.within_budget(min(size, plans.most_found))
        else:
            saves = _saving(plans, plan, size)
        if len(ours) != len(plan):
            notes.append(f"Under its rules ours has {len(ours):,} runs, and not {len(plan):,}.")
    return Assessment(
        **vars(plans.batch(plan)),
        sd_stderr=own.sd_stderr,
        sd_now=own.sd_now,
        unidentified=unidentified(plans, plan, ours),
        ours=plans.batch(ours) if ours else None,
        saves=saves,
        notes=notes,
    )


def _saving(plans: Plans, plan: Sequence[Design], size: int) -> int:
    """Only an advantage beyond the errors, or between the bounds, counts."""
    own, linearised = plans.evaluation(plan), plans.linearised
    goal = own.bounds[1] if own.bounds else own.eig

    def shortfall(size: int) -> tuple[float, float]:
        ours = plans.evaluation(plans.plan(size))
        return goal - (ours.bounds[0] if ours.bounds else ours.eig), ours.stderr

    gap, error = shortfall(size)
    if not gap < -2 * np.hypot(error, own.stderr):
        return 0
    enough = plans.smallest(shortfall, lambda each: -linearised.gain(each), size)  # type: ignore[union-attr]
    return max(len(plan) - (enough or size) * plans.step, 0)


def _may_be_run(inquiry: Inquiry, design: Design) -> bool:
    try:
        inquiry.space.parse(inquiry.space.named(design))
    except InputError:
        return False
    return True


def _from_table(table: Table, inquiry: Inquiry, names: Sequence[str]) -> Protocol:
    """Outcomes and the run's number are no part of a plan, so they get no note."""
    headers, groups = list(table.columns), inquiry.space.groups
    own = {header for name in names for header in matching(name, headers)}
    outcomes = [column.name for column in inquiry.outcomes]
    skipped = {header for name in (*outcomes, "run") for header in matching(name, headers)} - own
    others = [header for header in headers if header not in own | skipped]
    counted = {header: name for name in _COUNTS for header in matching(name, others)}
    if len(counted) > 1:
        raise InputError(f"{table.source}: {listing(counted)} could each count runs. Keep one.")
    columns = {h: cells for h, cells in table.columns.items() if h not in {*skipped, *counted}}
    sheet = Sheet(replace(table, columns=columns), inquiry.space, ())
    if len(designs := sheet.designs()) < len(table):
        gaps = next(note for note in sheet.notes if "incomplete" in note)
        raise InputError(f"{gaps.replace('left out', 'There are')} Complete or remove them.")
    if groups and 0 < sum(groups[0] in design for design in designs) < len(designs):
        raise InputError(f"{table.source}: Some rows have no {groups[0]}. Name one in every row.")
    if not counted:
        return Protocol(designs, sheet.notes, sheet.units)
    ((header, kind),) = counted.items()
    counts, blocks = _counts(table, header, designs), by_subject(designs, groups)
    if not any(groups and groups[0] in design for design in designs) or kind in _REPEATS:
        designs = [run for run, count in zip(designs, counts, strict=True) for _ in range(count)]
        meaning = "the number of runs at each setting"
    elif kind == "subjects":
        stated = {(run.get(groups[0]), count) for run, count in zip(designs, counts, strict=True)}
        if len(stated) != len(blocks):
            raise InputError(f"{table.source}: {header!r} must be the same in all of a schedule.")
        sizes = dict(stated)
        copies = [block for block in blocks for _ in range(sizes[block[0].get(groups[0])])]
        designs = dealt(inquiry, copies)
        meaning = "the number of new subjects on each schedule"
    else:
        raise InputError(
            f"{table.source}: {header!r} could count a sample's repeats, or the subjects on a "
            "schedule. Name it 'replicates' or 'subjects'."
        )
    note = f"{table.source}: Read {header!r} as {meaning}."
    return Protocol(designs, [note, *sheet.notes], sheet.units)


def _counts(table: Table, header: str, designs: Sequence[Design]) -> list[int]:
    counts, seen = table.numbers(header), dict[str, list[float]]()
    for row, (design, count) in enumerate(zip(designs, counts, strict=True)):
        if not (count >= 0 and count.is_integer()):
            raise table.error_at(row, header, "is not a number of runs.")
        seen.setdefault(repr(design), []).append(count)
    if counts.sum() > MAX_RUNS:
        raise InputError(f"A plan has from 1 to {MAX_RUNS:,} runs, not {counts.sum():,.0f}.")
    is_serial = len(counts) > 2 and np.all(counts == np.arange(1, len(counts) + 1))
    if is_serial or any(
        len(own) > 1 and sorted(own) == [*range(1, len(own) + 1)] for own in seen.values()
    ):
        raise InputError(
            f"{table.source}: {header!r} runs 1, 2, …, so it may number the runs or count them. "
            "Remove it, and give each run a row."
        )
    return list(map(int, counts))
