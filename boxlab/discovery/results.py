"""Fits several modellers to one data set, and scores their models alike."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, logsumexp

from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel, Modeller, Progress, Validation, no_progress
from boxlab.data.dataset import MIN_ROWS, quoted, rows_text
from boxlab.discovery.fitted import FittedProgram
from boxlab.discovery.lineup import Entrant
from boxlab.discovery.scoring import BAND, RowScores, draws_for, log_scores, row_scores
from boxlab.errors import BoxlabError, InputError, Interrupted, Unsupported
from boxlab.inference.average import Pool, standard_error

INTERRUPTED = "Interrupted: these are the best models so far, not the result of a whole search."

_LEFT_SIDE = re.compile(r'^\s*("[^"]*"\s*|[^=\["]*)=')
_MOST_SCORED = {"training": 10_000, "held-out": 50_000}

# Held-out rows contradict a figure if they differ from it both surely and by enough to matter.
_SURE_ERRORS, _SURE_P_VALUE = 2.5, 0.006
_LEAST_GAP, _LEAST_SHORTFALL = 0.1, 0.05  # in nats a row, and in coverage


def is_repeated(interrupt: BaseException) -> bool:
    """Whether Ctrl-C was pressed again while the first was still being handled."""
    presses, error = 0, cast(BaseException | None, interrupt)
    while error is not None:
        presses += type(error) is KeyboardInterrupt
        error = error.__context__
    return presses > 1


@dataclass(frozen=True)
class Errors:
    """None where a figure does not apply or is not finite. Each is over all outcomes."""

    train_rmse: float | None = None
    test_rmse: float | None = None
    test_nlpd: float | None = None  # the mean per row
    test_nlpd_se: float | None = None
    test_coverage: float | None = None  # of the central 90% band
    by_target: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredModel:
    agent: str
    model: FittedModel
    errors: Errors
    cautions: Sequence[str]
    takes_gaps: bool = False  # if not, it was fitted and scored on the complete rows
    is_users: bool = False  # whether its mean is the formula that the user gave
    elpd_diff: float | None = None  # from the first model's
    elpd_diff_se: float | None = None  # paired by row

    @property
    def is_formula(self) -> bool:
        return self.model.source.replace("\n", "; ") == self.model.summary


@dataclass(frozen=True)
class Discovery:
    models: Sequence[ScoredModel]  # by agent, each in its own order; formulas last
    average: FittedModel  # the best agent's models, mixed by their weights, or else the first
    pool: Errors | None  # of that mixture, if there are weights
    failures: Mapping[str, str]  # why an agent gave no model
    interrupted: bool = False
    contradictions: Sequence[str] = ()  # what the held-out rows say against the average's claims
    remarks: Sequence[str] = ()  # on how the figures were made

    @property
    def programs(self) -> list[FittedProgram]:
        """Those of the best agent that has any."""
        fitted = [(s.agent, s.model) for s in self.models if isinstance(s.model, FittedProgram)]
        return [model for agent, model in fitted if agent == fitted[0][0]]

    @property
    def validation(self) -> Validation | None:
        return self.models[0].model.validation

    @property
    def errors(self) -> Errors:
        """Of `average`."""
        return self.pool or self.models[0].errors

    def winners(self) -> list[ScoredModel]:
        """Each agent's best."""
        best: dict[str, ScoredModel] = {}
        for scored in self.models:
            best.setdefault(scored.agent, scored)
        return list(best.values())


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
    scored: dict[str, Discovery] = {}
    failures = {}

    def score(agent: str) -> None:
        scored[agent] = _score(agent, entrants[agent], fitted[agent], training, test)

    def baseline() -> Callable[[Dataset], str] | None:
        formulas = [each for own in scored.values() for each in own.models if each.is_formula]
        if not formulas:
            return None
        best = min(formulas, key=_rank)
        return _formula_finder(entrants[best.agent].modeller, training, best.model.source, seed)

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
            with noting_failure(agent):
                fitted[agent] = _fit(entrants[agent], baseline(), training, seed, progress)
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
    if not scored:
        reasons = " ".join(f"{agent}: {reason}" for agent, reason in failures.items())
        raise Unsupported(f"No agent could model {quoted(training.outcomes)}. {reasons}")
    # An agent's own order stands, whatever the elpd of its models.
    ranked = sorted(scored.values(), key=lambda own: _rank(own.models[0]))
    models = [_compared(each, ranked[0].models[0]) for own in ranked for each in own.models]
    return replace(ranked[0], models=models, failures=failures, interrupted=interrupted)


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def usable_rows(data: Dataset, takes_gaps: bool) -> NDArray[np.bool_]:
    return np.asarray(takes_gaps | ~np.isnan(data.x).any(axis=1))


