"""A system as a NumPyro program, with the priors and the noise under which it was sampled."""

import keyword
from typing import Any

import numpy as np

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.sampling import Space, Unknowns
from boxlab.discovery.dynamics.shooting import NOISE_WIDTH
from boxlab.discovery.dynamics.system import signed, whole_power
from boxlab.discovery.regression.expressions import Input
from boxlab.discovery.regression.parameters import Parameter
from boxlab.discovery.script import RUNS, SCRIPT, quoted, spelled
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply, number, symbol
from boxlab.llm.prompts import Prompts

READINGS = 8  # the most that a new run is given by default

_templates = Prompts(__file__)
_TAKEN = {"boxlab", "dist", "jnp", "np", "numpyro", "rates", "runs", "run", "t", "u", "y"}
_TAKEN |= {"start", "noise", "path", "sd", "z", "first", "place", "read", "known", "typical"}
_TAKEN |= {"len", "enumerate", "model", "mode"}


def write_program(space: Space, mode: Unknowns, rtol: float) -> str:
    system, courses, noise = space.system, space.courses, space.noise
    taken = set(_TAKEN)

    def local(name: str, otherwise: str) -> str:
        name = name if name.isidentifier() and name.isascii() else otherwise
        while name in taken or keyword.iskeyword(name) or name.startswith("__"):
            name = name.lstrip("_") + "_" if name.strip("_") else otherwise
        taken.add(name)
        return name

    every = dict.fromkeys([*(each.name for each in system.parameters), *system.shown])
    names = {name: local(name, "p") for name in every}
    variables = [local(c.name, f"x{place}") for place, c in enumerate(courses.variables[:-1])]

    def code(expression: Expression) -> str:
        def spelt(node: Expression) -> Expression:
            if isinstance(node.meaning, Input):
                return symbol([*variables, "t"][node.meaning.place])
            if node.op == "positive":
                return node.args[0]
            if node.op in ("log", "sqrt") or (node.op == "pow" and whole_power(node) is None):
                base, *rest = node.args
                return node.with_args(apply("maximum", base, number(1e-100)), *rest)
            return symbol(names[node.value]) if node.op == "symbol" else node

        return signed(expression.map(spelt)).text(lambda name: f"jnp.{name}", " ")

    parameters = {each.name for each in system.parameters}
    return _templates(
        "system.py",
        priors=[(names[p.name], quoted(p.name), _prior(p)) for p in system.parameters],
        derived=[
            (names[n], quoted(n), code(e)) for n, e in system.shown.items() if n not in parameters
        ],
        states=variables[: len(courses.states)],
        inputs=variables[len(courses.states) :],
        rates=list(map(code, system.rates)),
        widths=[float(f"{width:.12g}") for width in system.widths],
        varied=[(names[system.parameters[i].name], system.spreads[i]) for i in system.varied],
        readings=[
            {
                "place": place,
                "name": quoted(courses.states[place].name),
                "noise": quoted(f"noise of {courses.states[place].name}"),
                "centre": float(space.noise_centres[place]),
                "fixed": None if space.is_noisy[place] else float(noise.scales[place]),
                "knee": None if np.isinf(noise.knees[place]) else float(noise.knees[place]),
            }
            for place in courses.measured
        ],
        noise_width=NOISE_WIDTH,
        memory=noise.memory and {"link": noise.memory, "step": noise.step},
        rtol=min(rtol, 1e-7),
        mode=_mode(space, mode),
    )


def model_script(source: str, courses: Courses, seed: int, interrupted: bool) -> str:
    """`source` with its data, and the designs that `boxlab design` may choose from."""
    text = _templates(
        "script.py",
        program=source,
        script_file=SCRIPT,
        runs_file=RUNS,
        design=[(quoted(name), spelled(field)) for name, field in design_of(courses).items()],
        seed=seed,
        interrupted=interrupted,
    )
    return text + "\n"


def runs_as_json(courses: Courses) -> list[dict[str, Any]]:
    """What the script reads. A gap is null."""

    def listed(array: Floats) -> Any:
        return np.where(np.isnan(array), np.array(None), array).tolist()

    arrays = ("times", "values", "schedule", "start")
    return [
        {"label": run.label} | {key: listed(getattr(run, key)) for key in arrays}
        for run in courses.runs
    ]


def design_of(courses: Courses) -> dict[str, Any]:
    """What the runs span: each start that can be set, each input, and the times since the start."""
    design: dict[str, Any] = {}
    starts = np.array([run.start for run in courses.runs]).T
    for column, values, known in zip(courses.states, courses.values.T, starts, strict=True):
        if column.name in courses.starts or (np.isnan(known).any() and not np.isnan(values).all()):
            seen = known if column.name in courses.starts else values
            design[column.name] = _spanned(seen[~np.isnan(seen)])
    for place, column in enumerate(courses.inputs):
        rows = [run.schedule for run in courses.runs]
        if column.name in courses.pulsed:
            seen = np.concatenate([own[:-1, 1 + place] * np.diff(own[:, 0]) for own in rows])
        else:
            seen = np.concatenate(rows)[:, 1 + place]
        design[column.name] = list(column.levels) or _spanned(seen)
    count = min(int(np.median([len(np.unique(run.times)) for run in courses.runs])), READINGS)
    times = _spanned(np.array([0, courses.span]))
    return design | dict.fromkeys(time_names(courses, count), times)


def time_names(courses: Courses, count: int) -> list[str]:
    return [f"{courses.time.name} #{number}" for number in range(1, count + 1)]


def _spanned(values: np.ndarray) -> Any:
    digits = 3 + int(np.log10(1 + np.abs(values).max() / (np.ptp(values) or np.inf)))
    low, high = (float(f"{end:.{digits}g}") for end in (values.min(), values.max()))
    return (low, high) if low < high else [low]


def _prior(each: Parameter) -> str:
    family = "LogNormal" if each.positive else "Normal"
    name, numbers = each.prior or (family, (each.centre, each.scale))
    return f"dist.{name}({', '.join(repr(float(number)) for number in numbers)})"


def _mode(space: Space, mode: Unknowns) -> list[tuple[str, Any]]:
    courses = space.courses
    found = {p.name: value for p, value in zip(space.system.parameters, mode.theta[0], strict=True)}
    found["start"] = mode.starts[0]
    for place in np.flatnonzero(space.is_noisy):
        found[f"noise of {courses.states[place].name}"] = mode.scales[0, place]
    return [(quoted(name), np.asarray(value).tolist()) for name, value in found.items()]
