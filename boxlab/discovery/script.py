"""A program as a file that runs alone, and that `boxlab design` and `boxlab criticize` accept."""

import ast
import csv
import hashlib
import io
import math
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.data.cells import guarded
from boxlab.data.columns import has_labels
from boxlab.data.dates import date_text
from boxlab.data.table import Unit
from boxlab.discovery.values import sides_of
from boxlab.llm.prompts import Prompts

SCRIPT, DATA, RUNS = "model.py", "cleaned.csv", "runs.json"

_STANDARD_IMPORTS = ("import csv", "from pathlib import Path")
_IMPORTS = ("import numpy as np", "import pymc as pm")

_templates = Prompts(__file__)


def is_program(source: str) -> bool:
    """Whether it is a module with a function `build`, and no formula or other text."""
    return bool(re.search(r"^def build\(", source, re.MULTILINE))


def model_script(
    source: str,
    data: Dataset,
    seed: int,
    is_foreign: bool = False,
    interrupted: bool = False,
    units: Mapping[str, Unit] | None = None,
    grouped: Collection[str] = (),
) -> str:
    """`source` defines `build`, and `is_foreign` if a language model may have written it."""
    names = [quoted(column.name) for column in data.outcomes]
    text = _templates(
        "model.py",
        script_file=SCRIPT,
        data_file=DATA,
        program=_with_imports(source),
        design=[(quoted(name), spelled(field)) for name, field in design_of(data, grouped).items()],
        outcome=names[0] if len(names) == 1 else f"[{', '.join(names)}]",
        labels=[(quoted(c.name), _listed(c.levels)) for c in data.outcomes if has_labels(c)],
        notation=[(quoted(name), how) for name, how in _notation(data, units or {}).items()],
        has_dates=any(column.dates for column in data.inputs),
        readings=[(quoted(name), reading) for name, reading in _readings(data)],
        seed=seed,
        is_foreign=is_foreign,
        interrupted=interrupted,
    )
    return text + "\n"


def cleaned_table(data: Dataset) -> bytes:
    """With a byte-order mark, without which Excel misreads accents."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(guarded(column.name) for column in data.inputs + data.outcomes)
    writer.writerows(zip(*(_cells(*each) for each in _columns(data)), strict=True))
    return text.getvalue().encode("utf-8-sig")


def design_of(data: Dataset, grouped: Collection[str] = ()) -> dict[str, Any]:
    """What the table's rows span, as a model file declares it. Whole numbers stay whole.

    Dates along which new rows come later are those that follow the table's.
    """
    design: dict[str, Any] = {}
    for column, values in zip(data.inputs, data.x.T, strict=True):
        low, high = column.low or 0.0, column.high or 0.0
        values = values[~np.isnan(values)]
        if column.dates and column.role == "time":
            step = float(np.diff(np.unique(values)).min())
            low, high = high + step, high + max(2 * step, (high - low) / 4)
        if has_labels(column):
            design[column.name] = list(column.levels)
        elif column.kind == "binary":
            design[column.name] = [int(end) if end == int(end) else end for end in (low, high)]
        elif column.name in grouped:
            design[column.name] = sorted(set(values.astype(int).tolist()))
        elif column.kind == "count" or (column.dates and not (values % 1).any()):
            design[column.name] = range(int(low), int(high) + 1)
        elif low == high:
            design[column.name] = [float(low)]
        else:
            design[column.name] = (float(low), float(high))
    return design


def assigned(text: str) -> dict[str, ast.stmt]:
    """The last statement that defines each of a script's names."""
    found: dict[str, ast.stmt] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign([ast.Name(name)]) | ast.FunctionDef(name):
                found[name] = statement
    return found


def declared(text: str, name: str) -> dict[str, Any]:
    """A script's dict of literals and ranges, read without running it. Raises ValueError."""

    def value_of(node: Any) -> Any:
        match node:
            case ast.Call(ast.Name("range"), ends, []):
                return range(*map(ast.literal_eval, ends))
            case ast.Constant() | ast.List() | ast.Tuple():
                return ast.literal_eval(node)
        raise ValueError(f"`{name}` may hold only plain numbers, labels and ranges")

    match assigned(text).get(name):
        case None:
            return {}
        case ast.Assign(value=ast.Dict(keys, values)):
            return dict(zip(map(value_of, keys), map(value_of, values), strict=True))
    raise ValueError(f"`{name}` must be written out as a dict")


