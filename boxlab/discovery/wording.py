"""What the terminal and the page both say of a discovery, in the same words and digits."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import ParameterSummary
from boxlab.discovery.results import Discovery, Errors, ScoredModel, finite

NOTHING = "–"
GIVEN_THE_FORM = "Posterior medians, with intervals that take this model's form as true."

_LONGEST_LISTED = 8  # entries of one parameter


@dataclass(frozen=True)
class Row:
    scored: ScoredModel | None  # None for the pool
    place: str
    summary: str
    cells: dict[str, str]  # by heading


def ranking(found: Discovery, has_test: bool) -> list[Row]:
    """The pool, where it is more than one model, comes between the programs and the formulas."""
    rows = [
        Row(
            scored,
            scored.agent if scored.is_formula else str(place),
            scored.model.summary,
            _comparison(scored) | _error_cells(scored.errors, has_test),
        )
        for place, scored in enumerate(found.models, start=1)
    ]
    if found.pool is not None and sum(bool(each.model.weight) for each in found.models) > 1:
        cells = dict.fromkeys(rows[0].cells, NOTHING) | _error_cells(found.pool, has_test)
        programs = sum(not each.is_formula for each in found.models)
        rows.insert(programs, Row(None, "pool", "the model average, by weight", cells))
    used = [name for name in rows[0].cells if any(row.cells[name] != NOTHING for row in rows)]
    return [replace(row, cells={name: row.cells[name] for name in used}) for row in rows]


def legend(found: Discovery, rows: Sequence[Row], test_rows: int | None) -> Iterator[str]:
    headings = rows[0].cells
    if "log evidence" in headings:
        yield "First is the simplest that the data cannot tell from the best; it may weigh less."
        yield "weight: the model's posterior probability, and its share in the average."
        yield "log evidence: how probable the model made the data. Weight also counts its prior."
    elif "weight" in headings:
        yield "weight: the model's share in the average."
    if "elpd" in headings:
        yield "elpd: leave-one-out log density ± standard error. Higher is better."
    if "diff" in headings:
        yield "diff: elpd less the first model's, paired by row."
    if "RMSE" in headings:
        yield "RMSE: on the training rows, so it flatters flexible models."
    if "\n" in headings.get("RMSE", ""):
        yield "There is one for each target, in the order given."
    if "test NLPD" in headings or found.validation:
        yield "NLPD: negative log predictive density per row. Lower is better."
    if "test cover" in headings:
        yield "cover: the share of rows in the 90% band."
    if test_rows is None:
        yield "Add --test FILE to score on held-out rows."
    else:
        yield f"Test figures are on {test_rows:,} held-out rows."
    yield from found.remarks


def outlook(found: Discovery) -> Iterator[str]:
    """What the model average should score on new rows, and what it did."""
    if expected := found.validation:
        score = with_error(expected.nlpd, expected.stderr, 2)
        yield f"Expected on new rows: NLPD {score}, by {expected.method}."
    elif found.models[0].model.elpd_loo is not None:
        yield "The search was not validated, and its elpd may promise more than new rows will give."
    errors = found.errors
    if errors.test_nlpd is not None:
        score, share = with_error(errors.test_nlpd, errors.test_nlpd_se, 2), errors.test_coverage
        band = "" if share is None else f", with {share:.0%} in the 90% band"
        yield f"On the held-out rows: NLPD {score}{band}."


@dataclass(frozen=True)
class Estimates:
    """A model's parameters. Those with many entries are apart, by name."""

    listed: Sequence[ParameterSummary]
    long: Mapping[str, Sequence[ParameterSummary]]

    @classmethod
    def of(cls, estimates: Sequence[ParameterSummary]) -> "Estimates":
        named: dict[str, list[ParameterSummary]] = {}
        for each in estimates:
            named.setdefault(name_and_label(each)[0], []).append(each)
        long = {name: own for name, own in named.items() if len(own) > _LONGEST_LISTED}
        return cls([each for name, own in named.items() if name not in long for each in own], long)


