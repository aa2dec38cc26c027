"""The embedded baseline: Operon's genetic programming, through pyoperon."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from boxlab.core.data import Floats

from .regression import DEFAULT_FUNCTIONS, SymbolicRegression, whole_number

_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "square", "constant", "variable")
_POPULATION = 500
_DECIMALS = 20  # Operon prints fixed-point numbers, so small constants need many


class Operon(SymbolicRegression):
    """Symbolic regression by NSGA-II on error and length, in this process, on one thread."""

    name = "Operon"

    def __init__(
        self,
        *,
        generations: int = 60,
        max_size: int = 20,
        functions: Sequence[str] = DEFAULT_FUNCTIONS,
    ) -> None:
        super().__init__(max_size, functions)
        self.generations = whole_number("generations", generations, 1)

    def version(self) -> str:
        return version("pyoperon")

    def search(self, x: Floats, y: Floats, seed: int) -> list[str]:
        # Imported late: it loads scikit-learn, which takes about a second.
        from pyoperon import InfixFormatter
        from pyoperon.sklearn import SymbolicRegressor

        regressor = SymbolicRegressor(
            allowed_symbols=",".join(_ARITHMETIC + self.functions),
            objectives=["r2", "length"],
            population_size=_POPULATION,
            generations=self.generations,
            max_evaluations=2**62,  # generations alone end the search
            max_length=self.max_size,
            optimizer_iterations=5,
            n_threads=1,
            random_state=seed,
        )
        with np.errstate(all="ignore"):
            regressor.fit(x, y)
        names = {key: f"x{index}" for index, key in enumerate(regressor.variables_)}
        return [
            InfixFormatter.Format(entry["tree"], names, _DECIMALS)
            for entry in regressor.pareto_front_
        ]