def digest_without_design(text: str) -> str:
    lines, design = text.split("\n"), assigned(text)["design"]
    del lines[design.lineno - 1 : design.end_lineno]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _columns(data: Dataset) -> list[tuple[Column, Floats, Floats]]:
    """Each with its values, and the sides on which they are censored."""
    sides = np.hstack([np.zeros(data.x.shape), data.sides]).T
    return list(zip(data.inputs + data.outcomes, [*data.x.T, *data.y.T], sides, strict=True))


def _notation(data: Dataset, units: Mapping[str, Unit]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for column, _, sides in _columns(data):
        unit = units.get(column.name, Unit("", ""))
        if column.dates:
            found[column.name] = {"dates": unit.dates or "iso"}
        elif sides.any():
            found[column.name] = {"event": unit.event, "sides": sides_of(column.name)}
    return found


def _is_whole(column: Column, values: Floats) -> bool:
    return column.kind != "real" and not np.nan_to_num(values % 1).any()


def _cells(column: Column, values: Floats, sides: Floats) -> list[str]:
    """A gap is empty, and a censored value is behind < or >."""
    labels = list(map(guarded, column.levels)) if has_labels(column) else None
    is_whole = _is_whole(column, values)

    def cell(value: float, side: float) -> str:
        if labels:
            return labels[int(value)]
        if column.dates:
            return date_text(value)
        return ["", ">", "<"][int(side)] + repr(int(value) if is_whole else value)

    pairs = zip(values.tolist(), sides.tolist(), strict=True)
    return [cell(value, side) if not math.isnan(value) else "" for value, side in pairs]


def _readings(data: Dataset) -> Iterator[tuple[str, str]]:
    """The expression that gives each of the arrays that `build` takes."""
    for place, (column, values, sides) in enumerate(_columns(data)):
        cells, has_gaps = f"columns[{place}][1:]", np.isnan(values).any()
        if has_labels(column):
            labels = f"{'design' if place < len(data.inputs) else 'labels'}[{quoted(column.name)}]"
            if (written := tuple(map(guarded, column.levels))) != column.levels:
                labels = _listed(written)
            value = f"{labels}.index(cell)"
        elif column.dates:
            value = "days(cell)"
        elif sides.any():
            value = 'float(cell.lstrip("<>"))'
        elif has_gaps:
            value = "float(cell)"
        else:
            dtype = "int" if _is_whole(column, values) else "float"
            yield column.name, f"np.array({cells}, dtype={dtype})"
            continue
        value += " if cell else np.nan" if has_gaps else ""
        yield column.name, f"np.array([{value} for cell in {cells}])"
        if sides.any():
            side = '(">" in cell) - ("<" in cell)'
            yield sides_of(column.name), f"np.array([{side} for cell in {cells}])"


def spelled(field: Any) -> str:
    return _listed(field) if isinstance(field, list) else repr(field)


def quoted(text: str) -> str:
    """A string literal on one line, whatever the text holds."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _listed(labels: Iterable[str | float]) -> str:
    lines = [""]
    for label in (quoted(each) if isinstance(each, str) else repr(each) for each in labels):
        if lines[-1] and len(lines[-1] + label) > 70:
            lines.append("")
        lines[-1] += f"{label}, "
    if len(lines) == 1:
        return f"[{lines[0].removesuffix(', ')}]"
    return "[\n" + textwrap.indent("\n".join(map(str.rstrip, lines)), " " * 8) + "\n    ]"


def _with_imports(source: str) -> str:
    """What the rest of the file needs joins the program's own imports."""
    lines = source.strip("\n").split("\n")
    future = [line for line in lines if line.startswith("from __future__ ")]
    missing = [line for line in _IMPORTS if line not in lines]
    rest = [line for line in lines if line not in (*future, *_STANDARD_IMPORTS)]
    return "\n".join([*future, *_STANDARD_IMPORTS, "", *missing, *rest]).rstrip()
