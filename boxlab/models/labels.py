"""Lets a NumPyro function take a label such as "treated", which JAX cannot trace."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers

from boxlab.errors import InputError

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


def with_labels(
    model: Callable[..., object], levels: Mapping[str, Sequence[str]], outcomes: Sequence[str]
) -> Callable[..., None]:
    """A model that takes traced positions: it runs `model` on every label, and picks the result."""
    sizes = [len(labels) for labels in levels.values()]
    if math.prod(sizes) > _MAX_COMBINATIONS:
        raise InputError(
            f"The design has more than {_MAX_COMBINATIONS} combinations of labels. "
            "Use boxlab.Index(n), which the model gets as a position."
        )
    options = [[Label(*pair) for pair in enumerate(labels)] for labels in levels.values()]

    def picking(**inputs: Array) -> None:
        latents: dict[str, Array] = {}

        def known(site: dict[str, Any]) -> Array | None:
            is_outcome = site["type"] == "sample" and site["name"] in outcomes
            return jnp.zeros(site["fn"].shape()) if is_outcome else latents.get(site["name"])

        def is_hidden(site: dict[str, Any]) -> bool:
            return site["name"] in (*outcomes, *latents, *seen)

        seen: set[str] = set()
        branches = []
        for labels in itertools.product(*options):
            traced = handlers.trace(handlers.substitute(model, substitute_fn=known))
            with handlers.block(hide_fn=is_hidden):
                sites = traced.get_trace(**inputs | dict(zip(levels, labels, strict=True)))
            latents |= {n: s["value"] for n, s in sites.items() if s["type"] == "sample"}
            seen |= set(sites)
            branches.append({name: sites[name]["fn"] for name in outcomes if name in sites})
        if len(set(map(jax.tree.structure, branches))) > 1:
            raise InputError("The outcome must have one kind of distribution under every label.")
        which = jnp.ravel_multi_index([inputs[name] for name in levels], sizes, mode="clip")
        picked = jax.tree.map(
            lambda *leaves: jnp.stack(jnp.broadcast_arrays(*leaves))[which], *branches
        )
        for name, distribution in picked.items():
            numpyro.sample(name, distribution)

    return picking
