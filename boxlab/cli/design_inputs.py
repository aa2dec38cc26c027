"""From the models and tables that `boxlab design` is given to a lab that has been told its data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from boxlab.data.cells import DecimalMark
from boxlab.design.sources import fits_among
from boxlab.errors import InputError
from boxlab.progress import report

if TYPE_CHECKING:
    from boxlab.core.space import Space
    from boxlab.design.lab import Lab


class Inputs(NamedTuple):
    lab: "Lab"
    tables: dict[str, Any]  # as `plan_study` takes them
    notes: list[str]


def read_inputs(
    models: Sequence[str],
    *,
    about: Sequence[str],
    predict_at: Path | None,
    parameters: Mapping[str, Any],
    tolerance: float | None,
    data: Path | None,
    candidates: Path | None,
    evaluate: Path | None,
    sheet: str | None,
    mark: DecimalMark | None,
    seed: int,
    is_cold: bool = False,
) -> Inputs:
    others = {
        "--about": about,
        "--set": parameters,
        "--tolerance": tolerance is not None,
        "a second model": models[1:],
    }
    stored = fits_among(models, others)
    # Only now, so that these load while PyMC does in a sandboxed program's worker.
    from boxlab.core.seeds import Seeds
    from boxlab.design.fitted import FittedSpace, inquiry_under
    from boxlab.design.lab import Lab
    from boxlab.design.protocols import read_protocol
    from boxlab.design.sheets import Sheet, check_units, further_rows
    from boxlab.model import kept
    from boxlab.model.loader import require_world

    if is_cold:
        kept.turn_on()
    measured, further, notes, units = None, None, list[str](), []
    space: Space
    if stored and stored.are_systems:
        from boxlab.design.courses import SEARCH_AGAIN

        if data:
            raise InputError(f"A folder of systems takes no --data. {SEARCH_AGAIN}")
        space = inquiry_under(stored, seed).space
        units.append(stored.units)
    elif stored:
        stored = replace(stored, may_be_told_again=False)  # it is told only the further rows
        space = fitted = FittedSpace(stored)
        units.append(stored.units)
        if data:
            further, own_units, notes = further_rows(data, stored, mark, sheet)
            units.append(own_units)
    else:
        reading: dict[str, Any] = {"sheet": sheet, "decimal": mark} if data else {}
        worlds = {name: require_world(name, parameters, data, **reading) for name in models}
        world = worlds[models[0]]
        space = world.space_for(Seeds.split(seed))
        measured = Sheet(data, space, world.outcomes(), mark, sheet) if data else None
    offered, wanted = (p and Sheet(p, space, (), mark) for p in (candidates, predict_at))
    tables = [table for table in (measured, offered, wanted) if table]
    check_units(units := [*units, *(table.units for table in tables)])
    if wanted and not wanted.designs():
        raise InputError(f"{predict_at} lists no design to predict at.")
    where = wanted.designs() if wanted else ()
    lab = Lab(stored or worlds, about=about, predict_at=where, seed=seed, tolerance=tolerance)
    report("Reading the measurements")
    if measured:
        measured.each(lab.tell)
    if further:
        for x, y in zip(further.x, further.y, strict=True):
            lab.tell(fitted.design_at(x), y)
    found: dict[str, Any] = {}
    if offered:
        found |= {"candidates": offered.designs(), "costs": offered.costs()}
    if evaluate:
        found["evaluate"] = read_protocol(evaluate, lab.background().inquiry, decimal=mark)
        check_units([*units, found["evaluate"].units])
    return Inputs(lab, found, notes + [note for table in tables for note in table.notes])
