"""Fits several modellers to one data set, and scores their models alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import FittedModel, Modeller, Progress, no_progress
from boxlab.errors import BoxlabError, InputError, Unsupported
from boxlab.registry import MODELLERS

_ROWS_AT_ONCE = 2000  # a prediction holds thousands of draws for each row


@dataclass(frozen=True)
class Scored:
    """A model and its errors. None where a figure does not apply or is not finite."""

    agent: str
    model: FittedModel
    train_rmse: float | None
    test_rmse: float | None
    test_nlpd: float | None  # the mean per row
    cautions: Sequence[str]


@dataclass(frozen=True)
class Discovery:
    models: Sequence[Scored]  # those with an elpd by elpd, then the formulas by training RMSE
    failures: Mapping[str, str]  # why an agent gave no model


def load_modeller(name: str) -> Modeller:
    factory = MODELLERS.load(name)
    if not (isinstance(factory, type) and issubclass(factory, Modeller)):
        raise InputError(
            f"{name!r} is not a modeller. Choose from: {', '.join(MODELLERS.names())}."
        )
    return factory()


def choose_baseline(
    inputs: Sequence[Column] = (), outcomes: Sequence[Column] = ()
) -> tuple[str, str | None]:
    """("pysr", None) where PySR is ready to run, otherwise ("operon", how to get PySR)."""
    try:
        load_modeller("operon").check(inputs, outcomes)
    except Unsupported:
        return "operon", None  # no formula fits these columns, so PySR would not help
    try:
        load_modeller("pysr").check(inputs, outcomes)
    except Unsupported as reason:
        return "operon", str(reason)
    return "pysr", None


def fit_and_score(
    modellers: Mapping[str, Modeller],
    training: Dataset,
    test: Dataset | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Discovery:
    """The held-out rows only score: they neither fit nor rank. Raises if no agent gives a model."""
    models: list[Scored] = []
    failures = {}
    for agent, modeller in modellers.items():
        try:
            modeller.check(training.inputs, training.outcomes)
            fitted = modeller.fit(training, seed, progress)
            progress(f"Scoring the models of {agent}")
            models += [_score(agent, model, training, test) for model in fitted]
        except BoxlabError as error:
            failures[agent] = str(error)
        except Exception as error:  # noqa: BLE001 - one agent's crash must not cost the others' work
            failures[agent] = f"{type(error).__name__}: {error}"
    if not models:
        reasons = " ".join(f"{agent}: {reason}" for agent, reason in failures.items())
        raise Unsupported(f"No agent could model {training.outcomes[0].name!r}. {reasons}")
    return Discovery(sorted(models, key=_rank), failures)


def _rank(scored: Scored) -> tuple[int, float]:
    if (elpd := finite(scored.model.elpd_loo)) is not None:
        return 0, -elpd
    return 1, math.inf if scored.train_rmse is None else scored.train_rmse


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _score(agent: str, model: FittedModel, training: Dataset, test: Dataset | None) -> Scored:
    cautions = list(model.cautions)
    test_rmse, test_nlpd = (
        (None, None) if test is None else (_rmse(model, test), _nlpd(model, test))
    )
    if test_nlpd is not None and not math.isfinite(test_nlpd):
        cautions.append("It gives no probability to a held-out row, so its test NLPD is infinite.")
    train_rmse = finite(_rmse(model, training))
    return Scored(agent, model, train_rmse, finite(test_rmse), finite(test_nlpd), cautions)


def _batches(data: Dataset) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(data), _ROWS_AT_ONCE)]


def _rmse(model: FittedModel, data: Dataset) -> float | None:
    """Of the predictive mean, which a category does not have."""
    if any(outcome.kind == "category" for outcome in data.outcomes):
        return None
    means = np.concatenate([model.predict(data.x[rows]).mean(axis=0) for rows in _batches(data)])
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean((means - data.y) ** 2)))


def _nlpd(model: FittedModel, data: Dataset) -> float | None:
    total = 0.0
    for rows in _batches(data):
        densities = model.log_density(data.x[rows], data.y[rows])
        if densities is None:
            return None
        total += float(densities.sum())
    return -total / len(data)
