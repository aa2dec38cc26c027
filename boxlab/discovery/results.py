"""Fits several modellers to one data set, and scores their models alike."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import logsumexp

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel, Progress, no_progress
from boxlab.data.dataset import quoted
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.lineup import Entrant
from boxlab.errors import BoxlabError, InputError, Interrupted, Unsupported

_ROWS_AT_ONCE = 2000  # a prediction holds thousands of draws for each row

NOTHING = "–"
INTERRUPTED = "Interrupted: these are the best models so far, not the result of a whole search."


def is_repeated(interrupt: BaseException) -> bool:
    """Whether Ctrl-C was pressed again while the first was still being handled."""
    presses, error = 0, cast(BaseException | None, interrupt)
    while error is not None:
        presses += type(error) is KeyboardInterrupt
        error = error.__context__
    return presses > 1


@dataclass(frozen=True)
class Errors:
    """None where a figure does not apply or is not finite. An RMSE is over all outcomes."""

    train_rmse: float | None = None
    test_rmse: float | None = None
    test_nlpd: float | None = None  # the mean per row
    test_nlpd_se: float | None = None
    by_target: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)  # each RMSE


@dataclass(frozen=True)
class ScoredModel:
    agent: str
    model: FittedModel
    errors: Errors
    cautions: Sequence[str]
    elpd_diff: float | None = None  # from the first model's
    elpd_diff_se: float | None = None  # paired by row

    @property
    def is_formula(self) -> bool:
        return self.model.source.replace("\n", "; ") == self.model.summary


@dataclass(frozen=True)
class Discovery:
    models: Sequence[ScoredModel]  # by agent, each in its own order; formulas last
    pool: Errors | None  # of the best agent's models, mixed by their weights
    failures: Mapping[str, str]  # why an agent gave no model
    interrupted: bool = False

    @property
    def programs(self) -> list[FittedProgram]:
        """Those of the best agent that has any."""
        fitted = [(s.agent, s.model) for s in self.models if isinstance(s.model, FittedProgram)]
        return [model for agent, model in fitted if agent == fitted[0][0]]

    def winners(self) -> list[ScoredModel]:
        """Each agent's best."""
        best: dict[str, ScoredModel] = {}
        for scored in self.models:
            best.setdefault(scored.agent, scored)
        return list(best.values())


class _Predictions(NamedTuple):
    train_means: Floats | None
    test_means: Floats | None
    test_densities: Floats | None


def fit_and_score(
    entrants: Mapping[str, Entrant],
    training: Dataset,
    test: Dataset | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Discovery:
    """The held-out rows only score: they neither fit nor rank. Raises if no agent gives a model.

    Agents that can start from a formula go last, and get the best one. After Ctrl-C the models so
    far are scored; if there is none, or at a second Ctrl-C, it is raised.
    """
    fitted: dict[str, list[FittedModel]] = {}
    scored: dict[str, list[ScoredModel]] = {}
    pools, failures = {}, {}

    def score(agent: str) -> None:
        predictions = [_predict(model, training, test) for model in fitted[agent]]
        pools[agent] = _pool(fitted[agent], predictions, training, test)
        scored[agent] = [
            ScoredModel(agent, model, _errors(each, training, test), _cautions(model, each))
            for model, each in zip(fitted[agent], predictions, strict=True)
        ]

    @contextmanager
    def noting_failure(agent: str) -> Iterator[None]:
        try:
            yield
        except BoxlabError as error:
            failures[agent] = str(error)
        except Exception as error:  # noqa: BLE001 - one agent's crash must not cost the others' work
            failures[agent] = f"{type(error).__name__}: {error}"

    agents, interrupted = sorted(entrants, key=lambda name: entrants[name].takes_formula), False
    try:
        for agent in agents:
            formulas = [each for own in scored.values() for each in own if each.is_formula]
            formula = min(formulas, key=_rank).model.source if formulas else None
            with noting_failure(agent):
                fitted[agent] = _fit(entrants[agent], formula, training, seed, progress)
                progress(f"Scoring the models of {agent}")
                score(agent)
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, Interrupted):
            fitted[agent] = interrupt.result
        if not fitted or is_repeated(interrupt):
            raise
        interrupted = True
        progress("Interrupted. Scoring the models so far; a second Ctrl-C stops at once")
        for agent in [name for name in agents if name not in scored and name not in failures]:
            if agent in fitted:
                with noting_failure(agent):
                    score(agent)
            else:
                failures[agent] = "It had none when the search was interrupted."
        if not scored:
            raise
    # An agent's order stands: it puts last a model whose chains failed, whatever its elpd.
    ranked = sorted(filter(None, scored.values()), key=lambda own: _rank(own[0]))
    if not ranked:
        reasons = " ".join(f"{agent}: {reason}" for agent, reason in failures.items())
        raise Unsupported(f"No agent could model {quoted(training.outcomes)}. {reasons}")
    best = ranked[0][0]
    models = [_compared(each, best) for own in ranked for each in own]
    return Discovery(models, pools[best.agent], failures, interrupted)


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _fit(
    entrant: Entrant, formula: str | None, data: Dataset, seed: int, progress: Progress
) -> list[FittedModel]:
    entrant.modeller.check(data.inputs, data.outcomes)
    if formula is not None and entrant.takes_formula:
        try:
            return entrant.seeded(formula).fit(data, seed, progress)
        except InputError as error:
            progress(f"Searching without the formula. {error}")
    return entrant.modeller.fit(data, seed, progress)


