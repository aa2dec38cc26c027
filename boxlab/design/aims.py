"""From what a user asks to learn about to an `Aim`."""

from collections.abc import Mapping, Sequence

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design
from boxlab.design.inquiry import Aim
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.world import Target, World, program_of

MAX_PREDICTIONS = 50


def aim_of(worlds: Mapping[str, World], about: Sequence[str], predict_at: Sequence[Design]) -> Aim:
    if len(worlds) > 1:
        _require_comparable(worlds)
    if predict_at:
        if about:
            raise InputError("Ask about latents or about predictions, not both.")
        if len(predict_at) > MAX_PREDICTIONS:
            raise InputError(f"Predictions can be at no more than {MAX_PREDICTIONS} inputs.")
        return Aim(predict_at=predict_at)
    if len(worlds) > 1:
        if list(about) not in ([], ["model"], ["all"]):
            raise InputError("With several models, EIG is about 'model' or about 'all'.")
        return Aim(model_only=list(about) != ["all"])
    (world,) = worlds.values()
    targets, latents = world.targets(), program_of(world).latent_names
    if not about or (list(about) == ["all"] and "all" not in latents):
        return Aim()
    if len(about) == 1 and about[0] in targets:
        return Aim(targets[about[0]])
    for name in about:
        if name not in latents:
            raise unknown_name("latent", name, [*latents, *(targets if len(about) == 1 else ())])

    def joined(draws: Mapping[str, Floats]) -> Floats:
        return np.hstack([draws[name].reshape(len(draws[name]), -1) for name in about])

    return Aim(Target(", ".join(about), joined, reveals=tuple(about)))


def _require_comparable(worlds: Mapping[str, World]) -> None:
    def signature(world: World) -> tuple[object, object]:
        inputs = [(column.name, column.levels) for column in program_of(world).inputs]
        return inputs, [(column.name, column.kind == "real") for column in world.outcomes()]

    (first_name, first), *others = worlds.items()
    for name, world in others:
        if signature(world)[0] != signature(first)[0]:
            raise InputError(f"{name} and {first_name} must list the same design variables.")
        if signature(world)[1] != signature(first)[1]:
            raise InputError(
                f"{name} and {first_name} must have the same outcomes, both discrete or both "
                "continuous: a probability cannot be weighed against a density."
            )
    if any(world.plate or world.fixed_outcomes for world in worlds.values()):
        raise Unsupported("A world with a plate or with fixed outcomes cannot be one of several.")
