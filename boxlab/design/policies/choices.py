"""A designer in any of the forms that a user may give: it serves in studies and in episodes."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from boxlab.core.agent import FINISHED, Briefing, Designer
from boxlab.core.space import Design, Observation
from boxlab.errors import InputError
from boxlab.model.source import required_arguments, takes


class FunctionDesigner(Designer):
    """`function(history, rng)` gives the next design."""

    def __init__(
        self, function: Callable[[Sequence[Observation], np.random.Generator], Design]
    ) -> None:
        self.function = function

    def begin(self, briefing: Briefing) -> None:
        self._rng = np.random.default_rng(briefing.seed)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self.function(observations, self._rng)


class ListDesigner(Designer):
    """Runs a list, an array or a table of designs, in order."""

    def __init__(self, designs: object) -> None:
        self.given = designs
        self.may_be_short = False  # under a budget of cost, which may end a rollout as early

    def begin(self, briefing: Briefing) -> None:
        if briefing.space is None:
            raise InputError("A list of designs needs a world with a NumPyro program.")
        self._designs = briefing.space.read_all(self.given)
        for design in self._designs:
            briefing.space.parse(design)
        if len(self._designs) < briefing.budget and not self.may_be_short:
            raise InputError(
                f"The list has {len(self._designs)} design(s), too few for {briefing.budget} steps."
            )

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return [*self._designs, FINISHED][len(observations)]


def as_designer(choice: object, lent: Collection[str] = ()) -> Designer | None:
    """None for a name, a class or any other maker of designers, whose arguments may be `lent`."""
    if isinstance(choice, Designer):
        return choice
    if isinstance(choice, Iterable) and not isinstance(choice, str | Mapping):
        return ListDesigner(list(choice) if iter(choice) is choice else choice)
    if inspect.isclass(choice) or not (callable(choice) and takes(choice, (), None)):
        return None
    return (
        None if lent and set(required_arguments(choice)) <= set(lent) else FunctionDesigner(choice)
    )
