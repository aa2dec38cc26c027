"""`boxlab.plan_study`, which `boxlab design` runs too."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import Console

from boxlab.design.background import Background
from boxlab.design.lab import Lab
from boxlab.design.planning import Advice, Batch
from boxlab.design.protocols import Assessment, read_protocol, rules_like
from boxlab.design.requests import batch_size, read_rules, with_samples
from boxlab.design.sample_size import SampleSize, read_targets
from boxlab.errors import InferenceWarning, InputError, Interrupted
from boxlab.files import plain, write_whole
from boxlab.progress import showing_progress
from boxlab.reports.advice import gain_text, show_advice
from boxlab.reports.plans import tables
from boxlab.reports.sheets import Sheet, show_sheet
from boxlab.text import printed, tidy


@dataclass(frozen=True, repr=False)
class StudyPlan:
    """Print it, or `save` it as a page."""

    background: Background
    advice: Advice
    protocol: Assessment | None = None
    needed: SampleSize | None = None
    models: Mapping[str, float] = field(default_factory=dict)  # probabilities, of several
    rules: Mapping[str, Any] = field(default_factory=dict)
    cautions: Sequence[str] = ()

    @property
    def batch(self) -> Batch | None:
        """The runs to do: the batch asked for, or those needed, or ours of the protocol's size."""
        if self.advice.batch or self.needed:
            return self.advice.batch or (self.needed.batch if self.needed else None)
        return self.protocol.ours if self.protocol else None

    @property
    def designs(self) -> Sequence[Mapping[str, Any]]:
        if self.batch:
            return self.batch.designs
        return [] if self.needed else [self.advice.best.design]

    @property
    def in_nats(self) -> bool:
        return not self.background.inquiry.for_decision

    @property
    def groups(self) -> Sequence[str]:
        return self.background.inquiry.space.groups

    @property
    def notes(self) -> list[str]:
        return [*self.advice.notes, *(self.protocol.notes if self.protocol else ())]

    @property
    def batches(self) -> dict[str, Batch]:
        """All the plans there are, each by a short name."""
        protocol, needed = self.protocol, self.needed and self.needed.batch
        found = {"yours": protocol, "ours": protocol and protocol.ours}
        for name, batch in ("batch", self.advice.batch), ("needed", needed):
            if batch and not (found["ours"] and found["ours"].designs == batch.designs):
                found[name] = batch
        return {name: batch for name, batch in found.items() if batch}

    def precision_table(self) -> Sheet | None:
        if not any(batch.sd for batch in self.batches.values()):
            return None
        is_one = len(self.batches) == 1
        headed = {"expected sd" if is_one else f"sd: {n}": b for n, b in self.batches.items()}
        return tables.precision_table(self.background.now, headed)

    def as_json(self) -> dict[str, Any]:
        found = asdict(replace(self.advice, batch=self.batch, notes=self.notes))
        found |= {"rows": self.background.rows, "models": self.models or None}
        found |= {"warnings": self.cautions, "units": "nats" if self.in_nats else "utility"}
        if self.protocol:
            found["plan"] = asdict(self.protocol)
        if self.needed:
            found |= {"needed": self.needed.runs, "precision": asdict(self.needed)}
        return dict(plain(_finite({"findings": []} | found)))

    def show(self, console: Console) -> None:
        rows, aim = self.background.rows, self.background.aim
        console.print(tidy(f"Measurements so far: {rows:,}. Learning about {aim}."))
        show_advice(console, self.advice, self.models, self.in_nats)

        def say(text: str, sheet: Sheet | None = None) -> None:
            console.print(f"\n{tidy(text)}", style="bold")
            if sheet:
                show_sheet(console, sheet)

        def show_batch(title: str, batch: Batch) -> None:
            cost = f", at a cost of {batch.cost:,g}" if batch.cost else ""
            gain = f"which together gain {gain_text(batch, self.in_nats)}{cost}"
            say(f"{title}, {gain}:", tables.settings_table(batch, self.groups))

        if batch := self.advice.batch:
            show_batch(f"Batch of {tables.size_text(batch, self.groups)}", batch)
        if protocol := self.protocol:
            say("Your plan:", tables.comparison_table(protocol, self.background))
            saving = tables.saving_text(protocol, self.groups)
            for line in filter(None, [saving, *(each.sentence for each in protocol.unidentified)]):
                console.print(tidy(line))
            if protocol.ours and not (batch and batch.designs == protocol.ours.designs):
                say("Ours:", tables.settings_table(protocol.ours, self.groups))
        if needed := self.needed:
            say(tables.needed_text(needed), tables.curve_table(needed))
            if needed.batch:
                show_batch("Those runs", needed.batch)
        if sheet := self.precision_table():
            say("Precision, as posterior standard deviations:", sheet)
        if self.notes:
            console.print()
        for note in self.notes:
            console.print(tidy(note))

    def save(self, path: str | PathLike[str]) -> None:
        """One HTML page that needs no network. It replaces only such a page."""
        from boxlab.reports.plans.page import page_of, require_page

        require_page(file := Path(path).expanduser())
        write_whole(file, page_of(self))

    def figure(self) -> Any:
        """The runs, beside the protocol's if there is one."""
        from boxlab.reports.plans.plots import design_figure

        return design_figure(self.batches, self.background.inquiry.space)

    def __repr__(self) -> str:
        return printed(self.show)


