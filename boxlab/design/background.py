"""What a lab's advice rests on, as a report states it."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from textwrap import dedent
from typing import Any

from boxlab.design.inquiry import Inquiry
from boxlab.design.parameters import Marginal, marginals
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError
from boxlab.model.world import World


@dataclass(frozen=True)
class Background:
    inquiry: Inquiry
    sources: Mapping[str, World | Stored]
    settings: Mapping[str, Any]
    data: Sequence[tuple[Mapping[str, Any], Any]]  # as told, without a folder's own rows
    rows: int

    @property
    def is_folder(self) -> bool:
        return any(isinstance(each, Stored) for each in self.sources.values())

    @cached_property
    def aim(self) -> str:
        about, count = self.settings["about"], len(self.sources)
        if self.settings["predict_at"]:
            return "the predictions"
        if self.is_folder and (count := len(self.inquiry.posterior.members)) > 1:
            return f"which of these {count} models is true, and about their parameters"
        if self.is_folder:
            return "the parameters of this model"
        if about or self.inquiry.for_decision:
            return ", ".join(about) or "the decision"
        return "which model is true" if count > 1 else "all latents"

    @cached_property
    def now(self) -> dict[str, Marginal]:
        """Empty among rivals, whose latents are each one's own."""
        if self.inquiry.rows != self.rows:
            raise InputError("The lab has been told more since this plan was made. Make it again.")
        only, *others = self.inquiry.posterior.members
        return {} if others else marginals(only)

    @cached_property
    def prior(self) -> dict[str, Marginal]:
        if not self.now or not self.rows:
            return self.now
        before = self.inquiry.posterior.members[0].prior()
        return marginals(before) if before else {}

    @property
    def programs(self) -> dict[str, str]:
        """Each model's source, or as much of it as can be had."""
        found: dict[str, str] = {}
        for name, source in self.sources.items():
            if isinstance(source, Stored):
                found |= {each.summary: each.source for each in source.models if each.weight}
            else:
                found[name] = _text_of(source)
        return found


def _text_of(world: World) -> str:
    code: Any = type(world)
    if hasattr(world, "_found"):
        if (source := world._found().source).text:
            return str(source.text)
        code = source.model.model
    with suppress(OSError, TypeError):
        return dedent(inspect.getsource(code))
    return str(code.str_repr()) if hasattr(code, "str_repr") else ""
