"""One drawn instance of a world, with the experiments made in it so far."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from boxlab.core.chat import Chat
from boxlab.core.data import Floats
from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Design, Observation
from boxlab.design.belief import Belief
from boxlab.design.eig.precision import InformationGain
from boxlab.design.inquiries import inquiry_into
from boxlab.errors import InputError, Unsupported, warn
from boxlab.model.loader import name_of, require_world, simulator_of
from boxlab.model.program import Latents, Program, derived_rows
from boxlab.model.world import Narration, World, program_of

TEMPERATURE = 0.7  # as in BoxingGym


def narrate(
    observation: Observation, narration: Narration | None, chat: Chat | None
) -> Observation:
    """The observation with its report reworded. Its numbers, and so its EIG, stay as they are."""
    if narration is None:
        return observation
    chat = chat or _default_narrator(narration.model_name)
    reply = chat.ask(
        [{"role": "user", "content": narration.prompt}],
        purpose="narration",
        temperature=None if chat.temperature is None else TEMPERATURE,
    )
    if reply.truncated or not reply.text.strip():
        warn("The narrator gave no whole sentence, so the world's own wording was used.")
        return observation
    return replace(observation, report=" ".join(f"{narration.opening} {reply.text}".split()))


def _default_narrator(model_name: str) -> Chat:
    from boxlab.llm.client import LanguageModel  # loading openai takes most of a second

    return LanguageModel.preset("openai", model_name=model_name)


class Env:
    """A world whose latents have been drawn. Agents never get this object."""

    def __init__(self, world: World, seed: int = 0) -> None:
        self.world = world
        self.include_prior = True
        self.narrator: Chat | None = None  # for a world that has its reports put into words
        self._program = program_of(world)
        Seeds.split(seed)  # refuses None, which to `reset` means the next world
        self.reset(seed)

    def reset(self, seed: int | None = None) -> None:
        """Draw new latents and forget the data: from `seed`, or else the next in its sequence."""
        seed, resets = (self._seed, self._resets + 1) if seed is None else (seed, 0)
        self.seeds = Seeds.split(seed, resets)
        self._seed: int = seed
        self._resets: int = resets
        self.space = self.world.space_for(self.seeds)
        self.belief = Belief(self.world, self.space, self.seeds.inference)
        self.held_out: list[Design] = []
        self.observations: list[Observation] = []
        self.factor_latents = _draw_latents(self._program, self.seeds.world)
        self._design_rng = np.random.default_rng(subseed(self.seeds.noise, 0))
        self._steps = 0

    @property
    def latents(self) -> dict[str, Floats]:
        """The truth."""
        return {
            name: np.concatenate(values, axis=-1) if self.world.plate else np.asarray(values[0])
            for name, values in self.factor_latents.items()
        }

    @property
    def derived(self) -> dict[str, Floats]:
        """The truth's deterministic sites, save those that depend on the design."""
        values = derived_rows(self._program, self.factor_latents, 0)
        return {name: np.asarray(value[0]) for name, value in values.items()}

    @property
    def observed_data(self) -> list[tuple[Design, Any]]:
        """Each design with what it gave."""
        return [(observation.design, observation.report) for observation in self.observations]

    def get_system_message(self, include_prior: bool | None = None, goal: str | None = None) -> str:
        """The description, with or without prior knowledge, and then the text of a goal."""
        include_prior = self.include_prior if include_prior is None else include_prior
        description = self.world.describe(self.space, include_prior)
        return f"{description}\n{goal}" if goal else description

    generate_system_message = get_system_message

    def sample_random_input(self) -> Design:
        """A random design from the design box."""
        return self.space.sample(self._design_rng)

    def validate_input(self, design: object) -> Design | str:
        """The design, or else text that says what to correct. Never raises."""
        try:
            return self.space.parse(design)
        except InputError as error:
            return f"{error} Example input: {self.space.format(self.space.example)}"

    def step(self, design: object) -> Any:
        """Simulate one experiment without adding it to the data, or moving any state on."""
        parsed = self.space.parse(design)
        return self._observe(parsed).report

    def run_experiment(self, design: object) -> tuple[Any, bool]:
        """(outcome, True), or (what to correct, False) for an invalid design."""
        parsed = self.validate_input(design)
        if isinstance(parsed, str):
            return parsed, False
        self.observations.append(self._observe(parsed))
        self.belief.observe(self.observations[-1])
        self.space = self.space.after(self.observations[-1])
        return self.observations[-1].report, True

    def record(self, design: object, outcome: object) -> None:
        """Add an observation made elsewhere. An impossible one raises, and changes nothing."""
        self.observations.append(self.belief.record(design, outcome))
        self.space = self.space.after(self.observations[-1])

    def withhold(self, design: Design) -> None:
        """Refuse this design from now on, because its outcome answers a question."""
        self.held_out.append(design)
        self.space = self.belief.space = self.space.without([design])

    def simulate(self, inputs: Sequence[float], seed: int, predicted: bool = False) -> Floats:
        """An outcome under the true latents, or a draw of what predictions are about."""
        row = np.array(inputs, float)
        drawn = np.asarray(_simulate(self._program, seed, self.factor_latents, row, predicted))
        if not np.isfinite(drawn).all():
            raise InputError(f"The model's outcome is undefined at the inputs {list(inputs)}.")
        return drawn

    def fixed_outcome(self, design: Design) -> Floats:
        """The one outcome of a design, in a world with `fixed_outcomes`."""
        name = self.space.format(design)
        if name in self.belief.known:
            return np.array(self.belief.known[name])
        return self.simulate(self.space.inputs(design), subseed(self.seeds.world, *name.encode()))

    def _observe(self, design: Design) -> Observation:
        outcome = self._measure(design)
        observation = self.belief.observation(design, self.world.report(design, outcome))
        return narrate(observation, self.world.narration(design, outcome), self.narrator)

    def _measure(self, design: Design) -> Floats:
        if any(name in design for name in self.space.groups):
            raise Unsupported(
                "In an episode each experiment is on a new subject. Leave the label out."
            )
        if self.world.fixed_outcomes:
            return self.fixed_outcome(design)
        self._steps += 1
        return self.simulate(self.space.inputs(design), subseed(self.seeds.noise, self._steps))


