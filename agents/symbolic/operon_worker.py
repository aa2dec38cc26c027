"""One search by Operon, in a process of its own, so that a crash costs one fit."""

import time
from typing import Any

import numpy as np
from pyoperon import InfixFormatter
from pyoperon.sklearn import SymbolicRegressor

_DECIMALS = 20  # Operon prints fixed-point numbers, so small constants need many


def handle(request: dict[str, Any]) -> list[str]:
    regressor = SymbolicRegressor(**request["options"])
    seconds, began = regressor.max_time, time.process_time()
    while True:
        clock = time.monotonic()
        with np.errstate(all="ignore"):
            regressor.fit(np.array(request["x"]), np.array(request["y"]))
        # Operon watches the clock, so on a busy machine it stops with CPU time left.
        if not request["is_cpu_time"] or time.monotonic() - clock < regressor.max_time:
            break
        if (left := round(seconds - (time.process_time() - began))) < 1:
            break
        regressor.set_params(
            warm_start=True, max_time=left, random_state=regressor.random_state + 1
        )
    names = {key: f"x{index}" for index, key in enumerate(regressor.variables_)}
    return [InfixFormatter.Format(e["tree"], names, _DECIMALS) for e in regressor.pareto_front_]
