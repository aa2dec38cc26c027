"""Levenberg-Marquardt steps for a batch of trees."""

from dataclasses import replace

import numpy as np

from boxlab.core.data import Floats

from .effort import Effort
from .trees import Models, Table, predicted


def linearised(models: Models, table: Table, signs: Floats) -> tuple[Floats, Floats]:
    """Residuals, and their derivatives shaped (batch, parameters, points).

    A residual is an angle. It is the relative error when small, and passes smoothly through zeros
    and poles, where a logarithm would trap the fit.
    """
    slopes = np.zeros(signs.shape)
    ratio = predicted(models, table, signs, slopes) / table.y
    residuals = np.where(np.isnan(ratio), np.pi, 2 * np.arctan((ratio - 1) / (ratio + 1)))
    slopes *= (2 / (ratio + 1 / ratio))[:, None]
    slopes[~(np.abs(slopes) < 1e30)] = 0
    rows, columns = np.nonzero(models.free)
    return np.where(np.isnan(residuals), np.pi / 2, residuals), slopes[:, rows] * table.logs.T[
        columns
    ]


def fitted(models: Models, table: Table, steps: int, effort: Effort) -> tuple[Models, Floats]:
    """The models and their mean squared residuals, the best first."""
    signs, (batch, rows, _), count = (
        table.signs(models.odd),
        models.weights.shape,
        models.free.sum(),
    )
    residuals, jacobian = linearised(models, table, signs)
    losses, damping, idle = np.mean(residuals**2, axis=1), np.full(batch, 1e-2), 0
    for _ in range(steps):
        effort.spend(170 + 45 * rows + batch * len(table.y) * (0.05 * rows + 0.012 * count + 0.05))
        normal = jacobian @ jacobian.transpose(0, 2, 1)
        diagonal = np.einsum("bii->bi", normal)
        diagonal += damping[:, None] * (0.1 * diagonal + 1)
        try:
            change = np.linalg.solve(normal, jacobian @ residuals[..., None])[..., 0]
        except np.linalg.LinAlgError:
            break
        weights = models.weights.copy()
        weights[:, models.free] -= change
        new_residuals, new_jacobian = linearised(replace(models, weights=weights), table, signs)
        new_losses = np.mean(new_residuals**2, axis=1)
        idle = 0 if new_losses.min() < 0.997 * losses.min() else idle + 1
        is_worse = ~(new_losses < losses)
        weights[is_worse], new_losses[is_worse] = models.weights[is_worse], losses[is_worse]
        new_residuals[is_worse], new_jacobian[is_worse] = residuals[is_worse], jacobian[is_worse]
        models, losses = replace(models, weights=weights), new_losses
        residuals, jacobian = new_residuals, new_jacobian
        damping = np.maximum(damping * np.where(is_worse, 8, 0.15), 1e-12)
        if idle >= 5 or losses.min() < 1e-29:
            break
    order = np.argsort(losses)
    return models[order], losses[order]