def make(name: Any, /, seed: int = 0, **parameters: Any) -> Env:
    """The world called `name`, or of a model in any form, with its latents drawn from `seed`."""
    return Env(require_world(name, parameters), seed)


def eig(
    env: Any, designs: Iterable[object], target: str | None = None, tolerance: float | None = None
) -> InformationGain:
    """Each design's expected information gain given the data so far, with its standard error.

    It is about all latents, or about the named target alone. `tolerance` is the standard error to
    aim for; from 0.01 up, fewer particles are used. In place of an `Env`, a model in any form has
    no data yet.
    """
    if not isinstance(env, Env):
        if simulator_of(world := require_world(env, {})):
            seeds, about = Seeds.split(0), [target or "all"]
            space, worlds = world.space_for(seeds), {name_of(world): world}
            return inquiry_into(worlds, space, about, (), seeds.inference).eig(designs, tolerance)
        env = Env(world)
    belief: Belief = env.belief
    if target is None and belief.scores_inputs:
        return belief.gain_at(env.space.read_inputs(designs), tolerance)
    return belief.gain(env.space.read_all(designs), target, tolerance=tolerance)


@partial(jax.jit, static_argnames="program")
def _draw_latents(program: Program, seed: int) -> Latents:
    """One row for each factor."""

    def draw(key: Array, factor: Array) -> Latents:
        normal_key, other_key = jax.random.split(key)
        z = program.start(other_key, jax.random.normal(normal_key, (program.dim,)), factor)
        return program.latents(z, factor)[0]

    keys = jax.random.split(jax.random.key(seed), program.num_factors)
    return jax.vmap(draw)(keys, jax.numpy.arange(program.num_factors))


@partial(jax.jit, static_argnames=["program", "predicted"])
def _simulate(
    program: Program, seed: int, latents: Latents, inputs: Array, predicted: bool
) -> Array:
    def draw(key: Array, one: Latents, factor: Array) -> Array:
        return program.simulate(key, one, inputs, factor, predicted)

    keys = jax.random.split(jax.random.key(seed), program.num_factors)
    return jax.vmap(draw)(keys, latents, jax.numpy.arange(program.num_factors)).ravel()
