"""HTML pages that need no network. Every value is escaped."""

import difflib
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from boxlab.errors import InputError
from boxlab.reports.sheets import with_minus
from boxlab.suites.studies.study import require_outside_seals

TEMPLATES = Path(__file__).with_name("templates")

_KINDS = {"report": "report on records", "plan": "plan of boxlab's"}


class DiffLine(NamedTuple):
    kind: str  # "added", "removed", "same" or "gap"
    text: str


def render(name: str, /, **values: Any) -> bytes:
    """The template NAME.html.jinja, which extends base.html.jinja."""
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["python"] = _coloured
    environment.filters["minus"] = with_minus
    template = environment.get_template(f"{name}.html.jinja")
    return template.render(values, version=version("boxlab-discovery")).encode(errors="replace")


def require_replaceable(page: Path, kind: str = "report") -> None:
    """Only boxlab's own page of this kind may be replaced, and none may break a study's seal."""
    require_outside_seals(page)
    try:
        with page.open("rb") as file:
            head = file.read(1024)
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot write {page}: {error.strerror}.") from None
    if f'<meta name="generator" content="boxlab {kind}">'.encode() not in head:
        raise InputError(
            f"{page} is no {_KINDS[kind]}, so it is not replaced. "
            "Move it, or name another place with --out."
        )


def difference(before: str, after: str) -> list[DiffLine]:
    kinds = {"+": "added", "-": "removed", " ": "same"}
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=1))[3:]
    return [DiffLine(kinds[line[0]], line) if line[0] in kinds else _GAP for line in lines]


_GAP = DiffLine("gap", "⋯")


def _coloured(source: str) -> Markup:
    """Pygments escapes the text."""
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))
