"""PyMC as people write it: in older spellings, and with their own calls to its samplers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution

from boxlab.errors import InputError

STOPS = (
    *("sample", "sample_smc", "fit", "find_MAP", "set_data", "compute_log_likelihood"),
    *("sample_prior_predictive", "sample_posterior_predictive", "model_to_graphviz"),
)
MATH = {
    **{name: getattr(pt, name) for name in ("pow", "power", "square", "softplus", "expm1")},
    **{name: getattr(pt, name) for name in ("log1p", "log10", "expit", "sign", "arctan")},
    "abs_": pt.abs,
    "logistic": pt.sigmoid,
    "pi": np.pi,
}
_BASES = (pm.gp.HSGP, pm.gp.HSGPPeriodic)
RENAMED = {"sd": "sigma", "testval": "initval"}


class Built(BaseException):
    """The program began to use its model. What it would do next is the harness's job."""


@contextmanager
def lenient_pymc(data: Mapping[str, Any], measured_rows: int) -> Iterator[list[Any]]:
    """Gives the models that are made meanwhile. A `pm.Data` named in `data` holds those values."""
    models: list[Any] = []
    make_data, make_variable = pm.Data, Distribution.__new__
    start_model, add_coord = pm.Model.__init__, pm.Model.add_coord

    def new_model(self: Any, *given: Any, coords_mutable: Any = None, **named: Any) -> None:
        if coords_mutable:
            named["coords"] = {**(named.get("coords") or {}), **coords_mutable}
        start_model(self, *given, **named)
        if self.parent is None and models[-1:] != [None]:
            models.append(self)

    def new_coord(self: Any, name: str, values: Any = None, *_: Any, **named: Any) -> None:
        add_coord(self, name, values, length=named.get("length"))

    def new_data(name: str, value: Any, **named: Any) -> Any:
        if name in data:
            whole = np.asarray(value).dtype.kind == "i" and not (data[name] % 1).any()
            shape = (-1, *[1] * (np.ndim(value) - 1))
            value = data[name].astype(int if whole else float).reshape(shape)
        # Without its dims, which would only hold the number of rows fixed.
        return make_data(name, value, shape=np.shape(value), model=named.get("model"))

    def new_variable(cls: Any, name: str, *given: Any, **named: Any) -> Any:
        named = {RENAMED.get(key, key): value for key, value in named.items()}
        if named.get("observed") is not None:
            if named.get("total_size") is not None:
                raise InputError("`total_size` would count rows more than once.")
            named = {key: one for key, one in named.items() if key not in ("shape", "size", "dims")}
        return make_variable(cls, name, *given, **named)

    def anchored(basis: Any) -> Any:
        def prior_linearized(self: Any, X: Any) -> Any:
            basis(self, X[:measured_rows])  # the first call fixes its centre and its boundary
            return basis(self, X)

        return prior_linearized

    def stop(*given: Any, **named: Any) -> NoReturn:
        models.append(None)  # in case the program catches everything
        raise Built

    changes: list[tuple[Any, str, Callable[..., Any] | Any]] = [
        (pm.Model, "__init__", new_model),
        (pm.Model, "add_coord", new_coord),
        (Distribution, "__new__", staticmethod(new_variable)),
        *((gp, "prior_linearized", anchored(gp.prior_linearized)) for gp in _BASES),
        (pm, "Lognormal", pm.LogNormal),
        *((pm, name, new_data) for name in ("Data", "MutableData", "ConstantData")),
        *((pm, name, stop) for name in STOPS),
        *((pm, name, getattr(pm.math, name)) for name in ("invlogit", "logit")),
        *((pm.math, name, value) for name, value in MATH.items() if not hasattr(pm.math, name)),
    ]
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.enter_context(patch.object(owner, name, value, create=True))
        try:
            yield models
        except Built:
            pass
        finally:
            models[:] = [model for model in models if model is not None]
