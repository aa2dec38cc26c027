"""Faults of a model that compiled code would take without a word."""

import hashlib
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.experimental import checkify
from jax.extend import core
from numpyro.distributions import constraints

from boxlab.core.data import Column
from boxlab.core.space import Design, Space
from boxlab.errors import InputError
from boxlab.model.distributions import draw, log_density, traceable
from boxlab.model.marginal import Marginal
from boxlab.model.priors import unwrap
from boxlab.model.program import Latents, Program, arguments_of
from boxlab.model.sites import Site, outline, sites_of, weight_of, weighted

_TRIES = 128  # prior draws at least, each at a design of its own
_ROWS = 7  # of a small table; no array in a model is likely to have this length
_FLAGS = ("censored", "left_censored", "right_censored")  # of NumPyro's censored distributions

Flags = dict[tuple[str, str], Array]  # by site and parameter


def require_valid(program: Program, space: Space) -> Latents:
    """Tries prior draws at every design if they are few, and else at designs all over the box.

    It returns one draw near the prior's centre, where even a vague prior does not overflow.
    """
    designs, stated, program = trial_designs(space), program, program.whole
    z = np.random.default_rng(0).normal(size=(len(designs), program.dim))
    z[0] *= 0.3
    rules: dict[tuple[str, str], Any] = {}

    def one(point: tuple[Array, Array]) -> Any:
        # NumPyro's own transforms write past the end on purpose, so they stay unchecked.
        latents = program.latents(point[0], jnp.zeros((), int))[0]
        return latents, _with_index_checks(partial(_faults, program, rules), latents, point[1])

    # Under vmap, checkify fails on a loop of open length.
    points = z, np.array([*map(space.inputs, designs)])
    latents, (error, (invalid, censored, changed)) = lax.map(one, points)
    if found := re.search(r"mapped index (\d+): .*?: (.*?)\. ", f"{error.get()} "):
        raise InputError(
            f"At {space.state(designs[int(found[1])], named=True)}, {found[2]}. "
            "Positions count from 0."
        )
    for site in _where(changed, np.any):
        raise _stray_randomness(f"The site {site!r} differs from one run of the model to the next")
    # A parameter that is out of range only at times makes the outcome undefined, which EIG reports.
    for site, name in _where(invalid, np.all):
        rule = rules[site, name]
        raise InputError(f"The site {site!r} has an invalid `{name}`, which must be {rule}.")
    for site, name in _where(censored, np.any):
        raise InputError(
            f"The site {site!r} has `{name}` set at a design that may be chosen. Such a density "
            "scores a past row, but does not say what a new experiment gives. Keep the flag for "
            "the data by a constraint, as in `constraint = lambda censored: not censored`."
        )
    if isinstance(stated, Marginal):
        stated.prepare(jax.tree.map(np.asarray, latents), points[1])
    return {name: np.asarray(values)[0] for name, values in latents.items()}


def require_independent_rows(
    model: Callable[..., object], program: Program, space: Space, latents: Latents, must_run: bool
) -> None:
    """A function that is written for whole columns must give each row what it gives that alone."""
    inputs = np.array([*map(space.inputs, trial_designs(space))])
    local, program = set(latents).difference(program.latent_names), program.whole
    rows = np.random.default_rng(0).choice(inputs, _ROWS, replace=False)
    are_labels = np.array([column.kind == "category" for column in program.inputs])
    rows[:, are_labels] = rows[0, are_labels]
    arguments = arguments_of(program.inputs, jnp.asarray(rows.T))
    arguments |= {c.name: arguments[c.name][0] for c in compress(program.inputs, are_labels)}

    def supply(site: Site) -> Any:
        if site["type"] != "sample":
            return None
        value = latents.get(site["name"], jnp.zeros(site["fn"].shape()))
        if site["name"] in local and math.prod(site["fn"].shape()) == _ROWS * value.size:
            rows_first = site["fn"].shape()[0] == _ROWS  # as under plate("rows", len(x))
            return jnp.stack([value] * _ROWS, 0 if rows_first else -1).reshape(site["fn"].shape())
        if value.shape != site["fn"].shape():
            raise _mixes_rows(site["name"])
        return value

    def alone(key: Array, inputs: Array) -> dict[str, tuple[Array, Array]]:
        sites = program.distributions_given(latents, inputs)
        drawn = {name: draw(sites[name], key) for name in program.observed}
        return {n: (y, log_density(traceable(sites[n]), y).sum()) for n, y in drawn.items()}

    def agreements() -> dict[str, Array]:
        sites, found = sites_of(model, supply, arguments), {}
        keys = jax.random.split(jax.random.key(0), _ROWS)
        for name, (y, each) in jax.vmap(alone)(keys, jnp.asarray(rows)).items():
            site = traceable(sites[name]["fn"])
            if math.prod(site.shape()) == y.size:
                together = log_density(site, y.reshape(site.shape())).sum()
                found[name] = jnp.isclose(together, each.sum(), equal_nan=True)
            elif must_run:
                raise _mixes_rows(name)
        return found

    try:
        agreed = jax.jit(agreements)()
    except (TypeError, ValueError) as error:  # it takes only single numbers
        if must_run or isinstance(error, InputError):
            raise
        return
    for name in _where(agreed, np.logical_not):
        raise _mixes_rows(name)


