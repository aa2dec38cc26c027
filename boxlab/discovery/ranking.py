"""A discovery's scores as the cells of one table, for the terminal and for the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from boxlab.core.data import Column
from boxlab.discovery.results import Discovery, Errors, Scored

NOTHING = "–"


@dataclass(frozen=True)
class Row:
    scored: Scored | None  # None for the pool
    place: str
    summary: str
    cells: dict[str, str]  # by heading


def ranking(found: Discovery, has_test: bool) -> list[Row]:
    """The pool, where it is more than one model, comes between the programs and the formulas."""
    rows = [
        Row(
            scored,
            scored.agent if scored.model.elpd_loo is None else str(place),
            scored.model.summary,
            _comparison(scored) | _errors(scored.errors, has_test),
        )
        for place, scored in enumerate(found.models, start=1)
    ]
    if found.pool is not None and sum(bool(each.model.weight) for each in found.models) > 1:
        cells = dict.fromkeys(rows[0].cells, NOTHING) | _errors(found.pool, has_test)
        ranked = sum(each.model.elpd_loo is not None for each in found.models)
        rows.insert(ranked, Row(None, "pool", "the programs, mixed by weight", cells))
    used = [name for name in rows[0].cells if any(row.cells[name] != NOTHING for row in rows)]
    return [Row(r.scored, r.place, r.summary, {name: r.cells[name] for name in used}) for r in rows]


def legend(rows: Sequence[Row], test_rows: int | None) -> Iterator[str]:
    headings = rows[0].cells
    if "elpd" in headings:
        yield (
            "elpd: leave-one-out log predictive density ± its standard error. Higher is better, "
            "and a search flatters its winner a little."
        )
    if "diff" in headings:
        yield "diff: from the best, paired by row. Within two standard errors, it may be chance."
    if "weight" in headings:
        yield "weight: the share in the pool."
    yield "RMSE: on the training rows, so it flatters flexible models."
    if "\n" in headings.get("RMSE", ""):
        yield "There is one for each target, in the order given."
    if test_rows is None:
        yield "Add --test FILE to score on held-out rows."
    else:
        yield f"Test figures: on {test_rows:,} held-out rows. Lower is better."
    if "test NLPD" in headings:
        yield "NLPD: negative log predictive density per row, which a formula does not have."


def with_error(value: float | None, error: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:.1f}" if error is None else f"{value:.1f} ± {error:.1f}"


def figure(value: float | None) -> str:
    """Three significant digits, or more in a whole number."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e7 else f"{value:#.3g}"


def kind_text(column: Column) -> str:
    if column.kind == "category":
        return f"{len(column.levels)} labels"
    if column.kind == "count" and column.levels:
        return f"ordinal, {column.levels[0]} to {column.levels[-1]}"
    if column.levels:
        return f"0 = {column.levels[0]}, 1 = {column.levels[1]}"
    return column.kind


def _comparison(scored: Scored) -> dict[str, str]:
    model, is_best = scored.model, scored.elpd_diff == 0 and not scored.elpd_diff_se
    return {
        "elpd": with_error(model.elpd_loo, model.elpd_se),
        "diff": NOTHING if is_best else with_error(scored.elpd_diff, scored.elpd_diff_se),
        "weight": NOTHING if model.weight is None else f"{model.weight:.2f}",
    }


def _errors(errors: Errors, has_test: bool) -> dict[str, str]:
    """With several targets there is an RMSE for each, since their units differ."""

    def each(key: str) -> str:
        figures = [figure(target[key]) for target in errors.by_target.values()]
        return NOTHING if set(figures) == {NOTHING} else "\n".join(figures)

    cells = {"RMSE": each("train_rmse")}
    if has_test:
        cells |= {"test RMSE": each("test_rmse"), "test NLPD": figure(errors.test_nlpd)}
    return cells