def plan_study(
    lab: Lab,
    batch: int | None = None,
    *,
    evaluate: Any = None,
    precision: Mapping[str, float | str] | None = None,
    samples: int | None = None,
    candidates: Iterable[object] | None = None,
    costs: Sequence[float] | None = None,
    **rules: Any,
) -> StudyPlan:
    """`lab.advise`, `lab.evaluate` and `lab.needed` together, each if it is asked for.

    `samples` is the number for each subject. After Ctrl-C, the error's `result` has what is done.
    """
    if not isinstance(lab, Lab):
        raise InputError("plan_study takes a lab: boxlab.plan_study(boxlab.Lab(model), ...).")
    background, subjects = lab.background(), rules.get("subjects")
    with_samples(samples, rules)
    if samples and subjects and batch not in (None, samples * subjects):
        raise InputError(
            f"{subjects} subjects with {samples} samples each are no batch of {batch}."
        )
    if samples and not (subjects or precision):
        raise InputError("A number of samples needs a number of subjects, or a precision.")
    if samples and batch and not subjects:
        raise InputError("A batch with so many samples for each subject needs their number too.")
    batch = samples * subjects if samples and subjects else batch
    samples = batch // subjects if batch and subjects else samples
    is_batch = batch is not None or (evaluate is None and precision is None)
    size = batch_size(batch, read_rules(rules)) if is_batch else None
    offered = None if candidates is None else background.inquiry.space.read_all(candidates)
    among: dict[str, Any] = {"candidates": offered, "costs": costs}
    plan = None
    with showing_progress(log_steps=False), _recording() as cautions:
        protocol = None if evaluate is None else read_protocol(evaluate, background.inquiry)
        if precision is not None:  # so that a mistake costs no waiting
            read_targets(precision, background.inquiry)
        has_models = background.is_folder or len(background.sources) > 1
        models = lab.model_probabilities() if has_models else {}
        try:
            advice = lab.advise(size, **among, **(rules if is_batch else {}))
            plan = StudyPlan(background, advice, models=models, rules=rules)
            if protocol is not None:
                plan = replace(plan, protocol=lab.evaluate(protocol, **among, **rules))
            if protocol and precision is not None and not (samples or subjects):
                rules = rules_like(protocol, background.inquiry.space, rules)
                if count := rules.get("subjects"):
                    samples = round(len(protocol.designs) / count)
            if precision is not None:
                plan = replace(
                    plan, needed=lab.needed(precision, samples=samples, **among, **rules)
                )
            plan.precision_table()  # while the lab still has only these data
        except KeyboardInterrupt as interrupt:
            if plan is None and (so_far := getattr(interrupt, "result", None)):
                plan = StudyPlan(background, so_far, models=models, rules=rules)
            if plan is None:
                raise
            plan = replace(plan, advice=replace(plan.advice, interrupted=True))
            raise Interrupted("The plan is not finished.", plan) from None
    return replace(plan, cautions=cautions)


@contextmanager
def _recording() -> Iterator[list[str]]:
    """Warnings about estimates belong on the page. Every warning is still issued, once."""
    cautions, caught = list[str](), list[warnings.WarningMessage]()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InferenceWarning)
            yield cautions
    finally:
        for text, each in {str(each.message): each for each in caught}.items():
            cautions += [text] * (each.category is InferenceWarning)
            warnings.warn(each.message, stacklevel=4)


def _finite(value: Any) -> Any:
    """JSON has no infinity, so a bound that is lacking is null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
