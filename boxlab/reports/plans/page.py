"""A study's plan as one page, with a paragraph of methods."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from boxlab.core.reading import count_of
from boxlab.criticism.display import described
from boxlab.design.parameters import Marginal, elements, listing
from boxlab.design.requests import read_rules
from boxlab.errors import InputError
from boxlab.plotting import as_picture
from boxlab.reports.advice import gain_name, gain_text
from boxlab.reports.page import render, require_replaceable
from boxlab.reports.plans import plots, tables
from boxlab.reports.sheets import BLANK, Sheet
from boxlab.text import spelled, spelled_value

if TYPE_CHECKING:
    from boxlab.reports.plans.study import StudyPlan

_MOST_ROWS = 200


def require_page(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError("The page's name must end in .html.")
    require_replaceable(path, "plan")


def page_of(plan: "StudyPlan") -> bytes:
    background, batches, needed = plan.background, plan.batches, plan.needed
    space, precision = background.inquiry.space, plan.precision_table()
    figures = {
        "runs": batches and plots.design_figure(batches, space),
        "precision": precision and plots.precision_figure(background.now, batches),
        "curve": needed and needed.runs and plots.curve_figure(needed),
    }
    alternatives = {
        "runs": "The values of each design variable in each plan",
        "precision": "Each parameter's expected standard deviation, as a share of today's",
        "curve": "The expected standard deviation against the number of runs",
    }
    programs = {
        Path(name).name if name.endswith(".py") else name: text
        for name, text in background.programs.items()
    }
    return render(
        "plan",
        plan=plan,
        background=background,
        tables=tables,
        name=listing(programs, 2) if not background.is_folder else "the discovered models",
        programs=programs if len(programs) == len(background.programs) else background.programs,
        variables=_variables(plan),
        priors=_priors(plan),
        data=_data(plan),
        precision=precision,
        pictures={key: as_picture(f, alternatives[key]) for key, f in figures.items() if f},
        findings=list(map(described, plan.advice.findings)),
        gain_name=gain_name(plan.in_nats),
        gain=lambda found: gain_text(found, plan.in_nats, 3),
        best=spelled(plan.advice.best.design),
        aim=_in_words(background.aim),
        methods=" ".join(_methods(plan)),
    )


def _in_words(aim: str) -> str:
    return {"all latents": "all the model's parameters"}.get(aim, aim.replace("these ", ""))


def _variables(plan: "StudyPlan") -> Sheet:
    inquiry = plan.background.inquiry
    fields = getattr(inquiry.space, "fields", {})
    rows = [[name, "chosen", field.describe()] for name, field in fields.items()]
    rows += [[name, "group", "has latents of its own"] for name in inquiry.space.groups]
    names = [column.name for column in inquiry.outcomes]
    rows.append(
        [listing(names), "measured", listing(dict.fromkeys(c.kind for c in inquiry.outcomes))]
    )
    return Sheet("", ["variable", "role", "values"], rows, labels=3)


def _priors(plan: "StudyPlan") -> Sheet | None:
    def cells(each: Marginal | None) -> list[str]:
        if each is None:
            return [BLANK] * 3
        mean, low, high = (tables.figure(v, each.sd) for v in (each.mean, each.low, each.high))
        return [mean, tables.figure(each.sd), f"{low} to {high}"]

    background = plan.background
    stages = {
        "prior": background.prior,
        "posterior": background.now if background.rows else {},
    }
    stages = {stage: found for stage, found in stages.items() if found}
    names = list(background.now)[: tables.MOST_PARAMETERS]
    rows = [
        [name, *(c for each in stages.values() for c in cells(each.get(name)))] for name in names
    ]
    headings = [h for stage in stages for h in (f"{stage} mean", "sd", "95% interval")]
    return Sheet("", ["parameter", *headings], rows, "Figures are from draws.") if rows else None


def _data(plan: "StudyPlan") -> Sheet | None:
    if not (data := plan.background.data):
        return None
    names, outcomes = list(data[0][0]), [c.name for c in plan.background.inquiry.outcomes]
    rows = [
        [*(spelled_value(design.get(name, BLANK)) for name in names), spelled_value(outcome)]
        for design, outcome in data[:_MOST_ROWS]
    ]
    note = f"And {len(data) - len(rows):,} more rows." * (len(data) > len(rows))
    return Sheet("", [*names, listing(outcomes, 3)], rows, note, labels=0)


def _methods(plan: "StudyPlan") -> Iterator[str]:
    background, batch, protocol, needed = plan.background, plan.batch, plan.protocol, plan.needed
    settings, rows, name = background.settings, background.rows, gain_name(plan.in_nats)
    is_aimed = needed and needed.batch and batch is needed.batch
    is_aimed = is_aimed and not (settings["about"] or settings["predict_at"])
    aim = listing(needed.targets) if needed and is_aimed else background.aim
    aim = _in_words(aim)
    basis = f"the posterior given {count_of(rows, 'earlier measurement')}" if rows else "the priors"
    yield (
        f"The study was planned by Bayesian optimal experimental design, with boxlab "
        f"{version('boxlab-discovery')} (seed {settings['seed']})."
    )
    is_per_cost = (
        batch and batch is plan.advice.batch and batch.cost and not plan.rules.get("budget")
    )
    is_per_cost = is_per_cost or (not batch and plan.advice.best.cost)
    yield (
        f"Runs were chosen by numerical search to maximise the {name} about {aim}"
        f"{' for each unit of cost' if is_per_cost else ''}, under {basis}."
    )
    if rules := list(_rules(plan)):
        yield f"The design was constrained to {listing(rules)}."
    if batch:
        kinds = tables.schedules(batch.designs, plan.groups)
        count = len(kinds or tables.counted(batch.designs))
        layout = (
            f"in {count_of(count, 'schedule')}" if kinds else f"at {count_of(count, 'setting')}"
        )
        error = "" if batch.bounds else " (Monte Carlo estimate and standard error)"
        about = f" about {_in_words(background.aim)}" * bool(is_aimed)
        yield (
            f"It has {tables.size_text(batch, plan.groups)} {layout}, and its {name}{about} is "
            f"{gain_text(batch, plan.in_nats, 3)}{error}."
        )
        sds = elements(batch.sd)
        names = [n for n in background.now if n in sds]
        names = [n for n in names if needed and n in needed.targets] or names
        if names:
            changes = (
                f"from {tables.figure(background.now[n].sd)} to {tables.figure(sds[n])} for {n}"
                for n in names[:6]
            )
            yield (
                "On average over the results that the model predicts, the posterior standard "
                f"deviation goes {listing(changes)}."
            )
    if needed:
        yield tables.needed_text(needed)
    if protocol:
        size, gain = tables.size_text(protocol, plan.groups), gain_text(protocol, plan.in_nats, 3)
        yield f"The reference protocol, of {size}, has a gain of {gain}."
        if protocol.saves:
            fewer = count_of(len(protocol.designs) - protocol.saves, "run")
            yield f"An optimised design gains as much with {fewer}."
    caveat = ", which the earlier measurements contradict" if plan.advice.findings else ""
    yield f"All figures assume the stated model and priors{caveat}."


def _rules(plan: "StudyPlan") -> Iterator[str]:
    rules = read_rules(
        {"subjects": plan.rules.get("groups") or 1}
        | {n: v for n, v in plan.rules.items() if v is not None}
    )
    if rules.replicates > 1:
        yield f"replicates in sets of {rules.replicates}"
    if rules.groups:
        yield f"{count_of(rules.groups, 'group')} of equal size"
    if not rules.repeats:
        yield "distinct settings"
    yield from (f"values of {name} at least {gap:g} apart" for name, gap in rules.spacing.items())
    yield from (f"{count_of(window.runs, 'run')} with {window}" for window in rules.windows)
    yield from (f"one {name} for each subject" for name in rules.per_subject)
    if rules.budget:
        yield f"a total cost of at most {rules.budget:,g}"
