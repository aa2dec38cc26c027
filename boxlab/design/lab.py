"""`Lab`: ask for the next experiment, and tell its result."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from boxlab.core.criticism import Criticism, CriticismWarning, Finding
from boxlab.core.data import Column
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.criticism.display import described
from boxlab.criticism.experiments import designs_to_try
from boxlab.criticism.review import Review, review
from boxlab.design.background import Background
from boxlab.design.eig.precision import InformationGain, check_tolerance
from boxlab.design.fitted import inquiry_under
from boxlab.design.inquiries import inquiry_into
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Advice, Planner
from boxlab.design.protocols import Assessment, assess, read_protocol, rules_like
from boxlab.design.rehearsal import rehearse
from boxlab.design.requests import batch_size, planner_for, read_rules, with_samples
from boxlab.design.run_sheet import write_run_sheet
from boxlab.design.sample_size import SampleSize, runs_needed
from boxlab.design.sheets import own_rows
from boxlab.design.sources import by_name, fits_among
from boxlab.design.stopping import Stop, stop_or_go
from boxlab.design.storage import (
    FORMAT_VERSION,
    SavedLab,
    SavedObservation,
    merged,
    read_lab,
    saved_model,
    saving_alone,
    without,
)
from boxlab.design.trials import Trials
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError, Interrupted, unknown_name, warn
from boxlab.files import plain, write_whole
from boxlab.model.loader import name_of, require_world
from boxlab.model.world import World
from boxlab.progress import report, showing_progress
from boxlab.text import spelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Named = dict[str, Any]


class Lab:
    """A model with its measurements so far. Designs come back as dicts.

    `model` is a world's name, a model file or a live model; or a list or dict of them, to learn
    which is true; or what `discover` found, or its folder. EIG is about all latents, those named in
    `about`, or the outcomes at the designs in `predict_at`. `tolerance` is the standard error to
    aim for, and `parameters` go to the world.
    """

    def __init__(
        self,
        model: Any,
        /,
        *,
        about: str | Sequence[str] = (),
        predict_at: Iterable[object] = (),
        seed: int = 0,
        tolerance: float | None = None,
        **parameters: Any,
    ) -> None:
        self._given = models = by_name(model)
        self._are_named = isinstance(model, Mapping)
        check_tolerance(tolerance)
        about = [about] if isinstance(about, str) else list(dict.fromkeys(about))
        streams, predict_at = Seeds.split(seed), list(predict_at)
        self._inquiry: Inquiry
        self._sources: dict[str, World | Stored]
        others = {
            "`about`": about,
            "`tolerance`": tolerance is not None,
            "a world's parameters": parameters,
            "a second model": len(models) > 1,
        }
        own = None
        if stored := fits_among(models.values(), others):
            self._sources = dict.fromkeys(models, stored)
            self._inquiry = inquiry_under(stored, seed, predict_at)
            predict_at = list(map(self._inquiry.space.read, predict_at))
        else:
            worlds = {name: require_world(each, parameters) for name, each in models.items()}
            space = next(iter(worlds.values())).space_for(streams)
            predict_at, own = list(map(space.read, predict_at)), own_rows(worlds.values(), space)
            self._sources = dict(worlds)
            self._inquiry = inquiry_into(worlds, space, about, predict_at, streams.inference)
        self._space, self._tolerance = self._inquiry.space, tolerance
        self._settings: Named = {
            "about": about,
            "predict_at": list(map(self._space.named, predict_at)),
            "seed": seed,
            "tolerance": tolerance,
            "parameters": parameters,
        }
        self._observations: list[Observation] = []
        self._told: list[SavedObservation] = []  # the same, each as a file has it
        self._synced: dict[Path, list[SavedObservation]] = {}  # as each file was last left
        self._review: Review | None = None
        self._trials: Trials | None = None
        self._notes = own.notes if own else []
        if own:
            own.each(self.tell)

    @property
    def data(self) -> list[tuple[Named, Any]]:
        """Each design that was told, with its outcome."""
        return [(self._space.named(seen.design), seen.report) for seen in self._observations]

    def prepare(self, *, candidates: Iterable[object] | None = None) -> None:
        """Compile now what `tell` and `ask` will need, so that no trial has to wait for it."""
        planner = self._planner({}, candidates)
        with showing_progress(log_steps=False) as progress:
            progress("Compiling")
            rehearse(planner)
            self._best(planner, self._findings(planner.candidates))
            if self._trials:
                self._trials.begin()
                self._trials.best(planner.cost, planner.candidates)

    def tell(self, design: object, outcome: object) -> None:
        """Add a measurement. An impossible one raises, and changes nothing."""
        self._observations.append(seen := self._inquiry.record(design, outcome))
        self._review = None
        named = plain(self._space.named(seen.design))
        self._told.append(SavedObservation(design=named, outcome=plain(seen.report)))

    @overload
    def ask(self, *, candidates: Iterable[object] | None = None) -> Named: ...

    @overload
    def ask(
        self, batch: int | None = None, *, candidates: Iterable[object] | None = None, **rules: Any
    ) -> list[Named]: ...

    def ask(
        self, batch: int | None = None, *, candidates: Iterable[object] | None = None, **rules: Any
    ) -> Named | list[Named]:
        """The next design, or a list of `batch` designs chosen jointly under the `rules`."""
        planner = self._planner(rules, candidates)
        size = batch_size(batch, planner.rules)
        trials = self._trials if size is None else None
        if trials and (best := trials.best(planner.cost, planner.candidates)) is not None:
            _warn_of(trials.findings(), stacklevel=3)
            return self._space.named(best)
        with showing_progress(log_steps=False):
            findings = self._findings(planner.candidates)
            with _interruptible(planner, findings):
                if size is None:
                    return self._space.named(self._best(planner, findings))
                return list(map(self._space.named, planner.batch(size)))

    def advise(
        self,
        batch: int | None = None,
        *,
        candidates: Iterable[object] | None = None,
        costs: Sequence[float] | None = None,
        **rules: Any,
    ) -> Advice:
        """As `ask`, with each figure. `costs`, one for each candidate, replace the model's."""
        planner = self._planner(rules, candidates, costs)
        size = batch_size(batch, planner.rules) or 1
        with showing_progress(log_steps=False):
            findings = self._findings(planner.candidates)
            with _interruptible(planner, findings):
                advice = planner.advise(size, costs)
        return replace(advice, findings=findings, notes=[*self._notes, *self._inquiry.notes()])

    def evaluate(
        self,
        plan: Any,
        *,
        compare: bool = True,
        candidates: Iterable[object] | None = None,
        costs: Sequence[float] | None = None,
        **rules: Any,
    ) -> Assessment:
        """What your own runs should teach, and what they cannot. `plan` is a table or a list.

        With `compare`, also ours of the same size under the `rules`, and the runs that it saves.
        """
        protocol = read_protocol(plan, self._inquiry)
        rules = rules_like(protocol, self._space, rules)
        planner = self._planner(rules, candidates, costs)
        with showing_progress(log_steps=False):
            self._findings(planner.candidates)
            return assess(protocol, planner, compare)

    def needed(
        self,
        precision: Mapping[str, float | str],
        *,
        samples: int | None = None,
        candidates: Iterable[object] | None = None,
        costs: Sequence[float] | None = None,
        **rules: Any,
    ) -> SampleSize:
        """The fewest runs after which each standard deviation is expected to be as asked.

        They are aimed at those latents, unless the lab has an aim of its own. With `samples` for
        each subject, it is the subjects that are counted.
        """
        rules = with_samples(samples, rules)
        planner = self._planner(rules, candidates, costs)
        with showing_progress(log_steps=False):
            self._findings(planner.candidates)
            has_aim = self._settings["about"] or self._settings["predict_at"]
            return runs_needed(precision, planner, samples, None if has_aim else self._aimed_at)

    def should_stop(
        self,
        precision: Mapping[str, float | str] | None = None,
        *,
        min_gain: float | None = None,
        candidates: Iterable[object] | None = None,
    ) -> Stop:
        """True, with the `reason`, once the precision is met or no run would gain `min_gain`."""
        planner = self._planner({}, candidates)
        with showing_progress(log_steps=False):
            self._findings(planner.candidates)
            return stop_or_go(planner, precision, min_gain)

    def write_run_sheet(self, path: str | PathLike[str], plan: Any) -> None:
        """A CSV or xlsx file of the runs in random order, with empty columns for the outcomes."""
        designs = read_protocol(plan, self._inquiry).designs
        write_run_sheet(Path(path).expanduser(), self._inquiry, designs, self._settings["seed"])

    def background(self) -> Background:
        """The models, the aim and the data, as a report states them."""
        inquiry = self._inquiry
        return Background(inquiry, self._sources, self._settings, self.data, inquiry.rows)

    def criticize(self) -> Criticism:
        """Where the data contradict the model. Of several, the likeliest, if none survives."""
        with showing_progress(log_steps=False):
            return self._criticism(None)

    def eig(self, designs: Iterable[object]) -> InformationGain:
        """Each design's expected information gain, were it the next experiment."""
        with showing_progress(log_steps=False):
            return self._inquiry.eig(designs, self._tolerance)

    def model_probabilities(self) -> dict[str, float]:
        """Each model's posterior probability, from equal prior ones. Or its weight in a folder."""
        with showing_progress(log_steps=False):
            average = self._inquiry.posterior
        ruled_out = {name: 0.0 for name, each in self._sources.items() if isinstance(each, World)}
        return ruled_out | dict(zip(average.names, average.weights.tolist(), strict=True))

    def posterior(self, model: Any = None) -> Any:
        """ArviZ data, of `model` if there are several. Of a folder, the best by default."""
        from boxlab.compat import inference_data

        if model is None and len(self._sources) > 1:
            raise InputError("There are several models: say whose posterior you want.")
        with showing_progress(log_steps=False) as progress:
            progress("Sampling the posterior")
            average = self._inquiry.posterior
            place = 0
            if model is not None:
                own = (name for name, given in self._given.items() if given is model)
                if (name := next(own, None) or name_of(model)) not in average.names:
                    raise unknown_name("model, or one that the data rule out:", name, average.names)
                place = average.names.index(name)
            chosen = average.members[place]
            groups, data = {"posterior": dict(chosen.parameter_draws())}, chosen.data
        if len(data):
            groups["constant_data"] = dict(zip(_names(data.inputs), data.x.T, strict=True))
            groups["observed_data"] = dict(zip(_names(data.outcomes), data.y.T, strict=True))
        return inference_data(groups)

    def plot(self, advice: Advice | None = None) -> "Figure":
        """EIG over the design space, through the best design of `advice`."""
        from boxlab.design.plot import plot_gain

        with showing_progress(log_steps=False) as progress:
            advice = advice or self.advise()
            progress("Drawing")
            return plot_gain(self._inquiry, advice)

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
                inquiry, self._review, self._trials = inquiry.anew(), None, None
                seen = [inquiry.record(each.design, each.outcome) for each in whole]
            saved = saved.model_copy(update={"observations": whole})
            write_whole(file, saved.model_dump_json(indent=1).encode())
        self._inquiry, self._observations, self._told = inquiry, seen, list(whole)
        self._synced[file] = whole

    @classmethod
    def open(cls, path: str | PathLike[str], model: Any = None) -> Self:
        """The lab that `save` wrote. This runs its model files. A live `model` is given again."""
        file = Path(path).expanduser().resolve()
        saved = read_lab(file)
        if (model is None) == any(each.is_live for each in saved.models):
            raise InputError(
                f"{path} was saved from a live model, which it cannot hold. Give that too: "
                "Lab.open(path, model)."
                if model is None
                else f"{path} names its own model. Open it without one."
            )
        named = [file.parent / each.name if each.sha256 else each.name for each in saved.models]
        if model is None:
            labels = [each.label for each in saved.models]
            model = dict(zip(labels, named, strict=True)) if all(labels) else named
        lab = cls(
            model,
            about=saved.about,
            predict_at=saved.predict_at,
            seed=saved.seed,
            tolerance=saved.tolerance,
            **saved.parameters,
        )
        for then, now in zip(saved.models, lab._saved(file.parent).models, strict=False):
            if then.is_live and then.name != now.name:
                warn(f"The lab was saved with {then.name}, and now uses {now.name}.")
            if then.sha256 != now.sha256 or then.reads not in (None, now.reads):
                what = then.name if then.sha256 != now.sha256 else f"What {then.name} reads"
                warn(f"{what} has changed since the lab was saved. The new model is used.")
        # The file already has the rows that a live model brought, unless its table has grown.
        rows = [*saved.observations, *without(lab._told, saved.observations)]
        if rows[: len(lab._told)] != lab._told:
            lab._inquiry, lab._observations = lab._inquiry.anew(), []
        for observation in rows[len(lab._observations) :]:
            lab.tell(observation.design, observation.outcome)
        lab._told, lab._synced[file] = rows, saved.observations
        return lab

    def _planner(
        self,
        rules: Mapping[str, Any],
        candidates: Iterable[object] | None,
        costs: Sequence[float] | None = None,
    ) -> Planner:
        return planner_for(self._inquiry, self._tolerance, read_rules(rules), candidates, costs)

    def _best(self, planner: Planner, findings: Sequence[Finding]) -> Design:
        """By the full search. Further trials start from it."""
        best, self._trials = planner.best(), self._trials or Trials.of(self._inquiry)
        if self._trials:
            self._trials.resume(best, findings)
        return best

    def _aimed_at(self, sites: Sequence[str]) -> Inquiry:
        """With the same data, unless this lab cannot have that aim."""
        worlds = {name: each for name, each in self._sources.items() if isinstance(each, World)}
        if len(worlds) != 1:
            return self._inquiry
        try:
            aimed = inquiry_into(worlds, self._space, sites, (), self._inquiry.seed)
        except InputError:  # a derived number can be an aim only by itself
            return self._inquiry
        for seen in self._told:
            aimed.record(seen.design, seen.outcome)
        return aimed

    def _criticism(self, candidates: Sequence[Design] | None) -> Criticism:
        inquiry, seed = self._inquiry, self._settings["seed"]
        if inquiry.criticism or not inquiry.rows:
            return inquiry.criticism or Criticism()
        if self._review is None:
            report("Fitting the posterior, and checking the model")
            self._review = review(inquiry.posterior, seed)
        return self._review.criticism(
            self._space,
            lambda: candidates or designs_to_try(inquiry.informative, inquiry.measured, seed),
        )

    def _findings(self, candidates: Sequence[Design] | None) -> Sequence[Finding]:
        _warn_of(findings := self._criticism(candidates).findings, stacklevel=4)
        return findings

    def _saved(self, folder: Path) -> SavedLab:
        models = [
            saved_model(name, given, self._sources[name], folder)
            | ({"label": name} if self._are_named else {})
            for name, given in self._given.items()
        ]
        content = self._settings | {"format_version": FORMAT_VERSION, "models": models}
        return SavedLab.model_validate(plain(content) | {"observations": self._told})


def _warn_of(findings: Sequence[Finding], stacklevel: int) -> None:
    if findings:
        message = f"The data contradict the model. {described(findings[0])}"
        warnings.warn(message, CriticismWarning, stacklevel=stacklevel)


@contextmanager
def _interruptible(planner: Planner, findings: Sequence[Finding]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if (advice := planner.so_far()) is None:
            raise
        message = f"The best design so far is {spelled(advice.best.design)}."
        raise Interrupted(message, replace(advice, findings=findings)) from None


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]
