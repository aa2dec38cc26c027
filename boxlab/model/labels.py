"""Lets a NumPyro function take a label such as "treated", which JAX cannot trace."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers

from boxlab.errors import InputError
from boxlab.model.distributions import traceable
from boxlab.model.priors import quantile_map
from boxlab.model.sites import Site, sites_of, weight_of

_MAX_COMBINATIONS = 64


class Label(int):
    """A label's position, which also equals the label. So `effect[x]` and `x == "a"` both work."""

    text: str

    def __new__(cls, position: int, text: str) -> Self:
        label = super().__new__(cls, position)
        label.text = text
        return label

    def __eq__(self, other: object) -> Any:
        return self.text == other if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> Any:
        return self.text != other if isinstance(other, str) else int(self) != other

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text


def combinations_of(levels: Mapping[str, Sequence[str]]) -> list[dict[str, Label]]:
    if math.prod(map(len, levels.values())) > _MAX_COMBINATIONS:
        raise InputError(
            f"The design has more than {_MAX_COMBINATIONS} combinations of labels. "
            "Use boxlab.Index(n), which the model gets as a position."
        )
    options = [[Label(*pair) for pair in enumerate(labels)] for labels in levels.values()]
    return [dict(zip(levels, labels, strict=True)) for labels in itertools.product(*options)]


def with_labels(
    model: Callable[..., object],
    levels: Mapping[str, Sequence[str]],
    outcomes: Sequence[str],
    example: Mapping[str, Any],
) -> Callable[..., None]:
    """A model that takes traced positions: it runs `model` on every label, and picks the result."""
    sizes = [len(labels) for labels in levels.values()]
    choices = combinations_of(levels)
    varying = _varying_sites(model, choices, outcomes, example)

    def picking(**inputs: Array) -> None:
        latents: dict[str, Array] = {}

        def known(site: Site) -> Array | None:
            is_outcome = site["type"] == "sample" and site["name"] in outcomes
            return jnp.zeros(site["fn"].shape()) if is_outcome else latents.get(site["name"])

        def is_hidden(site: Site) -> bool:
            return site["name"] in (*outcomes, *latents, *seen)

        seen = set(varying)
        branches = []
        for choice in choices:
            with handlers.block(hide_fn=is_hidden):
                sites = sites_of(model, known, inputs | choice)
            latents |= {n: s["value"] for n, s in sites.items() if s["type"] == "sample"}
            seen |= set(sites)
            found = [sites[name] for name in outcomes if name in sites]
            branches.append({s["name"]: (traceable(s["fn"]), weight_of(s)) for s in found})
        for name in branches[0]:
            if any(branch[name][1] is not None for branch in branches):
                for branch in branches:
                    distribution, weight = branch[name]
                    branch[name] = distribution, 1.0 if weight is None else weight
        if len(set(map(jax.tree.structure, branches))) > 1:
            raise InputError("The outcome must have one kind of distribution under every label.")
        which = jnp.ravel_multi_index([inputs[name] for name in levels], sizes, mode="clip")
        picked = jax.tree.map(
            lambda *leaves: jnp.stack(jnp.broadcast_arrays(*leaves))[which], *branches
        )
        for name, (distribution, weight) in picked.items():
            with handlers.scale(scale=1.0 if weight is None else weight):
                numpyro.sample(name, distribution)

    return picking


def _varying_sites(
    model: Callable[..., object],
    choices: Sequence[Mapping[str, Label]],
    outcomes: Sequence[str],
    example: Mapping[str, Any],
) -> set[str]:
    """The deterministic sites that change with the labels. A prior that does is refused."""
    rng, latents, priors = np.random.default_rng(0), dict[str, Array](), set[str]()

    def somewhere(site: Site) -> Array | None:
        if site["type"] != "sample":
            return None
        prior = site["fn"]
        if site["name"] in outcomes:
            return jnp.zeros(prior.shape())
        priors.add(site["name"])
        quantile = quantile_map(prior) or prior.support.feasible_like
        return latents.setdefault(site["name"], quantile(rng.normal(size=prior.shape())))

    def parts(numbers: dict[str, Array]) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for choice in choices:
            for name, site in sites_of(model, somewhere, {**numbers, **choice}).items():
                if site["type"] in ("sample", "deterministic") and name not in outcomes:
                    found.setdefault(name, []).append(site["fn" if name in priors else "value"])
        return found

    def differ(one: Any, other: Any) -> bool:
        pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
        is_alike = len({jax.tree.structure(one), jax.tree.structure(other)}) == 1
        return not (is_alike and all(np.allclose(*pair, atol=0, equal_nan=True) for pair in pairs))

    found = jax.jit(parts)({n: value for n, value in example.items() if n not in choices[0]})
    varying = {name for name, each in found.items() if any(differ(each[0], e) for e in each[1:])}
    if varying & priors:
        raise InputError(
            f"The latent {min(varying & priors)!r} depends on the design. It must not."
        )
    return varying
