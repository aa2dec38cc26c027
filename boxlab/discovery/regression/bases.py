"""Curves that are linear in a vector of parameters, in NumPy and as helpers of a PyMC program.

Each basis is shaped (size, rows). The data lie from u = 0 to u = 1. Beyond them, the last two
elements of a smooth or a walk give the variance that its process gains there, so bands widen.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from boxlab.core.data import Floats


class Basis(NamedTuple):
    matrix: Callable[[Floats, int], Any]
    call: str  # in PyMC, of the vector, the argument and the size
    helper: str = ""


def _effect(codes: Floats, size: int) -> Any:
    if size <= 40 or size * len(codes) <= 100_000:
        return 1.0 * (np.arange(size)[:, None] == codes)
    cells = codes.astype(int), np.arange(len(codes))
    return sparse.csr_array((np.ones(len(codes)), cells), (size, len(codes)))


def _smooth(u: Floats, size: int) -> Floats:
    inside, k = np.clip(u, 0, 1), np.pi * np.arange(1, size - 1)[:, None]
    waves = np.sin(k * inside) / k**2 + (u - inside) * np.cos(k * inside) / k
    beyond = np.maximum([-u, u - 1], 0) ** 1.5 / np.sqrt(6)
    return np.vstack([waves, beyond]) * np.pi**2


_SMOOTH = '''def smooth(heights, u, size):
    """A cubic smoothing spline on 0 < u < 1. Beyond, it goes straight on, ever less surely."""
    inside, k = pt.clip(u, 0, 1)[:, None], np.pi * np.arange(1, size - 1)
    waves = pt.sin(k * inside) / k**2 + (u[:, None] - inside) * pt.cos(k * inside) / k
    beyond = pt.maximum(pt.stack([-u, u - 1], axis=1), 0) ** 1.5 / np.sqrt(6)
    return np.pi**2 * (waves @ heights[:-2] + beyond @ heights[-2:])
'''


def _walk(u: Floats, size: int) -> Floats:
    k = np.pi * np.arange(1, size - 1)[:, None]
    waves = np.sqrt(2) * np.cos(k * np.clip(u, 0, 1)) / k
    return np.vstack([waves, np.sqrt(np.maximum([-u, u - 1], 0))])


_WALK = '''def walk(heights, u, size):
    """A random walk: a cosine series on 0 < u < 1, and new steps beyond."""
    k = np.pi * np.arange(1, size - 1)
    waves = np.sqrt(2) * pt.cos(k * pt.clip(u, 0, 1)[:, None]) / k
    beyond = pt.sqrt(pt.maximum(pt.stack([-u, u - 1], axis=1), 0))
    return waves @ heights[:-2] + beyond @ heights[-2:]
'''


def _season(turns: Floats, size: int) -> Floats:
    k = np.arange(1, size // 2 + 1)[:, None]
    return np.vstack([np.sin(2 * np.pi * k * turns) / k, np.cos(2 * np.pi * k * turns) / k])


_SEASON = '''def season(heights, turns, size):
    """A Fourier series, whose higher harmonics are expected to be weaker."""
    k = np.arange(1, size // 2 + 1)
    angles = 2 * np.pi * k * turns[:, None]
    return pt.concatenate([pt.sin(angles) / k, pt.cos(angles) / k], axis=1) @ heights
'''


def _stairs(u: Floats, size: int) -> Floats:
    rises = expit(4 * ((size - 2) * u - np.arange(size - 1)[:, None]))
    return np.asarray(np.vstack([rises, u]) - 0.5)


_STAIRS = '''def stairs(heights, u, size):
    """A slope and soft steps, so with positive heights it never falls."""
    rises = pt.sigmoid(4 * ((size - 2) * u[:, None] - np.arange(size - 1)))
    return (rises - 0.5) @ heights[:-1] + (u - 0.5) * heights[-1]
'''

BASES = {
    "effect": Basis(_effect, "{0}[{1}]"),
    "contrast": Basis(
        lambda codes, size: _effect(codes, size) - 1 / size, "({0} - {0}.mean())[{1}]"
    ),
    "smooth": Basis(_smooth, "smooth({0}, {1}, {2})", _SMOOTH),
    "walk": Basis(_walk, "walk({0}, {1}, {2})", _WALK),
    "season": Basis(_season, "season({0}, {1}, {2})", _SEASON),
    "stairs": Basis(_stairs, "stairs({0}, {1}, {2})", _STAIRS),
}
