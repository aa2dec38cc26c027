"""`boxlab design`: the next experiment, for a world or for a user's own model."""

import io
import warnings
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from boxlab.cli.options import AsJson, DecimalOption, Seed, SheetOption, decimal_mark
from boxlab.cli.output import messages, print_json, results, showing_progress
from boxlab.errors import InputError
from boxlab.text import tidy

_PICTURES = (".png", ".pdf", ".svg")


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
    batch: Annotated[int, typer.Option(metavar="K", help="Choose K experiments jointly.")] = 1,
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
    if stored := _stored_fits(models, [name for name, value in others.items() if value]):
        from boxlab.discovery.folder import read_folder

        with showing_progress(log_steps=False) as progress:
            found = read_folder(stored, progress)
        from boxlab.cli.design_folder import design_from_folder  # while PyMC loads in its worker

        design_from_folder(
            found,
            data=data,
            candidates=candidates,
            batch=batch,
            plot=plot,
            sheet=sheet,
            decimal=decimal_mark(decimal),
            seed=seed,
            as_json=as_json,
        )
        return
    from boxlab.core.seeds import Seeds
    from boxlab.design.lab import Lab
    from boxlab.design.sheets import Sheet
    from boxlab.errors import InferenceWarning
    from boxlab.files import write_whole
    from boxlab.model.loader import require_world
    from boxlab.reports.advice import show_advice

    parameters = dict(map(_setting, settings or []))
    names = [name.strip() for listed in about or [] for name in listed.split(",")]
    with (
        showing_progress(log_steps=False) as progress,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", InferenceWarning)
        progress("Reading the model")
        world = require_world(models[0], parameters)
        space, mark = world.space_for(Seeds.split(seed)), decimal_mark(decimal)
        measured, offered, wanted = (
            None if path is None else Sheet(path, space, outcomes, mark, name)
            for path, outcomes, name in (
                (data, world.outcomes(), sheet),
                (candidates, (), None),
                (predict_at, (), None),
            )
        )
        for first, second in combinations(filter(None, (measured, offered, wanted)), 2):
            first.check_units(second)
        if wanted and not wanted.designs():
            raise InputError(f"{predict_at} lists no design to predict at.")
        where = wanted.designs() if wanted else ()
        lab = Lab(
            models, about=names, predict_at=where, seed=seed, tolerance=tolerance, **parameters
        )
        if measured:
            progress("Updating the posterior")
            measured.each(lab.tell)
        progress("Checking the model, and scoring designs")
        designs, costs = (offered.designs(), offered.costs()) if offered else (None, None)
        advice = lab.advise(batch, candidates=designs, costs=costs)
        probabilities = lab.model_probabilities() if len(set(models)) > 1 else {}
        picture = io.BytesIO()
        if plot is not None:
            progress("Drawing")
            lab.plot(advice).savefig(picture, format=plot.suffix[1:].lower(), dpi=150)

    notes = [note for table in (measured, offered, wanted) if table for note in table.notes]
    doubts = list(dict.fromkeys(str(w.message) for w in caught if w.category is InferenceWarning))
    for line in notes + [f"Warning: {doubt}" for doubt in doubts]:
        messages.print(line, soft_wrap=True)
    if as_json:
        extras = {"rows": len(lab.data), "models": probabilities or None, "warnings": doubts}
        print_json({"findings": []} | asdict(advice) | extras | {"notes": notes})
    else:
        subject = (
            "the predictions"
            if wanted
            else "which model is true"
            if probabilities
            else "all latents"
        )
        subject = ", ".join(names) or subject
        results.print(tidy(f"Measurements so far: {len(lab.data)}. Learning about {subject}."))
        show_advice(results, advice, probabilities)
    if plot is not None:
        write_whole(plot, picture.getvalue())
        messages.print(f"The plot is in {plot}", soft_wrap=True)


def _stored_fits(models: list[str], others: list[str]) -> Path | None:
    """The output folder of `discover`, or its model.py if the stored draws answer for that."""
    from boxlab.registry import WORLDS

    paths = [Path(name).expanduser() for name in models]
    for name, path in zip(models, paths, strict=True):
        # A folder that merely shares a world's name does not hide the world.
        if path.is_dir() and ((path / "results.json").exists() or name not in WORLDS.names()):
            if others:
                raise InputError(
                    f"A folder cannot be combined with {others[0]}: its stored draws give the EIG "
                    f"about its models and all their parameters. Name {path / 'model.py'} instead, "
                    "with your table as --data."
                )
            return path
    if others or paths[0].name != "model.py":
        return None
    from boxlab.discovery.folder import holds_the_stored_model

    return paths[0] if holds_the_stored_model(paths[0]) else None


def _setting(text: str) -> tuple[str, object]:
    import yaml

    key, equals, value = text.partition("=")
    try:
        if equals and key.strip() not in ("about", "predict_at", "seed", "tolerance"):
            return key.strip(), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise InputError(f"Cannot read --set {text!r} as a world's KEY=VALUE.")
