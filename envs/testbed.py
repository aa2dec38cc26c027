"""The eight tasks of TestBED (Kerrigan et al., arXiv 2611.06633)."""

from abc import abstractmethod
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import erf
from numpyro import sample

from boxlab import Box, Censored, Column, Controls, Real, World

from .dad import DadDiscounting, DadLocation

_GRAVITY, _STEP = 9.81, 0.05
_LEAST_RATING = 2.0**-22


class Location(DadLocation):
    """The log of the summed signal of two hidden sources, as in TestBED."""


class Delay(Real):
    """Any delay is valid. The range is where designs are drawn and searched."""

    def accept(self, number: float) -> float | None:
        return number if number >= 0 else None

    def describe(self) -> str:
        return "a number of at least 0"


class Discounting(DadDiscounting):
    """Whether a person takes a sum now over 100 later, with TestBED's probit link."""

    def link(self, advantage: Array) -> Array:
        return 0.5 + 0.5 * erf(advantage / np.sqrt(2))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(now=Real(0, 100, exclusive=True), days=Delay(0, 365, bounded=False))


class Ces(World):
    """How much a person prefers one basket of goods, under constant elasticity of substitution."""

    def model(self, a1: Array, a2: Array, a3: Array, b1: Array, b2: Array, b3: Array) -> None:
        rho = sample("rho", dist.Uniform(0, 1))
        shares = sample("shares", dist.Dirichlet(jnp.ones(3)))
        scale = sample("scale", dist.LogNormal(1, 3))
        first, second = jnp.stack([a1, a2, a3]), jnp.stack([b1, b2, b3])

        def utility(basket: Array) -> Array:
            """By expm1 and log1p, which keep their digits as rho nears 0."""
            powers = jnp.expm1(rho * jnp.log(jnp.where(basket > 0, basket, 1)))
            mean = jnp.sum(shares * jnp.where(basket > 0, powers, -1))
            return jnp.exp(jnp.log1p(jnp.maximum(mean, -1)) / rho)

        noise = 0.005 * scale * (1 + jnp.sqrt(jnp.sum((first - second) ** 2) + 1e-30))
        logit = dist.Normal(scale * (utility(first) - utility(second)), noise)
        rating = dist.TransformedDistribution(logit, dist.transforms.SigmoidTransform())
        sample("rating", Censored(rating, _LEAST_RATING, 1 - _LEAST_RATING))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(**dict.fromkeys(("a1", "a2", "a3", "b1", "b2", "b3"), Real(0, 100)))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("rating", "real", 0, 1),)

    def story(self) -> str:
        return (
            "A person compares two baskets, a and b, of the same three goods. You set the amounts, "
            "and they move a slider from 0, for b, to 1, for a."
        )


class Pharmacokinetics(World):
    """A drug's concentration in the blood after an oral dose, in one compartment."""

    def model(self, time: Array) -> None:
        absorption, elimination, volume = (
            sample(name, dist.LogNormal(np.log(median), np.sqrt(0.05)))
            for name, median in {"absorption": 1, "elimination": 0.1, "volume": 20}.items()
        )
        course = jnp.exp(-elimination * time) - jnp.exp(-absorption * time)
        mean = 400 / volume * absorption / (absorption - elimination) * course
        sample("concentration", dist.Normal(mean, jnp.sqrt(0.01 * mean**2 + 0.1)))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(time=Real(0, 24))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("concentration"),)

    def story(self) -> str:
        return (
            "A patient swallows a drug at time 0. You choose a time in hours, in any order, and "
            "get a noisy reading of its concentration in the blood."
        )


class MichaelisMenten(World):
    """An enzyme's rate at a concentration of its substrate."""

    def model(self, substrate: Array) -> None:
        top, half = (sample(name, dist.Uniform(20, 200)) for name in ("V", "K"))
        sample("velocity", dist.Normal(top * substrate / (half + substrate), 2.5))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(substrate=Real(0, 400))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("velocity"),)

    def story(self) -> str:
        return (
            "An enzyme converts a substrate. You set the substrate's concentration, and get a "
            "noisy reading of the reaction's velocity, which saturates."
        )