def require_plain_observation(
    model: Callable[..., object], program: Program, space: Space, latents: Latents, argument: str
) -> None:
    """We never pass the argument that a function has for `obs=`, so it must do nothing else."""
    inputs, program = jnp.array(space.inputs(space.example)), program.whole
    arguments = arguments_of(program.inputs, inputs)

    def faults(key: Array, outcome: str) -> dict[str, Array]:
        without = program.distributions_given(latents, inputs)
        values = {name: draw(without[name], key) for name in program.observed}

        def supply(site: Site) -> Any:
            is_open = site["type"] == "sample" and not site["is_observed"]
            return (latents | values).get(site["name"]) if is_open else None

        sites = sites_of(model, supply, arguments | {argument: values[outcome]})
        if not sites[outcome]["is_observed"]:
            return {}
        found = {n: jnp.array(s["is_observed"]) for n, s in sites.items() if s["type"] == "sample"}
        for name in program.observed:
            given, value = sites[name]["fn"], values[name]
            if (weight := weight_of(sites[name])) is not None:
                given = weighted(name, given, weight)
            now, before = (log_density(traceable(fn), value).sum() for fn in (given, without[name]))
            found[name] = ~jnp.isclose(now, before, equal_nan=True)
        if argument == outcome:
            found[outcome] |= ~jnp.allclose(
                sites[outcome]["value"], values[outcome], equal_nan=True
            )
        return found

    keys = jax.random.split(jax.random.key(0), 8)
    for outcome in [argument] if argument in program.observed else program.observed:
        try:
            found = jax.jit(jax.vmap(partial(faults, outcome=outcome)))(keys)
        except (TypeError, ValueError, LookupError, AttributeError):  # it is for something else
            continue
        for name in _where({n: each.any() for n, each in found.items()}, np.asarray):
            raise InputError(
                f"The argument {argument!r} changes the site {name!r}, but boxlab never passes it. "
                f"Use it only as obs={argument}, and put any transformation in the distribution "
                "or in the table."
            )


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Array]:
    """Whether each site's distribution differs between two runs of a model."""
    found = {}
    for name in first:
        ours, theirs = (jax.tree.leaves(traceable(run[name])) for run in (first, second))
        pairs = zip(ours, theirs, strict=True)
        close = [jnp.allclose(*pair, rtol=1e-7, atol=1e-12, equal_nan=True) for pair in pairs]
        found[name] = ~jnp.all(jnp.array(close))
    return found


def fingerprint(model: Callable[..., object], columns: Sequence[Column]) -> str:
    """A hash of all that the model computes now, whichever variables and files it takes it from."""

    def densities(inputs: Array, at: Array) -> dict[str, Any]:
        found = {}
        for site in outline(model, arguments_of(columns, inputs), at):
            if site["type"] == "sample":
                density = log_density(traceable(site["fn"]), site["value"].astype(float))
                found[site["name"]] = density, site["scale"]
            elif site["type"] == "deterministic":
                found[site["name"]] = site["value"]
        return found

    with numpyro.validation_enabled(False):
        code = jax.jit(densities).lower(np.zeros(len(columns)), 0.0).as_text()
    return hashlib.sha256(code.encode()).hexdigest()


def changed_since_loading() -> InputError:
    """Each compilation runs a model anew, and must not mix old values with new."""
    return InputError(
        "The model, or something that it reads, has changed since it was loaded. Load it again, "
        "as a new Lab does."
    )


