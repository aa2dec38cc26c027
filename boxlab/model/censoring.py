"""Outcomes that are censored outside a model's `limits`."""

from collections.abc import Callable, Sequence

from boxlab.errors import Unsupported


def with_limits(
    model: Callable[..., object], limits: object, outcomes: Sequence[str]
) -> Callable[..., object]:
    if limits:
        raise Unsupported("`limits` cannot be honoured yet.")
    return model