def name_and_label(each: ParameterSummary) -> tuple[str, str]:
    """`effect[north]` is an entry of `effect`. A target's name with brackets may precede it."""
    entry = re.fullmatch(r"((?:.*: )?\w+)\[(.*)\]", each.name, re.DOTALL)
    return (entry[1], entry[2]) if entry else (each.name, "")


def estimate_cells(each: ParameterSummary) -> list[str]:
    """Its name, estimate, standard deviation and interval."""
    estimate, sd, low, high = (
        to_precision(value, _scale(each)) for value in (each.estimate, each.sd, each.low, each.high)
    )
    return [each.name, estimate, sd, f"{low} to {high}"]


def vector_text(name: str, entries: Sequence[ParameterSummary]) -> str:
    ordered = sorted(entries, key=lambda each: each.estimate)
    low, high = (
        f"{to_precision(each.estimate, _scale(each))} {each.name.removeprefix(name)}"
        for each in (ordered[0], ordered[-1])
    )
    return f"{name}: {len(entries):,} values, from {low} to {high}"


def to_precision(value: float, sd: float) -> str:
    """To the second digit of the standard deviation."""
    if not (0 < sd < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    places = 1 - math.floor(math.log10(sd))
    if -6 <= places <= 7 and abs(value) < 1e12:
        return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"
    digits = math.floor(math.log10(max(abs(value), sd))) + places
    return f"{value:.{min(digits, 15)}e}"


def probability(value: float) -> str:
    """Nothing is shown as certain."""
    return "<0.01" if value < 0.005 else ">0.99" if value >= 0.995 else f"{value:.2f}"


def likeliest_first(terms: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(terms.items(), key=lambda pair: -pair[1])


def with_error(value: float | None, error: float | None, places: int = 1) -> str:
    if value is None:
        return NOTHING
    return f"{value:z.{places}f}" + ("" if error is None else f" ± {error:.{places}f}")


def figure(value: float | None) -> str:
    """Three significant digits, or more in a whole number."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e7 else f"{value:#.3g}"


def kind_text(column: Column, data: Dataset) -> str:
    """How a column of `data` is read, with its role."""
    if column.kind == "category":
        parts = [f"{len(column.levels)} labels"]
    elif column.kind == "count" and column.levels:
        parts = [f"ordinal, {column.levels[0]} to {column.levels[-1]}"]
    elif column.levels:
        parts = [f"0 = {column.levels[0]}, 1 = {column.levels[1]}"]
    else:
        parts = ["dates" if column.dates else column.kind]
    if column.role:
        parts.append(f"as the {column.role}")
    if column in data.inputs:
        if gaps := np.isnan(data.x[:, data.inputs.index(column)]).sum():
            parts.append(f"{gaps:,} missing")
    elif data.censored is not None:
        censored = np.count_nonzero(data.censored[:, data.outcomes.index(column)])
        parts += [f"{censored:,} censored"] * bool(censored)
    return ", ".join(parts)


def _scale(each: ParameterSummary) -> float:
    """A heavy tail can make the standard deviation far larger than the estimate or its interval."""
    return min(each.sd, 2 * (each.estimate - each.low), 2 * (each.high - each.estimate))


def _comparison(scored: ScoredModel) -> dict[str, str]:
    model, is_first = scored.model, scored.elpd_diff == 0 and not scored.elpd_diff_se
    return {
        "weight": NOTHING if model.weight is None else probability(model.weight),
        "log evidence": with_error(finite(model.log_evidence()), None),
        "elpd": with_error(finite(model.elpd_loo), finite(model.elpd_se)),
        "diff": NOTHING if is_first else with_error(scored.elpd_diff, scored.elpd_diff_se),
    }


def _error_cells(errors: Errors, has_test: bool) -> dict[str, str]:
    """With several targets there is an RMSE for each, since their units differ."""

    def each(key: str) -> str:
        figures = [figure(target[key]) for target in errors.by_target.values()]
        return NOTHING if set(figures) == {NOTHING} else "\n".join(figures)

    cells = {"RMSE": each("train_rmse")}
    if has_test:
        cells["test RMSE"] = each("test_rmse")
        cells["test NLPD"] = with_error(errors.test_nlpd, None, 3)
        share = errors.test_coverage
        cells["test cover"] = NOTHING if share is None else f"{share:.0%}"
    return cells
