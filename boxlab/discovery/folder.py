"""The fits in the output folder of `boxlab discover`: written with it, and read to design from."""

import ast
import csv
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel, Proposal
from boxlab.data.cells import guarded
from boxlab.data.columns import labelled_outcome
from boxlab.data.table import Unit
from boxlab.discovery import script
from boxlab.discovery.fit import Fit, Fitter, ProgramError, SandboxedFit, worker_for
from boxlab.discovery.fitted import FittedProgram, compare, floored, log_evidences
from boxlab.discovery.regression.fit import RegressionFit
from boxlab.discovery.regression.model import Regression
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

Named = TypeVar("Named", Proposal, FittedProgram)

_TIMEOUT = 300.0
_OWN_BUILD = '    """`data` maps each column\'s name to an array."""\n'


@dataclass(frozen=True)
class Stored:
    models: Sequence[FittedProgram]  # best first
    units: Mapping[str, Unit]
    design: Mapping[str, Any]  # as a model file declares it
    notes: Sequence[str] = ()
    path: Path | None = None
    sha256: str = ""  # of the file that lists the models
    may_be_told_again: bool = False  # its own rows, as a model file would be

    are_systems: ClassVar[bool] = False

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
                "findings": findings_of(model),
                "fits": [fit.stored() for fit in model.fits],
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


def holds_systems(folder: Path) -> bool:
    return (folder.expanduser() / script.RUNS).is_file()


def is_exported_system(model: object) -> bool:
    """Whether it is a folder of `discover --dynamics`, or the script in one."""
    if not isinstance(model, str | PathLike):
        return False
    path = Path(model)
    return holds_systems(path.parent if path.name == script.SCRIPT else path)


def refuse_beside_a_folder(options: Sequence[str]) -> None:
    if options:
        raise InputError(
            f"A folder cannot be combined with {options[0]}: its stored draws give the EIG about "
            "its models with all their parameters, or about predictions. Name its "
            f"{script.SCRIPT} instead, with your table as the data."
        )


def holds_the_stored_model(file: Path) -> bool:
    """Whether it is a folder's model.py, in which at most the ranges were edited."""
    if file.name != script.SCRIPT or not (file.is_file() and file.with_name(FITS).is_file()):
        return False
    try:
        text = file.read_text(encoding="utf-8")
        script.declared(text, "design")
        stored = json.loads(file.with_name(FITS).read_bytes())
        if "systems" in stored:
            raise InputError(f"To design a run, name the folder that holds {file}, not the file.")
        return bool(stored["script"] == script.digest_without_design(text))
    except InputError:
        raise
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
        notes = [CUT_SHORT] * bool(content.get("interrupted"))
        units = {name: Unit(*unit) for name, unit in content["units"].items()}
        if "systems" in content:
            return _systems(folder, content, units, notes)
        data, models = content["data"], []
        for each in content["models"][: 1 if best_alone else None]:
            parts = _parts(data, len(each["fits"]))
            fits = list(map(_restored, each["fits"], parts))
            models.append(FittedProgram(fits, Proposal(each["source"], each["summary"]), data, ()))
            models[-1].weight = each["weight"]
            models[-1].criticism = stored_criticism(each["findings"])
        design = script.design_of(data, [name for model in models for name in model.grouped])
        design |= _edited_design(folder, data, models[0].grouped)
        if any(fit.sandboxed for model in models for fit in model.fits):
            worker_for(False).start()
    return Stored(models, units, design, notes, path.resolve(), _digest(folder / FITS))


def _systems(
    folder: Path, content: Mapping[str, Any], units: Mapping[str, Unit], notes: Sequence[str]
) -> Stored:
    """Only these need Numba loaded."""
    from boxlab.discovery.dynamics.folder import StoredSystems, read_systems
    from boxlab.discovery.dynamics.writing import design_of

    design = design_of((models := read_systems(content))[0].courses)
    if (path := folder / script.SCRIPT).exists():
        with _reading(path):
            design = script.declared(path.read_text(encoding="utf-8"), "design") or design
    return StoredSystems(models, units, design, notes, folder.resolve(), _digest(folder / FITS))


def _restored(fields: dict[str, Any], data: Dataset) -> Fit:
    if "regression" not in fields:
        return SandboxedFit(data=data, trusted=False, **fields)
    others = {key: value for key, value in fields.items() if key != "regression"}
    return RegressionFit(Regression.from_json(fields["regression"]), data, **others)


