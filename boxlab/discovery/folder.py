"""The fits in the output folder of `boxlab discover`: written with it, and read to design from."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import Proposal
from boxlab.data.cells import guarded
from boxlab.data.columns import labelled_outcome
from boxlab.data.table import Unit
from boxlab.discovery import script
from boxlab.discovery.fit import Fit, Fitter, ProgramError, worker_for
from boxlab.discovery.fitted import FittedProgram, rank_and_weigh
from boxlab.errors import BoxlabError, InputError
from boxlab.process.wire import pack, unpack
from boxlab.progress import report
from boxlab.registry import WORLDS

FITS, RESULTS = "fits.json", "results.json"
FORMAT = 2  # the first had no such file
CUT_SHORT = "The search was interrupted, so it may have missed better models."
NO_POSTERIOR = (
    "{} only formulas, which have no posterior to design from. "
    "Run `boxlab discover` with the Apprentice."
)

_TIMEOUT = 300.0
_OWN_BUILD = '    """`data` maps each column\'s name to an array."""\n'
_FIT_KEYS = [each.name for each in fields(Fit) if each.name != "data"]


@dataclass(frozen=True)
class Stored:
    models: Sequence[FittedProgram]  # best first
    units: Mapping[str, Unit]
    design: Mapping[str, Any]  # as a model file declares it
    notes: Sequence[str] = ()
    path: Path | None = None
    sha256: str = ""  # of the file that lists the models
    may_be_told_again: bool = False  # its own rows, as a model file would be

    @property
    def data(self) -> Dataset:
        return self.models[0].data


def fits_file(
    models: Sequence[FittedProgram],
    units: Mapping[str, Unit],
    script_text: str | None,
    interrupted: bool = False,
) -> bytes:
    content = {
        "format": FORMAT,
        "data": models[0].data,
        "units": units,
        "interrupted": interrupted,
        "script": script_text and script.digest_without_design(script_text),
        "models": [
            {
                "summary": model.summary,
                "source": model.source,
                "weight": model.weight,
                "findings": _findings_of(model),
                "fits": [{key: getattr(fit, key) for key in _FIT_KEYS} for fit in model.fits],
            }
            for model in models
        ],
    }
    return json.dumps(pack(content)).encode()


def is_folder(model: object) -> bool:
    """A folder that merely shares a world's name does not hide the world."""
    if not (isinstance(model, str | PathLike) and (path := Path(model).expanduser()).is_dir()):
        return False
    return (path / RESULTS).exists() or model not in WORLDS.names()


def refuse_beside_a_folder(options: Sequence[str]) -> None:
    if options:
        raise InputError(
            f"A folder cannot be combined with {options[0]}: its stored draws give the EIG about "
            f"its models and all their parameters. Name its {script.SCRIPT} instead, with your "
            "table as the data."
        )


def holds_the_stored_model(file: Path) -> bool:
    """Whether it is a folder's model.py, in which at most the ranges were edited."""
    if file.name != script.SCRIPT or not (file.is_file() and file.with_name(FITS).is_file()):
        return False
    try:
        text = file.read_text(encoding="utf-8")
        script.declared(text, "design")
        stored = json.loads(file.with_name(FITS).read_bytes())["script"]
        return bool(stored == script.digest_without_design(text))
    except (OSError, ValueError, SyntaxError, LookupError, TypeError):
        return False


def read_folder(path: Path) -> Stored:
    """`path` is the folder, or its script for the best model alone. Nothing is run here."""
    folder, best_alone = (path, False) if path.is_dir() else (path.parent, True)
    if not (folder / FITS).exists():
        return _without_fits(folder)
    with _reading(folder / FITS):
        content = unpack(json.loads((folder / FITS).read_bytes()))
        if content["format"] != FORMAT:
            raise InputError(f"{folder} was written by a later boxlab. Upgrade to read it.")
        data, models = content["data"], []
        for each in content["models"][: 1 if best_alone else None]:
            parts = _parts(data, len(each["fits"]))
            fits = [Fit(data=part, **fit) for part, fit in zip(parts, each["fits"], strict=True)]
            models.append(FittedProgram(fits, Proposal(each["source"], each["summary"]), data, ()))
            models[-1].weight, models[-1].criticism = each["weight"], _criticism(each["findings"])
        units = {name: Unit(*unit) for name, unit in content["units"].items()}
        design = script.design_of([model.source for model in models], data)
        design |= _edited_design(folder, data, models[0].source)
        worker_for(models[0].fits[0].trusted).start()
    notes = [CUT_SHORT] * bool(content.get("interrupted"))
    return Stored(models, units, design, notes, path.resolve(), _digest(folder / FITS))


def refitted(stored: Stored, data: Dataset) -> tuple[list[FittedProgram], list[str]]:
    """The same programs on other rows, ranked and weighed anew, and notes on any that failed."""
    plans = [
        (
            Proposal(model.source, model.summary),
            [
                (Fitter(part, fit.seed, fit.trusted, fit.timeout), fit.source)
                for part, fit in zip(_parts(data, len(model.fits)), model.fits, strict=True)
            ],
        )
        for model in stored.models
    ]
    return _sampled(plans, data)


def _sampled(
    plans: Sequence[tuple[Proposal, list[tuple[Fitter, str]]]], data: Dataset
) -> tuple[list[FittedProgram], list[str]]:
    models, notes, done = [], [], dict[tuple[int, str], Fit]()
    for program, parts in plans:
        report(f"Sampling {program.summary}")
        try:
            for place, (fitter, source) in enumerate(parts):
                if (place, source) not in done:
                    done[place, source] = fitter.sample(source)
        except ProgramError as error:
            notes.append(
                f"Left out {program.summary}, which cannot be fitted to these rows. {error}"
            )
        else:
            fits = [done[place, source] for place, (_, source) in enumerate(parts)]
            models.append(FittedProgram(fits, program, data, ()))
    if not models:
        raise InputError(f"No model is left. {notes[0]} Run `boxlab discover` on the whole table.")
    rank_and_weigh(models)
    return models, notes


