"""One search by Operon, in a process of its own, so that a crash costs one fit."""

from typing import Any

import numpy as np
from pyoperon import InfixFormatter
from pyoperon.sklearn import SymbolicRegressor

_DECIMALS = 20  # Operon prints fixed-point numbers, so small constants need many


def handle(request: dict[str, Any]) -> list[str]:
    regressor = SymbolicRegressor(**request["options"])
    with np.errstate(all="ignore"):
        regressor.fit(np.array(request["x"]), np.array(request["y"]))
    names = {key: f"x{index}" for index, key in enumerate(regressor.variables_)}
    return [InfixFormatter.Format(e["tree"], names, _DECIMALS) for e in regressor.pareto_front_]
