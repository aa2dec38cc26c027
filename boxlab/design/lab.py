"""`Lab`: ask for the next experiment, and tell its result."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from scipy.special import logsumexp, softmax

from boxlab.core.criticism import Criticism, CriticismWarning, Finding
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.criticism.display import described
from boxlab.design.belief import Belief
from boxlab.design.eig.precision import InformationGain, check_tolerance
from boxlab.design.inquiry import Aim, Inquiry, aim_of
from boxlab.design.planning import Advice, Batch, Candidate, Planner
from boxlab.design.review import Review
from boxlab.design.storage import (
    FORMAT_VERSION,
    SavedLab,
    SavedObservation,
    merged,
    read_lab,
    saving_alone,
)
from boxlab.errors import InputError, unknown_name, warn
from boxlab.files import plain, write_whole
from boxlab.model.loader import FileWorld, require_world

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Model = str | PathLike[str]
Named = dict[str, Any]

MAX_BATCH = 16
_RUNNERS_UP = 4


class Lab:
    """A model with its measurements so far. Designs come back as dicts.

    `model` is a world's name or a model file, or a list of them to learn which is true. EIG is
    about all latents, those named in `about`, or the outcomes at the designs in `predict_at`.
    `tolerance` is the standard error to aim for, and `parameters` go to the world.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        /,
        *,
        about: str | Sequence[str] = (),
        predict_at: Iterable[object] = (),
        seed: int = 0,
        tolerance: float | None = None,
        **parameters: Any,
    ) -> None:
        models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
        if not models or not all(isinstance(each, str | PathLike) for each in models):
            raise InputError("A model is a world's name or the path of a model file.")
        check_tolerance(tolerance)
        self._worlds = {str(each): require_world(each, parameters) for each in models}
        self._world, self._streams = next(iter(self._worlds.values())), Seeds.split(seed)
        self._space = self._world.space_for(self._streams)
        about = [about] if isinstance(about, str) else list(dict.fromkeys(about))
        aim = aim_of(self._worlds, about, list(map(self._space.read, predict_at)))
        self._inquiry, self._tolerance = self._new_inquiry(aim), tolerance
        self._settings: Named = {"about": about, "seed": seed, "parameters": parameters}
        self._observations: list[Observation] = []
        self._told: list[SavedObservation] = []  # the same, each as a file has it
        self._synced: dict[Path, list[SavedObservation]] = {}  # as each file was last left
        self._review: Review | None = None

    @property
    def data(self) -> list[tuple[Named, Any]]:
        """Each design that was told, with its outcome."""
        return [(self._space.named(seen.design), seen.report) for seen in self._observations]

    def tell(self, design: object, outcome: object) -> None:
        """Add a measurement. An impossible one raises, and changes nothing."""
        self._observations.append(seen := self._inquiry.record(design, outcome))
        named = plain(self._space.named(seen.design))
        self._told.append(SavedObservation(design=named, outcome=plain(seen.report)))

    @overload
    def ask(self, *, candidates: Iterable[object] | None = None) -> Named: ...

    @overload
    def ask(self, batch: int, *, candidates: Iterable[object] | None = None) -> list[Named]: ...

    def ask(
        self, batch: int | None = None, *, candidates: Iterable[object] | None = None
    ) -> Named | list[Named]:
        """The next design, or a list of `batch` designs chosen jointly."""
        planner = self._planner(candidates)
        self._findings(planner.candidates)
        if batch is None:
            return self._space.named(planner.best())
        return list(map(self._space.named, planner.batch(batch_size(batch))))

    def advise(
        self,
        batch: int = 1,
        *,
        candidates: Iterable[object] | None = None,
        costs: Sequence[float] | None = None,
    ) -> Advice:
        """As `ask`, with each figure. `costs`, one for each candidate, replace the model's."""
        planner, batch = self._planner(candidates, costs), batch_size(batch)
        findings = self._findings(planner.candidates)
        designs = planner.candidates or planner.shortlist(_RUNNERS_UP)
        gain = planner.gain(designs)
        prices = map(planner.cost, designs) if costs is None else map(float, costs)
        rows = [
            Candidate(self._space.named(design), float(value), float(stderr), price)
            for design, value, stderr, price in zip(
                designs, gain.value, gain.stderr, prices, strict=True
            )
        ]
        ranked = sorted(rows, key=lambda row: -row.eig / (row.cost or 1))
        joint = None
        if batch > 1:
            members = planner.batch(batch)
            joint = Batch(list(map(self._space.named, members)), *planner.joint_gain(members))
        return Advice(ranked[0], ranked if candidates is None else rows, joint, findings)

    def criticize(self) -> Criticism:
        """Where the data contradict the model. Of several, the likeliest, if none survives."""
        return self._criticism(None)

    def eig(self, designs: Iterable[object]) -> InformationGain:
        """Each design's expected information gain, were it the next experiment."""
        if self._inquiry.is_plain:
            return self._inquiry.first.gain_at(self._space.read_inputs(designs), self._tolerance)
        return self._planner(None).gain(self._space.read_all(designs))

    def model_probabilities(self) -> dict[str, float]:
        """Each model's posterior probability, from equal prior ones."""
        evidences = logsumexp([self._inquiry.log_evidences(r) for r in range(4)], axis=0)
        left = dict(zip(self._inquiry.beliefs, softmax(evidences).tolist(), strict=True))
        return {name: left.get(name, 0.0) for name in self._worlds}

    def posterior(self, model: Model | None = None) -> Any:
        """ArviZ data, with an independent run of the sampler as each of four chains."""
        from boxlab.design.export import to_arviz

        if model is None and len(self._worlds) > 1:
            raise InputError("There are several models: say whose posterior you want.")
        if model is not None and str(model) not in self._inquiry.beliefs:
            raise unknown_name(
                "model, or one that the data rule out:", str(model), self._inquiry.beliefs
            )
        belief = self._inquiry.first if model is None else self._inquiry.beliefs[str(model)]
        return to_arviz(belief, self._observations)

    def plot(self, advice: Advice | None = None) -> "Figure":
        """EIG over the design space, through the best design of `advice`."""
        from boxlab.design.plot import plot_gain

        return plot_gain(self._inquiry, advice or self.advise(), [d for d, _ in self.data])

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a JSON file. It names a model file by its relative path: move them together.

        What another lab has added to the file is kept, and this lab learns it. Only `overwrite`
        replaces a file that is not this lab's, or drops an observation from it.
        """
        file = Path(path).expanduser().resolve()
        saved, inquiry, seen = self._saved(file.parent), self._inquiry, self._observations
        with saving_alone(file):
            whole = saved.observations if overwrite else merged(saved, file, self._synced.get(file))
            if whole != saved.observations:
                inquiry = self._new_inquiry(inquiry.aim)
                seen = [inquiry.record(each.design, each.outcome) for each in whole]
            saved = saved.model_copy(update={"observations": whole})
            write_whole(file, saved.model_dump_json(indent=1).encode())
        self._inquiry, self._observations, self._told = inquiry, seen, list(whole)
        self._synced[file] = whole

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """The lab that `save` wrote. This runs its model files."""
        file = Path(path).expanduser().resolve()
        saved = read_lab(file)
        lab = cls(
            [file.parent / model.name if model.sha256 else model.name for model in saved.models],
            about=saved.about,
            predict_at=saved.predict_at,
            seed=saved.seed,
            tolerance=saved.tolerance,
            **saved.parameters,
        )
        for then, now in zip(saved.models, lab._saved(file.parent).models, strict=False):
            if then.sha256 != now.sha256 or then.reads not in (None, now.reads):
                what = then.name if then.sha256 != now.sha256 else f"What {then.name} reads"
                warn(f"{what} has changed since the lab was saved. The new model is used.")
        for observation in saved.observations:
            lab.tell(observation.design, observation.outcome)
        lab._told, lab._synced[file] = list(saved.observations), saved.observations
        return lab

    def _criticism(self, candidates: Sequence[Design] | None) -> Criticism:
        if not self._observations:
            return Criticism()
        if self._review is None or self._review.observations != self._observations:
            self._review = Review(self._inquiry, self._observations, self._settings["seed"])
        return self._review.criticism(candidates)

    def _findings(self, candidates: Sequence[Design] | None) -> Sequence[Finding]:
        if findings := self._criticism(candidates).findings:
            message = f"The data contradict the model. {described(findings[0])}"
            warnings.warn(message, CriticismWarning, stacklevel=3)
        return findings

    def _saved(self, folder: Path) -> SavedLab:
        models = [
            {"name": _from(folder, world.path), "sha256": world.sha256, "reads": world.reads}
            if isinstance(world, FileWorld)
            else {"name": name}
            for name, world in self._worlds.items()
        ]
        content = self._settings | {
            "format_version": FORMAT_VERSION,
            "models": models,
            "predict_at": list(map(self._space.named, self._inquiry.aim.predict_at)),
            "tolerance": self._tolerance,
        }
        return SavedLab.model_validate(plain(content) | {"observations": self._told})

    def _new_inquiry(self, aim: Aim) -> Inquiry:
        beliefs = {
            name: Belief(world, self._space, self._streams.inference + place)
            for place, (name, world) in enumerate(self._worlds.items())
        }
        return Inquiry(beliefs, aim)

    def _planner(
        self, candidates: Iterable[object] | None, costs: Sequence[float] | None = None
    ) -> Planner:
        designs = None if candidates is None else self._space.read_all(candidates)
        if designs == []:
            raise InputError("There are no candidates.")
        for design in designs or []:
            if not self._space.allows(design):
                raise InputError(f"The candidate {self._space.state(design, True)} is not allowed.")

        def checked(design: Design, cost: object) -> float:
            if not (isinstance(cost, Real) and 0 < float(cost) < math.inf):
                where = self._space.state(design, True)
                raise InputError(f"A cost must be above 0, but is {cost!r} at {where}.")
            return float(cost)

        if costs is not None and len(costs) != len(designs or []):
            raise InputError("Give one cost for each candidate.")
        listed: dict[str, float] = {}  # a design that is offered twice has the lower cost
        for design, cost in zip(designs or [], () if costs is None else costs, strict=False):
            name = self._space.format(design)
            listed[name] = min(checked(design, cost), listed.get(name, math.inf))

        def cost_of(design: Design) -> float | None:
            cost = listed[self._space.format(design)] if listed else self._world.cost(design)
            # A rule that is written with NumPy or JAX gives an array.
            return None if cost is None else checked(design, np.asarray(cost).tolist())

        return Planner(self._inquiry, cost_of, designs, self._tolerance)


def _from(folder: Path, path: str) -> str:
    """With slashes, so that any system opens it. No relative path leads to another drive."""
    is_near = Path(path).drive == folder.drive
    return Path(os.path.relpath(path, folder) if is_near else path).as_posix()


def batch_size(size: int) -> int:
    if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_BATCH:
        raise InputError(f"A batch holds from 1 to {MAX_BATCH} experiments, not {size!r}.")
    return int(size)
