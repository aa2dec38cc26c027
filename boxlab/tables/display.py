"""A discovery as text for the terminal, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from boxlab.core.data import Column, Dataset
from boxlab.tables.cells import tidy
from boxlab.tables.dataset import Encoded
from boxlab.tables.discovery import Discovery, Scored, finite

_MODELS_PER_AGENT = 4


def as_json(
    found: Discovery, training: Encoded, test: Encoded | None, notes: Sequence[str]
) -> dict[str, Any]:
    return {
        "target": training.data.outcomes[0].name,
        "inputs": [column.name for column in training.data.inputs],
        "rows": len(training.data),
        "rows_left_out": len(training.lines_left_out),
        "test_rows": len(test.data) if test else None,
        "test_rows_left_out": len(test.lines_left_out) if test else None,
        "notes": list(notes),
        "models": [
            {
                "agent": scored.agent,
                "summary": scored.model.summary,
                "source": scored.model.source,
                "elpd_loo": finite(scored.model.elpd_loo),
                "elpd_se": finite(scored.model.elpd_se),
                "train_rmse": scored.train_rmse,
                "test_rmse": scored.test_rmse,
                "test_nlpd": scored.test_nlpd,
                "cautions": list(scored.cautions),
            }
            for scored in found.models
        ],
        "failures": [{"agent": agent, "reason": why} for agent, why in found.failures.items()],
    }


def describe(data: Dataset) -> str:
    """What is about to be modelled, so that a column taken the wrong way is seen at once."""
    inputs = ", ".join(map(_describe_column, data.inputs))
    return f"Modelling {_describe_column(data.outcomes[0])} from {inputs} on {len(data):,} rows."


def _describe_column(column: Column) -> str:
    if column.kind == "category":
        return f"{column.name} ({len(column.levels)} labels)"
    if column.levels:
        return f"{column.name} (0 = {column.levels[0]}, 1 = {column.levels[1]})"
    return f"{column.name} ({column.kind})"


def show(console: Console, found: Discovery, test_rows: int | None) -> None:
    """Each agent's best model in full, then the scores of those and of the runners-up."""
    by_agent: dict[str, list[Scored]] = {}
    for scored in found.models:
        by_agent.setdefault(scored.agent, []).append(scored)
    for best, *_ in by_agent.values():
        console.print()
        _show_model(console, best)
    for agent, reason in found.failures.items():
        console.print(f"\nNo model from {tidy(agent)}: {tidy(reason)}", style="yellow")
    listed = [each for each in found.models if each in by_agent[each.agent][:_MODELS_PER_AGENT]]
    console.print()
    console.print(_scores(listed, held_out=test_rows is not None))
    console.print()
    console.print(" ".join(_legend(listed, test_rows)), style="dim")


def _show_model(console: Console, scored: Scored) -> None:
    model = scored.model
    is_formula = model.source == model.summary
    title = "Formula" if is_formula else "Best model"
    console.print(f"{title} from {tidy(scored.agent)}", style="bold")
    lines = [model.summary]
    if model.elpd_loo is not None:
        lines.append(f"elpd {_elpd(scored)}")
    for line in [*lines, *(f"Caution: {caution}" for caution in scored.cautions)]:
        console.print(Padding.indent(Text(tidy(line)), 2))
    if not is_formula:
        source = "".join(
            letter for letter in model.source if letter.isprintable() or letter == "\n"
        )
        code = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(source)
        code.rstrip()
        console.print()
        console.print(code, soft_wrap=True)  # unbroken and unindented, so that it can be pasted


def _elpd(scored: Scored) -> str:
    elpd, error = scored.model.elpd_loo, scored.model.elpd_se
    if elpd is None:
        return "–"
    return f"{elpd:.1f}" if error is None else f"{elpd:.1f} ± {error:.1f}"


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"


def _scores(models: Sequence[Scored], held_out: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("agent", overflow="fold")
    table.add_column("model", overflow="fold")
    for heading in ["elpd", "RMSE", *(["test\nRMSE", "test\nNLPD"] if held_out else [])]:
        table.add_column(heading, justify="right", no_wrap=True)
    for each in models:
        figures = [each.train_rmse, *([each.test_rmse, each.test_nlpd] if held_out else [])]
        names = [Text(tidy(each.agent)), Text(tidy(each.model.summary))]
        table.add_row(*names, _elpd(each), *map(_figure, figures))
    return table


def _legend(models: Sequence[Scored], test_rows: int | None) -> Iterator[str]:
    if any(each.model.elpd_loo is not None for each in models):
        yield "elpd: leave-one-out log predictive density ± its standard error; higher is better."
    yield "RMSE: on the training rows, so it flatters flexible models."
    if test_rows is None:
        yield "Add --test FILE to score on held-out rows."
    else:
        yield f"Test figures: on {test_rows:,} held-out rows; lower is better."
        yield "NLPD: negative log predictive density per row, which a formula does not have."
