"""A finding's plot, as strict JSON of bounded size. `plots.draw_finding` draws it.

A chart has `x_label`, `y_label`, `layers`, and may have `ticks` (labels for 0, 1, ...). A layer has
a `kind` (points, line, band, bars, level or mark), its numbers, and may have a `label`, a `colour`
and a `size`.
"""

from typing import Any, TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.criticism.directions import Axis

Chart: TypeAlias = dict[str, Any]

_MOST_POINTS = 300
_MOST_TICKS = 30


def along(axis: Axis, values: Floats, label: str, level: float, as_groups: bool = False) -> Chart:
    """The values against an axis, with their local means."""
    if not (axis.is_label or as_groups):
        x, means = _local_means(axis, values)
        layers = [_points(axis.values, values), _layer("line", "local mean", x=x, y=means)]
        return _chart(axis.label, label, *layers, _layer("level", "expected", y=level))
    means = _level_means(axis, values)
    jitter = 0.4 * ((np.arange(len(values)) * 0.618) % 1 - 0.5)
    shown = _evenly(axis.levels, _MOST_POINTS)
    chart = _chart(
        axis.label,
        label,
        _points(axis.codes + jitter, values),
        _layer("points", "group mean", x=shown, y=means[shown]) | {"colour": 1, "size": 2},
        _layer("level", "expected", y=level),
    )
    return chart | ({"ticks": _level_names(axis)} if axis.levels <= _MOST_TICKS else {})


