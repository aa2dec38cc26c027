"""The inquiry that suits some worlds."""

from collections.abc import Mapping, Sequence

from boxlab.core.space import Design, Space, require_independent_steps
from boxlab.design.decisions import DecisionInquiry
from boxlab.design.inquiry import Inquiry, WorldInquiry, aim_of
from boxlab.design.simulated import SimulatorInquiry
from boxlab.errors import InputError, Unsupported
from boxlab.model.loader import decision_in, simulator_of
from boxlab.model.world import World


def inquiry_into(
    worlds: Mapping[str, World],
    space: Space,
    about: Sequence[str],
    predict_at: Sequence[Design],
    seed: int,
) -> Inquiry:
    """A model's decision is the aim, unless another is asked for."""
    require_independent_steps(space)
    for name, world in worlds.items():
        if simulator_of(world):
            if len(worlds) > 1 or predict_at:
                what = "Weighing rival models" if len(worlds) > 1 else "EIG about predictions"
                raise Unsupported(f"{what} needs a likelihood, and {name} is a simulator.")
            return SimulatorInquiry(name, world, space, about, seed)
    aim = aim_of(worlds, about, predict_at)
    if about or predict_at or not any(map(decision_in, worlds.values())):
        return WorldInquiry(worlds, space, aim, seed)
    if len(worlds) > 1:
        raise InputError(
            "A decision is made under one model. To learn which is true, ask about 'model'."
        )
    return DecisionInquiry(worlds, space, aim, seed)