def _given_to(modeller: Modeller, data: Dataset) -> Dataset:
    """The rows that it can be fitted to. Raises `Unsupported` if there are too few."""
    if data.censored is not None and data.censored.any() and not modeller.takes_censored:
        raise Unsupported("It cannot fit censored values, and to take them as exact would bias it.")
    rows = usable_rows(data, modeller.takes_gaps)
    if rows.all():
        return data
    if rows.sum() < MIN_ROWS:
        raise Unsupported(f"It needs {MIN_ROWS} rows with no gap in an input, not {rows.sum()}.")
    return data.rows(rows)


def _formula_finder(
    modeller: Modeller, training: Dataset, formula: str, seed: int
) -> Callable[[Dataset], str]:
    """A formula that has seen all rows would leak them into a fold, so a fold finds its own."""

    def find(data: Dataset) -> str:
        if np.array_equal(data.x, training.x, equal_nan=True):
            return formula
        try:
            return modeller.fit(_given_to(modeller, data), seed)[0].source
        except BoxlabError:  # such as too few rows; the fold goes on without one
            return ""

    return find


def _fit(
    entrant: Entrant,
    baseline: Callable[[Dataset], str] | None,
    data: Dataset,
    seed: int,
    progress: Progress,
) -> list[FittedModel]:
    entrant.modeller.check(data.inputs, data.outcomes)
    data = _given_to(entrant.modeller, data)
    if baseline is not None and entrant.takes_formula:
        try:
            return entrant.seeded(baseline).fit(data, seed, progress)
        except InputError as error:
            progress(f"Searching without the formula. {error}")
    return entrant.modeller.fit(data, seed, progress)


def _score(
    agent: str,
    entrant: Entrant,
    models: Sequence[FittedModel],
    training: Dataset,
    test: Dataset | None,
) -> Discovery:
    """One agent's models, and their average."""
    takes_gaps = entrant.modeller.takes_gaps
    scorer = _Scorer(training, test, takes_gaps)
    sides = _right_sides(entrant.formula or "")
    users = next((m for m in models if any(side in m.summary for side in sides)), None)
    densities = [scorer.densities(model) for model in models]
    scored = []
    for model, own in zip(models, densities, strict=True):
        errors, cautions = scorer.errors(model, own)
        cautions = [*model.cautions, *scorer.cautions, *cautions]
        scored.append(ScoredModel(agent, model, errors, cautions, takes_gaps, model is users))

    average, mixed, pool = models[0], densities[0], None
    if members := [place for place, model in enumerate(models) if model.weight]:
        average, mixed, pool = models[members[0]], densities[members[0]], scored[members[0]].errors
    if len(members) > 1:
        average = Pool([models[place] for place in members])
        parts = [own for place in members if (own := densities[place]) is not None]
        weights = np.array([[models[place].weight] for place in members], dtype=float)
        is_whole = len(parts) == len(members)
        mixed = logsumexp(parts, axis=0, b=weights / weights.sum()) if is_whole else None
        pool, _ = scorer.errors(average, mixed)
    against = _contradictions(models[0], pool or scored[0].errors, mixed, scorer.test)
    remarks = scorer.remarks(average)
    return Discovery(scored, average, pool, {}, False, list(against), list(remarks))


def _right_sides(formula: str) -> list[str]:
    """As a summary gives them: without the target's name, and with single spaces."""
    sides = (_LEFT_SIDE.sub("", line) for line in re.split(r"[;\n]", formula))
    return [" ".join(side.split()) for side in sides if side.strip()]


class _Scorer:
    """Scores models on the rows that they can predict. `cautions` say which those are."""

    def __init__(self, training: Dataset, test: Dataset | None, takes_gaps: bool) -> None:
        self.cautions: list[str] = []
        self._remarks: list[str] = []

        def scored_rows(data: Dataset, which: str, done: str) -> Dataset:
            rows = usable_rows(data, takes_gaps)
            if not rows.all():
                self.cautions.append(
                    f"It was {done} {rows.sum():,} of the {len(data):,} {which} rows, since the "
                    f"others have a gap{' or a new label' * (which != 'training')} in an input."
                )
            if len(data) > (most := _MOST_SCORED[which]):
                self._remarks.append(f"Scores use {most:,} of the {which} rows, picked at random.")
                rows &= np.random.default_rng(0).permutation(len(data)) < most
            return data.rows(rows)

        self.training = scored_rows(training, "training", "fitted to")
        self.test = (scored_rows(test, "held-out", "scored on") or None) if test else None
        self._span = np.ptp(training.y, axis=0)

    def densities(self, model: FittedModel) -> Floats | None:
        return log_scores(model, self.test) if self.test else None

    def errors(self, model: FittedModel, densities: Floats | None) -> tuple[Errors, list[str]]:
        """With cautions on the figures that are missing."""
        train = self._row_scores(model, self.training, bands=False)
        test = self._row_scores(model, self.test, bands=True) if self.test else None

        def figures(columns: int | slice) -> dict[str, float | None]:
            inside = None if test is None else test.covered
            return {
                "train_rmse": _rmse(train.squared_errors[:, columns]),
                "test_rmse": _rmse(test.squared_errors[:, columns]) if test else None,
                "test_coverage": None if inside is None else float(inside[:, columns].mean()),
            }

        by_target = {each.name: figures(place) for place, each in enumerate(self.training.outcomes)}
        errors, cautions = Errors(**figures(slice(None)), by_target=by_target), []
        if test and np.isinf(test.squared_errors).any():
            cautions.append("It has no finite prediction for a held-out row, and so no test RMSE.")
        if densities is None:
            return errors, cautions
        if not np.isfinite(densities).all():
            infinite = "It gives no probability to a held-out row, so its test NLPD is infinite."
            return errors, [*cautions, infinite]
        error = standard_error(densities / len(densities))
        return replace(errors, test_nlpd=-float(densities.mean()), test_nlpd_se=error), cautions

    def remarks(self, model: FittedModel) -> Iterator[str]:
        tables = {"training": self.training} | ({"held-out": self.test} if self.test else {})
        if any(data.censored is not None and data.censored.any() for data in tables.values()):
            yield "An RMSE leaves out the censored values, so judge by the NLPD."
        yield from self._remarks
        for name, data in tables.items():
            if count := draws_for(model, len(data)):
                yield f"Each {name} row's mean and band come from {count:,} draws."

    def _row_scores(self, model: FittedModel, data: Dataset, bands: bool) -> RowScores:
        try:
            return row_scores(model, data, self._span, bands)
        except InputError:  # an input so far from the data that the prediction overflows
            return RowScores(np.full(data.y.shape, np.inf), None)


