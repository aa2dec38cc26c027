"""A program as a file that runs alone, and that `boxlab design` and `boxlab criticize` accept."""

import csv
import io
import re
import textwrap
from collections.abc import Collection, Iterable

from boxlab.core.data import Column, Dataset, Floats
from boxlab.llm.prompts import Prompts
from boxlab.tables.cells import guarded
from boxlab.tables.columns import has_labels

SCRIPT, DATA = "model.py", "cleaned.csv"

_STANDARD_IMPORTS = ("import csv", "from pathlib import Path")
_IMPORTS = ("import numpy as np", "import pymc as pm")
_NEEDS_WHOLE = re.compile(r"(?<!Negative)Binomial\b|\.eq\(")

_templates = Prompts(__file__)


def is_program(source: str) -> bool:
    """Whether it is a module with a function `build`, and no formula or other text."""
    return bool(re.search(r"^def build\(", source, re.MULTILINE))


def model_script(
    source: str, data: Dataset, seed: int, counts: Collection[str] = (), is_foreign: bool = False
) -> str:
    """`source` defines `build`, and `is_foreign` if a language model may have written it.

    A whole-number input gets a real range, unless it is in `counts`, or may count trials or name
    groups.
    """
    counts = [*counts, *(each.name for each in data.inputs if _needs_whole(source, each.name))]
    names = [_quoted(column.name) for column in data.outcomes]
    columns = zip(data.inputs + data.outcomes, [*data.x.T, *data.y.T], strict=True)
    text = _templates(
        "model.py",
        script_file=SCRIPT,
        data_file=DATA,
        program=_with_imports(source),
        design=[(_quoted(each.name), _field(each, each.name in counts)) for each in data.inputs],
        outcome=names[0] if len(names) == 1 else f"[{', '.join(names)}]",
        labels=[(_quoted(c.name), _listed(c.levels)) for c in data.outcomes if has_labels(c)],
        readings=[
            (_quoted(column.name), _reading(column, values, place, column in data.inputs))
            for place, (column, values) in enumerate(columns)
        ],
        seed=seed,
        is_foreign=is_foreign,
    )
    return text + "\n"


def cleaned_table(data: Dataset) -> bytes:
    """With a byte-order mark, without which Excel misreads accents."""
    columns = data.inputs + data.outcomes
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(guarded(column.name) for column in columns)
    writer.writerows(zip(*map(_cells, columns, [*data.x.T, *data.y.T]), strict=True))
    return text.getvalue().encode("utf-8-sig")


def _needs_whole(source: str, name: str) -> bool:
    """Whether it may count trials or name groups. The grammar's programs show which inputs do."""
    if not _NEEDS_WHOLE.search(source):
        return False
    lookup = re.escape(f"data[{_quoted(name)}]")
    symbol = re.search(rf'^ +(x\d*) = pm\.Data\("\1", {lookup}\)', source, re.MULTILINE)
    return not symbol or bool(re.search(rf"(\bn=|\.eq\(){symbol[1]}\b", source))


def _is_whole(column: Column, values: Floats) -> bool:
    return column.kind != "real" and bool((values == values.round()).all())


def _cells(column: Column, values: Floats) -> list[str] | list[float]:
    if has_labels(column):
        labels = list(map(guarded, column.levels))
        return [labels[place] for place in values.astype(int)]
    numbers: list[float] = values.astype(int if _is_whole(column, values) else float).tolist()
    return numbers


def _reading(column: Column, values: Floats, place: int, is_input: bool) -> str:
    cells = f"columns[{place}][1:]"
    if not has_labels(column):
        return f"np.array({cells}, dtype={'int' if _is_whole(column, values) else 'float'})"
    labels = f"{'design' if is_input else 'labels'}[{_quoted(column.name)}]"
    if (written := tuple(map(guarded, column.levels))) != column.levels:
        labels = _listed(written)
    return f"np.array([{labels}.index(cell) for cell in {cells}])"


def _field(column: Column, is_whole: bool) -> str:
    if has_labels(column):
        return _listed(column.levels)
    assert column.low is not None
    assert column.high is not None
    if column.kind == "binary":
        return repr([int(end) if end == int(end) else end for end in (column.low, column.high)])
    if column.kind == "count" and (is_whole or column.levels):
        return f"range({int(column.low)}, {int(column.high) + 1})"
    return repr((float(column.low), float(column.high)))


def _quoted(text: str) -> str:
    """A string literal on one line, whatever the text holds."""
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _listed(labels: Iterable[str]) -> str:
    lines = [""]
    for label in map(_quoted, labels):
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
