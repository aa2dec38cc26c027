"""The four faulty problems of PhysGym 0.1.0."""

import hashlib
from collections.abc import Mapping
from typing import Any

_DOPPLER = "(sqrt((1 + beta_0)/(1 - beta_0)) + 2*E/(m*c**2))**2"

# By id and a hash of the published equation, so that other files may use these ids.
_REPAIRS: dict[tuple[str, str], dict[str, Any]] = {
    ("221", "0cc8f28ce35a"): {
        "flag": "Its code has a factor 1/k that its equation and its derivation lack, so it runs "
        "from the equation.",
        "python_code": "",
        "positive": ["k", "A", "rho", "m_0", "c", "R_0", "R"],
    },
    ("284", "e83c423e6b9d"): {
        "flag": "Its code accepts no input. Total reflection needs a negative delta_n, so it runs "
        "from the equation, with that sign.",
        "python_code": "",
        "positive": ["theta", "pi/2 - theta", "-delta_n", "n + delta_n"],
    },
    ("310", "b1a8d0c9f716"): {
        "flag": "Its equation has unbalanced brackets and an undefined c. It now says what the "
        "code does.",
        "equation": f"({_DOPPLER} - 1)/({_DOPPLER} + 1)",
        "constants": {"c": "299792458"},
    },
    ("412", "af786855447a"): {
        "flag": "Its equation has an undefined mu_0, which now has the code's value. The input m "
        "has no effect.",
        "constants": {"mu_0": "4*pi/10**7"},
    },
}


def repaired(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    digest = hashlib.sha256(ascii(values.get("equation")).encode()).hexdigest()[:12]
    return {**values, **_REPAIRS.get((name, digest), {})}