def trial_designs(space: Space) -> Sequence[Design]:
    rng = np.random.default_rng(0)
    designs = space.choices() or [
        space.example,
        *filter(space.allows, map(space.from_unit, space.starting_points(_TRIES, rng))),
    ]
    return designs * -(-_TRIES // len(designs))


def _with_index_checks(function: Callable[..., Any], *arguments: Any) -> Any:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    checked = checkify.checkify(core.jaxpr_as_fun(_in_lockstep(traced)), checkify.index_checks)
    error, results = checked(*jax.tree.leaves(arguments))
    return error, jax.tree.unflatten(jax.tree.structure(shapes), results)


def _in_lockstep(part: Any) -> Any:
    """A jaxpr in which each mapped `while`, as in an adaptive solver, suits checkify."""
    if type(part) is tuple:
        return tuple(map(_in_lockstep, part))
    if not isinstance(part, core.Jaxpr):  # in later versions of JAX, a closed one is one too
        is_closed = isinstance(part, core.ClosedJaxpr)
        return part.replace(jaxpr=_in_lockstep(part.jaxpr)) if is_closed else part
    equations = []
    for each in part.eqns:
        each = each.replace(params={key: _in_lockstep(p) for key, p in each.params.items()})
        is_mapped = each.primitive is lax.while_p and each.params["cond_jaxpr"].out_avals[0].ndim
        equations.append(_as_one_loop(each) if is_mapped else each)
    return part.replace(eqns=equations)


def _as_one_loop(loop: Any) -> Any:
    """It runs while any of the mapped loops would, and those that have ended keep their state."""
    test, step = (core.jaxpr_as_fun(loop.params[f"{part}_jaxpr"]) for part in ("cond", "body"))
    tested = loop.params["cond_nconsts"]
    fixed = tested + loop.params["body_nconsts"]

    def body(*values: Array) -> list[Array]:
        (goes_on,) = test(*values[:tested], *values[fixed:])
        return [
            lax.select(lax.broadcast_in_dim(goes_on, old.shape, range(goes_on.ndim)), new, old)
            for new, old in zip(step(*values[tested:]), values[fixed:], strict=True)
        ]

    shapes = [each.aval for each in loop.invars]
    params = {
        "cond_jaxpr": jax.make_jaxpr(lambda *x: test(*x)[0].any())(
            *shapes[:tested], *shapes[fixed:]
        ),
        "body_jaxpr": jax.make_jaxpr(body)(*shapes),
        "body_nconsts": fixed,
    }
    return loop.replace(invars=[*loop.invars[:tested], *loop.invars], params=loop.params | params)


def _faults(
    program: Program, rules: dict[tuple[str, str], Any], latents: Latents, inputs: Array
) -> tuple[Flags, Flags, dict[str, Array]]:
    sites = program.distributions_given(latents, inputs)
    before = _global_generators()
    changed = differences(sites, program.distributions_given(latents, inputs))
    if before != _global_generators():  # two draws of a coin may well agree
        raise _stray_randomness("The model draws from np.random or random")
    invalid, censored = {}, {}
    for site, distribution in sites.items():
        base = unwrap(distribution)
        for name, rule in base.arg_constraints.items():
            if name in vars(base) and not constraints.is_dependent(rule):
                value, rules[site, name] = jnp.asarray(getattr(base, name)), rule
                invalid[site, name] = jnp.isfinite(value).all() & ~jnp.all(rule(value))
                if name in _FLAGS:
                    censored[site, name] = value.any()
    return invalid, censored, changed


def _where(flags: Mapping[Any, Array], over_tries: Any) -> list[Any]:
    return [key for key, each in flags.items() if over_tries(np.asarray(each))]


def _global_generators() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), *rest, random.getstate()


def _mixes_rows(site: str) -> InputError:
    return InputError(
        f"The site {site!r} is not a function of one row. No latent may have a value for each row "
        "unless it is in `per_experiment`, and a summary such as x.mean() must be written as its "
        "number."
    )


def _stray_randomness(sign: str) -> InputError:
    return InputError(
        f"{sign}, and compiling would freeze one such draw. Draw with numpyro.sample: noise that "
        "is new in each experiment belongs in the outcome's distribution."
    )
