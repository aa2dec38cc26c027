"""For each finding, the experiment at which the suspected fault should show most clearly."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from boxlab.core.criticism import Criticism, Finding, PosteriorSample
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.posterior import Posterior, evenly_spaced
from boxlab.core.space import Design, Space
from boxlab.criticism.residuals import Residuals
from boxlab.criticism.significance import PRIORS
from boxlab.errors import InputError

_SMOOTH = ("residual_shape", "interaction", "groups", "changing_spread")
_DESIGNS = 256
_MOST_SMOOTHED = 200  # rows


def with_experiments(
    criticism: Criticism,
    sample: PosteriorSample,
    posterior: Posterior,
    space: Space,
    designs: Sequence[Design],
) -> Criticism:
    """Each is one of `designs`. A fault along a column that the design does not set has none."""
    inputs = np.array([space.inputs(design) for design in designs])
    names = {column.name for column in space.columns}
    outcomes, findings = [column.name for column in sample.data.outcomes], []
    for finding in criticism.findings:
        scores = None
        if designs and finding.name in PRIORS:
            scores = _prior_conflicts(posterior, inputs)
        elif designs and finding.outcome in outcomes and names.issuperset(finding.inputs):
            scores = _misfits(finding, sample, posterior.data, inputs)
        if scores is not None:
            best = designs[int(np.nan_to_num(scores, nan=-np.inf).argmax())]
            finding = replace(finding, experiment=space.named(best))
        findings.append(finding)
    return replace(criticism, findings=tuple(findings))


def designs_to_try(space: Space, measured: Iterable[Design], seed: int) -> list[Design]:
    """Those that may be run: the measured ones first, then all or a spread of the others."""
    repeats = []
    for design in measured:
        with suppress(InputError):  # a past measurement may lie outside the ranges
            repeats.append(space.parse(design))
    others = space.choices()
    if others is None:
        points = space.starting_points(_DESIGNS, np.random.default_rng(seed))
        others = [design for design in map(space.from_unit, points) if space.allows(design)]
    return list({space.format(design): design for design in (*repeats, *others)}.values())


def _misfits(finding: Finding, sample: PosteriorSample, fitted: Dataset, inputs: Floats) -> Floats:
    data, columns = sample.data, fitted.inputs
    place = [column.name for column in data.outcomes].index(str(finding.outcome))
    y, replicates = data.y[:, place], sample.replicates[:, :, place]
    if data.outcomes[place].kind == "category":  # whether a row has the label that it was given
        y, replicates = np.ones(len(y)), 1.0 * (replicates == y)
    found = Residuals(data.outcomes[place], y, replicates)
    residuals = np.arcsinh(found.observed.stretched[:, 0] / 3)  # so that no outlier rules
    # The sample has either the fitted columns, in perhaps fewer rows, or all the rows.
    points = np.vstack([data.x if data.inputs == columns else fitted.x, inputs])
    measured, offered = np.split(_coordinates(columns, points), [len(data)])
    # A replicate tells noise from misfit, and a replicate of the first row shows a drift.
    row = 0 if finding.name == "autocorrelation" else np.abs(residuals).argmax()
    distances = np.linalg.norm(offered - measured[row], axis=1)
    if finding.name not in _SMOOTH:
        return np.asarray(-distances)
    if finding.name == "changing_spread":
        residuals = np.abs(residuals) - np.abs(residuals).mean()
    along = [column.name in finding.inputs or not finding.inputs for column in columns]
    chosen = [column for column, is_along in zip(columns, along, strict=True) if is_along]
    measured, offered = np.split(_coordinates(chosen, points[:, along]), [len(data)])
    return np.asarray(_expected_square(measured, residuals, offered) - 1e-9 * distances)


def _prior_conflicts(posterior: Posterior, inputs: Floats) -> Floats | None:
    if (prior := posterior.prior()) is None:
        return None
    draws = np.arange(posterior.draw_count)
    return np.array(
        [
            _standardised_gap(
                *(each.simulate(row[None], draws, 0)[:, 0] for each in (prior, posterior))
            )
            for row in inputs
        ]
    )


def _standardised_gap(prior: Floats, posterior: Floats) -> float:
    """How far the outcome that the data suggest lies from the one that the priors do."""
    gap = np.nanmedian(posterior, axis=0) - np.nanmedian(prior, axis=0)
    spreads = [np.nanmean(np.abs(v - np.nanmedian(v, axis=0)), axis=0) for v in (prior, posterior)]
    return float(np.linalg.norm(gap / np.maximum(np.hypot(*spreads), 1e-100)))


def _coordinates(columns: Sequence[Column], points: Floats) -> Floats:
    """Each input over a range of 1, with a gap in the middle, and an indicator for each label."""
    return np.column_stack(
        [
            x[:, None] == np.unique(x)
            if column.kind == "category"
            else np.nan_to_num((x - np.nanmin(x)) / (np.nanmax(x) - np.nanmin(x) or 1), nan=0.5)
            for column, x in zip(columns, points.T, strict=True)
        ]
    ).astype(float)


def _expected_square(measured: Floats, residuals: Floats, offered: Floats) -> Floats:
    """Of a new residual, under a Gaussian process: T-optimality, with that as the rival model."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rows = evenly_spaced(len(measured), _MOST_SMOOTHED)
    kernel = kernels.ConstantKernel(0.5) * kernels.Matern(0.3, (0.03, 3.0), nu=2.5)
    process = GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.5, (0.01, 2.0)))
    with warnings.catch_warnings(action="ignore"):  # a length at its bound does no harm
        process.fit(measured[rows], residuals[rows] / np.sqrt(np.mean(residuals[rows] ** 2)))
        mean, spread = process.predict(offered, return_std=True)
    return np.asarray(mean**2 + spread**2)
