"""Programs in which each experiment or each group has latents of its own."""

from collections.abc import Callable, Sequence

from boxlab.core.data import Column
from boxlab.errors import Unsupported
from boxlab.model.program import Program


def program_with(
    model: Callable[..., object],
    inputs: Sequence[Column],
    example: Sequence[float],
    observed: Sequence[str],
    per_experiment: object,
    per_group: object,
) -> Program:
    if per_experiment or per_group:
        raise Unsupported("`per_experiment` and `per_group` cannot be honoured yet.")
    return Program(model, inputs, example, observed)