def _without_fits(folder: Path) -> Stored:
    """The first format has every program in its results, and the draws of only the best."""
    if not (folder / RESULTS).exists():
        raise InputError(f"{folder} has no {RESULTS}, so `boxlab discover --out` did not write it.")
    with _reading(folder / RESULTS):
        results = json.loads((folder / RESULTS).read_bytes())
        listed = [each for each in results["models"] if each["weight"] is not None]
        programs = [Proposal(each["source"], each["summary"]) for each in listed]
        criticisms = {each["source"]: _criticism(each["findings"]) for each in listed}
        targets, inputs, has_llm = results["targets"], results["inputs"], bool(results["llm"])
    if not programs:
        raise InputError(NO_POSTERIOR.format(f"{folder} holds"))
    if not (folder / script.SCRIPT).exists():
        raise InputError(
            f"{folder} has neither {FITS} nor {script.SCRIPT}. Run `boxlab discover` again."
        )
    data = _cleaned_rows(folder, inputs, targets, programs[0].source)
    design = script.design_of([each.source for each in programs], data)
    for name, field in _edited_design(folder, data, programs[0].source).items():
        column = data.inputs[inputs.index(name)]
        if field != (column.low, column.high):  # as which that format gave whole numbers too
            design[name] = field
    plans = [
        (
            each,
            [(Fitter(data, 0, not has_llm and _OWN_BUILD in each.source, _TIMEOUT), each.source)],
        )
        for each in programs
    ]
    models, notes = _sampled(plans, data)
    for model in models:
        model.criticism = criticisms.get(model.source)
    why = f"{folder} has no {FITS}, as when an earlier boxlab kept only the best model's draws"
    notes = [f"{why}. So its programs were sampled again.", *notes]
    return Stored(models, {}, design, notes, folder.resolve(), _digest(folder / RESULTS))


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _cleaned_rows(
    folder: Path, inputs: Sequence[str], targets: Sequence[str], best: str
) -> Dataset:
    """The script lists the labels, and the cells and the best program show the other kinds."""
    with _reading(folder / script.SCRIPT):
        text = (folder / script.SCRIPT).read_text(encoding="utf-8")
        lists = script.declared(text, "design") | script.declared(text, "labels")
    columns, values = [], []
    with (
        _reading(path := folder / script.DATA),
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        cells = list(zip(*filter(None, csv.reader(file)), strict=True))
        for name, (_, *own) in zip([*inputs, *targets], cells, strict=True):
            if isinstance(labels := lists.get(name), list) and isinstance(labels[0], str):
                codes = {guarded(label): code for code, label in enumerate(labels)}
                values.append(np.array([codes[cell] for cell in own], float))
                category = Column(name, "category", levels=tuple(labels))
                columns.append(labelled_outcome(name, labels) if name in targets else category)
            else:
                values.append(np.array(own, float))
                is_whole = all(cell.isdigit() for cell in own)
                columns.append(_column(name, values[-1], is_whole, best if name in targets else ""))
    x, y = np.hsplit(np.column_stack(values), [len(inputs)])
    return Dataset(tuple(columns[: len(inputs)]), tuple(columns[len(inputs) :]), x, y)


def _column(name: str, values: Floats, is_whole: bool, observed_by: str) -> Column:
    low, high = float(values.min()), float(values.max())
    if not observed_by:
        return Column(name, "count" if is_whole else "real", low, high)
    if len(np.unique(values)) == 2 and "Bernoulli" in observed_by:
        return Column(name, "binary", low, high)
    is_shifted = re.search(rf"\] - {int(low)}\)", observed_by) and "OrderedLogistic" in observed_by
    return Column(name, "count", low if is_shifted else 0.0) if is_whole else Column(name)


def _edited_design(folder: Path, data: Dataset, best: str) -> dict[str, Any]:
    """Those of the ranges in model.py that differ from what was written there."""
    if not (path := folder / script.SCRIPT).exists():
        return {}
    with _reading(path):
        text = path.read_text(encoding="utf-8")
        design = script.declared(text, "design")
        if rules := {"constraint", "cost"} & set(script.assigned(text)):
            raise InputError(
                f"{path} defines `{min(rules)}`, but a folder's script is never run. List the "
                f"experiments in --candidates, or run `boxlab design {path} --data TABLE`."
            )
    written = script.design_of([best], data)
    if design.keys() != written.keys():
        raise InputError(f"`design` in {path} must name {', '.join(map(repr, written))}.")
    return {name: field for name, field in design.items() if field != written[name]}


def _parts(data: Dataset, count: int) -> list[Dataset]:
    """The rows of each of a model's fits: there is one for all outcomes, or one for each."""
    if count == 1:
        return [data]
    return [replace(data, outcomes=(one,), y=data.y[:, [i]]) for i, one in enumerate(data.outcomes)]


def _findings_of(model: FittedProgram) -> list[dict[str, Any]] | None:
    return list(map(vars, model.criticism.findings)) if model.criticism else None


def _criticism(findings: Sequence[dict[str, Any]] | None) -> Criticism | None:
    if findings is None:
        return None
    faults = tuple(replace(Finding(**each), inputs=tuple(each["inputs"])) for each in findings)
    return Criticism(faults, notes=["`discover` made the checks, and stored only the faults."])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except BoxlabError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise InputError(f"{path} is not as `boxlab discover` wrote it ({cause}).") from None
