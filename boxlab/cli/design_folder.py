"""`boxlab design FOLDER`: the next experiment, under the models that `boxlab discover` found."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from boxlab.cli.output import messages, print_json, results, showing_progress
from boxlab.core.criticism import Finding
from boxlab.core.data import Dataset
from boxlab.core.modelling import Progress
from boxlab.data.cells import DecimalMark
from boxlab.data.dataset import encode_like
from boxlab.data.reader import read_table
from boxlab.data.table import Unit, check_same_unit
from boxlab.design.lab import batch_size
from boxlab.design.planning import Advice
from boxlab.design.pool_planning import MINOR_WEIGHT, PoolPlanner
from boxlab.design.sheets import Sheet, with_further_rows
from boxlab.discovery.fit import ProgramError
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.folder import Stored, refitted
from boxlab.discovery.values import check_values
from boxlab.errors import InferenceWarning, InputError
from boxlab.files import write_whole
from boxlab.inference.average import Pool
from boxlab.model.spaces import DeclaredSpace, Real
from boxlab.reports.advice import show_advice
from boxlab.text import tidy


def design_from_folder(
    stored: Stored,
    *,
    data: Path | None,
    candidates: Path | None,
    batch: int,
    plot: Path | None,
    sheet: str | None,
    decimal: DecimalMark | None,
    seed: int,
    as_json: bool,
) -> None:
    batch = batch_size(batch)
    with (
        showing_progress(log_steps=False) as progress,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", InferenceWarning)
        models, notes, units = list(stored.models), list(stored.notes), [stored.units]
        offered = None
        if candidates is not None:
            offered = Sheet(candidates, _any_design(stored), (), decimal)
            designs, costs = offered.designs(), offered.costs()
            units.append(offered.units)
        if data is not None:
            names = [column.name for column in stored.data.outcomes + stored.data.inputs]
            table = read_table(data, expected=names, sheet=sheet, decimal=decimal)
            encoded = encode_like(table, stored.data)
            units.insert(1, encoded.units)
        _check_units(units)
        if data is not None:
            rows, note = with_further_rows(stored.data, encoded, Pool(models))
            notes += [*(f"{encoded.source}: {each}" for each in encoded.notes), note]
            if len(rows) > len(stored.data):
                _check_outcomes(rows, encoded.source)
                models, failures = refitted(stored, rows, progress)
                notes += failures

        progress("Scoring designs")
        models, failures = _without_row_latents(models)
        pool, notes = Pool(models), notes + failures
        planner = PoolPlanner(pool, models[0].data, stored.design, seed)
        advice = planner.advise(batch, designs, costs) if offered else planner.advise(batch)
        advice = replace(advice, findings=_findings(models[0], seed, progress))
        picture = io.BytesIO()
        if plot is not None:
            progress("Drawing")
            _draw(planner, advice).savefig(picture, format=plot.suffix[1:].lower(), dpi=150)

    notes += offered.notes if offered else []
    doubts = [str(each.message) for each in caught if each.category is InferenceWarning]
    doubts += [] if models[0].converged else ["The best model's chains disagree on how it fits."]
    remarks, weights = list(_on_inputs(planner.usage, len(pool.members))), _weights(pool)
    for line in notes + [f"Warning: {doubt}" for doubt in doubts]:
        messages.print(tidy(line), soft_wrap=True)
    if as_json:
        extras = {"rows": len(models[0].data), "models": weights, "warnings": doubts}
        print_json(asdict(advice) | extras | {"notes": notes + remarks})
    else:
        _show(advice, len(models[0].data), weights, remarks)
    if plot is not None:
        write_whole(plot, picture.getvalue())
        messages.print(f"The plot is in {plot}", soft_wrap=True)


def _any_design(stored: Stored) -> DeclaredSpace:
    """A candidate may lie outside the ranges, but has a known label, and is whole if they were."""
    declared: dict[str, Any] = {}
    for column in stored.data.inputs:
        field = stored.design[column.name]
        if isinstance(field, list) and isinstance(field[0], str):
            field = list(column.levels)
        elif column.kind == "count" and not isinstance(field, tuple):
            field = range(2**31)
        elif column.kind == "real":
            field = Real(0, 1, bounded=False)
        declared[column.name] = field
    return DeclaredSpace(declared)


def _check_units(tables: Sequence[Mapping[str, Unit]]) -> None:
    for place, later in enumerate(tables):
        for earlier in tables[:place]:
            for name in earlier.keys() & later.keys():
                check_same_unit(name, earlier[name], later[name])


def _check_outcomes(rows: Dataset, source: str) -> None:
    try:
        check_values(rows)
    except InputError as error:
        raise InputError(f"{source}: {error} Run `boxlab discover` on the whole table.") from None


def _without_row_latents(models: list[FittedProgram]) -> tuple[list[FittedProgram], list[str]]:
    """The EIG would count what a row tells of its own latent, which is of no use for the next."""
    unfit = [model for model in models if model.weight and model.has_row_latents()]
    why = "has a latent for each row, which the stored draws cannot integrate out."
    kept = [model for model in models if model not in unfit]
    if not any(model.weight for model in kept):
        raise InputError(f"Cannot design under {unfit[0].summary}: it {why}")
    return kept, [f"Left out {each.summary} ({each.weight:.1%}): it {why}" for each in unfit]


def _findings(best: FittedProgram, seed: int, progress: Progress) -> Sequence[Finding]:
    """Those that were stored, unless the rows have changed since."""
    if best.criticism is not None:
        return best.criticism.findings
    from boxlab.criticism.predictive import PredictiveCritic

    progress("Checking the best model")
    try:
        checked = [PredictiveCritic().criticise(fit.posterior_sample(), seed) for fit in best.fits]
    except ProgramError as error:
        warnings.warn(f"The best model could not be checked. {error}", InferenceWarning, 1)
        return []
    return [finding for each in checked for finding in each.findings]


def _weights(pool: Pool) -> dict[str, float]:
    weights: dict[str, float] = {}
    for place, member in enumerate(pool.members):
        name = member.summary + f" (model {place + 1})" * (member.summary in weights)
        weights[name] = float(pool.weights[place])
    return weights


def _on_inputs(usage: Mapping[str, float], models: int) -> Iterator[str]:
    for name, share in usage.items():
        if not share:
            who = "No model uses it" if models > 1 else "The model does not use it"
            yield f"{name!r} does not matter. {who}, so any value will do."
        elif share < MINOR_WEIGHT:
            yield f"{name!r} matters only in models that have {share:.1%} of the weight."


def _show(advice: Advice, rows: int, weights: Mapping[str, float], remarks: Sequence[str]) -> None:
    subject = (
        f"which of these {len(weights)} models is true, and about their parameters"
        if len(weights) > 1
        else "the parameters of this model"
    )
    results.print(f"Measurements so far: {rows:,}. Learning about {subject}:")
    for summary, weight in weights.items():
        results.print(f"{weight:7.1%}  {tidy(summary)}", soft_wrap=True)
    if advice.findings:
        results.print()
    show_advice(results, advice, {})
    if remarks:
        results.print()
    for line in remarks:
        results.print(tidy(line))


def _draw(planner: PoolPlanner, advice: Advice) -> Any:
    from boxlab.design.plot import Surface, plot_surface

    fields = planner.whole_space.fields
    used = {name: field for name, field in fields.items() if planner.usage[name]}
    surface = Surface(planner.whole_space, used or fields, planner.estimate, is_slow=True)
    return plot_surface(surface, advice, planner.measured)
