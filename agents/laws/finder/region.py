"""Finding inputs at which the law has a value, and staying among them."""

import numpy as np

from boxlab.core.data import Floats

from .lab import Lab, Steps

_CANDIDATES = 60
_WIDTH = 3.0  # of a range, in units of the spread
_EXPLANATIONS = 8  # that are weighed for each invalid experiment


def find_valid(lab: Lab) -> Steps[Floats | None]:
    """An ordinary point with a value other than zero."""
    attempt = 0
    while lab.left:
        point = lab.allowed(_guess(lab, attempt))
        attempt += 1
        if _is_usable((yield from lab.measure(point))):
            return point if lab.is_bounded else (yield from _made_ordinary(lab, point))
    return None


def _is_usable(outcome: float) -> bool:
    return bool(np.isfinite(outcome) and outcome)


def _guess(lab: Lab, attempt: int) -> Floats:
    rng, size = lab.rng, lab.size
    if lab.is_bounded:
        margin = 0.25 if attempt < 3 else 0.0
        return within(lab, rng.uniform(margin, 1 - margin, size))
    fractions, above_one = rng.uniform(0.2, 0.95, size), rng.uniform(1.05, 1.55, size)
    whole = 3.0 + rng.permutation(size + 3)[:size]
    mixed = np.where(rng.random(size) < 0.5, fractions, above_one)
    spread = np.exp(rng.normal(0, 0.8 + attempt / 40, size))
    mostly_whole = np.where(rng.random(size) < 0.6, whole, fractions)
    kinds = [mixed, mixed, fractions, above_one, spread, whole, spread, mixed, spread, mostly_whole]
    point = kinds[attempt % len(kinds)] if attempt < 12 or attempt % 3 else rng.choice(kinds)
    if attempt % 3 < min(attempt // 12, 2):
        negative = (np.arange(size) == (attempt - attempt // 3) % size) | (rng.random(size) < 0.1)
        sizes = rng.choice([0.3 * fractions, 4 * above_one, mixed])
        point = np.where(negative, -sizes, rng.choice([mixed, fractions, above_one]))
    return np.where(lab.whole, np.sign(point) * whole, point)


def _made_ordinary(lab: Lab, point: Floats) -> Steps[Floats]:
    """Negative or whole only in the variables that must be so."""
    for place in np.flatnonzero(point < 0):
        flipped = np.where(np.arange(lab.size) == place, -point, point)
        if _is_usable((yield from lab.measure(flipped))):
            point = flipped
    groups = [np.flatnonzero((point == point.round()) & ~lab.whole)]
    while groups and len(group := groups.pop()):
        moved = point.copy()
        moved[group] *= lab.rng.uniform(1.01, 1.05, len(group))
        if _is_usable((yield from lab.measure(moved))):
            point = moved
        elif len(group) == 1:
            lab.whole[group] = True
        else:
            groups += np.array_split(group, 2)
    return point


def within(lab: Lab, shares: Floats) -> Floats:
    linear = lab.low + (lab.high - lab.low) * shares
    return np.where(lab.spans_zero, linear, lab.low * (lab.high / lab.low) ** shares)


def moved(lab: Lab, point: Floats, steps: Floats) -> Floats:
    """Steps are in the logarithm, or else in thirds of the range, at whose ends they turn back."""
    if lab.is_bounded:
        linear = (point - lab.low) / (lab.high - lab.low)
        logarithmic = np.log(point / lab.low) / np.log(lab.high / lab.low)
        shares = np.nan_to_num(np.where(lab.spans_zero, linear, logarithmic)) + steps / _WIDTH
        new = within(lab, 1 - np.abs(shares % 2 - 1))
    else:
        new = point * np.exp(steps)
        new = np.where(lab.whole, np.sign(new) * np.maximum(np.abs(new), 1), new)
    return lab.allowed(np.where(steps == 0, point, new))


def candidates(lab: Lab, centre: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """New points about `centre`, then about valid ones, and each one's chance of being valid."""
    steps = spread * lab.rng.standard_normal((2 * _CANDIDATES, lab.size))
    if lab.is_bounded:  # a wide step that turns back lands anywhere in the range
        steps[:_CANDIDATES] *= np.where(spread > 0.5, 10, 1)
    valid = lab.data[0]
    starts = np.where(spread > 0, valid[lab.rng.integers(len(valid), size=len(steps))], centre)
    starts[:_CANDIDATES] = centre
    steps[_CANDIDATES:] *= 0.4
    points = moved(lab, starts, steps)
    is_new = ~(points[:, None] == lab.x).all(axis=2).any(axis=1)
    return points, chances_at(lab, points) * (is_new | (lab.noise > 0))


def draw(lab: Lab, centre: Floats, spread: Floats) -> Floats:
    points, chances = candidates(lab, centre, spread)
    taken = lab.rng.random(len(points)) < chances**4
    return np.asarray(points[taken.argmax() if taken.any() else chances.argmax()])


def sample(lab: Lab, centre: Floats, spread: Floats, count: int, spare: int = 0) -> Steps[None]:
    """Until `count` more are valid, or only `spare` experiments are left."""
    while count > 0 and lab.left > spare:
        count -= bool(np.isfinite((yield from lab.measure(draw(lab, centre, spread)))))


def chances_at(lab: Lab, points: Floats) -> Floats:
    """Each failure is put down to a limit on one variable, a ratio, a product, or a direction."""
    is_valid = np.isfinite(lab.y)
    if is_valid.all():
        return np.ones(len(points))

    def placed(x: Floats) -> Floats:
        return np.where(lab.spans_zero, _WIDTH * x / (lab.high - lab.low), np.log(np.abs(x)))

    same_signs = (lab.spans_zero | (np.sign(lab.x) == np.sign(points[0]))).all(axis=1)
    valid, invalid = placed(lab.x[is_valid]), placed(lab.x[~is_valid & same_signs])
    if not len(invalid):
        return np.ones(len(points))
    axes, (first, second) = np.eye(lab.size), np.triu_indices(lab.size, 1)
    away = invalid - np.median(valid, axis=0)
    away = np.vstack([away, away.mean(axis=0)])
    away /= np.linalg.norm(away, axis=1, keepdims=True) + 1e-12
    kinds = [axes, axes[first] - axes[second], axes[first] + axes[second], away]
    priors = np.repeat([1, 0.5, 0.05, 0.03], [len(kind) for kind in kinds])
    forms, priors = np.vstack([*kinds, *[-kind for kind in kinds]]), np.tile(priors, 2)
    edges = (valid @ forms.T).max(axis=0)
    margins = np.maximum(invalid @ forms.T - edges, 0)
    explained = (margins > 0).sum(axis=0)
    weights = priors * np.minimum(margins, 1) * np.exp(0.7 * (explained - explained.max()))
    best = np.argsort(-weights, axis=1)[:, :_EXPLANATIONS]
    weights, margins = (np.take_along_axis(each, best, 1) for each in (weights, margins))
    weights /= weights.sum(axis=1, keepdims=True) + 1e-300
    beyond = (placed(points) @ forms.T - edges)[:, best] / (margins + 1e-12)
    return np.asarray(1 - (np.clip(beyond, 0, 1) * weights).sum(axis=2).max(axis=1))