def crossed(axis: Axis, other: Axis, residuals: Floats) -> Chart:
    """Residuals along one input, in a colour for each part of another."""
    if other.is_label:
        trends = np.bincount(other.codes, axis.line * residuals)
        levels = np.argsort(trends)[_evenly(other.levels, 4)]
        names = _level_names(other)
        parts = {
            f"{other.label} = {names[level]}": other.codes == level for level in sorted(levels)
        }
    else:
        parts = {f"low {other.label}": other.ranks < 0.5, f"high {other.label}": other.ranks >= 0.5}
    layers = []
    for colour, (name, rows) in enumerate(parts.items()):
        part = Axis(axis.column, axis.codes[rows] if axis.is_label else axis.values[rows])
        x, means = _local_means(part, residuals[rows], most=_MOST_TICKS if axis.is_label else 4)
        points = _points(part.values, residuals[rows], _MOST_POINTS // len(parts))
        layers += [
            points | {"colour": colour},
            _layer("line", name, x=x, y=means) | {"colour": colour},
        ]
    chart = _chart(axis.label, "residual", *layers, _layer("level", y=0.0))
    return chart | ({"ticks": _level_names(axis)} if axis.is_label else {})


def in_order(residuals: Floats) -> Chart:
    shown = residuals[:_MOST_POINTS]
    line = _layer("line", x=np.arange(1, len(shown) + 1), y=shown) | {"colour": 0, "size": 0.5}
    return _chart("row", "residual", line, _layer("level", y=0.0))


def against(x_name: str, x: Floats, y_name: str, y: Floats) -> Chart:
    return _chart(f"residual of {x_name}", f"residual of {y_name}", _points(x, y))


def quantiles(observed: Floats, reference: Floats) -> Chart:
    """Sorted residuals against what the model expects of them."""
    count = len(observed)
    ends = np.r_[: min(count, 20), max(count - 20, 0) : count]
    shown = np.union1d(_evenly(count, 100), ends)
    simulated = np.sort(reference[:, :200], axis=0)[shown]
    low, middle, high = np.quantile(simulated, [0.025, 0.5, 0.975], axis=1)
    return _chart(
        "expected residual",
        "observed residual",
        _layer("band", "95% of the model's tables", x=middle, low=low, high=high),
        _layer("points", "data", x=middle, y=np.sort(observed)[shown]),
    )


def uniformity(observed: Floats, reference: Floats) -> Chart:
    grid = np.linspace(0, 1, 41)
    tables = np.sort(np.column_stack([observed, reference[:, :200]]), axis=0)
    shares = np.array([np.searchsorted(table, grid) for table in tables.T]) / len(tables)
    shares -= shares[1:].mean(axis=0)
    low, high = np.quantile(shares[1:], [0.025, 0.975], axis=0)
    return _chart(
        "leave-one-out PIT",
        "share of rows below, less expected",
        _layer("band", "95% of the model's tables", x=grid, low=low, high=high),
        _layer("line", "data", x=grid, y=shares[0]),
    )


def histogram(observed: float, reference: Floats, label: str) -> Chart:
    low, high = np.quantile(reference, [0.002, 0.998])
    if np.array_equal(reference, np.rint(reference)) and high - low < 1e6:
        step = (high - low) // 30 + 1
        edges = np.arange(np.floor(low) - 0.5, high + step + 0.5, step)
    else:
        edges = np.histogram_bin_edges(reference, 30, (low, high))
    heights = np.histogram(reference, edges)[0] / len(reference)
    bars = _layer("bars", "the model's tables", x=edges, y=heights)
    return _chart(label, "share of tables", bars, _layer("mark", "data", x=observed))


def in_prior(name: str, median: float, prior: Floats) -> Chart:
    edges = np.histogram_bin_edges(prior, 30, tuple(np.quantile(prior, [0.01, 0.99])))
    bars = _layer("bars", "prior", x=edges, y=np.histogram(prior, edges)[0] / len(prior))
    return _chart(name, "share of draws", bars, _layer("mark", "posterior median", x=median))


def power_scaled(name: str, draws: Floats, log_prior: Floats) -> Chart:
    order = np.argsort(draws)
    shown = _evenly(len(draws), 80)
    layers = []
    for colour, power in enumerate((0.8, 1.0, 1.25)):
        log_weights = (power - 1) * log_prior[order]
        shares = np.cumsum(np.exp(log_weights - log_weights.max()))
        x, y = draws[order][shown], shares[shown] / shares[-1]
        layers.append(
            _layer("line", f"prior to the power {power:g}", x=x, y=y) | {"colour": colour}
        )
    return _chart(name, "posterior probability below", *layers)


def _chart(x_label: str, y_label: str, *layers: Chart) -> Chart:
    return {"x_label": x_label, "y_label": y_label, "layers": list(layers)}


def _layer(kind: str, label: str = "", **numbers: Any) -> Chart:
    layer = {key: _rounded(values) for key, values in numbers.items()}
    return {"kind": kind, **layer, **({"label": label} if label else {})}


def _rounded(values: Any) -> float | list[float]:
    values = np.asarray(values, float)
    finite = values if np.isfinite(values).all() else np.nan_to_num(values)
    rounded = [float(f"{value:.8g}") for value in finite.ravel().tolist()]
    return rounded if values.ndim else rounded[0]


def _points(x: Floats, y: Floats, most: int = _MOST_POINTS) -> Chart:
    shown = _evenly(len(x), most)
    return _layer("points", x=x[shown], y=np.round(y[shown], 3))


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _local_means(axis: Axis, values: Floats, most: int = 16) -> tuple[Floats, Floats]:
    """The mean at each of a few levels, or else a kernel smoother from one end to the other.

    The kernel is in ranks, so that each mean is of about as many rows on a skewed axis too.
    """
    if not len(values):
        return values, values
    windows = int(np.clip(len(values) // 6, 3, most))
    if axis.is_label or axis.levels <= (most if axis.is_repeated else windows):
        return np.unique(axis.values), _level_means(axis, values)
    spaced = np.argsort(axis.values)[_evenly(len(values), 2 * windows + 1)]
    x, firsts = np.unique(axis.values[spaced], return_index=True)
    weights = np.exp(-2 * (windows * (axis.ranks - axis.ranks[spaced[firsts], None])) ** 2)
    return x, weights @ values / weights.sum(axis=1)


def _level_means(axis: Axis, values: Floats) -> Floats:
    return np.bincount(axis.codes, values) / np.bincount(axis.codes)


def _level_names(axis: Axis) -> list[str]:
    levels = axis.column.levels if axis.column else ()
    return [levels[int(v)] if 0 <= v < len(levels) else f"{v:g}" for v in np.unique(axis.values)]
