"""The systems in the output folder of `boxlab discover --dynamics`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from boxlab.core.courses import Courses, Run
from boxlab.core.data import Column
from boxlab.data.table import Unit
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.discovery.folder import FORMAT, Stored, findings_of, stored_criticism
from boxlab.process.wire import pack


@dataclass(frozen=True)
class StoredSystems(Stored):
    models: Sequence[FittedSystem]  # type: ignore[assignment]

    are_systems = True


def systems_file(
    models: Sequence[FittedSystem], units: Mapping[str, Unit], interrupted: bool
) -> bytes:
    content = {
        "format": FORMAT,
        "courses": asdict(models[0].courses),
        "units": units,
        "interrupted": interrupted,
        "systems": [
            model.stored() | {"weight": model.weight, "findings": findings_of(model)}
            for model in models
        ],
    }
    return json.dumps(pack(content)).encode()


def read_systems(content: Mapping[str, Any]) -> list[FittedSystem]:
    def column(fields: dict[str, Any]) -> Column:
        return replace(Column(**fields), levels=tuple(fields["levels"]))

    stored = content["courses"]
    courses = Courses(
        tuple(map(column, stored["states"])),
        tuple(map(column, stored["inputs"])),
        column(stored["time"]),
        tuple(Run(**run) for run in stored["runs"]),
        tuple(stored["pulsed"]),
        stored["starts"],
        group=stored["group"],
    )
    models = [FittedSystem.restored(each, courses) for each in content["systems"]]
    for model, each in zip(models, content["systems"], strict=True):
        model.weight, model.criticism = each["weight"], stored_criticism(each["findings"])
    return models