def refitted(stored: Stored, data: Dataset) -> tuple[list[FittedProgram], list[str]]:
    """The same models on more rows, and notes on any that failed. The new rows move the weights."""

    def again(model: FittedProgram) -> FittedProgram:
        parts = _parts(data, len(model.fits))
        fits = [fit.again(part) for fit, part in zip(model.fits, parts, strict=True)]
        return FittedProgram(
            fits, Proposal(model.source * fits[0].sandboxed, model.summary), data, ()
        )

    models, notes = _sampled({each: partial(again, each) for each in stored.models})
    before, after = (
        log_evidences([each.fits for each in side]) for side in (models, models.values())
    )
    weights = floored(
        np.log([each.weight or 1e-300 for each in models]) + after - before, len(data)
    )
    order = np.argsort(-weights, kind="stable")
    compare(ranked := [list(models.values())[place] for place in order], weights[order])
    return ranked, notes


def _sampled(
    plans: Mapping[Named, Callable[[], FittedProgram]],
) -> tuple[dict[Named, FittedProgram], list[str]]:
    models, notes = {}, []
    for each, sample in plans.items():
        report(f"Sampling {each.summary}")
        try:
            models[each] = sample()
        except ProgramError as error:
            notes.append(f"Left out {each.summary}, which cannot be fitted to these rows. {error}")
    if not models:
        raise InputError(f"No model is left. {notes[0]} Run `boxlab discover` on the whole table.")
    return models, notes


def _without_fits(folder: Path) -> Stored:
    """The first format has every program in its results, and the draws of only the best."""
    if not (folder / RESULTS).exists():
        raise InputError(f"{folder} has no {RESULTS}, so `boxlab discover --out` did not write it.")
    with _reading(folder / RESULTS):
        results = json.loads((folder / RESULTS).read_bytes())
        listed = [each for each in results["models"] if each["weight"] is not None]
        weights = {Proposal(each["source"], each["summary"]): each["weight"] for each in listed}
        programs = list(weights)
        criticisms = {each["source"]: stored_criticism(each["findings"]) for each in listed}
        targets, inputs, has_llm = results["targets"], results["inputs"], bool(results["llm"])
    if not programs:
        raise InputError(NO_POSTERIOR.format(f"{folder} holds"))
    if not (folder / script.SCRIPT).exists():
        raise InputError(
            f"{folder} has neither {FITS} nor {script.SCRIPT}. Run `boxlab discover` again."
        )
    data = _cleaned_rows(folder, inputs, targets, programs[0].source)
    grouped = [_read_as_labels(each.source, inputs) for each in programs]
    design = script.design_of(data, [name for names in grouped for name in names])
    for name, field in _edited_design(folder, data, grouped[0]).items():
        column = data.inputs[inputs.index(name)]
        if field != (column.low, column.high):  # as which that format gave whole numbers too
            design[name] = field

    def sample(program: Proposal) -> FittedProgram:
        fitter = Fitter(data, 0, not has_llm and _OWN_BUILD in program.source, _TIMEOUT)
        return FittedProgram([fitter.sample(program.source)], program, data, ())

    sampled, notes = _sampled({each: partial(sample, each) for each in programs})
    compare(models := list(sampled.values()), [weights[each] for each in sampled])
    for model in models:
        model.criticism = criticisms.get(model.source)
    why = f"{folder} has no {FITS}, as when an earlier boxlab kept only the best model's draws"
    notes = [f"{why}. So its programs were sampled again.", *notes]
    return Stored(models, {}, design, notes, folder.resolve(), _digest(folder / RESULTS))


def _read_as_labels(source: str, names: Sequence[str]) -> list[str]:
    """The whole numbers that a program of the first format took as naming groups."""
    lookups = re.findall(
        r'^ +(x\d*) = pm\.Data\("\1", data\[(".*?"|\'.*?\')\]\)', source, re.MULTILINE
    )
    found = {ast.literal_eval(name) for x, name in lookups if f"pt.eq({x}[:, None]" in source}
    return [name for name in names if name in found]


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


def _edited_design(folder: Path, data: Dataset, grouped: Sequence[str]) -> dict[str, Any]:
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
    written = script.design_of(data, grouped)
    if design.keys() != written.keys():
        raise InputError(f"`design` in {path} must name {', '.join(map(repr, written))}.")
    return {name: field for name, field in design.items() if field != written[name]}


def _parts(data: Dataset, count: int) -> list[Dataset]:
    """The rows of each of a model's fits: there is one for all outcomes, or one for each."""
    if count == 1:
        return [data]
    return list(map(data.alone, range(count)))


def findings_of(model: FittedModel) -> list[dict[str, Any]] | None:
    return list(map(vars, model.criticism.findings)) if model.criticism else None


def stored_criticism(findings: Sequence[dict[str, Any]] | None) -> Criticism | None:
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
