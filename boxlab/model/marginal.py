"""Programs in which each experiment or each group has latents of its own, integrated out."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from boxlab.core.data import Column, Floats
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.cubature import Rule
from boxlab.model.effects import Effects, placeholder
from boxlab.model.integral import Integral, Samples
from boxlab.model.linearisation import first_order
from boxlab.model.program import Latents, Program
from boxlab.model.refinement import TOLERANCE, TRIALS, Trials, rule_within, simulated
from boxlab.model.sites import Site

_STEP = 1e-7
_REFERENCES = 16  # designs, at least, at which it is judged what moves an outcome's mean


class Unit(NamedTuple):
    """The samples that share their effects, under some latents."""

    latents: Latents
    inputs: Array


class Marginal(Program):
    """Its latents are the global ones. A row of inputs is one unit: a subject, or an experiment.

    A unit has up to `capacity` samples, whose outcomes are conditional on up to `earlier` more.
    Its row holds the inputs of all those, then the number of its samples, then the earlier
    outcomes and whether each is a reading. With one sample and none earlier it is just its inputs.
    """

    takes_single_precision = False

    def __init__(self, integral: Integral, centred: Collection[str] = ()) -> None:
        self.integral, whole = integral, integral.whole
        self.levels = [each.effects for each in (integral, integral.inner) if each]
        self.local = frozenset(name for level in self.levels for name in level.names)
        self.parents = whole.parents
        super().__init__(
            whole._model, whole.inputs, whole._example, whole.observed, centred=centred
        )
        self.derived_names = tuple(
            n for n in self.derived_names if not self.parents[n] & self.local
        )
        self.capacity, self.earlier, self.refusal = 1, 0, ""
        self._references = np.array([whole._example])
        self._floors: dict[str, Floats] = {}  # added to a latent's size, to scale a step in it
        self._variants: dict[object, Marginal] = {}
        inner = Rule(order=2) if integral.inner else None
        self._take(Rule(order=3 if integral.dim < 4 else 2, inner=inner))

    @property
    def whole(self) -> Program:
        return self.integral.whole

    @property
    def outcome_size(self) -> int:
        return self.capacity * self.whole.outcome_size

    def trace(
        self,
        inputs: Array,
        factor: Array,
        latent: Callable[[str, Any], Array],
        outcomes: Mapping[str, Array] | None = None,
    ) -> Mapping[str, Site]:
        def supply(name: str, prior: Any) -> Array:
            return placeholder(prior) if name in self.local else latent(name, prior)

        return self.whole.trace(inputs, factor, supply, outcomes)

    def prepare(self, latents: Latents, inputs: Floats) -> None:
        """Settle the rule for single new samples, from prior draws and designs. Call it first."""
        self._references = inputs[
            np.linspace(0, len(inputs) - 1, _REFERENCES + self.dim, dtype=int)
        ]
        latents = {name: latents[name] for name in self.latent_names}
        spreads = {n: np.ptp(np.quantile(v * 1.0, [0.25, 0.75], 0), 0) for n, v in latents.items()}
        self._floors = {n: spreads[n] * (v.min(axis=0) <= 0) for n, v in latents.items()}
        try:
            self._take(self.rule_for(latents, inputs))
        except Unsupported as error:  # richer units, or latents that data have narrowed, may do
            self.refusal = str(error)

    def packed(self, capacity: int, earlier: int, rule: Rule) -> "Marginal":
        """The same object for the same arguments, so that each compiles once."""
        if (capacity, earlier, rule, "") == (self.capacity, self.earlier, self.rule, self.refusal):
            return self
        if (capacity, earlier, rule) not in self._variants:
            twin = self._variants[capacity, earlier, rule] = copy.copy(self)
            twin.capacity, twin.earlier, twin.refusal = capacity, earlier, ""
            twin.inputs = self.whole.inputs * (capacity + earlier)
            if capacity + earlier > 1:
                twin.inputs += (Column("bookkeeping"),) * (
                    1 + 2 * earlier * self.whole.outcome_size
                )
            twin._take(rule)
        return self._variants[capacity, earlier, rule]

    def centring(self, names: Collection[str]) -> "Marginal":
        if (key := frozenset(names)) not in self._variants:
            twin = self._variants[key] = Marginal(self.integral, key)
            twin._references, twin._floors = self._references, self._floors
            twin._take(self.rule)
        return self._variants[key].packed(self.capacity, self.earlier, self.rule)

    def row(self, inputs: Floats, earlier_inputs: Floats, earlier_outcomes: Floats) -> Floats:
        """A unit's inputs, from those of its samples."""
        if self.capacity + self.earlier == 1:
            return np.asarray(inputs[0])
        x = np.tile(inputs[0], (self.capacity + self.earlier, 1))  # padding must be a valid design
        x[: len(inputs)] = inputs
        x[self.capacity : self.capacity + len(earlier_inputs)] = earlier_inputs
        y = np.full((self.earlier, self.whole.outcome_size), np.nan)
        y[: len(earlier_outcomes)] = earlier_outcomes
        return np.concatenate([x, [len(inputs)], np.nan_to_num(y), ~np.isnan(y)], axis=None)

    def rule_for(self, latents: dict[str, Any], rows: Floats) -> Rule:
        """For outcomes that are simulated at these units, under these draws of the latents."""
        latents = {n: np.resize(v, (TRIALS, *np.shape(v)[1:])) for n, v in latents.items()}
        order = np.random.default_rng(0).permutation(max(TRIALS, len(rows)))[:TRIALS]
        x, is_new, old = self._samples(rows[order % len(rows)])
        y, truth = simulated(self.integral, latents, x)
        y[:, : self.capacity][~is_new] = np.nan
        y[:, self.capacity :][np.isnan(old)] = np.nan
        if self.earlier:  # the earlier outcomes' own density is needed too
            y[::2, : self.capacity], y[::2, self.capacity :] = np.nan, old[::2]
        inner = rule_within(self.integral, latents, x)
        return Trials(self.integral, inner, latents, x, y, truth).cheapest(TOLERANCE)

    def trials(self, latents: dict[str, Any], rows: Floats, outcomes: Floats) -> Trials:
        """Of measured units, each under some of these draws of the latents."""
        count = -(-len(rows) // TRIALS) * TRIALS
        latents = {n: np.resize(v, (count, *np.shape(v)[1:])) for n, v in latents.items()}
        x, is_new, _ = self._samples(np.resize(rows, (count, rows.shape[1])))
        y = np.resize(outcomes, (count, self.capacity, self.whole.outcome_size))
        y[~is_new] = np.nan
        return Trials(self.integral, rule_within(self.integral, latents, x), latents, x, y)

    def fisher(self, z: Array, inputs: Array, factor: Array) -> Array:
        x, is_new, old = self._samples(inputs)
        new = jnp.where(is_new[:, None], jnp.zeros(self.whole.outcome_size), jnp.nan)
        readings = [jnp.vstack([new, 0 * old]), jnp.vstack([jnp.nan * new, 0 * old])]
        references = jnp.asarray(self._references)
        found = first_order(self, self.levels, z, x, readings[: 1 + bool(self.earlier)], references)
        return found[0] - found[1] if self.earlier else found[0]

    def simulate(
        self, key: Array, latents: Latents, inputs: Array, factor: Array, predicted: bool = False
    ) -> Array:
        (x, is_new, old), (effect_key, key) = self._samples(inputs), jax.random.split(key)
        if self.earlier:
            drawn = self.integral.draw_given(
                self.rule, effect_key, Samples(latents, x[self.capacity :], old)
            )
        else:
            drawn = self.integral.effects.draw(effect_key, latents, x[0])
        y = self.integral.simulate(key, latents, x[: self.capacity], *drawn)
        return jnp.where(is_new[:, None], y, 0.0).ravel()

    def _outcomes(self, latents: Latents, inputs: Array, factor: Array) -> list[Any]:
        return [Unit(latents, inputs)]

    def _log_density(self, outcomes: Sequence[Any], outcome: Array) -> Array:
        if self.refusal:
            raise Unsupported(self.refusal)
        ((latents, inputs),) = outcomes
        x, is_new, old = self._samples(inputs)
        y = jnp.where(is_new[:, None], outcome.reshape(self.capacity, -1), jnp.nan)
        total = self.integral.log_marginal(self.rule, Samples(latents, x, jnp.vstack([y, old])))
        if not self.earlier:
            return total
        before = self.integral.log_marginal(self.rule, Samples(latents, x[self.capacity :], old))
        return jnp.where(before > -jnp.inf, total - before, -jnp.inf)

    def _take(self, rule: Rule) -> None:
        self.rule = rule
        self.cost = self.integral.cost(rule) * (1 + 2 * self.earlier // self.capacity)
        self.outcomes = self._outcomes
        # A new function, since JAX would remember an equal method under the old rule.
        density = jax.jit(lambda *given: self._log_density(*given), inline=True)
        one: Any = 1.0
        floors: Any = {name: self._floors.get(name, one) for name in self.latent_names}
        self.log_density = _with_differences(density, ([Unit(floors, one)], one))

    def _samples(self, inputs: Any) -> tuple[Any, Any, Any]:
        """Of any array of rows: the inputs, which new samples exist, and the earlier outcomes."""
        xp, batch, size = inputs.__array_namespace__(), inputs.shape[:-1], self.whole.outcome_size
        end = (self.capacity + self.earlier) * len(self.whole.inputs)
        x = inputs[..., :end].reshape(*batch, self.capacity + self.earlier, -1)
        is_new = np.ones((*batch, 1), bool)
        if end < inputs.shape[-1]:
            is_new = xp.arange(self.capacity) < inputs[..., end, None] - 0.5
        old = inputs[..., end + 1 :].reshape(*batch, 2, self.earlier, size)
        return x, is_new, xp.where(old[..., 1, :, :] > 0.5, old[..., 0, :, :], np.nan)


def _with_differences(function: Callable[..., Array], floors: Any) -> Any:
    """Differentiable in both modes, by finite differences.

    The nodes must follow the mode. Held still, they would multiply the rule's error by the
    sharpness of the likelihood.
    """

    def with_slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
        (leaves, tree), changes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        sizes = jax.tree.leaves(floors)
        wanted = [k for k, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
        point, unravel = ravel_pytree([leaves[k] for k in wanted])
        steps = _STEP * ravel_pytree([abs(leaves[k]) + sizes[k] for k in wanted])[0]

        def moved(flat: Array) -> Array:
            parts = dict(enumerate(leaves)) | dict(zip(wanted, unravel(flat), strict=True))
            return function(*jax.tree.unflatten(tree, parts.values()))

        values = jax.vmap(moved)(
            jnp.where(np.eye(len(point) + 1, len(point)), point + steps, point)
        )
        slopes = (values[:-1] - values[-1]) / steps
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        return values[-1], slopes @ ravel_pytree([changes[k] for k in wanted])[0]

    differentiable = jax.custom_jvp(function)
    differentiable.defjvp(with_slope, symbolic_zeros=True)
    return differentiable


def program_with(
    model: Callable[..., object],
    inputs: Sequence[Column],
    example: Sequence[float],
    observed: Sequence[str],
    per_experiment: object,
    per_group: object,
) -> Program:
    own = _names(per_experiment, 'per_experiment = ["u"]')
    shared = _shared_names(per_group, [*(column.name for column in inputs), *observed])
    whole = Program(model, inputs, example, observed, per_experiment=own)
    if not own and not shared:
        return whole
    _require_levels(whole, shared, own)
    integral = None
    for names in filter(None, (own, shared)):
        integral = Integral(whole, Effects(whole, names, jnp.array(example, float)), integral)
    assert integral is not None
    return Marginal(integral)


def _names(given: object, example: str) -> tuple[str, ...]:
    given = [given] if isinstance(given, str) else () if given is None else given
    if not isinstance(given, list | tuple | set) or not all(isinstance(n, str) for n in given):
        raise InputError(f"Give a list of latents' names, as in {example}, not {given!r}.")
    return tuple(sorted(set(given)))


def _shared_names(per_group: object, columns: Sequence[str]) -> tuple[str, ...]:
    example = 'per_group = {"subject": ["eta"]}'
    if per_group is None or per_group == {}:
        return ()
    if not isinstance(per_group, Mapping) or not all(isinstance(key, str) for key in per_group):
        raise InputError(f"Name the column that groups the rows, as in {example}.")
    if len(per_group) > 1:
        raise Unsupported(
            f"`per_group` can have one column, not {len(per_group)}. Latents that are new in each "
            "row of a group go in `per_experiment`."
        )
    ((column, given),) = per_group.items()
    if column in columns:
        raise InputError(
            f"{column!r} groups the rows, so it cannot also be a design variable or an outcome. "
            "The model states one sample of one group, and does not see the label."
        )
    if not (names := _names(given, example)):
        raise InputError(f"Name the latents that each {column} has for itself, as in {example}.")
    return names


def _require_levels(whole: Program, shared: Sequence[str], own: Sequence[str]) -> None:
    """A latent may depend only on those that are shared at least as widely."""
    for name in (*shared, *own):
        if name in whole.observed:
            raise InputError(f"{name!r} is an outcome, which is new in each experiment anyway.")
        if name in whole.derived_names:
            sources = ", ".join(sorted(whole.parents[name].intersection(whole.latent_names)))
            raise InputError(f"{name!r} is deterministic. List the latents behind it: {sources}.")
        if name not in whole.latent_names:
            raise unknown_name("latent", name, whole.latent_names)
        if name in shared and name in own:
            raise InputError(f"{name!r} is in both `per_group` and `per_experiment`. Choose one.")
    if set(whole.latent_names) <= {*shared, *own}:
        raise InputError("No latent is shared by all experiments, so there is nothing to learn.")
    for name in whole.latent_names:
        narrower = () if name in own else own if name in shared else (*shared, *own)
        for parent in sorted(whole.parents[name].intersection(narrower)):
            where = "per_experiment" if parent in own else "per_group"
            raise InputError(
                f"The latent {name!r} depends on {parent!r}, which is in `{where}`. "
                "List it there too."
            )
