"""Random formulas in a, b and c, real for all positive values, with Python as their reference."""

import math

from hypothesis import strategies as st

_SHAPES = [
    "{} + {}",
    "{} - {}",
    "{}*{}",
    "-{}",
    "({})/(1 + ({})**2)",
    "({})*({})",
    "sqrt(2 + ({})**2)",
    "log(2 + ({})**2)",
    "sin({})",
    "atan({})",
    "abs({})",
    "exp(-a)*{}",
    "b**-1.5*{}",
]
formulas = st.recursive(
    st.sampled_from(["a", "b", "c", "2", "7", "0.3", "pi"]),
    lambda parts: st.builds(str.format, st.sampled_from(_SHAPES), parts, parts),
    max_leaves=8,
)


def python_value(text, point):
    return eval(text, vars(math).copy(), point)
