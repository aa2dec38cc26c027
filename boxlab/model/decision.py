"""A model's `utility(latents, decision)` and its `decisions`, as a table over draws."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import jax
import numpy as np

from boxlab.core.data import Floats
from boxlab.core.reading import quote
from boxlab.errors import InputError
from boxlab.model.source import Source, required_arguments, takes
from boxlab.model.spaces import DeclaredSpace, Integer, Real

_GRID = 65  # decisions that stand for a range, evenly and again by quantiles
_ZOOMS = 8
_COMPARED = 16  # draws at which a quick way must agree with plain calls


class Decision:
    """Sites are arrays whose first axis is the draws."""

    def __init__(self, source: Source, utility: Callable[..., Any]) -> None:
        self._source, self._utility, given = source, utility, source.model.decisions
        self._range: Real | Integer | None = None
        is_range = (
            isinstance(given, tuple) and len(given) == 2 and np.array(given).dtype.kind in "if"
        )
        if is_range or isinstance(given, Real | Integer | range):
            with suppress(InputError):
                (field,) = DeclaredSpace({"decisions": given}).fields.values()
                self._range = field if isinstance(field, Real | Integer) else None
        given = given.tolist() if hasattr(given, "tolist") else given
        is_list = isinstance(given, list | tuple | range) and len(given) > 1 and not is_range
        if self._range is None and not is_list:
            raise InputError(
                f"`decisions` must be a list of two or more, or (low, high), not {quote(given)}."
            )
        self.is_range = isinstance(self._range, Real) or (
            self._range is not None and self._range.high - self._range.low >= _GRID
        )
        self._listed = [] if self._range else list(given)

    def options(self, sites: Mapping[str, Any]) -> Sequence[Any]:
        """Of a range, a grid over the part in which the best decision under some draw lies."""
        if self._range is None:
            return self._listed
        is_whole, low, high = isinstance(self._range, Integer), self._range.low, self._range.high

        def grid(*points: Floats) -> list[Any]:
            joined = np.concatenate([np.linspace(low, high, _GRID), *points])
            return list(np.unique(joined.round().astype(int) if is_whole else joined).tolist())

        for _ in range(_ZOOMS):
            options = np.array(grid())
            best = self.utilities(sites, options.tolist()).argmax(axis=1)
            width, ends = high - low, np.clip([best.min() - 1, best.max() + 1], 0, len(options) - 1)
            low, high = options[ends]
            if high - low >= width / 2:
                break
        spread = options[best] + np.linspace(-0.5, 0.5, len(best)) * width / _GRID
        return grid(np.quantile(spread, np.linspace(0, 1, _GRID)).clip(low, high))

    def utilities(self, sites: Mapping[str, Any], options: Sequence[Any]) -> Floats:
        """Shaped (draws, options). All draws go in at once where that gives the same."""
        count = len(next(iter(sites.values())))
        some = np.linspace(0, count - 1, _COMPARED).astype(int)
        with redirect_stdout(sys.stderr), np.errstate(all="ignore"):
            plain = self._one_by_one({name: each[some] for name, each in sites.items()}, options)
            for way in self._broadcast, self._mapped:
                with suppress(Exception), self._source.running():  # as for a Python `if`
                    columns = [np.broadcast_to(way(sites, option), count) for option in options]
                    found = np.stack(columns, axis=1).astype(float)
                    if np.isfinite(found).all() and np.allclose(found[some], plain, 1e-9, 0):
                        return found
            return self._one_by_one(sites, options)

    def _broadcast(self, sites: Mapping[str, Any], option: Any) -> Any:
        return self._utility({n: np.moveaxis(np.copy(v), 0, -1) for n, v in sites.items()}, option)

    def _mapped(self, sites: Mapping[str, Any], option: Any) -> Any:
        return jax.vmap(lambda latents: self._utility(latents, option))(dict(sites))

    def _one_by_one(self, sites: Mapping[str, Any], options: Sequence[Any]) -> Floats:
        found, latents = list[Any](), dict[str, Any]()

        def where() -> str:
            values = ", ".join(f"{name} = {quote(v.tolist())}" for name, v in latents.items())
            option = options[len(found) % len(options)]
            return f"This was for the decision {option!r}, with the latents {values}."

        with self._source.running(where):
            for values in zip(*sites.values(), strict=True):
                latents = dict(zip(sites, values, strict=True))
                for option in options:
                    value = self._utility(dict(latents), option)
                    number = value if isinstance(value, float | int) else _number(value)
                    if not -np.inf < number < np.inf:
                        raise InputError(f"`utility` returned {quote(value)}: no finite number.")
                    found.append(number)
        return np.reshape(np.array(found, float), (-1, len(options)))


def decision_of(source: Source) -> Decision | None:
    """None where `utility` or `decisions` is only a helper's name."""
    utility = source.model.utility
    if not callable(utility):
        return None
    if source.model.decisions is None:
        if takes(utility, 0, 0) and required_arguments(utility) == ["latents", "decision"]:
            raise InputError("It defines `utility`, but no `decisions` to choose among.")
        return None
    if not takes(utility, 0, 0):
        raise InputError("Beside `decisions`, write it as utility(latents, decision).")
    return Decision(source, utility)


def _number(value: Any) -> float:
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else np.nan
