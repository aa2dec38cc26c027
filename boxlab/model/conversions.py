"""Labels that index are integers, which `np.asarray` and pandas strip of their text.

Neither library calls back when it converts, and both find a number unequal to any text, in silence.
So the user's code is watched for a label that meets plain integers.
"""

import dis
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np
import pandas as pd

from boxlab.data.names import spelling
from boxlab.errors import InputError
from boxlab.model.arrays import Codes
from boxlab.reads import is_users

_COMPARING = {"__init__", "eq", "isin", "map", "ne", "new_method", "replace"}
_HOLDERS = (str, list, tuple, set, dict, np.ndarray, pd.Series)


@contextmanager
def never_compared_as_numbers(levels: Mapping[str, Sequence[str]]) -> Iterator[None]:
    """For code that gets the columns with these labels as `Codes`."""
    texts: set[str] = set()
    answered: set[tuple[CodeType, int]] = set()  # the places from which a column was called

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and is_users(frame):
            texts.update(_compared_unseen(frame, answered))
        elif event == "call" and (caller := frame.f_back) and is_users(caller):
            library = str(frame.f_globals.get("__name__")).partition(".")[0]
            if library in ("boxlab", "pandas"):
                answered.add((caller.f_code, caller.f_lasti))
            if library in ("numpy", "pandas") and frame.f_code.co_name in _COMPARING:
                texts.update(_given_with_integers(frame, library))

    if is_watched := bool(levels) and sys.getprofile() is None:  # a profiler cannot be put back
        sys.setprofile(on_event)
    try:
        yield
    finally:
        if is_watched:
            sys.setprofile(None)
    for name, labels in levels.items():
        for label in (label for label in labels if spelling(label) in map(spelling, texts)):
            raise InputError(
                f"It uses {name!r} as an index, so np.asarray and pandas make it plain numbers, "
                f"which never equal {label!r}. Compare the column itself with its labels."
            )


def _compared_unseen(frame: FrameType, answered: Collection[tuple[CodeType, int]]) -> Iterator[str]:
    """The text after each `==` or `!=` whose other side was neither a column nor text."""
    steps = list(dis.get_instructions(frame.f_code))

    def loaded(step: dis.Instruction) -> Any:
        if step.opname == "LOAD_CONST":
            return step.argval
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        is_variable = step.opname.startswith("LOAD_") and isinstance(name, str)
        return frame.f_locals.get(name, frame.f_globals.get(name)) if is_variable else None

    for left, right, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.argval in ("==", "!=") and (frame.f_code, step.offset) not in answered:
            sides = [side for side in map(loaded, (left, right)) if isinstance(side, str)]
            yield from sides if len(sides) == 1 else ()


def _given_with_integers(frame: FrameType, library: str) -> Iterator[str]:
    """The text among a call's arguments, if there are plain integers too."""
    is_new = frame.f_code.co_name == "__init__"  # and so `self` is not yet an array
    given = [v for v in list(frame.f_locals.values())[is_new:] if isinstance(v, _HOLDERS)]
    integers = [v for v in given if getattr(getattr(v, "dtype", None), "kind", None) == "i"]
    if any(library == "pandas" or not isinstance(each, Codes) for each in integers):
        for each in given:
            yield from (
                v for v in ([each] if isinstance(each, str) else each) if isinstance(v, str)
            )
