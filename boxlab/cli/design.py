"""`boxlab design`: the next experiment, for a world or for a user's own model."""

import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import print_json, results
from boxlab.errors import InferenceWarning, InputError
from boxlab.progress import messages, showing_progress
from boxlab.text import tidy

if TYPE_CHECKING:
    from boxlab.core.space import Space
    from boxlab.discovery.folder import Stored

_PICTURES = (".png", ".pdf", ".svg")


def _rule(metavar: str | None, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, rich_help_panel="Rules for a batch")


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
    replicates: Annotated[int, _rule("R", "Run each setting a multiple of R times.")] = 1,
    groups: Annotated[
        int | None, _rule("G", "Use G settings, or G schedules of subjects, of equal size.")
    ] = None,
    no_repeats: Annotated[bool, _rule(None, "Choose no setting twice.", "--no-repeats")] = False,
    spacing: Annotated[
        list[str] | None, _rule("NAME=GAP", "Keep a variable's values this far apart; repeatable.")
    ] = None,
    window: Annotated[
        list[str] | None,
        _rule("NAME=LOW:HIGH:RUNS", "Put so many runs in this range; repeatable."),
    ] = None,
    budget: Annotated[float | None, _rule("COST", "The most that all runs may cost.")] = None,
    subjects: Annotated[int | None, _rule("N", "Deal the runs evenly to N new subjects.")] = None,
    per_subject: Annotated[
        list[str] | None, _rule("NAME", "A variable that a subject's samples share; repeatable.")
    ] = None,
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
    """Find the experiment with the highest expected information gain."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"The plot's name must end in one of {', '.join(_PICTURES)}.")
    if sheet is not None and data is None:
        raise InputError("--sheet names a sheet of the file in --data, which is missing.")
    others = {
        "--about": about,
        "--predict-at": predict_at,
        "--set": settings,
        "--tolerance": tolerance is not None,
        "a second model": models[1:],
    }
    parameters = dict(map(_setting, settings or []))
    names = _names(about)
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
        progress("Reading the model")
        stored = _stored_fits(models, [name for name, value in others.items() if value])
        # Only now, so that these load while PyMC does in the folder's worker.
        from boxlab.core.seeds import Seeds
        from boxlab.design.fitted import FittedSpace
        from boxlab.design.lab import Lab
        from boxlab.design.requests import batch_size, read_rules
        from boxlab.design.sheets import Sheet, check_units, further_rows
        from boxlab.files import write_whole
        from boxlab.model.loader import require_world
        from boxlab.reports.advice import show_advice

        batch, mark = batch_size(batch, read_rules(rules)), decimal_mark(decimal)
        measured, further, notes, units = None, None, list[str](), []
        if stored:
            space: Space = (fitted := FittedSpace(stored.design, stored.data.inputs))
            units.append(stored.units)
            if data:
                further, own_units, notes = further_rows(data, stored, mark, sheet)
                units.append(own_units)
        else:
            reading: dict[str, Any] = {"sheet": sheet, "decimal": mark} if data else {}
            worlds = {name: require_world(name, parameters, data, **reading) for name in models}
            world = worlds[models[0]]
            space = world.space_for(Seeds.split(seed))
            measured = Sheet(data, space, world.outcomes(), mark, sheet) if data else None
        offered, wanted = (p and Sheet(p, space, (), mark) for p in (candidates, predict_at))
        tables = [table for table in (measured, offered, wanted) if table]
        check_units([*units, *(table.units for table in tables)])
        if wanted and not wanted.designs():
            raise InputError(f"{predict_at} lists no design to predict at.")
        where = wanted.designs() if wanted else ()
        lab = Lab(stored or worlds, about=names, predict_at=where, seed=seed, tolerance=tolerance)
        progress("Reading the measurements")
        if measured:
            measured.each(lab.tell)
        if further:
            for x, y in zip(further.x, further.y, strict=True):
                lab.tell(fitted.design_at(x), y)
        designs, costs = (offered.designs(), offered.costs()) if offered else (None, None)
        advice, picture, weights = None, b"", {}
        try:
            if stored or len(set(models)) > 1:
                weights = lab.model_probabilities()
            advice = lab.advise(batch, candidates=designs, costs=costs, **rules)
            if plot is not None:
                from boxlab.plotting import as_file

                picture = as_file(lab.plot(advice), plot.suffix[1:].lower(), 150)
            is_cut_short = False
        except KeyboardInterrupt as interrupt:
            advice, is_cut_short = advice or getattr(interrupt, "result", None), True
            if advice is None:
                raise

    notes += [note for table in tables for note in table.notes]
    cautions = list(dict.fromkeys(str(w.message) for w in caught if w.category is InferenceWarning))
    for line in notes + [f"Warning: {caution}" for caution in cautions]:
        messages.print(tidy(line), soft_wrap=True)
    rows = len(lab.data) + (len(stored.data) if stored else 0)
    if as_json:
        extras = {"rows": rows, "models": weights or None, "warnings": cautions}
        print_json({"findings": []} | asdict(advice) | extras | {"notes": [*notes, *advice.notes]})
    else:
        subject = ", ".join(names) or _subject(bool(stored), bool(wanted), len(weights))
        results.print(tidy(f"Measurements so far: {rows:,}. Learning about {subject}."))
        show_advice(results, advice, weights)
    if is_cut_short:
        raise KeyboardInterrupt
    if plot is not None:
        write_whole(plot, picture)
        messages.print(f"The plot is in {plot}", soft_wrap=True)


def _subject(is_folder: bool, predicts: bool, models: int) -> str:
    if is_folder and models > 1:
        return f"which of these {models} models is true, and about their parameters"
    if is_folder:
        return "the parameters of this model"
    return "the predictions" if predicts else "which model is true" if models else "all latents"


def _stored_fits(models: list[str], others: list[str]) -> "Stored | None":
    """The output folder of `discover`, or its model.py if the stored draws answer for that."""
    from boxlab.discovery import folder

    for name in filter(folder.is_folder, models):
        folder.refuse_beside_a_folder(others)
        return folder.read_folder(Path(name).expanduser())
    path = Path(models[0]).expanduser()
    return folder.read_folder(path) if not others and folder.holds_the_stored_model(path) else None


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
