"""Checks of the settings that the searches for regressions and for systems share."""

from collections.abc import Mapping

from boxlab.discovery.regression.parameters import Parameter, read_prior
from boxlab.errors import InputError


def checked_count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return value


def read_priors(formula: str | None, priors: Mapping[str, str] | None) -> dict[str, Parameter]:
    """Those of the user's `formula`, which can itself be read only once there is a table."""
    if formula is not None and not isinstance(formula, str):
        raise InputError(f"formula must be text, not {formula!r}.")
    if priors is not None and not isinstance(priors, Mapping):
        raise InputError("priors must map each name to text, as in priors.k='LogNormal(0, 1)'.")
    return {name: read_prior(name, text) for name, text in (priors or {}).items()}