class _Mechanism(World):
    """It starts at rest, and takes noisy Euler steps. All positions and speeds are seen."""

    names: ClassVar[tuple[str, ...]]  # of the positions, and then of their speeds

    @abstractmethod
    def controls(self) -> dict[str, Real]: ...

    def constants(self, *names: str) -> list[Array]:
        return [sample(name, dist.LogNormal(0, 0.1)) for name in names]

    def step(self, positions: list[Array], speeds: list[Array], changes: list[Array]) -> None:
        mean = jnp.stack(positions + speeds) + _STEP * jnp.stack(speeds + changes)
        sample("state", dist.Normal(mean, 0.1 * np.sqrt(_STEP)))

    def design_space(self, rng: np.random.Generator) -> Controls:
        return Controls(dict.fromkeys(self.names, 0.0), **self.controls())

    def observed_sites(self) -> tuple[str, ...]:
        return ("state",)

    def outcomes(self) -> tuple[Column, ...]:
        return tuple(Column(f"next_{name}") for name in self.names)


class Pendulum(_Mechanism):
    """A damped pendulum of unknown mass and length, driven by a torque."""

    names = ("angle", "spin")

    def model(self, torque: Array, angle: Array, spin: Array) -> None:
        mass, length = self.constants("mass", "length")
        driven = 3 * (torque - 0.1 * spin) / (mass * length**2)
        self.step([angle], [spin], [driven - 1.5 * _GRAVITY / length * jnp.sin(angle)])

    def controls(self) -> dict[str, Real]:
        return {"torque": Real(-1, 1)}

    def story(self) -> str:
        return "A pendulum hangs at rest. You apply a torque for 0.05 s, and see its new state."


class CartPole(_Mechanism):
    """A pole on a cart that a force drives. Both masses and the length are unknown."""

    names = ("place", "angle", "speed", "spin")

    def model(self, force: Array, place: Array, angle: Array, speed: Array, spin: Array) -> None:
        pole, cart, length = self.constants("pole_mass", "cart_mass", "length")
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        inertia = cart + pole * sin**2
        drag, friction = 0.01 * (place + speed), 0.01 * (angle + spin) * cos / length
        swing = pole * length * spin**2 * sin
        pushed = force + swing + pole * _GRAVITY * sin * cos - drag - friction
        turned = (force + swing + drag + friction) * cos + (cart + pole) * _GRAVITY * sin
        self.step([place, angle], [speed, spin], [pushed / inertia, -turned / (length * inertia)])

    def controls(self) -> dict[str, Real]:
        return {"force": Real(-5, 5)}

    def story(self) -> str:
        return (
            "A pole hangs from a cart, at rest. You push the cart for 0.05 s, and see the new "
            "state of both."
        )


class DoublePendulum(_Mechanism):
    """Two linked pendulums of unknown masses and lengths, with a torque at each joint."""

    names = ("angle1", "angle2", "spin1", "spin2")

    def model(
        self,
        torque1: Array,
        torque2: Array,
        angle1: Array,
        angle2: Array,
        spin1: Array,
        spin2: Array,
    ) -> None:
        m1, m2, l1, l2 = self.constants("mass1", "mass2", "length1", "length2")
        link, a = m2 * l1 * l2 * jnp.cos(angle2), -m2 * l1 * l2 * jnp.sin(angle2)
        m22 = m2 * l2**2
        m11, m12 = (m1 + m2) * l1**2 + m22 + 2 * link, m22 + link
        lower = _GRAVITY * m2 * l2 * jnp.sin(angle1 + angle2)
        upper = _GRAVITY * (m1 + m2) * l1 * jnp.sin(angle1) + lower
        net1 = torque1 - upper - a * (2 * spin1 + spin2) * spin2
        net2 = torque2 - lower + a * (2 * spin1 + spin2) * spin1 / 2 - a * spin1 * spin2 / 2
        determinant = m11 * m22 - m12**2
        changes = [(m22 * net1 - m12 * net2) / determinant, (m11 * net2 - m12 * net1) / determinant]
        self.step([angle1, angle2], [spin1, spin2], changes)

    def controls(self) -> dict[str, Real]:
        return {"torque1": Real(-4, 4), "torque2": Real(-2, 2)}

    def story(self) -> str:
        return (
            "One pendulum hangs from another, at rest. You apply a torque at each joint for "
            "0.05 s, and see the new state of both."
        )