def _rank(scored: ScoredModel) -> tuple[int, float]:
    if (elpd := finite(scored.model.elpd_loo)) is not None:
        return 0, -elpd
    return 1, math.inf if scored.errors.train_rmse is None else scored.errors.train_rmse


def _compared(scored: ScoredModel, best: ScoredModel) -> ScoredModel:
    elpd, top = finite(scored.model.elpd_loo), finite(best.model.elpd_loo)
    if elpd is None or top is None:
        return scored
    rows, top_rows = scored.model.elpd_by_row, best.model.elpd_by_row
    error = None
    if rows is not None and top_rows is not None:
        error = math.sqrt(len(rows) * np.var(np.subtract(rows, top_rows), ddof=1))
    return replace(scored, elpd_diff=elpd - top, elpd_diff_se=finite(error))


def _batches(data: Dataset) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(data), _ROWS_AT_ONCE)]


def _means(model: FittedModel, data: Dataset | None) -> Floats | None:
    """A category has none."""
    if data is None or any(outcome.kind == "category" for outcome in data.outcomes):
        return None
    try:
        return np.concatenate([model.predict(data.x[rows]).mean(axis=0) for rows in _batches(data)])
    except InputError:  # an input so far from the data that the prediction overflows
        return np.full(data.y.shape, np.inf)


def _densities(model: FittedModel, data: Dataset) -> Floats | None:
    parts = []
    for rows in _batches(data):
        if (part := model.log_density(data.x[rows], data.y[rows])) is None:
            return None
        parts.append(part)
    return np.concatenate(parts)


def _predict(model: FittedModel, training: Dataset, test: Dataset | None) -> _Predictions:
    densities = None if test is None else _densities(model, test)
    return _Predictions(_means(model, training), _means(model, test), densities)


def _cautions(model: FittedModel, predictions: _Predictions) -> list[str]:
    cautions = list(model.cautions)
    _, means, densities = predictions
    if means is not None and not np.isfinite(means).all():
        cautions.append("It has no finite prediction for a held-out row, and so no test RMSE.")
    if densities is not None and not np.isfinite(densities).all():
        cautions.append("It gives no probability to a held-out row, so its test NLPD is infinite.")
    return cautions


def _pool(
    models: Sequence[FittedModel],
    predictions: Sequence[_Predictions],
    training: Dataset,
    test: Dataset | None,
) -> Errors | None:
    members = [(m.weight, each) for m, each in zip(models, predictions, strict=True) if m.weight]
    if not members:
        return None
    weights = np.array([weight for weight, _ in members], dtype=float)
    weights /= weights.sum()
    train, held_out, densities = (
        None if any(part is None for part in parts) else np.array(parts)
        for parts in zip(*(each for _, each in members), strict=True)
    )
    mixed = _Predictions(
        None if train is None else np.tensordot(weights, train, 1),
        None if held_out is None else np.tensordot(weights, held_out, 1),
        None if densities is None else logsumexp(densities, axis=0, b=weights[:, None]),
    )
    return _errors(mixed, training, test)


def _errors(predictions: _Predictions, training: Dataset, test: Dataset | None) -> Errors:
    def rmse(means: Floats | None, data: Dataset | None, columns: int | slice) -> float | None:
        if means is None or data is None:
            return None
        with np.errstate(over="ignore"):
            return finite(np.sqrt(np.mean((means - data.y)[:, columns] ** 2)))

    def both(columns: int | slice) -> dict[str, float | None]:
        return {
            "train_rmse": rmse(predictions.train_means, training, columns),
            "test_rmse": rmse(predictions.test_means, test, columns),
        }

    by_target = {outcome.name: both(place) for place, outcome in enumerate(training.outcomes)}
    nlpd = error = None
    if (densities := predictions.test_densities) is not None and np.isfinite(densities).all():
        nlpd = -float(densities.mean())
        if len(densities) > 1:
            error = float(densities.std(ddof=1)) / math.sqrt(len(densities))
    overall = both(slice(None))
    return Errors(overall["train_rmse"], overall["test_rmse"], nlpd, error, by_target)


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
            scored.agent if scored.model.elpd_loo is None else str(place),
            scored.model.summary,
            _comparison(scored) | _error_cells(scored.errors, has_test),
        )
        for place, scored in enumerate(found.models, start=1)
    ]
    if found.pool is not None and sum(bool(each.model.weight) for each in found.models) > 1:
        cells = dict.fromkeys(rows[0].cells, NOTHING) | _error_cells(found.pool, has_test)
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


def _comparison(scored: ScoredModel) -> dict[str, str]:
    model, is_best = scored.model, scored.elpd_diff == 0 and not scored.elpd_diff_se
    return {
        "elpd": with_error(model.elpd_loo, model.elpd_se),
        "diff": NOTHING if is_best else with_error(scored.elpd_diff, scored.elpd_diff_se),
        "weight": NOTHING if model.weight is None else f"{model.weight:.2f}",
    }


def _error_cells(errors: Errors, has_test: bool) -> dict[str, str]:
    """With several targets there is an RMSE for each, since their units differ."""

    def each(key: str) -> str:
        figures = [figure(target[key]) for target in errors.by_target.values()]
        return NOTHING if set(figures) == {NOTHING} else "\n".join(figures)

    cells = {"RMSE": each("train_rmse")}
    if has_test:
        cells |= {"test RMSE": each("test_rmse"), "test NLPD": figure(errors.test_nlpd)}
    return cells
