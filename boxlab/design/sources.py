"""What a lab's models are called, and whether they are the fits that `discover` stored.

This does not import JAX, so that a command can start a folder's worker first.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from boxlab.discovery import folder
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError


def by_name(model: Any) -> dict[str, Any]:
    from boxlab.model.loader import name_of

    if isinstance(model, Mapping):
        named = {str(name): each for name, each in model.items()}
    else:
        named = {}
        for each in model if isinstance(model, list | tuple) else [model]:
            name = "discovered" if _held_fits(each) else name_of(each)
            is_taken = name in named and not isinstance(each, str | PathLike)
            named[f"{name} ({len(named) + 1})" if is_taken else name] = each
    if not named:
        raise InputError("Give a model: a world's name, a model file or a live model.")
    return named


def fits_among(models: Iterable[Any], others: Mapping[str, object]) -> Stored | None:
    """A folder's, or those of its model.py if none of the `others`, by name, was given."""
    for model in models:
        if (held := _held_fits(model)) or folder.is_folder(model):
            options = [name for name, value in others.items() if value]
            if options and (held.are_systems if held else folder.holds_systems(Path(model))):
                raise InputError(
                    f"A run is designed to learn about the systems and all their constants, so "
                    f"{options[0]} cannot be given."
                )
            folder.refuse_beside_a_folder(options)
            return held or folder.read_folder(Path(model).expanduser())
        if (
            isinstance(model, str | PathLike)
            and not any(others.values())
            and folder.holds_the_stored_model(path := Path(model).expanduser())
        ):
            return replace(folder.read_folder(path), may_be_told_again=True)
    return None


def _held_fits(model: Any) -> Stored | None:
    """Those that were read from a folder, or that `boxlab.discover` returned."""
    fits = model.stored_fits() if hasattr(model, "stored_fits") else model
    return fits if isinstance(fits, Stored) else None
