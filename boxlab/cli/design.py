"""`boxlab design`: the next experiment, or the plan for a whole study."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import print_json, results
from boxlab.errors import InferenceWarning, InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

_QUICK_XLA = (
    "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
_ENDINGS = {
    "plot": (".png", ".pdf", ".svg"),
    "run sheet": (".csv", ".xlsx"),
    "page": (".html", ".htm"),
}


def _option(metavar: str | None, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning)


def design(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="A world's name, a NumPyro or PyMC file, or a folder that discover wrote. "
            "Several: learn which one is true.",
        ),
    ],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The measurements so far.")
    ] = None,
    candidates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Choose among these designs only.")
    ] = None,
    about: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A latent to learn about; repeatable. By default all."),
    ] = None,
    predict_at: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Learn about the outcomes at these designs.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="K", help="Choose K experiments jointly, up to 384.")
    ] = None,
    replicates: Annotated[int, _option("R", "Run each setting a multiple of R times.")] = 1,
    groups: Annotated[
        int | None, _option("G", "Use G settings, or G schedules of subjects, of equal size.")
    ] = None,
    no_repeats: Annotated[bool, _option(None, "Choose no setting twice.", "--no-repeats")] = False,
    spacing: Annotated[
        list[str] | None,
        _option("NAME=GAP", "Keep a variable's values this far apart; repeatable."),
    ] = None,
    window: Annotated[
        list[str] | None,
        _option("NAME=LOW:HIGH:RUNS", "Put so many runs in this range; repeatable."),
    ] = None,
    budget: Annotated[float | None, _option("COST", "The most that all runs may cost.")] = None,
    subjects: Annotated[int | None, _option("N", "Deal the runs evenly to N new subjects.")] = None,
    samples: Annotated[int | None, _option("M", "Take M samples from each subject.")] = None,
    per_subject: Annotated[
        list[str] | None, _option("NAME", "A variable that a subject's samples share; repeatable.")
    ] = None,
    evaluate: Annotated[
        Path | None, _option("PLAN", "Score this table of runs, beside ours of the same size.")
    ] = None,
    precision: Annotated[
        list[str] | None,
        _option("NAME=SD", "Count the runs for this posterior sd, or percentage; repeatable."),
    ] = None,
    run_sheet: Annotated[
        Path | None, _option("FILE", "Write the runs in random order, as CSV or xlsx.")
    ] = None,
    out: Annotated[Path | None, _option("FILE", "Write the whole plan as an HTML page.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw EIG into a PNG, PDF or SVG file.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A world's parameter, or num_particles; repeatable."
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="NATS", help="The standard error to aim for. 0.01 or more is quick."),
    ] = None,
    sheet: SheetOption = None,
    decimal: DecimalOption = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Find the experiment with the highest expected information gain, or plan a whole study."""
    written = {"plot": plot, "run sheet": run_sheet, "page": out}
    _check_outputs(written, [data, candidates, predict_at, evaluate, *map(Path, models)])
    if sheet is not None and data is None:
        raise InputError("--sheet names a sheet of the file in --data, which is missing.")
    is_cold = "jax" not in sys.modules
    if is_cold and not (batch or budget or subjects or evaluate or precision):
        _compile_quickly()
    parameters = dict(map(_setting, settings or []))
    targets = dict(map(_precision, precision)) if precision else None
    rules: dict[str, Any] = {
        "replicates": replicates,
        "groups": groups,
        "repeats": not no_repeats,
        "spacing": dict(map(_spacing, spacing or [])),
        "windows": list(map(_window, window or [])),
        "budget": budget,
        "subjects": subjects,
        "per_subject": _names(per_subject),
    }
    with (
        showing_progress(log_steps=False) as progress,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", InferenceWarning)
        from boxlab.core.criticism import CriticismWarning  # it loads NumPy

        warnings.simplefilter("ignore", CriticismWarning)  # the findings are printed
        progress("Reading the model")
        from boxlab.cli.design_inputs import read_inputs

        lab, tables, notes = read_inputs(
            models,
            about=_names(about),
            predict_at=predict_at,
            parameters=parameters,
            tolerance=tolerance,
            data=data,
            candidates=candidates,
            evaluate=evaluate,
            sheet=sheet,
            mark=decimal_mark(decimal),
            seed=seed,
            is_cold=is_cold,
        )
        from boxlab.design.run_sheet import require_free
        from boxlab.files import write_whole
        from boxlab.reports.plans.study import plan_study

        if run_sheet:
            require_free(run_sheet, lab.background().inquiry)
        if out:
            from boxlab.reports.plans.page import require_page

            require_page(out)
        plan, picture, is_cut_short = None, b"", False
        try:
            plan = plan_study(lab, batch, precision=targets, samples=samples, **tables, **rules)
            if plot is not None:
                from boxlab.plotting import as_file

                picture = as_file(lab.plot(plan.advice), plot.suffix[1:].lower(), 150)
        except KeyboardInterrupt as interrupt:
            plan, is_cut_short = plan or getattr(interrupt, "result", None), True
            if plan is None:
                raise

    cautions = list(dict.fromkeys(str(w.message) for w in caught if w.category is InferenceWarning))
    for line in notes + [f"Warning: {caution}" for caution in cautions]:
        messages.print(tidy(line), soft_wrap=True)
    plan = replace(plan, cautions=cautions)
    if run_sheet and not is_cut_short and plan.designs:
        lab.write_run_sheet(run_sheet, plan.designs)
    elif run_sheet and not is_cut_short:
        written["run sheet"] = None
        messages.print("No runs are needed, so no run sheet was written.")
    if out and not is_cut_short:
        plan.save(out)
    if plot and not is_cut_short:
        write_whole(plot, picture)
    if as_json:
        print_json(plan.as_json() | {"notes": [*notes, *plan.notes]})
    else:
        plan.show(results)
    if is_cut_short:
        raise KeyboardInterrupt
    for what, path in written.items():
        if path:
            messages.print(f"The {what} is in {path}", soft_wrap=True)


def _compile_quickly() -> None:
    """XLA then takes half the time, and its code up to half as long again, which a plan would feel.

    It would abort at a flag that its version lacks.
    """
    from importlib.metadata import version

    if version("jaxlib").startswith("0.10."):
        os.environ.setdefault("XLA_FLAGS", _QUICK_XLA)


def _check_outputs(written: dict[str, Path | None], read: list[Path | None]) -> None:
    """Before any work is done."""
    for what, path in written.items():
        if path is None:
            continue
        if path.suffix.lower() not in _ENDINGS[what]:
            raise InputError(f"The {what}'s name must end in one of {', '.join(_ENDINGS[what])}.")
        if not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
        given = (each.expanduser() for each in read if each)
        if path.exists() and any(each.exists() and each.samefile(path) for each in given):
            raise InputError(f"{path} is an input, so the {what} cannot replace it.")


def _precision(text: str) -> tuple[str, str]:
    name, _, size = text.rpartition("=")
    if not name.strip():
        raise InputError(f"Cannot read --precision {text!r} as NAME=SD, such as ka=0.1 or ka=10%.")
    return name.strip(), size


def _setting(text: str) -> tuple[str, object]:
    import yaml

    key, equals, value = text.partition("=")
    try:
        if equals and key.strip() not in ("about", "predict_at", "seed", "tolerance"):
            return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise InputError(f"Cannot read --set {text!r} as a world's KEY=VALUE.")


def _names(lists: list[str] | None) -> list[str]:
    return [name.strip() for listed in lists or [] for name in listed.split(",")]


def _spacing(text: str) -> tuple[str, float]:
    name, _, gap = text.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return name.strip(), float(gap)
    raise InputError(f"Cannot read --spacing {text!r} as NAME=GAP, such as time=0.25.")


def _window(text: str) -> tuple[str, float, float, int]:
    name, _, numbers = text.rpartition("=")
    with suppress(ValueError):
        low, high, runs = numbers.split(":")
        if name.strip():
            return name.strip(), float(low), float(high), int(runs)
    raise InputError(f"Cannot read --window {text!r} as NAME=LOW:HIGH:RUNS, such as time=0:10:3.")