def _rmse(squared_errors: Floats) -> float | None:
    known = squared_errors[~np.isnan(squared_errors)]
    with np.errstate(over="ignore"):
        return finite(math.sqrt(max(known.mean(), 0))) if len(known) else None


def _contradictions(
    first: FittedModel, errors: Errors, densities: Floats | None, test: Dataset | None
) -> Iterator[str]:
    if test is None:
        return
    if densities is not None and (impossible := int((~np.isfinite(densities)).sum())):
        yield (
            f"The models give no probability to {rows_text(impossible)} of the {len(test):,} held "
            "out, so the test NLPD is infinite."
        )
    if (expected := first.validation) and errors.test_nlpd is not None and len(test) > 1:
        # Log scores are skewed, so a few lucky rows understate their own spread.
        usual = 0 if first.elpd_by_row is None else first.elpd_by_row.std() / math.sqrt(len(test))
        gap = errors.test_nlpd - expected.nlpd
        error = math.hypot(max(errors.test_nlpd_se or 0, usual), expected.stderr or 0)
        if abs(gap) > max(_SURE_ERRORS * error, _LEAST_GAP):
            yield (
                f"The held-out rows score {'worse' if gap > 0 else 'better'} than expected: their "
                f"NLPD is {errors.test_nlpd:.2f}, not {expected.nlpd:.2f}, a difference of "
                f"{abs(gap):.2f} ± {error:.2f} a row. {_meaning_of(gap, test)}"
            )
    for name, own in errors.by_target.items():
        yield from too_sure(name, own["test_coverage"], len(test))


def too_sure(name: str, share: float | None, rows: int) -> Iterator[str]:
    """A sentence if this `share` of the held-out rows, in the band, is surely too few."""
    if share is not None and share < BAND - _LEAST_SHORTFALL:
        hits = share * rows
        if betainc(rows - hits, hits + 1, 1 - BAND) < _SURE_P_VALUE:  # a binomial's tail
            yield (
                f"The {BAND:.0%} bands for {name!r} hold only {share:.0%} of the "
                f"{rows:,} held-out rows, so the predictions are too sure."
            )


def _meaning_of(gap: float, test: Dataset) -> str:
    if gap < 0:
        return "They may differ from the training rows, or be easier than the folds were."
    groups = [column.role == "group" for column in test.inputs]
    if new := int(np.isnan(test.x[:, groups]).any(axis=1).sum()):
        return f"A group that was never measured is harder to predict, as in {rows_text(new)} here."
    return "Expect less of the models on rows like these."


def _rank(scored: ScoredModel) -> tuple[bool, int, float]:
    """Programs first. An elpd is a sum, so only those of equally many rows can be compared."""
    model = scored.model
    if (elpd := finite(model.elpd_loo)) is not None:
        return scored.is_formula, -_rows_scored(model), -elpd
    error = scored.errors.train_rmse
    return scored.is_formula, 1, math.inf if error is None else error


def _rows_scored(model: FittedModel) -> int:
    return 0 if model.elpd_by_row is None else len(model.elpd_by_row)


def _compared(scored: ScoredModel, best: ScoredModel) -> ScoredModel:
    elpd, top = finite(scored.model.elpd_loo), finite(best.model.elpd_loo)
    if elpd is None or top is None:
        return scored
    rows, top_rows = scored.model.elpd_by_row, best.model.elpd_by_row
    if rows is None or top_rows is None:
        return replace(scored, elpd_diff=elpd - top)
    if len(rows) != len(top_rows):
        return scored
    error = standard_error(np.subtract(rows, top_rows))
    return replace(scored, elpd_diff=elpd - top, elpd_diff_se=finite(error))
