"""The inquiry that suits some worlds."""

from collections.abc import Mapping, Sequence

from boxlab.core.space import Design, Space
from boxlab.design.inquiry import Inquiry, WorldInquiry, aim_of
from boxlab.model.world import World


def inquiry_into(
    worlds: Mapping[str, World],
    space: Space,
    about: Sequence[str],
    predict_at: Sequence[Design],
    seed: int,
) -> Inquiry:
    return WorldInquiry(worlds, space, aim_of(worlds, about, predict_at), seed)
